//! What a runtime needs round a program's inputs and outputs: their shapes, memory kinds and sizes.

use super::{Buffer, RawBuffer};
use crate::error::{Result, ensure, error};
use crate::event::Event;
use crate::memory::{MemoryKind, MemorySpace};
use crate::os::lists;
use crate::shape::Shape;

/// The `S` of a layout in pinned host memory.
const HOST_SPACE: i64 = 5;

impl MemoryKind {
    /// The shape that a host array or token takes in this kind of memory.
    pub(crate) fn destination_shape(self, host_shape: &Shape) -> Result<Shape> {
        ensure!(
            !matches!(host_shape, Shape::Tuple(_)),
            InvalidArgument,
            "a destination cannot be the tuple {host_shape}"
        );
        Ok(self.label(host_shape.to_device_shape()?))
    }

    /// The array with XLA's number for this kind of memory in its layout.
    pub(crate) fn label(self, mut shape: Shape) -> Shape {
        if let (Shape::Array(array), MemoryKind::PinnedHost) = (&mut shape, self) {
            array.layout.memory_space = HOST_SPACE;
        }
        shape
    }

    /// The kind that the layout of `shape`, or of each direct member of a tuple, asks for.
    pub(crate) fn of_shape(shape: &Shape, default: MemoryKind) -> Result<Vec<MemoryKind>> {
        let kind =
            |shape: &Shape| match shape.as_array().map_or(0, |array| array.layout.memory_space) {
                0 | 1 => Ok(default),
                HOST_SPACE => Ok(MemoryKind::PinnedHost),
                other => Err(error!(
                    InvalidArgument,
                    "the memory space {other} of {shape} is none of 0, 1 and 5"
                )),
            };
        match shape {
            Shape::Tuple(members) => lists::collect(members.iter().map(kind)),
            _ => kind(shape).map(|kind| vec![kind]),
        }
    }
}

impl Buffer {
    /// Allocates a buffer of the [destination shape](MemoryKind::destination_shape), which is ready
    /// once `definition` has succeeded. It has `pack_size` bytes if that is given, and no fewer than
    /// the shape needs.
    #[cfg_attr(feature = "internals", visibility::make(pub))]
    pub(crate) fn allocate_destination(
        space: &MemorySpace,
        host_shape: &Shape,
        pack_size: Option<usize>,
        definition: &[Event],
    ) -> Result<Buffer> {
        let shape = space.kind().destination_shape(host_shape)?;
        let needed = shape.device_size()?;
        let size = pack_size.unwrap_or(needed);
        ensure!(
            size >= needed,
            InvalidArgument,
            "{shape} needs {needed} bytes, but pack_size is {size}"
        );
        let raw = RawBuffer::allocate(space, size)?;
        Ok(Buffer::assemble(shape, [raw].into(), Event::join(definition)))
    }

    /// Checks that there is one buffer for each of `sizes`, with exactly that many bytes.
    pub(crate) fn check_sizes(buffers: &[&Buffer], sizes: &[usize]) -> Result {
        let (given, expected) = (buffers.len(), sizes.len());
        ensure!(
            given == expected,
            InvalidArgument,
            "{given} buffers were given, but {expected} are expected"
        );
        for (index, (buffer, &expected)) in buffers.iter().zip(sizes).enumerate() {
            let size = buffer.device_size();
            ensure!(
                size == expected,
                InvalidArgument,
                "buffer {index} has {size} bytes, but {expected} are expected"
            );
        }
        Ok(())
    }
}
