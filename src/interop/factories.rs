//! The factories that come with the library, and the call that asks all factories.

use super::dlpack_import;
use super::{Adopted, Location, adopt, space_for};
use crate::buffer::{self, BuiltInFactory, ForeignSource, RawBuffer, Source};
use crate::error::Result;
use crate::memory::Access;

pub const BUILT_IN: &[BuiltInFactory] = &[dlpack_import::factory, pointer_factory];

impl RawBuffer {
    /// Makes a raw alias of `source`: directly for our own buffers, and otherwise through the first
    /// factory that answers. Registered factories come before those for DLPack and bare pointers.
    pub fn alias(source: Source<'_>) -> Result<RawBuffer> {
        match source {
            Source::Buffer(buffer) => buffer.raw_alias(&[]),
            Source::Foreign(foreign) => buffer::ask_factories(foreign, BUILT_IN),
        }
    }
}

fn pointer_factory(source: &ForeignSource) -> Option<Result<RawBuffer>> {
    (source.kind == ForeignSource::POINTER).then(|| {
        let space = source.space.clone().map_or_else(|| space_for(source, Location::Host), Ok)?;
        let found = Adopted {
            space,
            address: source.object as usize,
            size: source.size,
            access: Access::ReadWrite,
        };
        // SAFETY: the maker of the source keeps the bytes until its release runs.
        unsafe { adopt(source, found, || ()) }
    })
}
