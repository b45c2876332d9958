//! Slots that convert between our handles and PJRT's. Both then share one object.

use std::ffi::c_void;

use super::convert::*;
use super::header::*;
use crate::abi::pjrt::{
    self, BufferHandle, ClientHandle, EventHandle, Handle, RawHandle, StreamHandle,
};
use crate::error::Result;
use crate::sys::pjrt::PJRT_DeviceEvent;

/// Like [`give`], for a PJRT handle.
fn give_pjrt<Declared, C>(
    out: Option<&mut *mut Declared>,
    name: &str,
    make: impl FnOnce() -> Result<*mut C>,
) -> *mut rawbuf_error {
    guard(|| {
        let out = need(out, name)?;
        *out = make()?.cast();
        Ok(())
    })
}

pub unsafe extern "C" fn client_from_pjrt(
    pjrt_client: *const PJRT_Client,
    client: Option<&mut *mut rawbuf_client>,
) -> *mut rawbuf_error {
    // SAFETY: the handle is null or live.
    let source = || unsafe { ClientHandle::borrow(pjrt_client.cast(), "pjrt_client") };
    guard(|| give(client, "client", || Ok(source()?.client.clone().into())))
}

pub extern "C" fn client_to_pjrt(
    client: Option<&rawbuf_client>,
    pjrt_client: Option<&mut *mut PJRT_Client>,
) -> *mut rawbuf_error {
    give_pjrt(pjrt_client, "pjrt_client", || {
        Ok(ClientHandle::new(need(client, "client")?.client.clone()).into_c())
    })
}

pub unsafe extern "C" fn buffer_from_pjrt(
    pjrt_buffer: *const PJRT_Buffer,
    buffer: Option<&mut *mut rawbuf_buffer>,
) -> *mut rawbuf_error {
    // SAFETY: the handle is null or live.
    let source = || unsafe { BufferHandle::borrow(pjrt_buffer.cast(), "pjrt_buffer") };
    guard(|| give(buffer, "buffer", || Ok(rawbuf_buffer(source()?.buffer.clone()))))
}

pub extern "C" fn buffer_to_pjrt(
    buffer: Option<&rawbuf_buffer>,
    pjrt_buffer: Option<&mut *mut PJRT_Buffer>,
) -> *mut rawbuf_error {
    give_pjrt(pjrt_buffer, "pjrt_buffer", || {
        BufferHandle::export(need(buffer, "buffer")?.0.clone())
    })
}

pub unsafe extern "C" fn raw_from_pjrt(
    pjrt_raw: *const PJRT_RawBuffer,
    raw: Option<&mut *mut rawbuf_raw>,
) -> *mut rawbuf_error {
    // SAFETY: the handle is null or live.
    let source = || unsafe { RawHandle::borrow(pjrt_raw.cast(), "pjrt_raw") };
    guard(|| give(raw, "raw", || Ok(rawbuf_raw(source()?.raw.clone()))))
}

pub extern "C" fn raw_to_pjrt(
    raw: Option<&rawbuf_raw>,
    pjrt_raw: Option<&mut *mut PJRT_RawBuffer>,
) -> *mut rawbuf_error {
    give_pjrt(pjrt_raw, "pjrt_raw", || RawHandle::export(need(raw, "raw")?.0.clone()))
}

pub unsafe extern "C" fn event_from_pjrt(
    pjrt_event: *const PJRT_Event,
    event: Option<&mut *mut rawbuf_event>,
) -> *mut rawbuf_error {
    // SAFETY: the handle is null or live.
    guard(|| give_event(event, || unsafe { EventHandle::import(pjrt_event.cast()) }))
}

pub extern "C" fn event_to_pjrt(
    event: Option<&rawbuf_event>,
    pjrt_event: Option<&mut *mut PJRT_Event>,
) -> *mut rawbuf_error {
    give_pjrt(pjrt_event, "pjrt_event", || {
        Ok(EventHandle::export((*need(event, "event")?.get()).clone()))
    })
}

pub unsafe extern "C" fn event_from_device_event(
    vtable: *const PJRT_DeviceEvent_FunctionTable,
    device_event: *mut c_void,
    event: Option<&mut *mut rawbuf_event>,
) -> *mut rawbuf_error {
    let source = PJRT_DeviceEvent { vtable: vtable.cast(), device_event };
    // SAFETY: the device event is empty or live.
    guard(|| give_event(event, || unsafe { pjrt::import_device_event(source) }))
}

pub extern "C" fn writer_to_pjrt(
    writer: Option<Box<rawbuf_writer>>,
    stream: Option<&mut *mut PJRT_CopyToDeviceStream>,
) -> *mut rawbuf_error {
    give_pjrt(stream, "stream", || Ok(StreamHandle(need(writer, "writer")?.0).into_c()))
}
