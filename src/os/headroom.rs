//! Keeps room on the heap for bookkeeping, because Rust aborts when an allocation fails.
//!
//! Work that needs memory in proportion to its input *claims* it first, before it changes anything.
//! A claim asks the allocator for that much and a margin, and gives it straight back. The margin
//! serves the small allocations that cannot be refused, such as that of the error. Small claims
//! only add up, until they could have used a part of it.
//!
//! Nothing is reserved: another thread may still take the memory between a claim and its use.

use std::hint::black_box;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use once_cell::race::OnceBox;

use super::{sync, thread};
use crate::error::{Result, ensure};

/// About what one operation, buffer or handle needs, whatever its size.
pub const OPERATION: usize = 1 << 10;

const MARGIN: usize = 1 << 20;
/// The margin grows by this for each step that waits for an event, since the queues that hold such
/// steps double, and a step that starts cannot be refused.
const WAITER: usize = 256;

/// The bytes claimed since the allocator last showed that it has room.
static UNCHECKED: AtomicUsize = AtomicUsize::new(0);
static RELIEF: OnceBox<fn()> = OnceBox::new();

/// What is counted for each CPU, so that threads do not fight over one cache line.
#[repr(align(128))]
struct Tally {
    /// Claimed bytes that are not yet in [`UNCHECKED`].
    claimed: AtomicUsize,
    /// Steps that began to wait here, less those that ended here. Only the sum has a meaning.
    waiters: AtomicUsize,
}

static TALLIES: [Tally; 16] =
    [const { Tally { claimed: AtomicUsize::new(0), waiters: AtomicUsize::new(0) } }; 16];

fn tally() -> &'static Tally {
    &TALLIES[thread::current_cpu() % TALLIES.len()]
}

/// Gives `RESOURCE_EXHAUSTED` unless the heap has room for `bytes` more.
#[inline]
pub fn claim(bytes: usize) -> Result {
    if bytes == 0 {
        return Ok(());
    }
    #[cfg(test)]
    ensure!(!IS_FULL.get(), ResourceExhausted, "a test refuses {bytes} bytes of bookkeeping");
    let (tally, counted) = (tally(), bytes.min(MARGIN));
    let claimed = tally.claimed.fetch_add(counted, Relaxed) + counted;
    if claimed < MARGIN / 4 / TALLIES.len() { Ok(()) } else { claim_with_others(tally, bytes) }
}

/// Adds a tally to the total. One that is refused stays as it is, so that the next claim checks again.
fn claim_with_others(tally: &Tally, bytes: usize) -> Result {
    let waiters = TALLIES
        .iter()
        .fold(0isize, |sum, tally| sum.wrapping_add_unsigned(tally.waiters.load(Relaxed)));
    // The tallies are not read at one moment, so the sum may fall short of zero.
    let margin = MARGIN + WAITER * waiters.max(0).unsigned_abs();
    let counted = tally.claimed.load(Relaxed).max(bytes).min(margin);
    if UNCHECKED.fetch_add(counted, Relaxed) + counted >= margin / 4 {
        check(bytes, margin)?;
    }
    tally.claimed.store(0, Relaxed);
    Ok(())
}

/// Like [`claim`], for `count` items.
#[inline]
pub fn claim_each(count: usize, bytes: usize) -> Result {
    claim(count.saturating_mul(bytes))
}

#[cold]
fn check(bytes: usize, margin: usize) -> Result {
    let needed = bytes.saturating_add(margin);
    // Freeing takes other locks and may call a driver, so it is left out under a lock.
    let has_room = can_allocate(needed)
        || RELIEF.get().filter(|_| !sync::holds_a_lock()).is_some_and(|relieve| {
            relieve();
            can_allocate(needed)
        });
    ensure!(has_room, ResourceExhausted, "no host memory for {bytes} bytes of bookkeeping");
    UNCHECKED.store(0, Relaxed);
    Ok(())
}

fn can_allocate(bytes: usize) -> bool {
    let mut trial = Vec::<u8>::new();
    let has_room = trial.try_reserve_exact(bytes).is_ok();
    // The compiler may leave out an allocation that nothing uses.
    drop(black_box(trial));
    has_room
}

/// Names the function that frees cached memory before a claim is refused. The first one stays.
pub fn on_shortage(relieve: fn()) {
    RELIEF.get_or_init(|| Box::new(relieve));
}

/// Notes a step that waits for an event.
pub fn add_waiter() {
    tally().waiters.fetch_add(1, Relaxed);
}

/// Notes that so many steps wait no longer.
pub fn remove_waiters(count: usize) {
    if count > 0 {
        tally().waiters.fetch_sub(count, Relaxed);
    }
}

#[cfg(test)]
thread_local! {
    static IS_FULL: std::cell::Cell<bool> = const { std::cell::Cell::new(false) };
}

/// Refuses each claim that this thread makes during `body`.
#[cfg(test)]
pub fn while_full<T>(body: impl FnOnce() -> T) -> T {
    IS_FULL.set(true);
    let result = body();
    IS_FULL.set(false);
    result
}
