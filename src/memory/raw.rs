//! The raw buffer: a counted reference to a range of bytes in a memory space.

use std::fmt;
use std::sync::Arc;

use super::{Access, Allocation, Allocator, MemorySpace, Supplied};
use crate::backend::{Address, Place};
use crate::error::{Error, Result, ensure, error};
use crate::event::Event;

/// A range of bytes in a memory space. Clones and slices share the memory and keep it alive.
///
/// It has no shape and tracks no uses. A copy waits for the allocation and for the events that it
/// is given, and for nothing else; bytes that unordered copies both touch are unspecified.
/// [`read`](Self::read) and [`write`](Self::write) order themselves; order other copies by events.
#[derive(Clone)]
pub struct RawBuffer {
    pub(crate) memory: Arc<Allocation>,
    offset: usize,
    len: usize,
    access: Access,
}

impl RawBuffer {
    /// Allocates `size` bytes with unspecified contents.
    pub fn allocate(space: &MemorySpace, size: usize) -> Result<RawBuffer> {
        Allocation::allocate(space, size, space.allocator().clone()).map(RawBuffer::whole)
    }

    /// Like [`allocate`](Self::allocate), from `allocator`.
    #[cfg_attr(feature = "internals", visibility::make(pub))]
    pub(crate) fn allocate_with(
        space: &MemorySpace,
        size: usize,
        allocator: Arc<dyn Allocator>,
    ) -> Result<RawBuffer> {
        Allocation::allocate(space, size, Arc::new(Supplied(allocator))).map(RawBuffer::whole)
    }

    /// Wraps memory that is never released.
    ///
    /// # Safety
    /// `size` bytes at `address` lie in the space's place and allow `access` for as long as the
    /// buffer, its aliases or work on them exist.
    #[cfg_attr(feature = "internals", visibility::make(pub))]
    pub(crate) unsafe fn constant(
        space: &MemorySpace,
        address: *mut u8,
        size: usize,
        access: Access,
    ) -> Result<RawBuffer> {
        let memory = Allocation::delayed(space, size, access, Event::ready())?;
        // SAFETY: as the caller promised.
        unsafe { memory.back_with(address as usize, || ()) }?;
        Ok(RawBuffer::whole(memory))
    }

    pub(crate) fn whole(memory: Arc<Allocation>) -> RawBuffer {
        RawBuffer { len: memory.size, offset: 0, access: memory.access, memory }
    }

    /// The size in bytes. It is known even before delayed memory exists.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether the size is 0.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The memory space that the bytes are in.
    pub fn space(&self) -> &MemorySpace {
        &self.memory.space
    }

    /// Whether the buffer may be written.
    pub(crate) fn is_mutable(&self) -> bool {
        self.access == Access::ReadWrite
    }

    /// The event that succeeds once the memory exists.
    pub(crate) fn allocation_event(&self) -> &Event {
        &self.memory.allocated
    }

    /// The first byte's address for the space's device, once the memory exists.
    #[cfg_attr(feature = "internals", visibility::make(pub))]
    pub(crate) fn device_pointer(&self) -> Option<*mut u8> {
        self.address().map(Address::as_ptr)
    }

    /// The first byte's address, if the host may follow it and the memory exists.
    pub(crate) fn host_pointer(&self) -> Option<*mut u8> {
        self.device_pointer().filter(|_| self.space().place() == Place::Host)
    }

    /// A raw buffer over `size` bytes of this one, from `offset`.
    pub fn slice(&self, offset: usize, size: usize) -> Result<RawBuffer> {
        self.check_read(offset, size)?;
        Ok(RawBuffer { offset: self.offset + offset, len: size, ..self.clone() })
    }

    /// The same bytes, refusing writes. Other aliases keep their access.
    pub fn read_only(self) -> RawBuffer {
        RawBuffer { access: Access::ReadOnly, ..self }
    }

    /// The event that succeeds once no alias, slice, buffer or work uses the memory any more.
    #[cfg_attr(feature = "internals", visibility::make(pub))]
    pub(crate) fn release_event(&self) -> Result<Event> {
        self.space().check_usable().map(|()| self.memory.release_event())
    }

    #[inline]
    pub(crate) fn address(&self) -> Option<Address> {
        Some(self.memory.address()?.plus(self.offset))
    }

    /// Where it starts in its allocation.
    pub(crate) fn offset(&self) -> usize {
        self.offset
    }

    /// The address for work that has waited for the allocation event.
    pub(crate) fn allocated_address(&self) -> Address {
        self.memory.allocated_address().plus(self.offset)
    }

    /// The first `size` bytes, which `shape` needs.
    pub(crate) fn holding(&self, shape: &impl fmt::Display, size: usize) -> Result<RawBuffer> {
        let len = self.len;
        ensure!(
            size <= len,
            InvalidArgument,
            "{shape} needs {size} bytes, but the buffer has {len}"
        );
        self.slice(0, size)
    }

    #[inline]
    pub(crate) fn check_read(&self, offset: usize, size: usize) -> Result {
        self.space().check_usable()?;
        if self.has_range(offset, size) { Ok(()) } else { Err(bad_range(offset, size, self.len)) }
    }

    /// The one rule for ranges: they may end at the end, and are never clamped.
    #[inline]
    pub(crate) fn has_range(&self, offset: usize, size: usize) -> bool {
        offset <= self.len && size <= self.len - offset
    }

    #[inline]
    pub(crate) fn check_write(&self, offset: usize, size: usize) -> Result {
        ensure!(self.is_mutable(), InvalidArgument, "cannot write to a read-only buffer");
        self.check_read(offset, size)
    }
}

impl fmt::Debug for RawBuffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "RawBuffer({} bytes in {})", self.len, self.space())
    }
}

/// A negative number from C arrives here as a huge one, and is printed as it was given.
#[cold]
fn bad_range(offset: usize, size: usize, len: usize) -> Error {
    let (offset, size) = (offset as i64, size as i64);
    error!(InvalidArgument, "invalid offset {offset} or size {size} for a buffer of {len} bytes")
}
