//! Finds overlapping accesses, one of them a write, with no order between them.
//!
//! Accesses arrive as they run, which is an order that happens-before allows. So it is enough to
//! keep, for each byte, the last write and each stream's last read since.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use crate::order::{Place, Stamp};

#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Read,
    Write,
}

/// Disjoint ranges by their start, each with its end and the operation that touched it last.
#[derive(Default)]
struct Touches(BTreeMap<usize, (usize, Arc<Stamp>)>);

impl Touches {
    fn overlapping(&self, range: &Range<usize>) -> impl Iterator<Item = (usize, &Arc<Stamp>)> {
        let below = self.0.range(..range.end).rev().take_while(|(_, (end, _))| *end > range.start);
        below.map(|(&start, (_, stamp))| (start, stamp))
    }

    fn unordered(&self, range: &Range<usize>, place: &Place) -> Option<(usize, Arc<Stamp>)> {
        let (start, stamp) = self.overlapping(range).find(|(_, stamp)| !place.follows(stamp))?;
        Some((start.max(range.start), stamp.clone()))
    }

    fn clear(&mut self, range: &Range<usize>) {
        let starts: Vec<usize> = self.overlapping(range).map(|(start, _)| start).collect();
        for start in starts {
            let (end, stamp) = self.0.remove(&start).expect("it was just found");
            if start < range.start {
                self.0.insert(start, (range.start, stamp.clone()));
            }
            if end > range.end {
                self.0.insert(range.end, (end, stamp));
            }
        }
    }

    fn set(&mut self, range: &Range<usize>, stamp: &Arc<Stamp>) {
        self.clear(range);
        self.0.insert(range.start, (range.end, stamp.clone()));
    }
}

#[derive(Default)]
pub struct Races {
    writes: Touches,
    reads_by_stream: BTreeMap<usize, Touches>,
    accesses_until_sweep: usize,
}

impl Races {
    /// Notes an access to a range that is not empty, and describes the race that it is in, if any.
    pub fn note(&mut self, access: Access, range: &Range<usize>, place: &Place) -> Option<String> {
        self.accesses_until_sweep = self.accesses_until_sweep.saturating_sub(1);
        let stamp = &place.stamp;
        let mut other = self.writes.unordered(range, place).map(|found| ("writes", found));
        let verb = if access == Access::Write {
            for reads in self.reads_by_stream.values_mut() {
                other = other.or_else(|| Some(("reads", reads.unordered(range, place)?)));
                reads.clear(range);
            }
            self.writes.set(range, stamp);
            "writes"
        } else {
            self.reads_by_stream.entry(stamp.point.stream).or_default().set(range, stamp);
            "reads"
        };
        other.map(|(other_verb, (address, other))| {
            format!("race at {address:#x}: {stamp} {verb} and {other} {other_verb}, in no order")
        })
    }

    pub fn forget(&mut self, range: &Range<usize>) {
        self.writes.clear(range);
        self.reads_by_stream.retain(|_, reads| {
            reads.clear(range);
            !reads.0.is_empty()
        });
    }

    pub fn is_due_for_sweep(&self) -> bool {
        self.accesses_until_sweep == 0
    }

    /// Drops what can race with nothing any more, seldom enough to cost a constant for each access.
    pub fn sweep(&mut self, oldest_queued: u64) {
        self.accesses_until_sweep = 256;
        for touches in self.reads_by_stream.values_mut().chain([&mut self.writes]) {
            touches.0.retain(|_, (_, stamp)| !stamp.was_seen_before(oldest_queued));
            self.accesses_until_sweep += touches.0.len();
        }
        self.reads_by_stream.retain(|_, reads| !reads.0.is_empty());
    }
}
