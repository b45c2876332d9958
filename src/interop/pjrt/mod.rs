//! The objects of other PJRT runtimes, which we reach through their tables and vtables.

mod copy_to;
mod factories;

mod external_reference;
mod raw_buffer;

mod events;
mod plugin;

mod errors;
mod vtables;

pub use copy_to::{Destination, copy_to};
pub use errors::{affordable, attach, error_vtable, from_status, status, take_error};
pub use events::{release_event, watch_event};
pub use factories::{buffer_factory, raw_buffer_factory};
pub use raw_buffer::ForeignRaw;
pub(crate) use vtables::{function, vtable};
