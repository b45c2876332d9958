//! The PJRT C API: the table of `GetPjrtApi`, its extensions and its vtables.
//!
//! Upstream's headers are every slot's safety contract, and SAFETY comments here rely on them.

mod api;

mod copies;
mod devices;
mod errors;
mod layouts;
mod new_buffers;
mod programs;
mod raw_extension;
mod streams;
mod topologies;
mod uploads;

mod buffers;
mod clients;
mod raw_vtable;

mod client_objects;

mod descriptions;
mod device_events;
mod events;
mod key_value_store;
mod memories;

mod handle;
mod shapes;
mod slot;
mod values;

pub use buffers::BufferHandle;
pub use clients::{ClientHandle, open_client};
pub use device_events::import as import_device_event;
pub use events::EventHandle;
pub use handle::Handle;
pub use key_value_store::CallbackStore;
pub use raw_vtable::RawHandle;
pub use streams::StreamHandle;

use crate::buffer::{ForeignSource, RawBuffer};
use crate::error::Result;

/// Runs before either table is handed out.
pub fn prepare() {
    super::fence::silence_panics();
    crate::interop::OWN_HANDLES.get_or_init(|| Box::new(own_handle));
}

/// The raw buffer behind a source that is a PJRT object of ours.
fn own_handle(source: &ForeignSource) -> Option<Result<RawBuffer>> {
    // SAFETY: the maker of the source vouches that the object is of its kind.
    unsafe {
        match source.kind {
            ForeignSource::PJRT_BUFFER => {
                Some(BufferHandle::recognise(source.object.cast())?.buffer.raw_alias(&[]))
            }
            ForeignSource::PJRT_RAW_BUFFER => {
                Some(Ok(RawHandle::recognise(source.object.cast())?.raw.clone()))
            }
            _ => None,
        }
    }
}

#[unsafe(no_mangle)]
extern "C" fn GetPjrtApi() -> *const crate::sys::pjrt::PJRT_Api {
    prepare();
    &api::API.0
}
