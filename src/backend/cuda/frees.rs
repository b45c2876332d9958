//! Gives memory back to the driver, which may first wait for all work on the device, the host's too.
//! A thread that ends or feeds our work cannot wait for that, and leaves it to a callback thread.

use super::driver::DriverResult;
use crate::event::callbacks;
use crate::os::sync::{Mutex, rank};
use crate::sys::cuda::CUresult;

static DUE: Mutex<Vec<Box<dyn FnOnce() + Send>>> = Mutex::new(Vec::new());
/// Held while frees are being made.
static TURN: Mutex<(), { rank::DRIVER }> = Mutex::new(());

/// Runs `free` now if this is a user's thread and no others are due, and otherwise soon.
pub fn run(free: impl FnOnce() + Send + 'static) {
    let mut due = DUE.lock();
    due.push(Box::new(free));
    // One runner takes them all, or each would block a callback thread of its own.
    if due.len() == 1 {
        drop(due);
        callbacks::release(run_due);
    }
}

/// Runs `allocate`, and once more if it may have lacked memory that was about to be freed.
pub fn with_room(mut allocate: impl FnMut() -> DriverResult) -> DriverResult {
    let is_behind = !DUE.lock().is_empty() || TURN.is_locked();
    match allocate() {
        Err(full) if is_behind && full.is(CUresult::CUDA_ERROR_OUT_OF_MEMORY) => {
            run_due();
            allocate()
        }
        result => result,
    }
}

fn run_due() {
    let _turn = TURN.lock();
    let due = std::mem::take(&mut *DUE.lock());
    due.into_iter().for_each(|free| free());
}
