//! Makes a buffer from one host array, under PJRT's four promises about that array's life.

use super::HostArray;
use super::array::ArrayTransfer;
use super::literal_transfer::LiteralTransfer;
use crate::backend::Place;
use crate::buffer::{Buffer, RawBuffer};
use crate::error::{Result, error};
use crate::event::Event;
use crate::memory::{ALIGNMENT, Access, MemoryKind, MemorySpace};
use crate::shape::Shape;

/// How long the caller keeps a host array, and whether the buffer may be that very memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HostSemantics {
    /// The array is read before the call returns.
    DuringCall,
    /// The array is read until the event settles.
    UntilTransferCompletes,
    /// The buffer may share the array but must not change it. We copy it before the call returns,
    /// because any raw alias of the buffer could change it.
    ImmutableZeroCopy,
    /// The buffer is the array itself, if that is aligned, already in device form and in reach.
    /// The event then settles when the memory is released. Otherwise we copy it before the call
    /// returns.
    MutableZeroCopy,
}

impl HostSemantics {
    /// The semantics with this PJRT number.
    pub fn from_number(number: i32) -> Result<HostSemantics> {
        match number {
            0 => Ok(Self::DuringCall),
            1 => Ok(Self::UntilTransferCompletes),
            2 => Ok(Self::ImmutableZeroCopy),
            3 => Ok(Self::MutableZeroCopy),
            _ => Err(error!(InvalidArgument, "unknown host buffer semantics {number}")),
        }
    }
}

impl Buffer {
    /// Makes a buffer of the static array `shape` from `host`, which without strides is row-major.
    /// The event settles when the host array is no longer used.
    pub(crate) fn import(
        space: &MemorySpace,
        shape: &Shape,
        host: &HostArray,
        semantics: HostSemantics,
    ) -> Result<(Buffer, Event)> {
        if semantics == HostSemantics::MutableZeroCopy
            && let Some(shared) = share(space, &shape.to_buffer_shape()?, host)?
        {
            return Ok(shared);
        }
        shape.expect_array()?;
        let buffer =
            Buffer::allocate_defined_by(space, shape, |shape, nodes| fill(shape, nodes, host))?;
        let copied = buffer.ready_event();
        // JAX asks for zero copy even where its caller wants a copy and then reuses the array.
        if semantics != HostSemantics::UntilTransferCompletes {
            copied.wait()?;
        }
        Ok((buffer, copied))
    }
}

/// Starts to copy `host` into the one node of the array `shape`.
fn fill(shape: &Shape, nodes: &[RawBuffer], host: &HostArray) -> Result<Event> {
    let array = shape.expect_array()?;
    // Planning a relayout would take most of the time of a small array that needs none.
    if ArrayTransfer::is_device_form(array, host)? {
        // SAFETY: the host array has exactly these bytes, and its maker keeps them until the event settles.
        return unsafe { nodes[0].write_from(0, host.first(), nodes[0].len(), &[]) };
    }
    let host_shape = Shape::array(array.element_type, &array.dims);
    Ok(LiteralTransfer::write(shape, nodes, &host_shape, std::slice::from_ref(host))?.start(&[]))
}

fn share(space: &MemorySpace, shape: &Shape, host: &HostArray) -> Result<Option<(Buffer, Event)>> {
    let array = shape.expect_array()?;
    let in_reach = space.place() == Place::Host && space.kind() != MemoryKind::PinnedHost;
    if !in_reach
        || !(host.first() as usize).is_multiple_of(ALIGNMENT)
        || !ArrayTransfer::is_device_form(array, host)?
    {
        return Ok(None);
    }
    let size = array.data_size()?;
    // SAFETY: the host array has exactly these bytes, and its maker keeps them until the event settles.
    let raw = unsafe { RawBuffer::constant(space, host.first(), size, Access::ReadWrite) }?;
    Ok(Some((Buffer::over(&raw, shape, &[])?, raw.release_event()?)))
}
