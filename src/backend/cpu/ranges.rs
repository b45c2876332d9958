//! Copies, fills, scans and comparisons of ranges.
//!
//! Every function here is unsafe for one reason: each address in its work must be a host pointer
//! that is valid for its access until `done` is finished or dropped.

use std::convert::identity;
use std::sync::{Arc, OnceLock};

use super::parts::{PART_BYTES, run, run_ranges};
use crate::backend::{ArrayPair, Completion, CopyList, CopyRange, FillRange, Guard};
use crate::host_ops::{self, Damage, Mismatches, Stores};
use crate::os::sync::Mutex;

pub unsafe fn copy(ranges: CopyList, wanted: Option<Stores>, done: Completion) {
    let measure = |range: &CopyRange| (range.len, !range.overlaps_itself());
    run_ranges(ranges, measure, done, identity, move |ranges, pieces, stores| {
        let pointers = pieces.map(|(index, bytes)| {
            let CopyRange { src, dst, .. } = ranges[index];
            let [src, dst] = [src, dst].map(|start| start.plus(bytes.start).as_ptr());
            (src.cast_const(), dst, bytes.len())
        });
        // SAFETY: each piece lies in a valid range, and one that overlaps itself is not cut.
        unsafe { host_ops::copy_many(pointers, wanted.unwrap_or(stores)) }
    });
}

pub unsafe fn fill(ranges: Vec<FillRange>, done: Completion) {
    let measure = |range: &FillRange| (range.len, true);
    run_ranges(ranges, measure, done, identity, |ranges, pieces, stores| {
        for (index, bytes) in pieces {
            let FillRange { dst, pattern, .. } = &ranges[index];
            // SAFETY: the piece lies in a valid range. It starts at a multiple of the pattern.
            unsafe { host_ops::fill(dst.plus(bytes.start).as_ptr(), bytes.len(), pattern, stores) };
        }
    });
}

pub unsafe fn scan(
    guards: Vec<Guard>,
    found: Arc<OnceLock<Vec<Option<Damage>>>>,
    done: Completion,
) {
    let damages = Arc::new(Mutex::<_>::new(vec![None; guards.len()]));
    let collected = damages.clone();
    let publish = move |result| {
        let _ = found.set(std::mem::take(&mut *collected.lock()));
        result
    };
    let measure = |guard: &Guard| (guard.len, true);
    run_ranges(guards, measure, done, publish, move |guards, pieces, _| {
        for (index, bytes) in pieces {
            let Guard { start, pattern, .. } = guards[index];
            // SAFETY: the piece lies in a valid range, which is not empty and so not null.
            let piece = unsafe {
                std::slice::from_raw_parts(start.plus(bytes.start).as_ptr(), bytes.len())
            };
            if let Some(damage) = host_ops::scan_words(piece, pattern) {
                damage.add_to(&mut damages.lock()[index], bytes.start);
            }
        }
    });
}

pub unsafe fn compare(pair: ArrayPair, found: Arc<OnceLock<Option<Mismatches>>>, done: Completion) {
    let ArrayPair { a, b, criterion, indices } = pair;
    let mismatches = Arc::new(Mutex::<_>::new(None));
    let collected = mismatches.clone();
    let publish = move |result| {
        let _ = found.set(*collected.lock());
        result
    };
    let (bytes, step) = (criterion.bytes_of(&indices), PART_BYTES * 8 / criterion.stride.max(8));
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
