//! A bounded queue of buffers between the host and a device: an infeed or an outfeed.

use std::collections::VecDeque;
use std::time::Duration;

use super::HostArray;
use super::literal::check_compatible;
use crate::buffer::Buffer;
use crate::error::{Error, Result, error};
use crate::event::{Event, Promise, callbacks, destroyed};
use crate::memory::MemorySpace;
use crate::os::sync::{Condvar, Deadline, Mutex, MutexGuard};
use crate::shape::Shape;

/// A first-in, first-out queue of values in device memory.
///
/// An infeed is filled with literals and emptied as buffers; an outfeed, the other way round. Each
/// push gives an event that succeeds when its value is taken, and fails if the value is discarded.
/// A call that times out, with `DEADLINE_EXCEEDED`, has changed nothing.
pub struct Feed {
    name: &'static str,
    space: MemorySpace,
    capacity: usize,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    items: VecDeque<Item>,
    resets: u64,
    closed: bool,
}

struct Item {
    buffer: Buffer,
    taken: Promise,
}

impl Feed {
    pub(crate) fn new(name: &'static str, space: &MemorySpace, capacity: usize) -> Feed {
        Feed {
            name,
            space: space.clone(),
            capacity,
            state: Mutex::default(),
            changed: Condvar::default(),
        }
    }

    /// Copies a literal to the device and queues it. The host arrays are not read after the call.
    pub fn push_literal(
        &self,
        shape: &Shape,
        arrays: &[HostArray],
        timeout: Option<Duration>,
    ) -> Result<Event> {
        let buffer = Buffer::from_literal(&self.space, &shape.to_device_shape()?, shape, arrays)?;
        buffer.ready_event().wait()?;
        self.push(buffer, timeout)
    }

    /// Queues a copy of `buffer`, made once its contents are valid.
    pub fn push_buffer(&self, buffer: &Buffer, timeout: Option<Duration>) -> Result<Event> {
        self.push(buffer.copy_to_space(&self.space)?, timeout)
    }

    /// Takes the oldest value.
    pub fn pop_buffer(&self, timeout: Option<Duration>) -> Result<Buffer> {
        let (mut state, _) = self.wait_until("a value", timeout, |items| !items.is_empty())?;
        let item = state.items.pop_front().expect("the queue is not empty");
        drop(state);
        Ok(self.hand_over(item))
    }

    /// Takes the oldest value and starts to read it into a literal; the event ends the read. If the
    /// literal does not fit, the value stays in the queue.
    pub fn pop_literal(
        &self,
        shape: &Shape,
        arrays: &[HostArray],
        timeout: Option<Duration>,
    ) -> Result<Event> {
        let (mut state, resets) = self.wait_until("a value", timeout, |items| !items.is_empty())?;
        check_compatible(state.items[0].buffer.shape(), shape, arrays)?;
        let item = state.items.pop_front().expect("the queue is not empty");
        drop(state);
        match item.buffer.read_literal(shape, arrays, &[]) {
            Ok(read) => {
                self.hand_over(item);
                Ok(read)
            }
            Err(refused) => {
                self.put_back(item, resets);
                Err(refused)
            }
        }
    }

    /// Fails the values that are queued and the calls that wait. The queue stays usable.
    pub(crate) fn reset(&self) {
        self.discard_all(false);
    }

    /// Like `reset`, and refuses all later calls.
    pub(crate) fn close(&self) {
        self.discard_all(true);
    }

    fn push(&self, buffer: Buffer, timeout: Option<Duration>) -> Result<Event> {
        let (mut state, _) =
            self.wait_until("room", timeout, |items| items.len() < self.capacity)?;
        let taken = Promise::internal();
        let event = taken.event();
        state.items.push_back(Item { buffer, taken });
        self.changed.notify_all();
        Ok(event)
    }

    fn hand_over(&self, item: Item) -> Buffer {
        self.changed.notify_all();
        item.taken.set(Ok(()));
        item.buffer
    }

    fn put_back(&self, item: Item, resets: u64) {
        let mut state = self.state.lock();
        if let Some(error) = self.interruption(&state, resets) {
            drop(state);
            return item.taken.set(Err(error));
        }
        state.items.push_front(item);
        self.changed.notify_all();
    }

    /// Returns the locked state, and its count of resets.
    fn wait_until(
        &self,
        wanted: &str,
        timeout: Option<Duration>,
        ready: impl Fn(&VecDeque<Item>) -> bool,
    ) -> Result<(MutexGuard<'_, State>, u64)> {
        self.space.check_origin()?;
        callbacks::before_blocking();
        let deadline = Deadline::after(timeout);
        let mut state = self.state.lock();
        let resets = state.resets;
        loop {
            if let Some(error) = self.interruption(&state, resets) {
                return Err(error);
            }
            if ready(&state.items) {
                return Ok((state, resets));
            }
            if deadline.has_passed() {
                let (name, waited) = (self.name, timeout.unwrap_or_default());
                return Err(error!(
                    DeadlineExceeded,
                    "waited {waited:?} for {wanted} in the {name}"
                ));
            }
            state = self.changed.wait(state, deadline);
        }
    }

    fn interruption(&self, state: &State, resets_before: u64) -> Option<Error> {
        if state.closed {
            return Some(destroyed());
        }
        (state.resets != resets_before).then(|| error!(Aborted, "the {} was reset", self.name))
    }

    fn discard_all(&self, close: bool) {
        let mut state = self.state.lock();
        let resets = state.resets;
        state.resets += 1;
        state.closed |= close;
        let (items, error) = (std::mem::take(&mut state.items), self.interruption(&state, resets));
        drop(state);
        self.changed.notify_all();
        for item in items {
            item.taken.set(error.clone().map_or(Ok(()), Err));
        }
    }
}
