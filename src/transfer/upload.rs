//! Fills a buffer in chunks, in any order, while its users already wait for it.

use super::HostArray;
use super::literal_transfer::LiteralTransfer;
use crate::buffer::{Batch, Buffer, Endpoint, Nodes};
use crate::error::{Error, Result, error};
use crate::event::{Event, Promise, destroyed};
use crate::memory::MemorySpace;
use crate::os::sync::{Mutex, rank};
use crate::shape::Shape;

/// The writing end of a buffer that is ready once the last chunk, and all before it, have arrived.
///
/// Dropping it unfinished fails the buffer. Several threads may write at once.
pub struct Upload {
    shape: Shape,
    space: MemorySpace,
    device_size: usize,
    /// `None` once finished.
    open: Mutex<Option<Open>, { rank::OBJECT }>,
}

struct Open {
    nodes: Nodes,
    /// Succeeds when the chunks so far have arrived.
    arrived: Event,
    defined: Promise,
}

impl Buffer {
    /// Allocates a buffer, and gives the upload that will define it.
    #[cfg_attr(feature = "internals", visibility::make(pub))]
    pub(crate) fn for_upload(space: &MemorySpace, shape: &Shape) -> Result<(Buffer, Upload)> {
        let mut open = None;
        let buffer = Buffer::allocate_defined_by(space, shape, |_, nodes| {
            let (arrived, defined) = (Event::ready(), space.scope().promise());
            Ok(open.insert(Open { nodes: nodes.clone(), arrived, defined }).defined.event())
        })?;
        let (shape, device_size) = (buffer.shape().clone(), buffer.device_size());
        Ok((buffer, Upload { shape, space: space.clone(), device_size, open: Mutex::new(open) }))
    }
}

impl Upload {
    /// The buffer's shape.
    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    /// The buffer's size in bytes.
    pub fn device_size(&self) -> usize {
        self.device_size
    }

    /// Copies `size` bytes in device form to `offset`. The event tells when `src` is no longer read.
    /// A chunk that is refused leaves the upload open.
    ///
    /// # Safety
    /// The bytes at `src` stay readable until the event settles.
    pub unsafe fn write_chunk(
        &self,
        offset: usize,
        src: *const u8,
        size: usize,
        is_last: bool,
    ) -> Result<Event> {
        self.shape.expect_array()?;
        self.add(is_last, |nodes| {
            // SAFETY: as the caller promised.
            let (raw, src) = (nodes[0].clone(), unsafe { Endpoint::host(src.cast_mut()) });
            let mut batch = Batch::new();
            batch.push(src, raw.at(offset), size)?;
            // SAFETY: the buffer is not ready until its chunks, which the caller orders, have landed.
            Ok(move || unsafe { batch.submit(&[]) })
        })
    }

    /// Writes the whole buffer from a literal, and finishes the upload.
    pub fn write_literal(&self, host_shape: &Shape, arrays: &[HostArray]) -> Result<Event> {
        self.add(true, |nodes| {
            let write = LiteralTransfer::write(&self.shape, nodes, host_shape, arrays)?;
            Ok(move || write.start(&[]))
        })
    }

    /// Finishes the upload by failing the buffer, once the chunks in flight have ended.
    pub fn fail(&self, error: Error) -> Result {
        self.space.scope().origin.check()?;
        let Open { arrived, defined, .. } = self.open.lock().take().ok_or_else(finished)?;
        arrived.then(move |_| defined.set(Err(error)));
        Ok(())
    }

    /// `plan` may refuse. What it returns starts the work, outside the lock.
    fn add<Start: FnOnce() -> Event>(
        &self,
        is_last: bool,
        plan: impl FnOnce(&Nodes) -> Result<Start>,
    ) -> Result<Event> {
        self.space.check_usable()?;
        let chunk = Promise::internal();
        let mut guard = self.open.lock();
        let open = guard.as_mut().ok_or_else(finished)?;
        if open.defined.event().is_done() {
            return Err(destroyed());
        }
        let start = plan(&open.nodes)?;
        open.arrived = Event::join([&open.arrived, &chunk.event()]);
        let finished = guard.take_if(|_| is_last);
        drop(guard);

        finished
            .into_iter()
            .for_each(|Open { arrived, defined, .. }| defined.uncancellable().follow(&arrived));
        let work = start();
        chunk.follow(&work);
        Ok(work)
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        // It is no error that the upload has finished.
        let _ = self.fail(error!(Cancelled, "the upload was dropped before its last chunk"));
    }
}

fn finished() -> Error {
    error!(FailedPrecondition, "the upload has finished or failed already")
}
