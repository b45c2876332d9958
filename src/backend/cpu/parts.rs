//! Cuts work into parts, and runs them here or on the work runner.

use std::ops::{Deref, Range};
use std::sync::Arc;

use crate::backend::{Completion, or_finish};
use crate::error::Result;
use crate::event::{Progress, runner};
use crate::host_ops::{SHORT_RANGE, Stores};
use crate::os::lists;

/// Up to this many bytes, handing work to another thread costs more than it gains.
pub const INLINE_BYTES: usize = 1 << 20;
/// Small enough to balance threads, and large enough that claiming a part costs nothing.
pub const PART_BYTES: usize = 256 << 10;
/// What a range costs besides its bytes, in bytes.
const RANGE_COST: usize = 64;

/// Runs `count` parts that touch `bytes` in all, then `wrap_up`, and finishes `done`.
pub fn run(
    bytes: usize,
    count: usize,
    done: Completion,
    wrap_up: impl FnOnce(Result) -> Result + Send + 'static,
    run_part: impl Fn(usize) + Send + Sync + 'static,
) {
    if bytes <= INLINE_BYTES || count == 0 {
        (0..count).for_each(run_part);
        return done.taking_path("inline").finish(wrap_up(Ok(())));
    }
    let (event, done) = (done.event(), done.taking_path("threads"));
    let job = runner::Job::new(count, run_part, move |result| done.finish(wrap_up(result)));
    event.set_progress(Progress::Running(Arc::downgrade(&job)));
    runner::start(&job);
}

/// Like [`run`], for the pieces of a list of ranges. `measure` gives a range's length and whether it
/// may be cut, and `run_part` is told the kind of stores that suits the whole list.
pub fn run_ranges<T, L: Deref<Target = [T]> + Send + Sync + 'static>(
    ranges: L,
    measure: impl Fn(&T) -> (usize, bool),
    done: Completion,
    wrap_up: impl FnOnce(Result) -> Result + Send + 'static,
    run_part: impl Fn(&[T], Pieces<'_>, Stores) + Send + Sync + 'static,
) {
    let Parts { lens, starts, bytes } = or_finish!(done, Parts::new(ranges.iter().map(measure)));
    let cost = bytes.saturating_add(lens.len().saturating_sub(1) * RANGE_COST);
    // Each cached store to a short range waits for its line, so streaming wins sooner.
    let is_scattered = bytes >= 2 * INLINE_BYTES && bytes / lens.len() <= SHORT_RANGE;
    let stores = if is_scattered { Stores::Streaming } else { Stores::for_size(bytes) };
    run(cost, starts.len() - 1, done, wrap_up, move |part| {
        let pieces = Pieces { lens: &lens, at: starts[part], end: starts[part + 1] };
        run_part(&ranges, pieces, stores);
    });
}

/// A list of ranges, regrouped into parts of about [`PART_BYTES`].
struct Parts {
    lens: Vec<usize>,
    /// Where each part starts, as a range's index and an offset in it, and then the end of all.
    starts: Vec<(usize, usize)>,
    bytes: usize,
}

/// A part's pieces: the index of a range, and which of its bytes. None is empty.
pub struct Pieces<'a> {
    lens: &'a [usize],
    at: (usize, usize),
    end: (usize, usize),
}

impl Parts {
    /// Takes each range's length and whether it may be cut.
    fn new(ranges: impl ExactSizeIterator<Item = (usize, bool)>) -> Result<Parts> {
        let mut parts = Parts { lens: Vec::new(), starts: vec![(0, 0)], bytes: 0 };
        lists::reserve(&mut parts.lens, ranges.len())?;
        let mut load = 0;
        for (index, (len, divisible)) in ranges.enumerate() {
            if load >= PART_BYTES {
                lists::push(&mut parts.starts, (index, 0))?;
                load = 0;
            }
            load += len + RANGE_COST;
            if divisible && len > PART_BYTES {
                lists::reserve(&mut parts.starts, len / PART_BYTES)?;
                parts.starts.extend((PART_BYTES..len).step_by(PART_BYTES).map(|cut| (index, cut)));
            }
            parts.lens.push(len);
            parts.bytes = parts.bytes.saturating_add(len);
        }
        lists::push(&mut parts.starts, (parts.lens.len(), 0))?;
        Ok(parts)
    }
}

impl Iterator for Pieces<'_> {
    type Item = (usize, Range<usize>);

    fn next(&mut self) -> Option<Self::Item> {
        while self.at < self.end {
            let (index, start) = self.at;
            let end = if index == self.end.0 { self.end.1 } else { self.lens[index] };
            self.at = (index + 1, 0);
            if start < end {
                return Some((index, start..end));
            }
        }
        None
    }
}
