//! Raw buffers, batches of copies, tracked buffers with their holds, and the factory registry.

mod batch;
mod copy;
mod copy_to;
mod delayed;
mod destination;
mod factory;
mod factory_calls;
mod hold;
mod late_read;
mod overlap;
mod placeholder;
mod source;
mod storage;
mod tracked;
mod zeros;

pub use crate::memory::{Endpoint, RawBuffer};
pub use batch::Batch;
pub use copy_to::CopyPromises;
pub use delayed::DelayedMemory;
pub(crate) use factory::{BuiltInFactory, ask_factories};
pub use factory::{FactoryId, register_factory, unregister_factory};
pub use hold::Hold;
pub use late_read::LateDestination;
pub(crate) use overlap::Entries;
pub use placeholder::Fulfiller;
pub use source::{ForeignSource, SourceFields};
pub(crate) use storage::Nodes;
pub use tracked::Buffer;
