//! Cuts work into parts, and runs them here or on the work runner.

use std::ops::Range;
use std::sync::Arc;

use crate::backend::Completion;
use crate::error::Result;
use crate::event::{Progress, runner};
use crate::os::headroom;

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

/// A list of ranges, regrouped into parts of about [`PART_BYTES`].
pub struct Parts {
    lens: Vec<usize>,
    /// Where each part starts, as a range's index and an offset in it, and then the end of all.
    starts: Vec<(usize, usize)>,
    pub bytes: usize,
}

/// A part's pieces: the index of a range, and which of its bytes. None is empty.
pub struct Pieces<'a> {
    lens: &'a [usize],
    at: (usize, usize),
    end: (usize, usize),
}

impl Parts {
    /// Takes each range's length and whether it may be cut.
    pub fn new(ranges: impl ExactSizeIterator<Item = (usize, bool)>) -> Result<Parts> {
        let mut parts = Parts { lens: Vec::new(), starts: vec![(0, 0)], bytes: 0 };
        headroom::reserve(&mut parts.lens, ranges.len())?;
        let mut load = 0;
        for (index, (len, divisible)) in ranges.enumerate() {
            if load >= PART_BYTES {
                headroom::push(&mut parts.starts, (index, 0))?;
                load = 0;
            }
            load += len + RANGE_COST;
            if divisible && len > PART_BYTES {
                headroom::reserve(&mut parts.starts, len / PART_BYTES)?;
                parts.starts.extend((PART_BYTES..len).step_by(PART_BYTES).map(|cut| (index, cut)));
            }
            parts.lens.push(len);
            parts.bytes = parts.bytes.saturating_add(len);
        }
        headroom::push(&mut parts.starts, (parts.lens.len(), 0))?;
        Ok(parts)
    }

    pub fn run(
        self,
        done: Completion,
        wrap_up: impl FnOnce(Result) -> Result + Send + 'static,
        run_part: impl Fn(Pieces<'_>) + Send + Sync + 'static,
    ) {
        let cost = self.bytes.saturating_add(self.lens.len().saturating_sub(1) * RANGE_COST);
        run(cost, self.starts.len() - 1, done, wrap_up, move |part| {
            run_part(Pieces {
                lens: &self.lens,
                at: self.starts[part],
                end: self.starts[part + 1],
            });
        });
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
