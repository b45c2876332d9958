//! Slots that make buffers.

use super::buffers::BufferHandle;
use super::clients::ClientHandle;
use super::events::EventHandle;
use super::handle::{Handle, handle};
use super::shapes::on_device;
use super::slot::without_error;
use super::values;
use crate::abi::fence::{self, UserData};
use crate::backend::DeviceSync;
use crate::buffer::{Buffer, Fulfiller};
use crate::error::Result;
use crate::event::{Event, Promise};
use crate::interop::ForeignBytes;
use crate::memory::Access;
use crate::shape::Shape;
use crate::sys::pjrt::*;
use crate::transfer::{HostArray, HostSemantics};

pub unsafe fn from_host(
    args: &mut PJRT_Client_BufferFromHostBuffer,
    client: &ClientHandle,
) -> Result {
    let semantics = HostSemantics::from_number(args.host_buffer_semantics)?;
    // SAFETY: the pointers are the caller's, and the semantics say how long the data stays.
    let (space, shape, host) = unsafe {
        let strides =
            fence::dims(args.byte_strides.items, args.byte_strides.count, "byte_strides")?;
        let strides = Some(strides).filter(|strides| !strides.is_empty());
        let host = HostArray::unbounded(args.data.cast_mut().cast(), strides);
        let space = client.space_or_default(args.memory, args.device)?;
        (space, on_device(args.r#type, args.dims, args.device_layout)?, host)
    };
    let (buffer, done) = match shape {
        Shape::Token => (Buffer::allocate(&space, &shape)?, Event::ready()),
        _ => Buffer::import(&space, &shape, &host, semantics)?,
    };
    args.buffer = BufferHandle::export(buffer)?;
    args.done_with_host_buffer = EventHandle::export(done);
    Ok(())
}

pub unsafe fn uninitialized(
    args: &mut PJRT_Client_CreateUninitializedBuffer,
    client: &ClientHandle,
) -> Result {
    // SAFETY: the pointers are the caller's.
    let space = unsafe { client.space_or_default(args.memory, args.device) }?;
    // SAFETY: as above.
    let shape = unsafe { on_device(args.shape_element_type, args.shape_dims, args.shape_layout) }?;
    args.buffer = BufferHandle::export(Buffer::allocate(&space, &shape)?)?;
    Ok(())
}

pub unsafe fn failed(args: &mut PJRT_Client_CreateErrorBuffer, client: &ClientHandle) -> Result {
    // SAFETY: the pointers are the caller's.
    let (space, shape, mut error, payloads) = unsafe {
        (
            client.space(args.memory)?,
            on_device(args.shape_element_type, args.shape_dims, args.shape_layout)?,
            values::failure(args.error_code, args.error_message)?,
            values::named(args.payload, "payload")?,
        )
    };
    for payload in &payloads {
        error = values::attach(error, &payload.name, payload.bytes()?)?;
    }
    args.buffer = BufferHandle::export(Buffer::failed(&space, &shape, error)?)?;
    Ok(())
}

/// As in XLA, a refusal does not run the callback. The memory is still the caller's: JAX goes on to
/// copy it, or frees it itself.
pub unsafe fn view(
    args: &mut PJRT_Client_CreateViewOfDeviceBuffer,
    client: &ClientHandle,
) -> Result {
    // SAFETY: the pointers are the caller's.
    let space = unsafe { client.space_or_default(args.memory, args.device) }?;
    // SAFETY: as above.
    let shape = unsafe { on_device(args.element_type, args.dims, args.layout) }?;
    let device = client.client.device(space.device_id())?;
    let written = match args.stream {
        0 => Event::ready(),
        // SAFETY: the stream is the caller's.
        stream => unsafe { device.event_after(DeviceSync::Stream(stream as usize)) }?,
    };
    let (data, user_arg) = (args.device_buffer_ptr, UserData::new(args.on_delete_callback_arg));
    let size = shape.device_size()?;
    let bytes = ForeignBytes { space, address: data as usize, size, access: Access::ReadWrite };
    // SAFETY: the memory is valid until the caller's callback runs.
    let (raw, owner) = unsafe { bytes.wrap(Event::ready()) }?;
    args.buffer = BufferHandle::export(Buffer::over(&raw, &shape, &[written])?)?;
    if let Some(on_delete) = args.on_delete_callback {
        let data = UserData::new(data);
        // SAFETY: the caller gave the three together.
        owner.take_over(move || unsafe { on_delete(data.get(), user_arg.get()) });
    }
    Ok(())
}

handle!(Fulfiller => PJRT_FulfillAliasBufferCallback);

pub unsafe fn placeholder(
    args: &mut PJRT_Client_CreateAliasBuffer,
    client: &ClientHandle,
) -> Result {
    // SAFETY: the pointers are the caller's.
    let space = unsafe { client.space(args.memory) }?;
    // SAFETY: as above.
    let shape = unsafe { on_device(args.shape_element_type, args.shape_dims, args.shape_layout) }?;
    let (buffer, fulfiller) = Buffer::placeholder(&space, &shape)?;
    args.alias_buffer = BufferHandle::export(buffer)?;
    args.fulfill_alias_buffer_cb = fulfiller.into_c();
    Ok(())
}

/// Consumes the callback object and settles the placeholder, even if the buffer is refused.
pub unsafe fn fulfil(args: &mut PJRT_Client_FulfillAliasBuffer) -> Result {
    const NAME: &str = "fulfill_alias_buffer_cb";
    // SAFETY: the pointers are the caller's, who gives up the callback object.
    let (fulfiller, source) = unsafe {
        let fulfiller = fence::need(Fulfiller::take(args.fulfill_alias_buffer_cb, NAME)?, NAME)?;
        let status = values::status(args.status_code, args.error_message);
        if let Err(error) = status {
            fulfiller.fail(error);
            return Ok(());
        }
        (fulfiller, BufferHandle::borrow(args.buffer, "buffer"))
    };
    match source {
        Ok(source) => fulfiller.fulfil(&source.buffer),
        Err(error) => {
            fulfiller.fail(error.clone());
            Err(error)
        }
    }
}

pub unsafe fn bitcast(args: &mut PJRT_Buffer_Bitcast, buffer: &BufferHandle) -> Result {
    // SAFETY: the pointers are the caller's.
    let shape = unsafe { on_device(args.element_type, args.dims, args.device_layout) }?;
    args.out_buffer = BufferHandle::export(buffer.buffer.bitcast(&shape)?)?;
    Ok(())
}

pub fn donate(args: &mut PJRT_Buffer_DonateWithControlDependency, buffer: &BufferHandle) -> Result {
    let dependency = Promise::new();
    args.out_buffer = BufferHandle::export(buffer.buffer.donate_after(&dependency.event())?)?;
    args.callback_data = Box::into_raw(Box::new(dependency)).cast();
    args.dependency_ready_callback = Some(dependency_ready);
    Ok(())
}

unsafe extern "C" fn dependency_ready(
    args: *mut PJRT_Buffer_DonateWithControlDependency_Callback_Args,
) {
    // SAFETY: the caller hands back, once, the box that `donate` made.
    unsafe {
        without_error(args, |args| {
            let dependency =
                fence::need(args.callback_data.cast::<Promise>().as_mut(), "callback_data")?;
            let status = values::status(args.error_code, args.error_message);
            Box::from_raw(dependency).set(status);
            Ok(())
        });
    }
}
