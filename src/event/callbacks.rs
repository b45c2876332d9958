//! The threads that run users' callbacks, so that no callback can hold up a copy.
//!
//! One thread, the leader, runs callbacks in order while another stands by. The standby takes over
//! at once if the leader waits on an event, and after [`STALL`] if it blocks on anything else.
//! If the system refuses a standby, a callback that waits runs the later ones itself.

use std::cell::Cell;
use std::collections::VecDeque;
use std::time::Duration;

use super::continuations;
use crate::error::{Result, ignore_panic};
use crate::os::fork::PerProcess;
use crate::os::sync::{self, Condvar, Deadline, Mutex, MutexGuard, rank, thread_local};
use crate::os::thread;

const STALL: Duration = Duration::from_millis(5);
/// Threads beyond these exit when they find nothing to do.
const MAX_IDLE_THREADS: usize = 2;
/// How long a callback that has no standby waits before it looks after the queue.
const NEGLECT: Duration = Duration::from_millis(50);
/// The most callbacks on one thread's stack, and likewise the most release functions.
const MAX_NESTING: usize = 8;

type Callback = Box<dyn FnOnce() + Send>;

#[derive(Default)]
struct Pool {
    state: Mutex<State, { rank::THREADS }>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    queue: VecDeque<Callback>,
    /// Callbacks taken so far, which also numbers them.
    taken: u64,
    /// The number of the callback that the leader is running.
    leader: Option<u64>,
    threads: usize,
    idle: usize,
}

static POOL: PerProcess<Pool> = PerProcess::new();

thread_local! {
    /// The number of the callback that this thread is running.
    static RUNNING: Cell<Option<u64>> = const { Cell::new(None) };
    static DOES_LIBRARY_WORK: Cell<bool> = const { Cell::new(false) };
    /// The callbacks and the release functions that this thread is inside.
    static CALLBACKS: Cell<usize> = const { Cell::new(0) };
    static RELEASES: Cell<usize> = const { Cell::new(0) };
}

/// Makes sure that a callback thread exists, so that a later `post` cannot fail.
pub fn start() -> Result {
    let pool = POOL.get();
    let mut state = pool.state.lock();
    state.queue.try_reserve(1)?;
    if state.threads == 0 { pool.add_thread(&mut state) } else { Ok(()) }
}

/// Queues `callback` for a callback thread. [`start`] must have succeeded.
pub fn post(callback: impl FnOnce() + Send + 'static) {
    let pool = POOL.get();
    let mut state = pool.state.lock();
    state.queue.push_back(Box::new(callback));
    if state.idle == 0 {
        // The standby could not be started before.
        let _ = pool.add_thread(&mut state);
    }
    drop(state);
    pool.changed.notify_one();
}

/// Runs user code that cannot be refused, such as a release function: here if this is the user's
/// thread and it holds none of our locks, else on a callback thread.
pub fn release(function: impl FnOnce() + Send + 'static) {
    let ours = DOES_LIBRARY_WORK.get() || continuations::are_running() || sync::holds_a_lock();
    // One release may cause another, in a chain of any length.
    let depth = RELEASES.get();
    if (ours || depth >= MAX_NESTING) && start().is_ok() {
        return post(function);
    }
    RELEASES.set(depth + 1);
    // In a destructor, a second panic would abort.
    ignore_panic(function);
    RELEASES.set(depth);
}

/// Runs `work`, during which no user code may run on this thread.
pub fn forbid_during<T>(work: impl FnOnce() -> T) -> T {
    let before = DOES_LIBRARY_WORK.replace(true);
    let result = work();
    DOES_LIBRARY_WORK.set(before);
    result
}

/// Hands the queue to another thread if this one is the leader.
pub fn before_blocking() {
    continuations::run_queued();
    if let Some(number) = RUNNING.take() {
        let pool = POOL.get();
        pool.state.lock().leader.take_if(|leader| *leader == number);
        pool.changed.notify_one();
    }
}

/// Like `changed.wait`, where what is awaited may be up to a later callback. `guard` is of `mutex`.
pub fn wait<'a, T, const RANK: u8>(
    changed: &Condvar,
    mutex: &'a Mutex<T, RANK>,
    guard: MutexGuard<'a, T>,
    deadline: Deadline,
) -> MutexGuard<'a, T> {
    let is_brief = || deadline.time_left().is_some_and(|left| left < NEGLECT);
    if CALLBACKS.get() == 0 || POOL.get().state.lock().idle > 0 || is_brief() {
        return changed.wait(guard, deadline);
    }
    let patience = Deadline::after(Some(NEGLECT));
    drop(changed.wait(guard, patience));
    if patience.has_passed() {
        POOL.get().stand_in();
    }
    mutex.lock()
}

impl Pool {
    /// Tries again to start a thread for the queued callbacks, and failing that runs them here.
    fn stand_in(&'static self) {
        let mut state = self.state.lock();
        for _ in 0..state.queue.len() {
            let has_thread = state.idle > 0 || self.add_thread(&mut state).is_ok();
            if has_thread || CALLBACKS.get() >= MAX_NESTING {
                return;
            }
            state.idle += 1;
            state = self.lead(state);
            state.idle -= 1;
        }
    }

    fn add_thread(&'static self, state: &mut State) -> Result {
        thread::spawn("rawbuf-callback", move || self.serve())?;
        state.threads += 1;
        state.idle += 1;
        Ok(())
    }

    fn serve(&'static self) {
        let mut state = self.state.lock();
        loop {
            if state.queue.is_empty() {
                if state.idle > MAX_IDLE_THREADS {
                    state.idle -= 1;
                    state.threads -= 1;
                    return;
                }
                state = self.changed.wait(state, Deadline::NEVER);
            } else if state.leader.is_some() {
                state = self.stand_by(state);
            } else {
                state = self.lead(state);
            }
        }
    }

    /// Deposes the leader if it is still in the same callback after [`STALL`].
    fn stand_by<'a>(&self, mut state: MutexGuard<'a, State>) -> MutexGuard<'a, State> {
        let (leader, deadline) = (state.leader, Deadline::after(Some(STALL)));
        while state.leader == leader && !deadline.has_passed() {
            state = self.changed.wait(state, deadline);
        }
        if state.leader == leader {
            state.leader = None;
        }
        state
    }

    fn lead(&'static self, mut state: MutexGuard<'static, State>) -> MutexGuard<'static, State> {
        let Some(callback) = state.queue.pop_front() else { return state };
        state.taken += 1;
        let number = state.taken;
        state.leader = Some(number);
        state.idle -= 1;
        if state.idle == 0 {
            // Without a standby, callbacks still run, but one that blocks delays the rest.
            let _ = self.add_thread(&mut state);
        } else if !state.queue.is_empty() {
            self.changed.notify_one();
        }
        drop(state);

        RUNNING.set(Some(number));
        CALLBACKS.set(CALLBACKS.get() + 1);
        ignore_panic(callback);
        CALLBACKS.set(CALLBACKS.get() - 1);
        RUNNING.set(None);

        let mut state = self.state.lock();
        state.leader.take_if(|leader| *leader == number);
        state.idle += 1;
        state
    }
}
