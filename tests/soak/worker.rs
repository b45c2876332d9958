//! One of the threads: it picks operations, and sees every event that they give settle.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;

use fastrand::Rng;
use rawbuf::internals::event::Promise;
use rawbuf::{Event, MemorySpace, RawBuffer, Result};

use crate::world::Round;

/// A thread runs this far ahead of its events, so that work really queues.
const MOST_OPEN_EVENTS: usize = 24;

type Operation<'a> = fn(&mut Worker<'a>) -> Result;
type Check<'a> = Box<dyn FnOnce(Result) -> Result + Send + 'a>;

pub struct Worker<'a> {
    pub round: &'a Round<'a>,
    pub rng: Rng,
    open: VecDeque<(Event, Check<'a>)>,
}

impl<'a> Worker<'a> {
    /// Each with its weight.
    const OPERATIONS: [(u32, Operation<'a>); 27] = [
        (8, Self::replace_array),
        (12, Self::write),
        (6, Self::fill),
        (6, Self::copy_within),
        (12, Self::copy_between),
        (6, Self::batch),
        (14, Self::read),
        (5, Self::hold_up),
        (4, Self::copy_behind_broken_promise),
        (4, Self::wait_in_callback),
        (5, Self::overwrite_tracked),
        (6, Self::read_tracked),
        (3, Self::read_under_usage_hold),
        (3, Self::write_under_donation_hold),
        (2, Self::donate),
        (2, Self::take_external_reference),
        (1, Self::delete),
        (4, Self::literal_in_a_layout),
        (2, Self::load_from_a_file),
        (2, Self::pass_through_a_pool),
        (2, Self::pass_through_a_peer),
        (1, Self::refresh_a_snapshot),
        (2, Self::pull_a_snapshot),
        (1, Self::overrun_a_guard),
        (2, Self::pass_through_a_feed),
        (1, Self::abandon_a_client),
        (6, Self::run_errand),
    ];

    pub fn new(round: &'a Round<'a>, rng: Rng) -> Worker<'a> {
        Worker { round, rng, open: VecDeque::new() }
    }

    pub fn run(mut self, steps: usize) {
        let weighted =
            Self::OPERATIONS.iter().flat_map(|&(weight, run)| (0..weight).map(move |_| run));
        let operations: Vec<Operation> = weighted.collect();
        for _ in 0..steps {
            let operation = self.rng.choice(&operations).unwrap();
            operation(&mut self).unwrap_or_else(|error| self.round.excuse(&error));
            self.round.world.tally.operations.fetch_add(1, Relaxed);
            self.settle_all_but(MOST_OPEN_EVENTS);
        }
        self.settle_all_but(0);
    }

    /// Gives the event's result to `check` later on. An error from that must have an excuse.
    pub fn check_later(&mut self, event: &Event, check: impl FnOnce(Result) -> Result + Send + 'a) {
        self.round.world.tally.events.fetch_add(1, Relaxed);
        self.open.push_back((event.clone(), Box::new(check)));
    }

    /// Sees the event succeed later on, or fail with an excuse.
    pub fn watch(&mut self, event: Event) -> Event {
        self.check_later(&event, |result| result);
        event
    }

    /// Starts to read from `at`, and sees `expected` arrive later on.
    pub fn expect_later(
        &mut self,
        raw: &RawBuffer,
        at: usize,
        expected: Vec<u8>,
        after: &[Event],
    ) -> Result<Event> {
        let (round, read) = (self.round, raw.read_async(at, expected.len(), after)?);
        let event = read.event().clone();
        self.check_later(&event, move |_| {
            read.wait(None).map(|found| round.assert_same(found, &expected))
        });
        Ok(event)
    }

    /// An event that some thread will soon let succeed.
    pub fn gate(&self) -> Event {
        let promise = Promise::new();
        let event = promise.event();
        self.round.later(|| promise.set(Ok(())));
        event
    }

    pub fn any_space(&mut self) -> &'a MemorySpace {
        self.rng.choice(&self.round.world.spaces).unwrap()
    }

    /// Mostly small. A few are past the pool's threshold, and large enough for the work runner.
    pub fn any_size(&mut self) -> usize {
        match self.rng.u8(..100) {
            0 | 1 => self.rng.usize(1 << 20..3 << 20),
            2..12 => self.rng.usize(..300_000),
            _ => self.rng.usize(..3000),
        }
    }

    fn run_errand(&mut self) -> Result {
        self.round.run_errand();
        Ok(())
    }

    fn settle_all_but(&mut self, count: usize) {
        while self.open.len() > count {
            let (event, check) = self.open.pop_front().unwrap();
            check(event.wait()).unwrap_or_else(|error| self.round.excuse(&error));
        }
    }
}

impl Round<'_> {
    #[track_caller]
    pub fn assert_same(&self, found: &[u8], expected: &[u8]) {
        let first_wrong = || found.iter().zip(expected).position(|(a, b)| a != b);
        assert!(found == expected, "byte {:?} of {} is wrong", first_wrong(), expected.len());
        self.world.tally.bytes_compared.fetch_add(found.len(), Relaxed);
    }
}
