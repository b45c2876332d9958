//! The ways in which a raw buffer comes to exist.

use std::alloc::Layout;
use std::sync::Arc;

use rawbuf::internals::memory::{ALIGNMENT, Access, Allocator};
use rawbuf::{Buffer, Code, Error, Event, MemoryKind, MemorySpace, RawBuffer, Result};

use crate::common::{ordered, upload_bytes, vector};
use crate::worker::Worker;

/// A user's allocator of host memory. The library keeps it for as long as an allocation lives.
struct Fallible {
    fails: bool,
    _debt: Arc<()>,
}

fn layout(size: usize) -> Layout {
    Layout::from_size_align(size, ALIGNMENT).unwrap()
}

// SAFETY: the memory is fresh from the heap, and is used only for spaces on the host.
unsafe impl Allocator for Fallible {
    fn allocate(&self, size: usize, _: usize) -> Result<usize> {
        if self.fails {
            return Err(Error::new(Code::ResourceExhausted, "planted"));
        }
        // SAFETY: the library never asks for 0 bytes.
        Ok(unsafe { std::alloc::alloc(layout(size)) } as usize)
    }

    unsafe fn free(&self, address: usize, size: usize) {
        // SAFETY: these are the arguments of one `allocate`.
        unsafe { std::alloc::dealloc(address as *mut u8, layout(size)) }
    }
}

impl<'a> Worker<'a> {
    /// A raw buffer that holds `bytes` once the event has succeeded.
    pub fn raw_holding(&mut self, bytes: Vec<u8>) -> Result<(RawBuffer, Event)> {
        let raw = match self.rng.u8(..7) {
            0 => return self.alias_of_deleted_buffer(bytes),
            1 => return self.uploaded_in_chunks(bytes),
            2 => return self.foreign(bytes),
            3 => self.delayed(bytes.len())?,
            4 => RawBuffer::allocate_with(self.any_host_space(), bytes.len(), self.allocator())?,
            _ => RawBuffer::allocate(self.any_space(), bytes.len())?,
        };
        ordered::write(&raw, 0, bytes, &[]).map(|written| (raw, written))
    }

    fn alias_of_deleted_buffer(&mut self, bytes: Vec<u8>) -> Result<(RawBuffer, Event)> {
        let buffer = upload_bytes(self.any_space(), bytes)?;
        Ok((buffer.raw_alias(&[])?, buffer.ready_event()))
    }

    /// This thread writes the second half, and another the first.
    fn uploaded_in_chunks(&mut self, bytes: Vec<u8>) -> Result<(RawBuffer, Event)> {
        let (buffer, upload) = Buffer::for_upload(self.any_space(), &vector(bytes.len()))?;
        let (bytes, ready) = (Arc::new(bytes), buffer.ready_event());
        let (half, kept) = (bytes.len() / 2, bytes.clone());
        self.check_later(&ready, move |result| {
            drop(kept);
            result
        });
        // SAFETY: the bytes are kept until the buffer's event settles, which is after both chunks.
        let write = move |offset: usize, size, is_last| unsafe {
            upload.write_chunk(offset, bytes[offset..].as_ptr(), size, is_last).unwrap()
        };
        self.watch(write(half, buffer.device_size() - half, false));
        self.round.later(move || drop(write(0, half, true)));
        Ok((buffer.raw_alias(&[])?, ready))
    }

    fn foreign(&mut self, mut bytes: Vec<u8>) -> Result<(RawBuffer, Event)> {
        let (space, debt) = (self.any_host_space(), self.round.world.debts.clone());
        let (data, size) = (bytes.as_mut_ptr(), bytes.len());
        let release = move || drop((bytes, debt));
        // SAFETY: the release function owns the bytes.
        let raw = unsafe { RawBuffer::foreign(space, data, size, Access::ReadWrite, release) }?;
        Ok((raw, Event::ready()))
    }

    fn delayed(&mut self, size: usize) -> Result<RawBuffer> {
        let (raw, memory) = RawBuffer::delayed(self.any_space(), size)?;
        // A failure also comes through the events.
        self.round.later(|| _ = memory.allocate());
        Ok(raw)
    }

    fn allocator(&mut self) -> Arc<Fallible> {
        Arc::new(Fallible { fails: self.rng.u8(..4) == 0, _debt: self.round.world.debts.clone() })
    }

    fn any_host_space(&mut self) -> &'a MemorySpace {
        let client = self.rng.choice(&self.round.world.clients).unwrap();
        self.rng.choice(client.devices()).unwrap().memory_space(MemoryKind::UnpinnedHost)
    }
}
