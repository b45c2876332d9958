//! Small programs on the real code, for the model checker: see [`checker`].
//!
//! A wait that could last for ever fails as a deadlock, so to wait for something is to assert that
//! it happens. The library catches the panics of callbacks, so those only record what they see.

mod checker;
pub(crate) mod primitives;

mod callbacks;
mod events;
mod factories;
mod holds;
mod pool;
mod runner;

use std::sync::{Arc, Mutex};

use crate::error::{Code, Error, Result};

/// What happened, in order. Writing to it gives the scheduler no choice to make.
#[derive(Clone)]
struct Log<T>(Arc<Mutex<Vec<T>>>);

impl<T: Clone> Log<T> {
    fn new() -> Log<T> {
        Log(Arc::default())
    }

    fn push(&self, entry: T) {
        self.0.lock().unwrap().push(entry);
    }

    fn entries(&self) -> Vec<T> {
        self.0.lock().unwrap().clone()
    }
}

/// Runs two things at once, the second on this thread.
fn race<A: Send, B>(first: impl FnOnce() -> A + Send, second: impl FnOnce() -> B) -> (A, B) {
    shuttle::thread::scope(|scope| {
        let first = scope.spawn(first);
        let second = second();
        (first.join().unwrap(), second)
    })
}

fn failure(code: Code) -> Result {
    Err(Error::new(code, "planted"))
}

fn code_of<T>(result: Result<T>) -> Option<Code> {
    result.err().map(|error| error.code())
}
