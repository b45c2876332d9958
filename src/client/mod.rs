//! Clients, their options and their devices.

mod device;
mod host_registry;
mod job;
mod lifecycle;
mod option_value;
mod options;

pub use device::Device;
pub use job::{Job, JobOptions};
pub use lifecycle::Client;
pub use option_value::OptionValue;
pub use options::ClientOptions;
