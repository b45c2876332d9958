//! Slots that convert between our handles and PJRT's. Both then share one object.

use std::ffi::c_void;

use super::convert::*;
use super::header::*;
use crate::abi::pjrt::{
    self, BufferHandle, ClientHandle, EventHandle, Handle, RawHandle, StreamHandle,
};
use crate::event::Event;
use crate::sys::pjrt::PJRT_DeviceEvent;

/// Our handle for a PJRT client. The client lives until its last handle, of either table, is
/// destroyed. The caller owns `client`.
pub unsafe extern "C" fn client_from_pjrt(
    pjrt_client: *const PJRT_Client,
    client: Option<&mut *mut rawbuf_client>,
) -> *mut rawbuf_error {
    give(client, "client", || {
        // SAFETY: the handle is null or live.
        Ok(unsafe { ClientHandle::borrow(pjrt_client.cast(), "pjrt_client") }?.client.clone())
    })
}

/// A PJRT handle for a client. The caller owns `pjrt_client`.
pub extern "C" fn client_to_pjrt(
    client: Option<&rawbuf_client>,
    pjrt_client: Option<&mut *mut PJRT_Client>,
) -> *mut rawbuf_error {
    answer(pjrt_client, "pjrt_client", || {
        Ok(ClientHandle::new(arg!(client).client.clone()).into_c().cast())
    })
}

/// Our handle for a PJRT buffer. Deleting either deletes both; destroying one leaves the other.
/// The caller owns `buffer`.
pub unsafe extern "C" fn buffer_from_pjrt(
    pjrt_buffer: *const PJRT_Buffer,
    buffer: Option<&mut *mut rawbuf_buffer>,
) -> *mut rawbuf_error {
    give(buffer, "buffer", || {
        // SAFETY: the handle is null or live.
        let handle = unsafe { BufferHandle::borrow(pjrt_buffer.cast(), "pjrt_buffer") }?;
        Ok(rawbuf_buffer(handle.buffer.clone()))
    })
}

/// A PJRT handle for a buffer. Tuples are refused. The caller owns `pjrt_buffer`.
pub extern "C" fn buffer_to_pjrt(
    buffer: Option<&rawbuf_buffer>,
    pjrt_buffer: Option<&mut *mut PJRT_Buffer>,
) -> *mut rawbuf_error {
    answer(pjrt_buffer, "pjrt_buffer", || Ok(BufferHandle::export(arg!(buffer).0.clone())?.cast()))
}

/// Our handle for a PJRT raw buffer. The caller owns `raw`.
pub unsafe extern "C" fn raw_from_pjrt(
    pjrt_raw: *const PJRT_RawBuffer,
    raw: Option<&mut *mut rawbuf_raw>,
) -> *mut rawbuf_error {
    // SAFETY: the handle is null or live.
    give(raw, "raw", || Ok(unsafe { RawHandle::borrow(pjrt_raw.cast(), "pjrt_raw") }?.raw.clone()))
}

/// A PJRT handle for a raw buffer. The caller owns `pjrt_raw`.
pub extern "C" fn raw_to_pjrt(
    raw: Option<&rawbuf_raw>,
    pjrt_raw: Option<&mut *mut PJRT_RawBuffer>,
) -> *mut rawbuf_error {
    answer(pjrt_raw, "pjrt_raw", || Ok(RawHandle::export(arg!(raw).0.clone())?.cast()))
}

/// Our handle for a PJRT event. The caller owns `event`.
pub unsafe extern "C" fn event_from_pjrt(
    pjrt_event: *const PJRT_Event,
    event: Option<&mut *mut rawbuf_event>,
) -> *mut rawbuf_error {
    // SAFETY: the handle is null or live.
    give_event(event, || unsafe { EventHandle::import(pjrt_event.cast()) })
}

/// A PJRT handle for an event. The caller owns `pjrt_event`.
pub extern "C" fn event_to_pjrt(
    event: Option<&rawbuf_event>,
    pjrt_event: Option<&mut *mut PJRT_Event>,
) -> *mut rawbuf_error {
    answer(pjrt_event, "pjrt_event", || {
        Ok(EventHandle::export(Event::clone(&arg!(event).get())).cast())
    })
}

/// Gives an event that follows a `PJRT_DeviceEvent` of any runtime, passed as its two fields. A
/// NULL `device_event` counts as succeeded. The caller keeps its own reference, and owns
/// `event`.
pub unsafe extern "C" fn event_from_device_event(
    vtable: *const PJRT_DeviceEvent_FunctionTable,
    device_event: *mut c_void,
    event: Option<&mut *mut rawbuf_event>,
) -> *mut rawbuf_error {
    let source = PJRT_DeviceEvent { vtable: vtable.cast(), device_event };
    // SAFETY: the device event is empty or live.
    give_event(event, || unsafe { pjrt::import_device_event(source) })
}

/// Consumes a writer, and gives it as a PJRT stream. The caller owns `stream`.
pub extern "C" fn writer_to_pjrt(
    writer: Option<Box<rawbuf_writer>>,
    stream: Option<&mut *mut PJRT_CopyToDeviceStream>,
) -> *mut rawbuf_error {
    answer(stream, "stream", || Ok(StreamHandle(arg!(writer).0).into_c().cast()))
}
