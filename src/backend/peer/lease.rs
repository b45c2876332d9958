//! A seat on a peer's board, which tells that peer what we hold and when we copy.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::board::{Mark, PLACES, seat_offset, stamp_offset};
use super::engine::{Region, unique};
use super::link::{Link, Words, closed};
use crate::backend::carrier::Flow::{Read, Write};
use crate::error::{Result, ensure, error};
use crate::event::{Event, Promise};
use crate::os::fork::Origin;
use crate::os::sync::{Mutex, rank};

const BEAT_EVERY: Duration = Duration::from_millis(10);
const MOST_TRIES: usize = 1000;
const WORD: usize = size_of::<u64>();

/// One share of a peer, as its card describes it.
pub struct Target {
    pub link: Arc<Link>,
    pub board: Region,
    pub stamp: u16,
    pub id: u64,
    /// Our pid, or 0 if it would mean nothing to the peer.
    pub process: u64,
}

/// Dropping it gives up the seat.
pub struct Lease {
    pub target: Target,
    /// Settles once the peer has been told of the release, or cannot be.
    pub released: Event,
    seat: usize,
    state: Mutex<State, { rank::OBJECT }>,
    origin: Origin,
}

struct State {
    version: u64,
    beat: u64,
    copies: usize,
    /// The last write to the seat, and when it started. Each waits for the one before.
    told: (Event, Instant),
    /// The write that announced the copies in flight.
    announced: Event,
    unreleased: Option<Promise>,
}

impl Lease {
    /// Takes a free seat. NIXL has no atomic operations, so this is Lamport's splitter: of those
    /// who find a seat free, only one can then find its own claim still there.
    pub fn take(target: Target, wait: &impl Fn(&Event) -> Result) -> Result<Lease> {
        for _ in 0..MOST_TRIES {
            let (claim, Target { link, board, .. }) = (unique(), &target);
            let seat = seat_offset(claim as usize % PLACES);
            let write_and_look = |at, word| -> Result<_> {
                let words = Words::new([0; 2]);
                wait(&link.exchange(Write, *board, at, Words::new([word])))?;
                wait(&link.exchange(Read, *board, seat, words.clone())).map(|()| words.get())
            };
            if write_and_look(seat, claim)?[1] == 0 && write_and_look(seat + WORD, 1)?[0] == claim {
                let promise = Promise::internal();
                let (released, origin) = (promise.event(), Origin::current());
                let state = Mutex::new(State {
                    version: 0,
                    beat: claim,
                    copies: 0,
                    told: (Event::ready(), Instant::now()),
                    announced: Event::ready(),
                    unreleased: Some(promise),
                });
                return Ok(Lease { target, released, seat, state, origin });
            }
        }
        Err(error!(ResourceExhausted, "it has nearly {PLACES} attachments: close some"))
    }

    /// Asks the peer to keep `version`, and then fetches its marks. If they show that version as
    /// whole, or as yet to come, it is ours.
    pub fn hold(self: &Arc<Self>, version: u64) -> (Event, impl Fn() -> [Mark; 2] + use<>) {
        let told = self.while_open(|state| {
            state.version = version;
            self.tell(state)
        });
        let (read, stamp) = self.read_stamp_after(told.unwrap_or_else(Event::failed));
        (read, move || [1, 2].map(|at| Mark(stamp.get()[at])))
    }

    /// Runs `copy` if the peer still shares the memory, and keeps it from freeing that meanwhile.
    pub fn while_copying(self: &Arc<Self>, copy: impl FnOnce() -> Event + Send + 'static) -> Event {
        let announced = self.while_open(|state| {
            state.copies += 1;
            if state.copies == 1 {
                state.announced = self.tell(state);
            }
            state.announced.clone()
        });
        let (lease, allowed) = match announced {
            Ok(announced) => (self.clone(), self.read_stamp_after(announced).0),
            Err(error) => return Event::failed(error),
        };
        allowed.chain(|result| result.map(|()| copy())).chain(move |result| {
            let mut state = lease.state.lock();
            state.copies -= 1;
            let told = if state.copies == 0 { lease.tell(&mut state) } else { Event::ready() };
            drop(state);
            Ok(told.chain(|_| result.map(|()| Event::ready())))
        })
    }

    /// Shows now and then that a long copy goes on.
    pub fn beat(&self) {
        drop(self.while_open(|state| {
            let is_due = state.told.0.is_done() && state.told.1.elapsed() > BEAT_EVERY;
            is_due.then(|| self.tell(state))
        }));
    }

    /// Gives up the version now, and the seat once our copies have ended.
    pub fn release(&self) {
        let released = self.while_open(|state| {
            state.version = 0;
            (state.unreleased.take(), self.tell(state))
        });
        if let Ok((Some(promise), told)) = released {
            promise.follow(&told);
        }
    }

    fn while_open<T>(&self, change: impl FnOnce(&mut State) -> T) -> Result<T> {
        self.origin.check()?;
        let mut state = self.state.lock();
        if state.unreleased.is_some() { Ok(change(&mut state)) } else { Err(closed()) }
    }

    /// Writes all of the seat but its claim.
    fn tell(&self, state: &mut State) -> Event {
        let Target { link, board, id, process, .. } = &self.target;
        state.beat = state.beat.wrapping_add(1);
        let words = match (&state.unreleased, state.copies) {
            (None, 0) => [0; 6],
            (_, copies) => [1, *process, *id, state.version, state.beat, u64::from(copies > 0)],
        };
        let (link, board, at, words) = (link.clone(), *board, self.seat + WORD, Words::new(words));
        let write = move |last: Result| last.map(|()| link.exchange(Write, board, at, words));
        state.told = (state.told.0.clone().chain(write), Instant::now());
        state.told.0.clone()
    }

    fn read_stamp_after(&self, told: Event) -> (Event, Words<3>) {
        let Target { board, stamp, id, .. } = self.target;
        let (link, words) = (self.target.link.clone(), Words::new([0; 3]));
        let (filled, seen) = (words.clone(), words.clone());
        let read = move |()| link.exchange(Read, board, stamp_offset(stamp), filled);
        let checked = told.chain(|result| result.map(read)).chain(move |result| {
            result?;
            ensure!(seen.get()[0] == id, Unavailable, "it no longer shares what this card names");
            Ok(Event::ready())
        });
        (checked, words)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.release();
    }
}
