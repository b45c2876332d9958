//! Makes an alias of any source that C can name.

use super::{BufferHandle, Handle, RawHandle, other_buffers};
use crate::buffer::{self, ForeignSource, RawBuffer};
use crate::error::Result;
use crate::interop;
use crate::memory::Access;

/// Aliases a PJRT object of ours directly, and asks the factories for anything else, null included.
pub fn alias(source: &ForeignSource) -> Result<RawBuffer> {
    // SAFETY: the maker of the source vouches that the object is of its kind.
    let own = unsafe {
        match source.kind {
            ForeignSource::PJRT_BUFFER => {
                BufferHandle::recognise(source.object.cast()).map(|ours| ours.buffer.raw_alias(&[]))
            }
            ForeignSource::PJRT_RAW_BUFFER => {
                RawHandle::recognise(source.object.cast()).map(|ours| Ok(ours.raw.clone()))
            }
            _ => None,
        }
    };
    match own {
        Some(raw) => alias_own(source, raw?),
        None => {
            buffer::ask_factories(source, interop::BUILT_IN.iter().chain(other_buffers::FACTORIES))
        }
    }
}

/// Finishes the alias of an object of ours, whose handle the alias does not need.
pub fn alias_own(source: &ForeignSource, raw: RawBuffer) -> Result<RawBuffer> {
    let raw = if source.access == Some(Access::ReadOnly) { raw.read_only() } else { raw };
    // SAFETY: the maker of the source vouches for its callback.
    let release = unsafe { source.releaser() };
    release();
    Ok(raw)
}
