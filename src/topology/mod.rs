//! The devices of a whole job: how its processes tell each other of theirs, and number them.

mod attributes;
mod exchange;
mod mock;

mod text;

mod model;

pub use attributes::Attribute;
pub use exchange::{KeyValueStore, Timeouts, exchange};
pub use mock::MockTopology;
pub(crate) use model::check_size;
pub use model::{DeviceDescription, MAX_DEVICES, MAX_NODES, Node, Symmetry, Topology};
