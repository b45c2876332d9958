//! Slots for aliases and their factories.

use std::ffi::c_void;
use std::ptr;

use super::convert::*;
use super::header::rawbuf_source_kind::{RAWBUF_SOURCE_BUFFER, RAWBUF_SOURCE_PJRT_BUFFER};
use super::header::*;
use crate::abi::{error, pjrt};
use crate::buffer::{self, FactoryId, ForeignSource, RawBuffer, Source};
use crate::error::Result;

const _: () = assert!(pjrt::SOURCE_KIND == RAWBUF_SOURCE_PJRT_BUFFER as i32);

pub unsafe extern "C" fn raw_alias(
    source: *const rawbuf_source,
    raw: Option<&mut *mut rawbuf_raw>,
) -> *mut rawbuf_error {
    // SAFETY: the source follows the header's rules.
    guard(|| give(raw, "raw", || unsafe { alias(read_sized(source, "source")?) }.map(rawbuf_raw)))
}

/// # Safety
/// The object and the context are null or what the kind says.
unsafe fn alias(source: rawbuf_source) -> Result<RawBuffer> {
    let rawbuf_source { kind, object, context, .. } = source;
    // SAFETY: as the caller promised.
    unsafe {
        if kind == RAWBUF_SOURCE_BUFFER as i32
            && let Some(buffer) = object.cast::<rawbuf_buffer>().as_ref()
        {
            return RawBuffer::alias(Source::Buffer(&buffer.0));
        }
        if kind == pjrt::SOURCE_KIND {
            return pjrt::alias(object.cast(), context);
        }
        RawBuffer::alias(Source::Foreign(&ForeignSource::new(kind, object, context)))
    }
}

pub unsafe extern "C" fn factory_register(
    factory: rawbuf_factory,
    user_data: *mut c_void,
    id: Option<&mut u64>,
) -> *mut rawbuf_error {
    guard(|| {
        let (factory, id, user_data) =
            (need(factory, "factory")?, need(id, "id")?, UserData::new(user_data));
        let ask = move |source: &ForeignSource| {
            let &ForeignSource { kind, object, context, .. } = source;
            let source =
                rawbuf_source { struct_size: size_of::<rawbuf_source>(), kind, object, context };
            let mut raw = ptr::null_mut();
            // SAFETY: the factory is the caller's, and gives up the error and the handle that it returns.
            let (result, raw) = unsafe {
                let result = error::from_c(factory(&source, user_data.get(), &mut raw));
                (result, (!raw.is_null()).then(|| Box::from_raw(raw).0))
            };
            result.map(|()| raw).transpose()
        };
        *id = buffer::register_factory(ask).0;
        Ok(())
    })
}

pub extern "C" fn factory_unregister(id: u64) -> *mut rawbuf_error {
    guard(|| buffer::unregister_factory(FactoryId(id)))
}
