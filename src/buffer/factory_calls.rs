//! Knows which threads are inside which factories, so that a removal can wait for them.

use crate::error::{Result, ensure};
use crate::os::fork::PerProcess;
use crate::os::sync::{Condvar, Deadline, Mutex};
use crate::os::thread::{self, ThreadId};

/// One list for all factories, so that two threads that remove each other's factory can be found.
static CALLS: PerProcess<Calls> = PerProcess::new();

#[derive(Default)]
struct Calls {
    state: Mutex<State>,
    ended: Condvar,
}

/// Each entry is a thread and a factory's id.
#[derive(Default)]
struct State {
    inside: Vec<(ThreadId, u64)>,
    /// The threads that wait to remove a factory. A wait that would deadlock is never added.
    waiting: Vec<(ThreadId, u64)>,
}

/// This thread's call to a factory. It ends on drop, so also if the factory panics.
pub struct Call(u64);

impl Call {
    pub fn start(factory: u64) -> Call {
        CALLS.get().state.lock().inside.push((thread::current(), factory));
        Call(factory)
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        let (calls, this) = (CALLS.get(), (thread::current(), self.0));
        let mut state = calls.state.lock();
        if let Some(index) = state.inside.iter().position(|&call| call == this) {
            state.inside.swap_remove(index);
        }
        if !state.waiting.is_empty() {
            calls.ended.notify_all();
        }
    }
}

/// Blocks until no other thread is inside `factory`, unless that would be for ever.
pub fn wait_for_others(factory: u64) -> Result {
    let (calls, this) = (CALLS.get(), thread::current());
    let mut state = calls.state.lock();
    ensure!(
        !state.would_deadlock(this, factory),
        Aborted,
        "the factory {factory} is removed, but a call to it is under way and waits for this thread"
    );
    state.waiting.push((this, factory));
    while state.others_inside(this, factory).next().is_some() {
        state = calls.ended.wait(state, Deadline::NEVER);
    }
    state.waiting.retain(|&(thread, _)| thread != this);
    Ok(())
}

impl State {
    /// A factory may remove itself, and must not wait for its own call.
    fn others_inside(&self, waiter: ThreadId, factory: u64) -> impl Iterator<Item = ThreadId> {
        let calls = self.inside.iter().filter(move |call| call.0 != waiter && call.1 == factory);
        calls.map(|&(thread, _)| thread)
    }

    /// Whether a call to `factory` waits for `waiter`, directly or through other threads.
    fn would_deadlock(&self, waiter: ThreadId, factory: u64) -> bool {
        let mut awaited: Vec<ThreadId> = self.others_inside(waiter, factory).collect();
        let mut unvisited = self.waiting.clone();
        while let Some(index) = unvisited.iter().position(|(thread, _)| awaited.contains(thread)) {
            let (thread, factory) = unvisited.swap_remove(index);
            awaited.extend(self.others_inside(thread, factory));
        }
        awaited.contains(&waiter)
    }
}
