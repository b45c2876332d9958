//! The PJRT C API: the table of `GetPjrtApi`, its extensions and its vtables.
//!
//! Upstream's headers are every slot's safety contract, and SAFETY comments here rely on them.

mod api;

mod copies;
mod creation;
mod devices;
mod errors;
mod layouts;
mod programs;
mod raw_extension;
mod streams;
mod topologies;
mod uploads;

mod aliases;

mod buffers;
mod clients;
mod raw;

mod copy_to;
mod other_buffers;
mod tree;

mod other_raw;
mod other_reference;

mod descriptions;
mod device_events;
mod events;
mod memories;
mod store;

mod foreign;
mod other_plugin;

mod handle;
mod shapes;
mod slot;
mod values;

pub use aliases::{alias, alias_own};
pub use buffers::BufferHandle;
pub use clients::{ClientHandle, open_client};
pub use device_events::import as import_device_event;
pub use events::EventHandle;
pub use handle::Handle;
pub use raw::RawHandle;
pub use store::CallbackStore;
pub use streams::StreamHandle;

#[unsafe(no_mangle)]
extern "C" fn GetPjrtApi() -> *const crate::sys::pjrt::PJRT_Api {
    super::fence::silence_panics();
    &api::API.0
}
