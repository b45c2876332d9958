//! The completion thread: finds out when recorded events are reached, or the context is lost.
//!
//! It polls. A host function never runs after a sticky error, and blocking on one event would hold
//! up the news of all others.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use super::context::{Context, Recorded};
use super::driver::DriverResult;
use crate::error::{Result, ignore_panic};
use crate::event::callbacks;
use crate::os::sync::Deadline;

/// Small copies end within this time, which is shorter than the shortest sleep.
const SPIN: Duration = Duration::from_micros(60);
/// After that, each pause is this fraction of the time so far, which bounds the added latency.
const PAUSE_DIVISOR: u32 = 16;
const LONGEST_PAUSE: Duration = Duration::from_micros(500);
/// A waiter polls for this long. After that, the pauses are small beside the work.
const WAITER_SPIN: Duration = Duration::from_millis(1);

struct Watch {
    /// Events in one queue are reached in order, so only the first of each needs polling.
    queue: usize,
    recorded: Arc<Recorded>,
    then: Box<dyn FnOnce(Result) + Send>,
}

/// Its thread ends once this is dropped and nothing is left to watch.
pub struct Watcher(Sender<Watch>);

impl Watcher {
    pub fn start(context: &Arc<Context>) -> Result<Watcher> {
        let (sender, receiver) = mpsc::channel();
        context.spawn("rawbuf-cuda", move || callbacks::forbid_during(|| serve(&receiver)))?;
        Ok(Watcher(sender))
    }

    /// Calls `then` once the work before `recorded` can touch no memory any more.
    pub fn watch(
        &self,
        queue: usize,
        recorded: Arc<Recorded>,
        then: impl FnOnce(Result) + Send + 'static,
    ) {
        self.0
            .send(Watch { queue, recorded, then: Box::new(then) })
            .expect("the thread outlives the watcher");
    }
}

/// Polls on a waiter's own thread. It leaves any failure to the watcher.
pub fn is_soon_reached(recorded: &Recorded, deadline: Deadline) -> bool {
    let (started, Ok(_entered)) = (Instant::now(), recorded.context.enter()) else { return false };
    loop {
        match recorded.is_reached() {
            Ok(false) if started.elapsed() < WAITER_SPIN && !deadline.has_passed() => {
                std::thread::yield_now()
            }
            reached => return reached.unwrap_or(false),
        }
    }
}

fn serve(incoming: &Receiver<Watch>) {
    let mut queues: HashMap<usize, VecDeque<Watch>> = HashMap::new();
    let mut last_change = Instant::now();
    loop {
        let next = if queues.is_empty() {
            incoming.recv().ok()
        } else {
            pause(incoming, last_change.elapsed())
        };
        if next.is_none() && queues.is_empty() {
            return;
        }
        for watch in next.into_iter().chain(incoming.try_iter()) {
            queues.entry(watch.queue).or_default().push_back(watch);
            last_change = Instant::now();
        }
        queues.retain(|_, queue| {
            while let Some(outcome) = queue.front().and_then(|watch| outcome(&watch.recorded))
                && let Some(Watch { recorded, then, .. }) = queue.pop_front()
            {
                drop(recorded);
                ignore_panic(|| then(outcome.map_err(Into::into)));
                last_change = Instant::now();
            }
            !queue.is_empty()
        });
    }
}

/// Waits a little before the next poll, unless a new watch arrives.
fn pause(incoming: &Receiver<Watch>, quiet: Duration) -> Option<Watch> {
    if quiet < SPIN {
        std::thread::yield_now();
        return None;
    }
    let pause = (quiet / PAUSE_DIVISOR).min(LONGEST_PAUSE);
    let received = incoming.recv_timeout(pause);
    if matches!(received, Err(RecvTimeoutError::Disconnected)) {
        std::thread::sleep(pause);
    }
    received.ok()
}

fn outcome(recorded: &Recorded) -> Option<DriverResult> {
    let _entered = recorded.context.enter();
    match recorded.is_reached() {
        Ok(reached) => reached.then_some(Ok(())),
        // The work may still be running. If the context is lost, this says so at once.
        Err(_) => Some(recorded.wait()),
    }
}
