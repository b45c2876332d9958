//! Slots that make and describe raw buffers.

use std::ffi::c_void;
use std::ptr;

use super::allocators::supplied;
use super::convert::*;
use super::header::*;
use crate::abi::error;
use crate::buffer::RawBuffer;
use crate::error::ensure;
use crate::memory::Access;

/// Allocates `size` bytes with unspecified contents, aligned to 64 bytes. The caller owns
/// `raw`.
pub extern "C" fn raw_allocate(
    space: Option<&rawbuf_memory_space>,
    size: i64,
    raw: Option<&mut *mut rawbuf_raw>,
) -> *mut rawbuf_error {
    give(raw, "raw", || RawBuffer::allocate(&arg!(space).get(), unsigned(size, "size")?))
}

/// Like `raw_allocate`, but the bytes are zeros, and the call blocks until they are. It does
/// not touch the pages of a large buffer in ordinary host memory. The caller owns `raw`.
pub extern "C" fn raw_allocate_zeroed(
    space: Option<&rawbuf_memory_space>,
    size: i64,
    raw: Option<&mut *mut rawbuf_raw>,
) -> *mut rawbuf_error {
    give(raw, "raw", || RawBuffer::allocate_zeroed(&arg!(space).get(), unsigned(size, "size")?))
}

/// Like `raw_allocate`, from `allocator`. The caller owns `raw`.
pub unsafe extern "C" fn raw_allocate_with(
    space: Option<&rawbuf_memory_space>,
    size: i64,
    allocator: *const rawbuf_allocator,
    raw: Option<&mut *mut rawbuf_raw>,
) -> *mut rawbuf_error {
    give(raw, "raw", || {
        // SAFETY: the allocator follows the header's rules.
        let allocator = unsafe { supplied(allocator) }?;
        RawBuffer::allocate_with(&arg!(space).get(), unsigned(size, "size")?, allocator)
    })
}

/// Makes a raw buffer over the caller's memory, which must be of the space's kind and may have
/// any alignment. `flags` is 0 or `RAWBUF_READ_ONLY`. If the call succeeds, `release` (which
/// may be NULL) runs once nothing uses the memory. The caller keeps `data` and `user_data`
/// valid until then, and owns `raw`.
pub unsafe extern "C" fn raw_wrap(
    space: Option<&rawbuf_memory_space>,
    data: *mut c_void,
    size: i64,
    flags: u32,
    release: rawbuf_release,
    user_data: *mut c_void,
    raw: Option<&mut *mut rawbuf_raw>,
) -> *mut rawbuf_error {
    give(raw, "raw", || {
        let (space, size) = (arg!(space).get(), unsigned(size, "size")?);
        ensure!(flags & !RAWBUF_READ_ONLY == 0, InvalidArgument, "unknown flags {flags:#x}");
        let access = if flags == RAWBUF_READ_ONLY { Access::ReadOnly } else { Access::ReadWrite };
        let (data, user_data) = (UserData::new(data), UserData::new(user_data));
        // SAFETY: the caller vouches for the memory until its own `release` has run.
        unsafe {
            match release {
                Some(release) => {
                    RawBuffer::foreign(&space, data.get().cast(), size, access, move || {
                        release(data.get(), user_data.get())
                    })
                }
                None => RawBuffer::constant(&space, data.get().cast(), size, access),
            }
        }
    })
}

/// Makes a raw buffer whose memory does not exist yet. Its copies wait until `delayed` is
/// passed to `delayed_allocate` or `delayed_fail`. The caller owns `raw` and `delayed`.
pub extern "C" fn raw_delayed(
    space: Option<&rawbuf_memory_space>,
    size: i64,
    raw: Option<&mut *mut rawbuf_raw>,
    delayed: Option<&mut *mut rawbuf_delayed>,
) -> *mut rawbuf_error {
    fenced(|| {
        let (raw, delayed) = (arg!(raw), arg!(delayed));
        let (buffer, memory) = RawBuffer::delayed(&arg!(space).get(), unsigned(size, "size")?)?;
        (*raw, *delayed) = (boxed(rawbuf_raw(buffer)), boxed(rawbuf_delayed(memory)));
        Ok(())
    })
}

/// Allocates a delayed buffer's memory from `allocator`, or from its space if that is NULL. On
/// an error the waiting copies fail too. Consumes `delayed`.
pub unsafe extern "C" fn delayed_allocate(
    delayed: Option<Box<rawbuf_delayed>>,
    allocator: *const rawbuf_allocator,
) -> *mut rawbuf_error {
    fenced(|| {
        let delayed = arg!(delayed).0;
        if allocator.is_null() {
            return delayed.allocate();
        }
        // SAFETY: the allocator follows the header's rules.
        match unsafe { supplied(allocator) } {
            Ok(allocator) => delayed.allocate_with(allocator),
            Err(error) => {
                delayed.fail(error.clone());
                Err(error)
            }
        }
    })
}

/// Fails the allocation and the waiting copies with `error`, or with `RAWBUF_CANCELLED` if that
/// is NULL. Consumes both.
pub unsafe extern "C" fn delayed_fail(
    delayed: Option<Box<rawbuf_delayed>>,
    error: *mut rawbuf_error,
) {
    quietly((), || {
        // SAFETY: the caller gives up the error.
        if let (Some(delayed), Err(error)) = (delayed, unsafe { error::from_c(error) }) {
            delayed.0.fail(error);
        }
    });
}

/// A raw buffer over a range of `raw`. The caller owns `slice`.
pub extern "C" fn raw_slice(
    raw: Option<&rawbuf_raw>,
    offset: i64,
    size: i64,
    slice: Option<&mut *mut rawbuf_raw>,
) -> *mut rawbuf_error {
    give(slice, "slice", || arg!(raw).0.slice(offset as usize, size as usize))
}

/// The size in bytes, which is known even before delayed memory exists.
pub extern "C" fn raw_size(raw: Option<&rawbuf_raw>) -> i64 {
    raw.map_or(0, |raw| raw.0.len() as i64)
}

/// The borrowed space that the bytes are in.
pub extern "C" fn raw_memory_space(raw: Option<&rawbuf_raw>) -> *const rawbuf_memory_space {
    raw.map_or(ptr::null(), |raw| rawbuf_memory_space::borrowed(raw.0.space()))
}

/// The first byte's address, borrowed; NULL if the host cannot access it or it does not exist
/// yet.
pub extern "C" fn raw_host_pointer(raw: Option<&rawbuf_raw>) -> *mut c_void {
    raw.and_then(|raw| raw.0.host_pointer()).unwrap_or_default().cast()
}

/// The first byte's address on its device, borrowed; NULL if it does not exist yet.
pub extern "C" fn raw_device_pointer(raw: Option<&rawbuf_raw>) -> *mut c_void {
    raw.and_then(|raw| raw.0.device_pointer()).unwrap_or_default().cast()
}

/// Whether the buffer may be written.
pub extern "C" fn raw_is_mutable(raw: Option<&rawbuf_raw>) -> bool {
    raw.is_some_and(|raw| raw.0.is_mutable())
}

/// The event that succeeds once the memory exists. The caller owns `event`.
pub extern "C" fn raw_allocation_event(
    raw: Option<&rawbuf_raw>,
    event: Option<&mut *mut rawbuf_event>,
) -> *mut rawbuf_error {
    give_event(event, || Ok(arg!(raw).0.allocation_event().clone()))
}

/// The event that succeeds once no alias, slice, buffer, tensor or work uses the memory any
/// more. The caller owns `event`.
pub extern "C" fn raw_release_event(
    raw: Option<&rawbuf_raw>,
    event: Option<&mut *mut rawbuf_event>,
) -> *mut rawbuf_error {
    give_event(event, || arg!(raw).0.release_event())
}
