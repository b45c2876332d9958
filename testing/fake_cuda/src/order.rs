//! Happens-before.
//!
//! Operations are numbered as they are submitted. One follows another if its vector clock covers
//! it, or if the host had seen the other end before submitting it. Keeping what the host has seen
//! out of the clocks keeps them as short as the list of streams with work in flight.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::failure::{Outcome, broken};

/// An operation, and so all before it in its stream.
#[derive(Clone, Copy)]
pub struct Point {
    pub stream: usize,
    pub number: u64,
}

/// At most one point for each stream.
#[derive(Clone, Default)]
pub struct Clock(pub Vec<Point>);

impl Clock {
    pub fn add(&mut self, point: Point) {
        match self.0.iter_mut().find(|ours| ours.stream == point.stream) {
            Some(ours) => ours.number = ours.number.max(point.number),
            None => self.0.push(point),
        }
    }

    pub fn join(&mut self, other: &Clock) {
        other.0.iter().for_each(|&point| self.add(point));
    }

    pub fn covers(&self, point: Point) -> bool {
        self.0.iter().any(|ours| ours.stream == point.stream && ours.number >= point.number)
    }
}

/// What is remembered of an operation.
pub struct Stamp {
    pub point: Point,
    call: &'static str,
    /// The number of the first operation submitted after the host saw this one end.
    seen_before: AtomicU64,
}

impl Stamp {
    const UNSEEN: u64 = u64::MAX;

    pub fn new(point: Point, call: &'static str) -> Arc<Stamp> {
        Arc::new(Stamp { point, call, seen_before: AtomicU64::new(Self::UNSEEN) })
    }

    pub fn mark_seen(&self, next_number: u64) {
        self.seen_before.store(next_number, Relaxed);
    }

    pub fn was_seen_before(&self, number: u64) -> bool {
        self.seen_before.load(Relaxed) <= number
    }

    fn is_seen(&self) -> bool {
        self.seen_before.load(Relaxed) != Self::UNSEEN
    }
}

impl fmt::Display for Stamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Point { stream, number } = self.point;
        write!(f, "{} (operation {number} in stream {stream:#x})", self.call)
    }
}

/// Where an operation stands in the order.
#[derive(Clone)]
pub struct Place {
    pub stamp: Arc<Stamp>,
    pub device: usize,
    /// What it waits for, which leaves out itself.
    pub after: Clock,
    /// It follows what the host had seen end before it gave out this number: its own, or a later
    /// one if it waits for a callback, which is the host too.
    pub informed_at: u64,
}

impl Place {
    /// Covers the operation and all that it waits for.
    pub fn end(&self) -> Clock {
        let mut end = self.after.clone();
        end.add(self.stamp.point);
        end
    }

    /// An operation follows itself: the parts of one are not checked against each other.
    pub fn follows(&self, earlier: &Stamp) -> bool {
        earlier.point.number == self.stamp.point.number
            || earlier.was_seen_before(self.informed_at)
            || self.after.covers(earlier.point)
    }
}

/// The last operation of each stream to use something, until the host has seen it end.
#[derive(Default)]
pub struct Users(Vec<Arc<Stamp>>);

impl Users {
    pub fn add(&mut self, stamp: &Arc<Stamp>) {
        self.0.retain(|user| !user.is_seen());
        match self.0.iter_mut().find(|user| user.point.stream == stamp.point.stream) {
            Some(user) if user.point.number < stamp.point.number => *user = stamp.clone(),
            Some(_) => {}
            None => self.0.push(stamp.clone()),
        }
    }

    /// For a release by the host. That the work happens to have run is not enough.
    pub fn require_ended(&self) -> Outcome {
        self.require(Stamp::is_seen)
    }

    /// For a release in stream order.
    pub fn require_before(&self, release: &Place) -> Outcome {
        self.require(|user| release.follows(user))
    }

    fn require(&self, has_ended: impl Fn(&Stamp) -> bool) -> Outcome {
        let user = self.0.iter().find(|user| !has_ended(user));
        user.map_or(Ok(()), |user| Err(broken!("released while {user} may still use it")))
    }
}
