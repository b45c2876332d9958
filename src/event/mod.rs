//! Events and promises, and the threads that run work and callbacks.

pub(crate) mod callbacks;
mod combine;
mod continuations;
mod in_flight;
mod inbox;
mod pending;
mod promise;
pub(crate) mod runner;
mod scope;
mod state;

pub(crate) use in_flight::InFlightLimit;
pub use inbox::Inbox;
pub use pending::Pending;
pub use promise::Promise;
pub(crate) use scope::{Scope, destroyed};
pub use state::Event;
pub(crate) use state::Progress;
