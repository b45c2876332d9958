//! Slots that make buffers.

use super::buffers::BufferHandle;
use super::clients::ClientHandle;
use super::events::EventHandle;
use super::handle::{Handle, handle};
use super::shapes::{ShapeArgs, shape_args};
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
    args: &mut PJRT_Client_BufferFromHostBuffer_Args,
    client: &ClientHandle,
) -> Result {
    let semantics = HostSemantics::from_number(args.host_buffer_semantics)?;
    let dims = (args.dims, args.num_dims);
    let shape = ShapeArgs { element_type: args.r#type, dims, layout: args.device_layout };
    // SAFETY: the pointers are the caller's, and the semantics say how long the data stays.
    let (space, shape, host) = unsafe {
        let strides = fence::dims(args.byte_strides, args.num_byte_strides, "byte_strides")?;
        let strides = Some(strides).filter(|strides| !strides.is_empty());
        let host = HostArray::unbounded(args.data.cast_mut().cast(), strides);
        (client.space_or_default(args.memory, args.device)?, shape.on_device()?, host)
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
    args: &mut PJRT_Client_CreateUninitializedBuffer_Args,
    client: &ClientHandle,
) -> Result {
    // SAFETY: the pointers are the caller's.
    let (space, shape) = unsafe {
        (client.space_or_default(args.memory, args.device)?, shape_args!(args).on_device()?)
    };
    args.buffer = BufferHandle::export(Buffer::allocate(&space, &shape)?)?;
    Ok(())
}

pub unsafe fn failed(
    args: &mut PJRT_Client_CreateErrorBuffer_Args,
    client: &ClientHandle,
) -> Result {
    // SAFETY: the pointers are the caller's.
    let (space, shape, mut error, payloads) = unsafe {
        (
            client.space(args.memory)?,
            shape_args!(args).on_device()?,
            values::failure(args.error_code, args.error_message, args.error_message_size)?,
            values::named(args.payload, args.num_payload, "payload")?,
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
    args: &mut PJRT_Client_CreateViewOfDeviceBuffer_Args,
    client: &ClientHandle,
) -> Result {
    let dims = (args.dims, args.num_dims);
    let shape = ShapeArgs { element_type: args.element_type, dims, layout: args.layout };
    // SAFETY: the pointers are the caller's.
    let (space, shape) =
        unsafe { (client.space_or_default(args.memory, args.device)?, shape.on_device()?) };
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
    args: &mut PJRT_Client_CreateAliasBuffer_Args,
    client: &ClientHandle,
) -> Result {
    // SAFETY: the pointers are the caller's.
    let (space, shape) = unsafe { (client.space(args.memory)?, shape_args!(args).on_device()?) };
    let (buffer, fulfiller) = Buffer::placeholder(&space, &shape)?;
    args.alias_buffer = BufferHandle::export(buffer)?;
    args.fulfill_alias_buffer_cb = fulfiller.into_c();
    Ok(())
}

/// Consumes the callback object and settles the placeholder, even if the buffer is refused.
pub unsafe fn fulfil(args: &mut PJRT_Client_FulfillAliasBuffer_Args) -> Result {
    const NAME: &str = "fulfill_alias_buffer_cb";
    // SAFETY: the pointers are the caller's, who gives up the callback object.
    let (fulfiller, source) = unsafe {
        let fulfiller = fence::need(Fulfiller::take(args.fulfill_alias_buffer_cb, NAME)?, NAME)?;
        let status = values::status(args.status_code, args.error_message, args.error_message_size);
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

pub unsafe fn bitcast(args: &mut PJRT_Buffer_Bitcast_Args, buffer: &BufferHandle) -> Result {
    let dims = (args.dims, args.num_dims);
    let shape = ShapeArgs { element_type: args.element_type, dims, layout: args.device_layout };
    // SAFETY: the pointers are the caller's.
    let shape = unsafe { shape.on_device() }?;
    args.out_buffer = BufferHandle::export(buffer.buffer.bitcast(&shape)?)?;
    Ok(())
}

pub fn donate(
    args: &mut PJRT_Buffer_DonateWithControlDependency_Args,
    buffer: &BufferHandle,
) -> Result {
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
            let status =
                values::status(args.error_code, args.error_message, args.error_message_size);
            Box::from_raw(dependency).set(status);
            Ok(())
        });
    }
}
