//! Cuts each kind of work into parts, and runs them here or on the work runner.
//!
//! Every function here is unsafe for one reason: each address in its work must be a host pointer
//! that is valid for its access until `done` is finished or dropped.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use super::INLINE_BYTES;
use crate::backend::{ArrayCopy, ArrayPair, Completion, CopyList, CopyRange, FillRange, Guard};
use crate::error::Result;
use crate::event::{Progress, runner};
use crate::host_ops::{self, Damage, Direction, Mismatches, Relayout, Stores};
use crate::os::headroom;
use crate::os::sync::Mutex;

/// Small enough to balance threads, and large enough that claiming a part costs nothing.
const PART_BYTES: usize = 512 << 10;
/// What a range costs besides its bytes, in bytes.
const RANGE_COST: usize = 64;
/// About what the tables of one relayout take.
const PLAN_BYTES: usize = 8 << 10;

pub unsafe fn copy(ranges: CopyList, done: Completion) {
    let parts = match Parts::new(ranges.iter().map(|range| (range.len, !range.overlaps_itself()))) {
        Ok(parts) => parts,
        Err(error) => return done.finish(Err(error)),
    };
    let stores = Stores::for_size(parts.bytes);
    parts.run(
        done,
        |result| result,
        move |pieces| {
            let pointers = pieces.map(|(index, bytes)| {
                let CopyRange { src, dst, .. } = ranges[index];
                (
                    src.plus(bytes.start).as_ptr().cast_const(),
                    dst.plus(bytes.start).as_ptr(),
                    bytes.len(),
                )
            });
            // SAFETY: each piece lies in a valid range, and one that overlaps itself is not cut.
            unsafe { host_ops::copy_many(pointers, stores) }
        },
    );
}

pub unsafe fn fill(ranges: Vec<FillRange>, done: Completion) {
    let parts = match Parts::new(ranges.iter().map(|range| (range.len, true))) {
        Ok(parts) => parts,
        Err(error) => return done.finish(Err(error)),
    };
    let stores = Stores::for_size(parts.bytes);
    parts.run(
        done,
        |result| result,
        move |pieces| {
            for (index, bytes) in pieces {
                let FillRange { dst, pattern, .. } = &ranges[index];
                // SAFETY: the piece lies in a valid range. It starts at a multiple of the pattern.
                unsafe {
                    host_ops::fill(dst.plus(bytes.start).as_ptr(), bytes.len(), pattern, stores)
                };
            }
        },
    );
}

pub unsafe fn scan(
    guards: Vec<Guard>,
    found: Arc<OnceLock<Vec<Option<Damage>>>>,
    done: Completion,
) {
    let damages = Arc::new(Mutex::new(vec![None; guards.len()]));
    let collected = damages.clone();
    let publish = move |result| {
        let _ = found.set(std::mem::take(&mut *collected.lock()));
        result
    };
    let parts = match Parts::new(guards.iter().map(|guard| (guard.len, true))) {
        Ok(parts) => parts,
        Err(error) => return done.finish(Err(error)),
    };
    parts.run(done, publish, move |pieces| {
        for (index, bytes) in pieces {
            let Guard { start, pattern, .. } = guards[index];
            // SAFETY: the piece lies in a valid range, which is not empty and so not null.
            let piece = unsafe {
                std::slice::from_raw_parts(start.plus(bytes.start).as_ptr(), bytes.len())
            };
            if let Some(damage) = host_ops::scan(piece, pattern) {
                damage.add_to(&mut damages.lock()[index], bytes.start);
            }
        }
    });
}

pub unsafe fn compare(pair: ArrayPair, found: Arc<OnceLock<Option<Mismatches>>>, done: Completion) {
    let ArrayPair { a, b, criterion, indices } = pair;
    let mismatches = Arc::new(Mutex::new(None));
    let collected = mismatches.clone();
    let publish = move |result| {
        let _ = found.set(*collected.lock());
        result
    };
    let (bytes, step) =
        (criterion.bytes_of(&indices), PART_BYTES * 8 / criterion.scalar.bits.max(8));
    run(bytes.len(), indices.len().div_ceil(step), done, publish, move |part| {
        // SAFETY: both arrays are valid up to the last index, and so not empty or null.
        let [a, b] =
            [a, b].map(|array| unsafe { std::slice::from_raw_parts(array.as_ptr(), bytes.end) });
        let start = indices.start + part * step;
        if let Some(part) = criterion.compare(a, b, start..indices.end.min(start + step)) {
            part.add_to(&mut mismatches.lock());
        }
    });
}

pub unsafe fn array(array: ArrayCopy, done: Completion) {
    let elements = array.element_count();
    let (host_bytes, data_bits) =
        (elements * array.element_bits.div_ceil(8), elements as u128 * array.element_bits as u128);
    let data_bytes = data_bits.div_ceil(8) as usize;
    let stores = Stores::for_size(match array.direction {
        Direction::ToDevice => data_bytes,
        Direction::ToHost => host_bytes,
    });
    // Tile padding can lie all over the array. Without such gaps, only the end needs zeros.
    let (device, overwritten) = (array.device, array.overwritten_bytes);
    let unwritten = if array.has_gaps() { 0 } else { (data_bits / 8) as usize };
    let zeros = FillRange {
        dst: device.plus(unwritten),
        len: overwritten.saturating_sub(unwritten),
        pattern: [0; 16],
    };

    // SAFETY: the zeros lie in the overwritten bytes, and the caller vouches for the rest.
    unsafe {
        if super::fill_now(zeros) {
            return relayout(array, host_bytes, stores, done);
        }
        let (zeroed, event) = Completion::step();
        fill(vec![zeros], zeroed);
        event.then(move |result| match result {
            Ok(()) => relayout(array, host_bytes, stores, done),
            failed => done.finish(failed),
        });
    }
}

unsafe fn relayout(array: ArrayCopy, bytes: usize, stores: Stores, done: Completion) {
    let ArrayCopy { direction, element_bits, host, device, .. } = array;
    let mut count = 0;
    // Each plan, after the number of parts in the plans before it.
    let plans = headroom::collect(array.blocks.iter().map(|block| {
        headroom::claim(PLAN_BYTES)?;
        let plan = Relayout::new(direction, element_bits, block, stores);
        count += plan.parts();
        Ok((count - plan.parts(), plan))
    }));
    let plans: Vec<(usize, Relayout)> = match plans {
        Ok(plans) => plans,
        Err(error) => return done.finish(Err(error)),
    };
    run(
        bytes,
        count,
        done,
        |result| result,
        move |part| {
            let (first, plan) = &plans[plans.partition_point(|&(first, _)| first <= part) - 1];
            // SAFETY: the core checked that the blocks lie within both arrays.
            unsafe { plan.run_part(part - first, host.as_ptr(), device.as_ptr()) }
        },
    );
}

/// Runs `count` parts that touch `bytes` in all, then `wrap_up`, and finishes `done`.
fn run(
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
struct Parts {
    lens: Vec<usize>,
    /// Where each part starts, as a range's index and an offset in it, and then the end of all.
    starts: Vec<(usize, usize)>,
    bytes: usize,
}

/// A part's pieces: the index of a range, and which of its bytes. None is empty.
struct Pieces<'a> {
    lens: &'a [usize],
    at: (usize, usize),
    end: (usize, usize),
}

impl Parts {
    /// Takes each range's length and whether it may be cut.
    fn new(ranges: impl ExactSizeIterator<Item = (usize, bool)>) -> Result<Parts> {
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

    fn run(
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
