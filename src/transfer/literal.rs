//! Literals that own their bytes, which make transfers safe.

use super::HostArray;
use crate::buffer::Buffer;
use crate::error::{Result, ensure};
use crate::event::Promise;
use crate::memory::MemorySpace;
use crate::os::lists;
use crate::shape::Shape;

/// A shape and the dense host bytes of each array in it, depth first.
///
/// The bytes follow each array's `minor_to_major`. Sub-byte types take one byte for each element.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Literal {
    shape: Shape,
    arrays: Vec<Vec<u8>>,
}

impl Literal {
    /// Checks that there are exactly the bytes that `shape` needs.
    pub fn new(shape: Shape, arrays: Vec<Vec<u8>>) -> Result<Literal> {
        shape.validate()?;
        let needed: Vec<usize> =
            shape.arrays().map(|array| array.host_size()).collect::<Result<_>>()?;
        let given: Vec<usize> = arrays.iter().map(Vec::len).collect();
        ensure!(
            needed == given,
            InvalidArgument,
            "{shape} needs arrays of {needed:?} bytes, not {given:?}"
        );
        Ok(Literal { shape, arrays })
    }

    /// The shape.
    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    /// The bytes of each array.
    pub fn arrays(&self) -> &[Vec<u8>] {
        &self.arrays
    }

    /// # Safety
    /// The literal lives, and is not otherwise used, until the transfer has ended.
    unsafe fn host_arrays(&mut self) -> Vec<HostArray> {
        // SAFETY: as the caller promised. Moving the literal does not move its bytes.
        let host = |bytes: &mut Vec<u8>| unsafe { HostArray::new(bytes.as_mut_ptr(), bytes.len()) };
        self.arrays.iter_mut().map(host).collect()
    }
}

impl Buffer {
    /// Allocates a buffer of `device_shape` and starts to fill it from `literal`.
    pub fn upload(
        space: &MemorySpace,
        device_shape: &Shape,
        mut literal: Literal,
    ) -> Result<Buffer> {
        // SAFETY: the continuation owns the literal until the transfer has ended.
        let arrays = unsafe { literal.host_arrays() };
        let buffer = Buffer::from_literal(space, device_shape, &literal.shape, &arrays)?;
        buffer.ready_event().then(move |_| drop(literal));
        buffer.take_turn(&buffer.ready_event())?;
        Ok(buffer)
    }

    /// Blocks until the contents are valid, and returns them row-major at their run-time sizes.
    pub fn download(&self) -> Result<Literal> {
        // The turn is taken only afterwards, because the contents may be waiting for a write to an alias.
        self.ready_event().wait()?;
        let turn = Promise::internal();
        let literal = self.take_turn(&turn.event()).and_then(|()| self.read_all());
        turn.set(Ok(()));
        literal
    }

    fn read_all(&self) -> Result<Literal> {
        let shape = self.logical_shape()?.wait(None)?.to_host_shape();
        let arrays = lists::collect(shape.arrays().map(|it| lists::zeroed(it.host_size()?)))?;
        let mut literal = Literal { shape, arrays };
        // SAFETY: the literal outlives the wait.
        let arrays = unsafe { literal.host_arrays() };
        self.read_literal(&literal.shape, &arrays, &[])?.wait()?;
        Ok(literal)
    }
}
