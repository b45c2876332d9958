//! Sends buffers to the host, and receives them from it in chunks, by channel id.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::buffer::{Endpoint, RawBuffer};
use crate::error::{Result, ensure, error};
use crate::event::{Event, Promise, callbacks, destroyed};
use crate::os::fork::Origin;
use crate::os::sync::{Mutex, rank};

type Sender = Arc<dyn Fn(&[u8]) -> Result + Send + Sync>;
type Receiver = Arc<dyn Fn(ChunkWriter) + Send + Sync>;
type ByChannel<T> = Mutex<HashMap<i64, T>>;

/// One replica's host callbacks for send and receive.
#[derive(Default)]
pub struct Channels {
    origin: Origin,
    senders: ByChannel<Sender>,
    receivers: ByChannel<Receiver>,
}

impl Channels {
    /// Sets what is done with the bytes sent on `channel`. It runs on a callback thread.
    pub fn on_send(
        &self,
        channel: i64,
        callback: impl Fn(&[u8]) -> Result + Send + Sync + 'static,
    ) -> Result {
        self.insert(&self.senders, channel, Arc::new(callback))
    }

    /// Sets what supplies the bytes received on `channel`. It runs inside [`receive`](Self::receive),
    /// and may keep the writer for later.
    pub fn on_receive(
        &self,
        channel: i64,
        callback: impl Fn(ChunkWriter) + Send + Sync + 'static,
    ) -> Result {
        self.insert(&self.receivers, channel, Arc::new(callback))
    }

    /// Copies all of `src` to the host once `after` has succeeded, and gives it to the channel's
    /// callback. The event settles with what the callback returns.
    pub fn send(&self, channel: i64, src: &RawBuffer, after: &[Event]) -> Result<Event> {
        let callback = self.find(&self.senders, channel, "send")?;
        callbacks::start()?;
        let bytes = src.read_async(0, src.len(), after)?;
        Ok(bytes.event().clone().and_then(|| Event::spawn(move || callback(bytes.filled()))))
    }

    /// Asks the channel's callback to fill `dst`, which is written only once `after` has succeeded.
    /// The event succeeds when the last byte has arrived.
    pub fn receive(&self, channel: i64, dst: &RawBuffer, after: &[Event]) -> Result<Event> {
        let callback = self.find(&self.receivers, channel, "receive")?;
        let (writer, event) = ChunkWriter::new(dst, after)?;
        callback(writer);
        Ok(event)
    }

    fn insert<T>(&self, table: &ByChannel<T>, channel: i64, callback: T) -> Result {
        self.origin.check()?;
        let mut table = table.lock();
        let is_new = !table.contains_key(&channel);
        ensure!(is_new, AlreadyExists, "channel {channel} has that callback already");
        table.try_reserve(1)?;
        table.insert(channel, callback);
        Ok(())
    }

    fn find<T: Clone>(&self, table: &ByChannel<T>, channel: i64, what: &str) -> Result<T> {
        self.origin.check()?;
        let found = table.lock().get(&channel).cloned();
        found.ok_or_else(|| error!(InvalidArgument, "channel {channel} has no {what} callback"))
    }
}

/// Appends chunks to a raw buffer until it is full. Dropping it short fails the receive.
pub struct ChunkWriter {
    dst: RawBuffer,
    gate: Event,
    /// Changed under the lock of `open`, and read without it.
    written: AtomicUsize,
    /// Succeeds when the chunks so far have arrived, and the promise of the receive. `None` once
    /// full or failed.
    open: Mutex<Option<(Event, Promise)>, { rank::OBJECT }>,
}

impl ChunkWriter {
    fn new(dst: &RawBuffer, after: &[Event]) -> Result<(ChunkWriter, Event)> {
        dst.check_write(0, 0)?;
        let (gate, received) = (dst.gate(after)?, dst.space().scope().promise());
        let event = received.event();
        let open = Mutex::new(Some((gate.clone(), received)));
        let writer = ChunkWriter { dst: dst.clone(), gate, written: AtomicUsize::new(0), open };
        if dst.is_empty() {
            writer.close(Ok(()));
        }
        Ok((writer, event))
    }

    /// The size of the destination.
    pub fn total_bytes(&self) -> usize {
        self.dst.len()
    }

    /// The bytes added so far.
    pub fn current_bytes(&self) -> usize {
        self.written.load(Ordering::Relaxed)
    }

    /// Appends the `size` bytes at `src`. A chunk that overflows the destination also fails the receive.
    ///
    /// # Safety
    /// The bytes at `src` stay readable until the event settles.
    pub unsafe fn add_chunk(&self, src: *const u8, size: usize) -> Result<Event> {
        self.dst.space().check_usable()?;
        // SAFETY: this endpoint is only checked.
        unsafe { Endpoint::host(src.cast_mut()) }.check_read(size)?;
        let chunk = Promise::internal();
        let offset = self
            .reserve(size, &chunk.event())
            .inspect_err(|error| self.close(Err(error.clone())))?;
        // SAFETY: as the caller promised.
        let copied =
            unsafe { self.dst.write_from(offset, src, size, std::slice::from_ref(&self.gate)) };
        chunk.follow(&copied.clone().unwrap_or_else(Event::failed));
        if offset + size == self.total_bytes() {
            self.close(Ok(()));
        }
        copied
    }

    fn reserve(&self, size: usize, chunk: &Event) -> Result<usize> {
        let mut open = self.open.lock();
        let (total, offset) = (self.total_bytes(), self.current_bytes());
        if size > total - offset {
            return Err(error!(
                InvalidArgument,
                "a chunk of {size} bytes would overflow the buffer of {total} bytes, with {offset} transferred"
            ));
        }
        let (arrived, received) =
            open.as_mut().ok_or_else(|| error!(FailedPrecondition, "the receive has ended"))?;
        if received.event().is_done() {
            return Err(destroyed());
        }
        *arrived = Event::join([&*arrived, chunk]);
        self.written.store(offset + size, Ordering::Relaxed);
        Ok(offset)
    }

    /// Ends the receive, with `result`, once the chunks in flight have ended.
    fn close(&self, result: Result) {
        let open = self.open.lock().take();
        if let Some((arrived, received)) = open {
            let ended = arrived.and_then(|| result.map(|()| Event::ready()));
            received.uncancellable().follow(&ended);
        }
    }
}

impl Drop for ChunkWriter {
    fn drop(&mut self) {
        let (current, total) = (self.current_bytes(), self.total_bytes());
        if !self.dst.space().is_inherited() {
            let short =
                error!(Cancelled, "the writer was dropped after {current} of {total} bytes");
            self.close(Err(short));
        }
    }
}
