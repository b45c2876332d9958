//! Memory spaces, the memory in them, allocators, what a space keeps about its guards, and files.

mod allocation;
pub(crate) mod allocator;
mod caches;
mod end;
mod free_list;
mod guard_state;
mod keeper;
mod kept;
mod medium;
mod policy;
pub(crate) mod pool;
mod raw;
mod space;
mod stats;
mod violation;

pub use allocation::Access;
pub(crate) use allocation::Allocation;
pub(crate) use allocator::Supplied;
pub use allocator::{ALIGNMENT, Allocator};
pub(crate) use end::End;
pub use end::Endpoint;
pub(crate) use guard_state::GuardMode;
pub use guard_state::GuardOptions;
pub(crate) use keeper::{Admission, Keeper, Touch, Touched, slots_in};
pub(crate) use kept::Kept;
pub use medium::{FileMode, FileOptions, Medium};
pub(crate) use medium::{Sources, Writes};
pub use policy::{AllocatorConfig, AllocatorKind};
pub use raw::RawBuffer;
pub use space::{MemoryKind, MemorySpace};
pub(crate) use space::{SpaceConfig, WeakSpace};
pub use stats::{MemoryStats, PoolStats};
pub use violation::{Side, Violation};
