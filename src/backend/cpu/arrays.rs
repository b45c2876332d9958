//! Moves arrays between their host and device forms, and clears their padding.

use std::convert::identity;
use std::ops::Range;
use std::sync::Arc;

use super::parts::{self, INLINE_BYTES};
use super::ranges;
use crate::backend::window::{self, Window};
use crate::backend::{Address, ArrayCopy, Completion, FillRange, or_finish};
use crate::error::Result;
use crate::host_ops::{self, Block, Relayout, Stores};
use crate::os::lists;

/// Data in shorter runs is not worth stepping round when padding is cleared.
const MIN_SPARED_RUN: usize = 1 << 10;
/// Bounds the memory that the list of ranges to clear takes.
const MAX_SPARED_RUNS: usize = 1 << 15;

/// # Safety
/// The addresses are host pointers, and all arrays are valid until `done` is finished or dropped.
pub unsafe fn copy(arrays: Vec<ArrayCopy>, stores: Option<Stores>, done: Completion) {
    let padding = or_finish!(done, lists::collect(arrays.iter().map(padding))).concat();
    // SAFETY: the padding lies in the overwritten bytes, and the caller vouches for the rest.
    unsafe {
        if padding.iter().map(|range| range.len).sum::<usize>() <= INLINE_BYTES {
            for FillRange { dst, len, pattern } in padding {
                host_ops::fill(dst.as_ptr(), len, &pattern, Stores::Cached);
            }
            return relayout(arrays, stores, done);
        }
        let (cleared, event) = Completion::step();
        ranges::fill(padding, cleared);
        done.after(&event, move |done| relayout(arrays, stores, done));
    }
}

/// Fills of zero that cover every overwritten bit that no block writes, and may cover data too.
fn padding(array: &ArrayCopy) -> Result<Vec<FillRange>> {
    let end = array.overwritten_bytes;
    let spared = match end {
        0 => return Ok(Vec::new()),
        _ if has_gaps(array) => long_runs(array)?,
        _ => Vec::from_iter(Some(0..data_bytes(array))),
    };
    let starts = [0].into_iter().chain(spared.iter().map(|run| run.end));
    let ends = spared.iter().map(|run| run.start).chain([end]);
    let between = starts.zip(ends).filter(|(start, end)| start < end);
    lists::collect(between.map(|(start, end)| {
        Ok(FillRange { dst: array.device.plus(start), len: end - start, pattern: [0; 16] })
    }))
}

/// Whether the blocks leave out any element before their last one. Sizes in bytes cannot tell:
/// the tile padding of a packed array may add up to less than a byte.
fn has_gaps(array: &ArrayCopy) -> bool {
    window::element_span(&array.blocks).end > array.element_count()
}

/// The device bytes of the largest block, which has the whole tiles, if they form few long runs.
fn long_runs(array: &ArrayCopy) -> Result<Vec<Range<usize>>> {
    let (bits, end) = (array.element_bits, array.overwritten_bytes);
    // The bytes at the ends of a packed run may hold padding too.
    let largest = array.blocks.iter().max_by_key(|block| block.volume()).filter(|_| bits >= 8);
    let Some(mut largest) = largest.cloned() else { return Ok(Vec::new()) };
    window::sort_axes(&mut largest);
    let window = Window::new(&[largest], bits, &(0..end.next_multiple_of(bits / 8)));
    if window.run_count() > MAX_SPARED_RUNS.min(end / MIN_SPARED_RUN) {
        return Ok(Vec::new());
    }
    Ok(window.runs())
}

/// The whole bytes that the elements would fill on the device, end to end.
fn data_bytes(array: &ArrayCopy) -> usize {
    (array.element_count() as u128 * array.element_bits as u128 / 8) as usize
}

/// # Safety
/// As for [`copy`].
unsafe fn relayout(arrays: Vec<ArrayCopy>, stores: Option<Stores>, done: Completion) {
    let host_bytes: usize = arrays.iter().map(ArrayCopy::host_bytes).sum();
    let device_bytes: usize = arrays.iter().map(data_bytes).sum();
    // Both sides compete for the cache, and those of a packed or cast array differ in size.
    let stores = stores.unwrap_or(Stores::for_size(host_bytes.midpoint(device_bytes)));
    let plans = or_finish!(done, plan(arrays, stores));
    let count = plans.last().map_or(0, |plan| plan.first_part + plan.relayout.parts());
    let run_part = move |part| {
        let Placed { first_part, relayout, host, device } =
            &plans[plans.partition_point(|plan| plan.first_part <= part) - 1];
        // SAFETY: the core checked that the blocks lie within both arrays.
        unsafe { relayout.run_part(part - first_part, host.as_ptr(), device.as_ptr()) }
    };
    parts::run(host_bytes.max(device_bytes), count, done, identity, run_part);
}

/// The move of one block.
struct Placed {
    /// The number of parts in the plans before it.
    first_part: usize,
    relayout: Arc<Relayout>,
    host: Address,
    device: Address,
}

fn plan(arrays: Vec<ArrayCopy>, stores: Stores) -> Result<Vec<Placed>> {
    let (mut plans, mut first_part) = (Vec::new(), 0);
    for array in arrays {
        let size = array.host_element_size();
        let ArrayCopy { direction, element_bits, cast, host, device, blocks, relayouts, .. } =
            array;
        let make =
            |block: &Block| Arc::new(Relayout::new(direction, element_bits, block, stores, cast));
        for mut block in blocks {
            let aligns = stores == Stores::Streaming;
            let start = aligns.then(|| block.align_host_rows(host.value, size)).flatten();
            let rest = match &relayouts {
                // A block that was aligned suits this address alone.
                Some(kept) if start.is_none() => {
                    kept[stores as usize].get_or_init(|| make(&block)).clone()
                }
                _ => make(&block),
            };
            for relayout in start.iter().map(make).chain([rest]) {
                let parts = relayout.parts();
                lists::push(&mut plans, Placed { first_part, relayout, host, device })?;
                first_part += parts;
            }
        }
    }
    Ok(plans)
}
