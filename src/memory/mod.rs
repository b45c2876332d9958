//! Memory spaces, the memory in them, allocators and guard bands.

pub(crate) mod allocator;
mod block;
mod caches;
mod free_list;
mod guard;
mod guard_mode;
mod guard_state;
mod in_flight;
mod policy;
pub(crate) mod pool;
mod schedule;
mod space;
mod stats;
mod violation;

pub(crate) use allocator::Supplied;
pub use allocator::{ALIGNMENT, Allocator};
pub use block::Access;
pub(crate) use block::Memory;
pub(crate) use guard::{GuardBands, Label};
pub(crate) use guard_mode::checked_after;
pub(crate) use guard_state::GuardMode;
pub use guard_state::GuardOptions;
pub(crate) use in_flight::InFlightLimit;
pub use policy::{AllocatorConfig, AllocatorKind};
pub(crate) use schedule::{schedule, schedule_within};
pub use space::{MemoryKind, MemorySpace};
pub(crate) use space::{SpaceConfig, WeakSpace};
pub use stats::{MemoryStats, PoolStats};
pub use violation::{Side, Violation};
