//! Moves boxes in the caller's stream, with no wait, allocation or module load.
//!
//! A step is a host function that writes a table, and a kernel that reads it. What the kernel has
//! staged then goes to the host in a stream of ours, in the same way. All of that is queued at once,
//! so that the driver sees every dependency: one that it does not see can deadlock.

use std::ffi::c_void;
use std::ops::Range;
use std::sync::{Arc, Weak};

use super::allocation::Scratch;
use super::box_table::BoxTable;
use super::context::{Recorded, Stream};
use super::dma::{self, Dma};
use super::driver::{DriverResult, cu};
use super::engine::Engine;
use super::kernels::Pace;
use super::pinned::{Finder, Pinned};
use crate::backend::stream_step::{Decision, StreamMover, StreamStep};
use crate::backend::{Boxes, Completion, CopyRange, Place};
use crate::error::{Result, ignore_panic};
use crate::event::{Event, callbacks};
use crate::os::sync::{Mutex, rank};

const TABLE_BYTES: usize = BoxTable::size_for(StreamStep::MOST_FORMS, StreamStep::MOST_BOXES);

/// The transfers from staging memory that may be under way, oldest first.
static SENDS: Mutex<Vec<Sending>> = Mutex::new(Vec::new());

/// Its points live until it has ended.
#[derive(Clone)]
struct Sending {
    /// The start of the host memory that it writes, and the device that it is from.
    host: usize,
    ordinal: u32,
    staging: Range<usize>,
    gathered: Weak<Recorded>,
    sent: Weak<Recorded>,
}

pub struct Mover {
    engine: Arc<Engine>,
    host: usize,
    mapping_offset: usize,
    /// A table for each of the two streams, and then the words. The streams' order keeps each to one step.
    pinned: Pinned,
    staging: Option<(Scratch, usize)>,
    sends: Stream,
    turn: Mutex<Turn, { rank::WORK }>,
}

#[derive(Default)]
struct Turn {
    /// The end of the last step in the caller's stream.
    last: Weak<Recorded>,
    /// Where the next step's share of the staging memory starts, which is used in a circle.
    next: usize,
}

/// What a step holds until it has ended.
#[derive(Default)]
struct Held {
    decision: Arc<Mutex<Decision>>,
    functions: Vec<HostFunction>,
    gathered: Option<Arc<Recorded>>,
}

impl Mover {
    pub fn new(
        engine: &Arc<Engine>,
        host: Range<usize>,
        staging_bytes: usize,
    ) -> Result<Option<Mover>> {
        let (context, _entered) = (&engine.context, engine.context.enter()?);
        let mapping = Finder::new(context).find(host.start, host.len())?;
        let mapping = mapping.filter(|it| it.is_writable && host.end <= it.range.end);
        let (Some(mapping), Ok(_)) = (mapping, &engine.kernels) else { return Ok(None) };
        let scratch = (staging_bytes > 0).then(|| Scratch::new(context, staging_bytes).ok());
        Ok(Some(Mover {
            engine: engine.clone(),
            host: host.start,
            mapping_offset: mapping.offset,
            pinned: Pinned::allocate(context, 2 * TABLE_BYTES + StreamStep::MOST_WORD_BYTES)?,
            staging: scratch.flatten().map(|it| (it, staging_bytes)),
            sends: Stream::new(context)?,
            turn: Mutex::default(),
        }))
    }

    /// Gives the number of the stream in which the step ends, and that point.
    ///
    /// # Safety
    /// As for [`StreamMover::queue`], and `held` lives until that point.
    unsafe fn queue_step(
        &self,
        stream: &Stream,
        step: StreamStep,
        held: &mut Held,
    ) -> DriverResult<(usize, Arc<Recorded>)> {
        let (_entered, mut turn) = (self.engine.context.enter()?, self.turn.lock());
        let (staging, is_late) = (self.reserve(&mut turn, step.staged_bytes), step.words.is_some());
        let is_all_staged = !staging.is_empty() && staging.len() == step.staged_bytes;
        turn.last.upgrade().map_or(Ok(()), |last| stream.follow(&last))?;
        // SAFETY: as the caller promised.
        let decide_late = unsafe { self.start_deciding(stream, step, staging.clone(), held) }?;
        let (follows_all, has_sends) = match &*held.decision.lock() {
            _ if is_late => (!is_all_staged, !staging.is_empty()),
            known => (known.follows_sends && !is_all_staged, !known.afterwards.is_empty()),
        };
        self.follow_sends(stream, &staging, follows_all)?;
        // SAFETY: likewise.
        unsafe { self.queue_boxes(stream, 0, decide_late, is_late, held) }?;
        let gathered = held.gathered.insert(stream.record()?).clone();
        turn.last = Arc::downgrade(&gathered);
        if !has_sends {
            return Ok((stream.raw() as usize, gathered));
        }
        self.sends.follow(&gathered)?;
        // SAFETY: likewise.
        unsafe { self.queue_boxes(&self.sends, 1, None, is_late, held) }?;
        let end = self.sends.record()?;
        let (host, ordinal, sent) = (self.host, self.engine.context.ordinal, Arc::downgrade(&end));
        SENDS.lock().push(Sending { host, ordinal, staging, gathered: turn.last.clone(), sent });
        Ok((self.sends.raw() as usize, end))
    }

    fn reserve(&self, turn: &mut Turn, wanted: usize) -> Range<usize> {
        let Some((scratch, size)) = &self.staging else { return 0..0 };
        let len = wanted.min(*size);
        let start = if turn.next + len <= *size { turn.next } else { 0 };
        turn.next = (start + len).next_multiple_of(StreamStep::STAGING_ALIGNMENT).min(*size);
        scratch.address + start..scratch.address + start + len
    }

    /// Decides now, or queues the download of the words and gives what decides once they are here.
    ///
    /// # Safety
    /// As for [`queue_step`](Self::queue_step).
    unsafe fn start_deciding(
        &self,
        stream: &Stream,
        step: StreamStep,
        staging: Range<usize>,
        held: &Held,
    ) -> DriverResult<Option<Function>> {
        let StreamStep { words, status, decide, .. } = step;
        let (place, decision) = (self.engine.place(), held.decision.clone());
        let copy = self.pinned.range.start + 2 * TABLE_BYTES;
        // SAFETY: the words fit their room, and the caller vouches for them and for the status.
        unsafe {
            status.map_or(Ok(()), |status| stream.memset(status, 0, 4))?;
            let Some(words) = words else {
                let decided = decide(&[], staging);
                *decision.lock() = decided;
                return Ok(None);
            };
            let (src, len) = (place.at(words.start), words.len());
            dma::queue_one(stream, &CopyRange { src, dst: Place::Host.at(copy), len })?;
            let decide_late = move || {
                let decided = decide(std::slice::from_raw_parts(copy as _, len / 4), staging);
                *decision.lock() = decided;
            };
            Ok(Some(Box::new(decide_late)))
        }
    }

    /// Makes `stream` wait for this device's sends from `staging`, or for all of them, and for those
    /// of other devices that have begun. One that has not may need this stream, through a collective.
    fn follow_sends(
        &self,
        stream: &Stream,
        staging: &Range<usize>,
        follows_all: bool,
    ) -> DriverResult {
        let mut sends = SENDS.lock();
        sends.retain(|it| it.sent.strong_count() > 0);
        let mut related = Vec::from_iter(sends.iter().filter(|it| it.host == self.host).cloned());
        drop(sends);
        related.sort_by_key(|it| it.ordinal);
        for of_one in related.chunk_by(|a, b| a.ordinal == b.ordinal) {
            let overlaps =
                |it: &Sending| it.staging.start < staging.end && staging.start < it.staging.end;
            let last = match of_one[0].ordinal == self.engine.context.ordinal {
                true => of_one.iter().rfind(|it| follows_all || overlaps(it)),
                false => of_one.iter().take_while(|it| it.has_begun()).last(),
            };
            last.and_then(|it| it.sent.upgrade()).map_or(Ok(()), |sent| stream.follow(&sent))?;
        }
        Ok(())
    }

    /// Queues the decision's boxes for the caller's stream, which is `phase` 0, or for ours.
    ///
    /// # Safety
    /// As for [`queue_step`](Self::queue_step).
    unsafe fn queue_boxes(
        &self,
        stream: &Stream,
        phase: usize,
        first: Option<Function>,
        is_late: bool,
        held: &mut Held,
    ) -> DriverResult {
        let decision = held.decision.clone();
        let take = move || {
            let Decision { in_stream, afterwards, .. } = &mut *decision.lock();
            std::mem::take(if phase == 0 { in_stream } else { afterwards })
        };
        let known = (!is_late).then(&take);
        if let Some(copies) = known.as_ref().and_then(|boxes| self.as_long_transfers(boxes)) {
            // SAFETY: as the caller promised.
            return unsafe {
                dma::queue_to_copy_engine(&self.engine, stream, &Vec::from_iter(&copies))
            };
        }
        let (table, offset) = (self.pinned.range.start + phase * TABLE_BYTES, self.mapping_offset);
        // SAFETY: the stream has passed the last kernel that read this table when the function runs.
        unsafe {
            let write = move || {
                // Should the rest panic, the kernel must not repeat the last step.
                BoxTable::default().write_to(table);
                first.into_iter().for_each(|decide| decide());
                write_table(known.unwrap_or_else(take), offset, table);
            };
            held.functions.push(HostFunction::queue(stream, Box::new(write))?);
            let pace = if phase == 0 { Pace::Memory } else { Pace::Bus };
            self.engine.kernels()?.copy_boxes(stream, table, usize::MAX, pace)
        }
    }

    /// The boxes as copies, if each is worth the copy engine's while.
    fn as_long_transfers(&self, all: &[Boxes]) -> Option<Vec<Dma>> {
        let mut copies = Vec::new();
        for boxes in all {
            let ranges = boxes.as_ranges().filter(|_| boxes.places.contains(&Place::Host))?;
            copies.extend(ranges.map(|range| Dma { range, mapping_offset: self.mapping_offset }));
        }
        copies
            .iter()
            .all(|it| it.range.len >= self.engine.tuning.kernel_threshold)
            .then_some(copies)
    }
}

impl StreamMover for Mover {
    unsafe fn queue(self: Arc<Self>, step: StreamStep, done: Completion) -> Result {
        let (stream, mut held) =
            (Stream::borrow(step.stream, &self.engine.context), Held::default());
        // SAFETY: as the caller promised, and `done` keeps what is held.
        let queued = unsafe { self.queue_step(&stream, step, &mut held) };
        if queued.is_err() {
            // Some of it may have gone through.
            [&stream, &self.sends].into_iter().for_each(Stream::drain);
        }
        let kept = (held, self.clone());
        let done = done.after_releasing(|| {
            drop(kept);
            Event::ready()
        });
        match queued.clone() {
            Ok((queue, end)) => self.engine.finish_at(queue, end, done),
            Err(failure) => done.finish(Err(failure.into())),
        }
        Ok(queued.map(drop)?)
    }
}

impl Sending {
    fn has_begun(&self) -> bool {
        let is_reached = |point: Arc<Recorded>| {
            point.context.enter().and_then(|_entered| point.is_reached()).unwrap_or(false)
        };
        self.gathered.upgrade().is_none_or(is_reached)
    }
}

/// # Safety
/// The table at `address` is free.
unsafe fn write_table(all: Vec<Boxes>, mapping_offset: usize, address: usize) {
    let mut table = BoxTable::default();
    for mut boxes in all {
        boxes.map_host(mapping_offset);
        table.push(&boxes);
    }
    assert!(table.size() <= TABLE_BYTES, "the step has too many boxes");
    // SAFETY: it fits.
    unsafe { table.write_to(address) }
}

type Function = Box<dyn FnOnce() + Send>;

/// Dropping it drops a function that has not run. The driver runs none once the context is lost.
struct HostFunction(Arc<Mutex<Option<Function>>>);

impl HostFunction {
    /// The function may not call the driver, or wait for anything that could.
    fn queue(stream: &Stream, function: Function) -> DriverResult<HostFunction> {
        unsafe extern "C" fn run(cell: *mut c_void) {
            // SAFETY: this is the reference that `queue` gave to the driver, which calls once.
            let function =
                unsafe { Arc::from_raw(cell.cast::<Mutex<Option<Function>>>()) }.lock().take();
            ignore_panic(|| callbacks::forbid_during(|| function.into_iter().for_each(|it| it())));
        }
        let queued = HostFunction(Arc::new(Mutex::new(Some(function))));
        let cell = Arc::into_raw(queued.0.clone()).cast_mut().cast();
        // SAFETY: the stream is live. If the driver never calls, only the empty cell is lost.
        unsafe { cu!(cuLaunchHostFunc(stream.raw(), Some(run), cell)) }.map(|()| queued)
    }
}

impl Drop for HostFunction {
    fn drop(&mut self) {
        let function = self.0.lock().take();
        drop(function);
    }
}
