//! Orders the work on a pool's slots, and remembers what has been prefetched from them.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::contents::{Boxes, Contents};
use super::shard::Shard;
use crate::backend::Place;
use crate::buffer::RawBuffer;
use crate::error::{Error, Result, error};
use crate::event::{Event, Promise};
use crate::os::sync::{Mutex, rank};

/// The bytes of staging that a pool may have on each accelerator, for offloads and for prefetches.
const STAGING_BYTES: usize = 256 << 20;

/// Work on some slots.
pub struct Use {
    pub slots: Vec<usize>,
    pub shards: Boxes,
    /// The slots that it needs to hold something, and what.
    pub reads: Vec<(usize, Boxes)>,
    /// Those that it writes, and what they then hold.
    pub writes: Vec<(usize, Boxes)>,
    /// If it writes one layer: each slot with all the layers like it, which it may begin to refill.
    pub refills: Vec<(usize, Boxes)>,
    /// Whether it is an offload, of whose failure `landed` tells.
    pub is_offload: bool,
    pub manner: Manner,
    pub place: Place,
}

/// How some work keeps its place in the order.
#[derive(Clone, Copy, PartialEq)]
pub enum Manner {
    /// It waits for the earlier work that it conflicts with.
    Ordered,
    /// So does this. But no step waits for it: a write discards what it fetches.
    Prefetch,
    /// A step in a stream, which puts it after other steps. Unless it may wait for the rest, a
    /// conflict with that is an error.
    Queued { may_wait: bool },
}

/// Prefetched shares that are of no use any more. Dropping them may free memory of an accelerator.
pub type Stale = Vec<Option<Vec<(Shard, Prefetched)>>>;

/// A shard's share of a slot on an accelerator, and the event of its arrival.
pub type Prefetched = (RawBuffer, Event);

#[derive(Clone)]
pub struct Order(Arc<Mutex<State, { rank::OBJECT }>>);

struct State {
    contents: Contents,
    pending: Vec<Pending>,
    /// The first failed offload that nobody has been told of.
    failure: Option<Error>,
    /// The same for a step in a stream that was refused.
    refusal: Option<Error>,
    prefetched: BTreeMap<usize, Vec<(Shard, Prefetched)>>,
}

struct Pending {
    work: Use,
    ended: Event,
    staged_bytes: usize,
    /// Whether a caller has its event, and so hears of a failure.
    is_watched: bool,
}

/// The place of some work in the order.
pub struct Turn {
    pub after: Vec<Event>,
    pub may_stage: bool,
    /// Whether it conflicts with a step in a stream. A step's `after` leaves those out.
    pub follows_queued: bool,
    pub stale: Stale,
    ended: Promise,
    order: Order,
    /// Each slot that it writes, with what, and the id of that write.
    writes: Vec<(usize, Boxes, u64)>,
}

impl Turn {
    /// Gives an event that settles as `work` does, once the slots are marked.
    pub fn end_with(self, work: &Event) -> Event {
        let Turn { ended, order, writes, .. } = self;
        if writes.is_empty() {
            ended.follow(work);
            return work.clone();
        }
        let marked = ended.event();
        work.then(move |result| {
            let mut state = order.0.lock();
            writes
                .iter()
                .for_each(|(slot, what, id)| state.contents.end(*slot, *id, what, result.is_ok()));
            drop(state);
            drop(order);
            ended.set(result);
        });
        marked
    }
}

impl Use {
    fn is_step(&self) -> bool {
        matches!(self.manner, Manner::Queued { .. })
    }

    fn conflicts_with(&self, other: &Use) -> bool {
        !(self.writes.is_empty() && other.writes.is_empty())
            && self.slots.iter().any(|slot| other.slots.binary_search(slot).is_ok())
            && self.shards.iter().any(|ours| other.shards.iter().any(|it| it.overlaps(ours)))
    }
}

impl Order {
    pub fn new(contents: Contents) -> Order {
        let (pending, failure, refusal, prefetched) = Default::default();
        Order(Arc::new(Mutex::new(State { contents, pending, failure, refusal, prefetched })))
    }

    /// Whether each slot holds `wanted`, or will once the work so far has ended.
    pub fn holds(&self, slots: &[usize], wanted: &[Shard]) -> Vec<bool> {
        let state = self.0.lock();
        slots.iter().map(|&slot| state.contents.holds(slot, wanted)).collect()
    }

    pub fn discard(&self, slots: &[usize]) -> Stale {
        let mut state = self.0.lock();
        slots.iter().for_each(|&slot| state.contents.discard(slot));
        slots.iter().map(|slot| state.prefetched.remove(slot)).collect()
    }

    pub fn refuse(&self, error: Error) {
        self.0.lock().refusal.get_or_insert(error);
    }

    pub fn take_refusal(&self) -> Result {
        self.0.lock().refusal.take().map_or(Ok(()), Err)
    }

    /// Whether any `Ordered` work could conflict with an offload, or else with a restore.
    pub fn has_other_work(&self, is_offload: bool) -> bool {
        let mut state = self.0.lock();
        state.forget_ended();
        let mut others = state.pending.iter().filter(|it| it.work.manner == Manner::Ordered);
        others.any(|it| is_offload || !it.work.writes.is_empty())
    }

    /// Enters work that would like to stage `staged_bytes`, unless it reads what a slot lacks.
    pub fn enter(&self, mut work: Use, staged_bytes: usize) -> Result<Turn> {
        work.slots.sort_unstable();
        let (ended, mut state) = (Promise::internal(), self.0.lock());
        state.forget_ended();
        if let Some((slot, _)) =
            work.reads.iter().find(|(it, what)| !state.contents.holds(*it, what))
        {
            drop(state);
            return Err(error!(
                FailedPrecondition,
                "slot {slot} holds no whole block: it was never written, or was discarded, or only \
                 partly written by this process"
            ));
        }
        let (is_step, mut follows_queued, mut earlier) = (work.is_step(), false, Vec::new());
        for other in state.pending.iter().filter(|it| it.work.conflicts_with(&work)) {
            follows_queued |= other.work.is_step();
            if !is_step || other.work.manner == Manner::Ordered {
                earlier.push(other.ended.clone());
            }
        }
        if work.manner == (Manner::Queued { may_wait: false }) && !earlier.is_empty() {
            drop(state);
            return Err(error!(Aborted, "another thread used the slots while the call was queued"));
        }
        work.refills.iter().for_each(|(slot, layers)| state.contents.start_refill(*slot, layers));
        let begin = |(slot, what): &(usize, Boxes)| {
            (*slot, what.clone(), state.contents.begin(*slot, what))
        };
        let writes = Vec::from_iter(work.writes.iter().map(begin));
        let near = state.pending.iter().filter(|it| it.work.place == work.place);
        let may_stage =
            near.map(|it| it.staged_bytes).sum::<usize>() + staged_bytes <= STAGING_BYTES;
        let stale = Vec::from_iter(writes.iter().map(|(slot, ..)| state.prefetched.remove(slot)));
        let is_write = !writes.is_empty();
        let staged_bytes = if may_stage { staged_bytes } else { 0 };
        state.pending.push(Pending { work, ended: ended.event(), staged_bytes, is_watched: false });
        drop(state);
        // A read fails with the write before it, but a write mends a slot.
        let ignoring_errors = |event: &Event| event.chain(|_| Ok(Event::ready()));
        let after = if is_write { earlier.iter().map(ignoring_errors).collect() } else { earlier };
        Ok(Turn { after, may_stage, follows_queued, stale, ended, order: self.clone(), writes })
    }

    /// Settles when the writes entered so far have, with any failure that has not been reported.
    pub fn writes(&self) -> Event {
        let mut state = self.0.lock();
        state.forget_ended();
        let (failure, mut writes) =
            (state.refusal.take().or_else(|| state.failure.take()), Vec::new());
        for write in state.pending.iter_mut().filter(|it| it.work.is_offload) {
            write.is_watched = true;
            writes.push(write.ended.clone());
        }
        drop(state);
        Event::join(&[writes, Vec::from_iter(failure.map(Event::failed))].concat())
    }

    /// Forgets what was prefetched to `place`, and gives the bytes that the next prefetch may take.
    pub fn make_room(&self, place: Place) -> usize {
        let mut dropped = Vec::new();
        for shares in self.0.lock().prefetched.values_mut() {
            dropped.extend(shares.extract_if(.., |(_, (raw, _))| raw.space().place() == place));
        }
        STAGING_BYTES
    }

    /// Call it before the prefetch enters the order, so that any later write finds it.
    pub fn remember(&self, slot: usize, shard: &Shard, share: Prefetched) {
        self.0.lock().prefetched.entry(slot).or_default().push((shard.clone(), share));
    }

    pub fn take_prefetched(&self, slot: usize, shard: &Shard, place: Place) -> Option<Prefetched> {
        let mut state = self.0.lock();
        let shares = state.prefetched.get_mut(&slot)?;
        let is_it =
            |(it, (raw, _)): &(Shard, Prefetched)| it == shard && raw.space().place() == place;
        Some(shares.remove(shares.iter().position(is_it)?).1)
    }
}

impl State {
    fn forget_ended(&mut self) {
        for it in self.pending.extract_if(.., |it| it.ended.is_done()) {
            let failure =
                it.ended.error().filter(|_| it.work.is_offload && !it.is_watched).cloned();
            self.failure = self.failure.take().or(failure);
        }
    }
}
