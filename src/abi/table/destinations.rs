//! Slots for the shapes, memory kinds and sizes of a program's inputs and outputs.

use std::ffi::c_char;

use super::convert::*;
use super::header::*;
use crate::abi::fence;
use crate::buffer::Buffer;
use crate::error::ensure;
use crate::memory::MemoryKind;
use crate::os::lists;

/// XLA's `GetDestinationDeviceShape`: the shape that an array or a token gets in `space`. It is
/// that of `shape_to_device`, with `S(5)` in the layout if the space is pinned host memory. The
/// caller owns `destination`.
pub extern "C" fn shape_to_destination(
    shape: Option<&rawbuf_shape>,
    space: Option<&rawbuf_memory_space>,
    destination: Option<&mut *mut rawbuf_shape>,
) -> *mut rawbuf_error {
    give(destination, "destination", || {
        arg!(space).get().kind().destination_shape(&arg!(shape).shape)
    })
}

/// XLA's `MemoryKindsFromShape`: fills `kinds` with the memory kind that the shape's layout
/// asks for, or for a tuple, with that of each direct member. A layout that asks for none gets
/// `default_kind`, where NULL means "device". The names are static.
pub unsafe extern "C" fn shape_memory_kinds(
    shape: Option<&rawbuf_shape>,
    default_kind: *const c_char,
    kinds: *mut *const c_char,
    count: usize,
) -> *mut rawbuf_error {
    fenced(|| {
        // SAFETY: the kind is null or a C string.
        let default = unsafe { memory_kind(default_kind) }?;
        let found = MemoryKind::of_shape(&arg!(shape).shape, default)?;
        ensure!(
            found.len() == count,
            InvalidArgument,
            "the shape has {} memory kinds, but `count` is {count}",
            found.len()
        );
        need((count == 0 || !kinds.is_null()).then_some(()), "kinds")?;
        for (index, kind) in found.into_iter().enumerate() {
            // SAFETY: the caller's list has room for `count` pointers.
            unsafe { kinds.add(index).write(kind.c_name().as_ptr()) };
        }
        Ok(())
    })
}

/// Allocates a buffer with the shape that `shape_to_destination` gives. It is ready once
/// `after` has succeeded. A `pack_size` other than 0 sets its size in bytes, and must be at
/// least what the shape needs. The caller owns `buffer`.
pub unsafe extern "C" fn buffer_allocate_destination(
    space: Option<&rawbuf_memory_space>,
    host_shape: Option<&rawbuf_shape>,
    pack_size: i64,
    after: *const *mut rawbuf_event,
    after_count: usize,
    buffer: Option<&mut *mut rawbuf_buffer>,
) -> *mut rawbuf_error {
    give(buffer, "buffer", || {
        // SAFETY: the list follows the header's rules.
        let definition = unsafe { events(after, after_count) }?;
        let pack_size = Some(unsigned(pack_size, "pack_size")?).filter(|&size| size > 0);
        Buffer::allocate_destination(
            &arg!(space).get(),
            &arg!(host_shape).shape,
            pack_size,
            &definition,
        )
    })
}

/// Checks that there is one buffer for each size, with exactly that many bytes.
pub unsafe extern "C" fn buffers_check_sizes(
    buffers: *const *const rawbuf_buffer,
    buffer_count: usize,
    sizes: *const i64,
    size_count: usize,
) -> *mut rawbuf_error {
    // SAFETY: each list has its count of items, and each buffer is null or live.
    fenced(|| unsafe {
        let buffer_of =
            |handle: &*const rawbuf_buffer| Ok(&*need(handle.as_ref(), "buffers[i]")?.0);
        let buffers =
            lists::collect(fence::slice(buffers, buffer_count, "buffers")?.iter().map(buffer_of))?;
        let size_of = |&size| unsigned(size, "sizes[i]");
        let sizes = lists::collect(fence::slice(sizes, size_count, "sizes")?.iter().map(size_of))?;
        Buffer::check_sizes(&buffers, &sizes)
    })
}
