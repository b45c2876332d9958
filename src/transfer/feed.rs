//! A bounded queue of buffers between the host and a device: an infeed or an outfeed.

use std::collections::VecDeque;
use std::time::Duration;

use super::HostArray;
use crate::buffer::Buffer;
use crate::error::{Error, Result, catch_panic, ensure, error};
use crate::event::{Event, Promise, callbacks, destroyed};
use crate::memory::MemorySpace;
use crate::os::sync::{Condvar, Deadline, Mutex, MutexGuard, rank};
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
    state: Mutex<State, { rank::OBJECT }>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    items: VecDeque<Item>,
    /// Whether a consumer is looking at the oldest value, and may yet put it back.
    first_is_out: bool,
    resets: u64,
    closed: bool,
}

struct Item {
    buffer: Buffer,
    taken: Promise,
}

impl Feed {
    pub(crate) fn new(name: &'static str, space: &MemorySpace, capacity: usize) -> Feed {
        let (state, changed) = Default::default();
        Feed { name, space: space.clone(), capacity, state, changed }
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
        self.pop_if(timeout, |_| Ok(())).map(|(buffer, ())| buffer)
    }

    /// Takes the oldest value and starts to read it into a literal; the event ends the read. If the
    /// literal does not fit, the value stays in the queue.
    pub fn pop_literal(
        &self,
        shape: &Shape,
        arrays: &[HostArray],
        timeout: Option<Duration>,
    ) -> Result<Event> {
        let deadline = Deadline::after(timeout);
        let read = |buffer: &Buffer| {
            if !buffer.shape().is_dynamic() {
                return buffer.read_literal(shape, arrays, &[]);
            }
            // Only the run-time sizes tell whether the literal fits.
            let logical = buffer.logical_shape()?;
            let _ = logical.wait(deadline.time_left());
            match logical.event().poll().ok_or_else(|| Event::timed_out(timeout))? {
                Ok(()) => buffer.read_literal_as(logical.filled(), shape, arrays),
                Err(error) => Ok(Event::failed(error)),
            }
        };
        self.pop_if(timeout, read).map(|(_, read)| read)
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
        let has_room =
            |state: &State| state.items.len() + usize::from(state.first_is_out) < self.capacity;
        let (mut state, _) = self.wait_until("room", timeout, has_room)?;
        let taken = Promise::internal();
        let event = taken.event();
        state.items.push_back(Item { buffer, taken });
        self.changed.notify_all();
        Ok(event)
    }

    /// Takes the oldest value if `accept`, which runs without the lock, succeeds on it.
    fn pop_if<T>(
        &self,
        timeout: Option<Duration>,
        accept: impl FnOnce(&Buffer) -> Result<T>,
    ) -> Result<(Buffer, T)> {
        let has_value = |state: &State| !state.first_is_out && !state.items.is_empty();
        let (mut state, resets) = self.wait_until("a value", timeout, has_value)?;
        let item = state.items.pop_front().expect("the queue is not empty");
        state.first_is_out = true;
        drop(state);

        let accepted = catch_panic(|| accept(&item.buffer));
        let mut state = self.state.lock();
        state.first_is_out = false;
        self.changed.notify_all();
        let interruption = self.interruption(&state, resets);
        if let (Err(refused), None) = (&accepted, &interruption) {
            state.items.push_front(item);
            return Err(refused.clone());
        }
        drop(state);
        item.taken.set(interruption.filter(|_| accepted.is_err()).map_or(Ok(()), Err));
        accepted.map(|value| (item.buffer, value))
    }

    /// Returns the locked state, and its count of resets.
    fn wait_until(
        &self,
        wanted: &str,
        timeout: Option<Duration>,
        ready: impl Fn(&State) -> bool,
    ) -> Result<(MutexGuard<'_, State>, u64)> {
        self.space.check_usable()?;
        callbacks::before_blocking();
        let deadline = Deadline::after(timeout);
        let mut state = self.state.lock();
        let resets = state.resets;
        loop {
            if let Some(error) = self.interruption(&state, resets) {
                return Err(error);
            }
            if ready(&state) {
                return Ok((state, resets));
            }
            let (name, waited) = (self.name, timeout.unwrap_or_default());
            let has_time = !deadline.has_passed();
            ensure!(has_time, DeadlineExceeded, "waited {waited:?} for {wanted} in the {name}");
            state = callbacks::wait(&self.changed, &self.state, state, deadline);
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
