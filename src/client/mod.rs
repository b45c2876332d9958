//! Clients, their options and their devices.

mod device;
mod host_registry;
mod lifecycle;
mod options;

pub use device::Device;
pub use lifecycle::Client;
pub use options::{ClientOptions, OptionValue};
