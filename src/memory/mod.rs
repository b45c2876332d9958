//! Memory spaces, the memory in them, allocators and guard bands.

mod allocation;
mod allocator;
mod block;
mod free_list;
mod guard;
mod pool;
mod schedule;
mod space;
mod stats;

pub use allocator::{ALIGNMENT, Allocator};
pub(crate) use allocator::{Direct, Supplied};
pub use block::Access;
pub(crate) use block::Memory;
pub(crate) use guard::GuardBands;
pub use guard::{GuardOptions, Side, Violation};
pub(crate) use pool::{Pool, PoolConfig};
pub(crate) use schedule::schedule;
pub use space::{MemoryKind, MemorySpace};
pub(crate) use space::{SpaceConfig, WeakSpace};
pub use stats::{MemoryStats, PoolStats};
