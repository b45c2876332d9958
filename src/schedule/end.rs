//! The two ends of a copy, and who moves the bytes between them.

use std::sync::Arc;

use crate::backend::{Address, Place};
use crate::memory::{Allocation, Medium, MemorySpace};

/// Where a copy starts to read or to write.
#[derive(Clone, Copy)]
pub enum End<'a> {
    /// An address in the caller's host memory.
    Host(usize),
    /// An offset in an allocation, which may not exist yet.
    Memory(&'a Arc<Allocation>, usize),
    /// An offset in a file or a peer's memory.
    Medium(&'a Medium, usize),
}

impl<'a> End<'a> {
    #[inline]
    pub fn allocation(self) -> Option<&'a Arc<Allocation>> {
        match self {
            End::Host(_) | End::Medium(..) => None,
            End::Memory(allocation, _) => Some(allocation),
        }
    }

    /// The address, if the memory exists.
    #[inline]
    pub fn address(self) -> Option<Address> {
        match self {
            End::Host(value) => Some(Address { place: Place::Host, value }),
            End::Memory(allocation, offset) => Some(allocation.address()?.plus(offset)),
            End::Medium(..) => None,
        }
    }

    #[inline]
    pub fn is_medium(self) -> bool {
        matches!(self, End::Medium(..))
    }
}

/// Who carries out work on memory. A medium has a carrier of its own: see `routes`.
#[derive(Clone, Copy, PartialEq)]
pub enum Mover<'a> {
    /// The calling thread or the copy threads.
    Host,
    /// The accelerator that has this memory.
    Accelerator(&'a MemorySpace),
}

impl<'a> Mover<'a> {
    /// Who works on the memory of `space`.
    #[inline]
    pub fn of(space: &'a MemorySpace) -> Mover<'a> {
        if space.place() == Place::Host { Mover::Host } else { Mover::Accelerator(space) }
    }

    /// An accelerator moves what it has an end of. Of two, the destination's pulls the bytes.
    #[inline]
    pub fn between(src: End<'a>, dst: End<'a>) -> Mover<'a> {
        let of = |end: End<'a>| end.allocation().map_or(Mover::Host, |it| Mover::of(&it.space));
        if of(dst) == Mover::Host { of(src) } else { of(dst) }
    }

    pub(super) fn space(self) -> Option<&'a MemorySpace> {
        match self {
            Mover::Host => None,
            Mover::Accelerator(space) => Some(space),
        }
    }
}
