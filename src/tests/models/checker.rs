//! Runs the real code under the `shuttle` model checker, which decides at every lock, atomic and
//! cell which thread goes on. It exists only in the unit tests, with the feature `model-check`.
//!
//! Memory is sequentially consistent here: weak orderings are ThreadSanitizer's job.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use shuttle::scheduler::{DfsScheduler, PctScheduler, RandomScheduler, Scheduler};

use super::primitives::{AWAKE, CLOCK, THREADS_LEFT};
use crate::os::fork;

const SEED: u64 = 1;
const DEFAULT_SCHEDULES: usize = 1000;
/// PCT looks for faults that need up to this many things to happen in a certain order.
const DEPTH: usize = 4;

/// A small program, which runs anew for each schedule.
pub trait Model: Fn() + Copy + Send + Sync + 'static {}
impl<F: Fn() + Copy + Send + Sync + 'static> Model for F {}

/// Runs `model` under every schedule. It must be small, and start none of the library's threads.
pub fn check_every_schedule(model: impl Model) {
    println!("every schedule: {}", run(DfsScheduler::new(None, true), model));
}

/// Runs `model` under `MODEL_SCHEDULES` seeded schedules: half at random, and half by PCT.
pub fn check(model: impl Model) {
    let wanted = std::env::var("MODEL_SCHEDULES").map(|text| text.parse().expect("a number"));
    let half = wanted.unwrap_or(DEFAULT_SCHEDULES).div_ceil(2);
    let count = run(RandomScheduler::new_from_seed(SEED, half), model)
        + run(PctScheduler::new_from_seed(SEED, DEPTH, half), model);
    println!("sampled schedules: {count}");
}

/// From now on no wait times out, so a lost wake-up cannot hide behind a timeout.
pub fn stop_the_clock() {
    CLOCK.set(None);
}

/// From now on the library can start only this many threads.
pub fn limit_threads(count: usize) {
    THREADS_LEFT.set(count);
}

/// Lets the library's threads run until they all sleep. The model's own must have ended.
pub fn wait_until_idle() {
    while AWAKE.get() > 0 {
        shuttle::thread::yield_now();
    }
}

/// Fails on a panic or a deadlock, and prints the schedule.
fn run(scheduler: impl Scheduler + 'static, model: impl Model) -> usize {
    // To the library each schedule is a forked child, with pools of its own: one model at a time.
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    let mut config = shuttle::Config::new();
    // Its one warning is that it treats all atomics as sequentially consistent.
    config.silence_warnings = true;
    shuttle::Runner::new(scheduler, config).run(move || {
        fork::count_fork();
        CLOCK.set(Some(Duration::ZERO));
        AWAKE.set(0);
        THREADS_LEFT.set(usize::MAX);
        model();
        wait_until_idle();
    })
}
