//! Slots for aliases and their factories.

use std::ffi::c_void;
use std::ptr;

use super::convert::*;
use super::header::rawbuf_source_kind::*;
use super::header::*;
use crate::abi::error;
use crate::buffer::{self, FactoryId, ForeignSource, RawBuffer, SourceFields};
use crate::error::{Result, ensure, error};
use crate::interop;
use crate::memory::{Access, MemorySpace};

const _: () = assert!(
    ForeignSource::PJRT_BUFFER == RAWBUF_SOURCE_PJRT_BUFFER as i32
        && ForeignSource::PJRT_RAW_BUFFER == RAWBUF_SOURCE_PJRT_RAW_BUFFER as i32
        && ForeignSource::DLPACK == RAWBUF_SOURCE_DLPACK as i32
        && ForeignSource::DLPACK_VERSIONED == RAWBUF_SOURCE_DLPACK_VERSIONED as i32
        && ForeignSource::POINTER == RAWBUF_SOURCE_POINTER as i32
);

/// Makes a raw buffer over the bytes of `source`, without copying. A `rawbuf_buffer` is aliased
/// directly. Any other object is offered to the registered factories and then to the built-in
/// ones, until one accepts it. If none does, the error is `RAWBUF_INVALID_ARGUMENT` for a NULL
/// object and `RAWBUF_UNIMPLEMENTED` otherwise. The caller owns `raw`. After an error it still
/// owns the source's object.
pub unsafe extern "C" fn raw_alias(
    source: *const rawbuf_source,
    raw: Option<&mut *mut rawbuf_raw>,
) -> *mut rawbuf_error {
    give(raw, "raw", || {
        // SAFETY: the source follows the header's rules.
        let source = unsafe { from_c(read_sized(source, "source")?) }?;
        if source.kind == RAWBUF_SOURCE_BUFFER as i32 && !source.object.is_null() {
            // SAFETY: an object of that kind is a live buffer of this table.
            let buffer = unsafe { &*source.object.cast::<rawbuf_buffer>() };
            return Ok(interop::own_alias(&source, buffer.0.raw_alias(&[])?));
        }
        source.lend(RawBuffer::alias)
    })
}

/// # Safety
/// The source follows the header's rules.
unsafe fn from_c(source: rawbuf_source) -> Result<ForeignSource> {
    let flags = source.flags;
    let access = match flags & !RAWBUF_BORROW {
        0 => None,
        RAWBUF_READ_ONLY => Some(Access::ReadOnly),
        RAWBUF_WRITABLE => Some(Access::ReadWrite),
        _ => {
            return Err(error!(InvalidArgument, "the flags {flags:#x} are unknown or at odds"));
        }
    };
    ensure!(source.size >= 0, InvalidArgument, "the source's size is negative: {}", source.size);
    // SAFETY: as the caller promised.
    unsafe {
        Ok(ForeignSource::new(SourceFields {
            kind: source.kind,
            object: source.object,
            context: source.context,
            size: source.size as usize,
            space: source.space.as_ref().map(|space| MemorySpace::clone(&space.get())),
            stream: source.stream as usize,
            access,
            borrowed: flags & RAWBUF_BORROW != 0,
            release: source.release.map(|release| (release, source.user_data)),
        }))
    }
}

fn to_c(source: &ForeignSource) -> rawbuf_source {
    let access = source
        .access
        .map(|access| if access == Access::ReadOnly { RAWBUF_READ_ONLY } else { RAWBUF_WRITABLE });
    rawbuf_source {
        struct_size: size_of::<rawbuf_source>(),
        kind: source.kind,
        object: source.object,
        context: source.context,
        size: source.size as i64,
        space: source.space.as_ref().map_or(ptr::null(), rawbuf_memory_space::borrowed),
        stream: source.stream as *mut c_void,
        flags: access.unwrap_or(0) | if source.borrowed { RAWBUF_BORROW } else { 0 },
        release: source.release.map(|(release, _)| release),
        user_data: source.release.map_or(ptr::null_mut(), |(_, user_data)| user_data),
    }
}

/// Adds a factory for the whole process, after those registered so far. `id` gets the number to
/// pass to `factory_unregister`. The caller keeps `user_data` valid until then.
pub unsafe extern "C" fn factory_register(
    factory: rawbuf_factory,
    user_data: *mut c_void,
    id: Option<&mut u64>,
) -> *mut rawbuf_error {
    fenced(|| {
        let (factory, id, user_data) = (arg!(factory), arg!(id), UserData::new(user_data));
        let ask = move |source: &ForeignSource| {
            let mut raw = ptr::null_mut();
            // SAFETY: the factory is the caller's, and gives up the error and the handle that it returns.
            let (result, raw) = unsafe {
                let result = error::from_c(factory(&to_c(source), user_data.get(), &mut raw));
                (result, (!raw.is_null()).then(|| Box::from_raw(raw).0))
            };
            result.map(|()| raw).transpose()
        };
        *id = buffer::register_factory(ask).0;
        Ok(())
    })
}

/// Removes a factory, and waits for its calls on other threads to return. If that would
/// deadlock, as when two factories remove each other, it returns `RAWBUF_ABORTED` instead of
/// waiting. The factory is still removed, but its `user_data` must stay valid for the calls
/// that are running.
pub extern "C" fn factory_unregister(id: u64) -> *mut rawbuf_error {
    fenced(|| buffer::unregister_factory(FactoryId(id)))
}
