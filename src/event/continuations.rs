//! Runs what follows an event without growing the stack.
//!
//! A continuation often settles another event. Rather than recurse, the outermost `settle` on a
//! thread keeps a queue that the inner ones add to.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::ptr;

use crate::error::{Result, ignore_panic};
use crate::os::sync::thread_local;

pub type Continuation = Box<dyn FnOnce(Result) + Send>;
type Queue = RefCell<VecDeque<(Continuation, Result)>>;

thread_local! {
    /// A pointer to a local of the outermost `run`. It has no destructor, so it works during exit.
    static QUEUE: Cell<*const Queue> = const { Cell::new(ptr::null()) };
}

pub fn run(continuations: impl IntoIterator<Item = Continuation>, result: &Result) {
    let mut continuations = continuations.into_iter().map(|next| (next, result.clone()));
    // SAFETY: the pointer is set only while the outermost `run`, which owns the queue, is below us.
    if let Some(queue) = unsafe { QUEUE.get().as_ref() } {
        return queue.borrow_mut().extend(continuations);
    }
    let Some(first) = continuations.next() else { return };
    let queue = RefCell::new(continuations.collect());
    QUEUE.set(&queue);
    run_one(first);
    run_queued();
    QUEUE.set(ptr::null());
}

/// Runs what is queued on this thread. User code that had no thread of its own to run on must do so
/// before it waits, since it is inside a continuation.
pub fn run_queued() {
    // SAFETY: as in `run`.
    if let Some(queue) = unsafe { QUEUE.get().as_ref() } {
        std::iter::from_fn(|| queue.borrow_mut().pop_front()).for_each(run_one);
    }
}

fn run_one((next, result): (Continuation, Result)) {
    // A panic drops the continuation's promises, which fails those who wait on them.
    ignore_panic(|| next(result));
}

/// Whether this thread is inside a continuation.
pub fn are_running() -> bool {
    !QUEUE.get().is_null()
}
