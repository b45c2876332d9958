//! Queues copies between memory that the device reaches, in the cheapest way for their sizes.

use super::context::Stream;
use super::driver::{self, DriverResult, cu};
use super::engine::Engine;
use super::kernels::CopyEntry;
use super::pipeline::Pipeline;
use crate::backend::{Address, CopyRange, Place};
use crate::sys::cuda::{
    BatchCopy, CU_MEMCPY_SRC_ACCESS_ORDER_STREAM, CUdeviceptr, CUmemcpyAttributes,
};

/// Fewer ranges than this are cheapest as plain calls.
pub const MANY_RANGES: usize = 16;
/// Within a device, the copy engine moves this many times more bytes in the time that it takes to start.
const ON_DEVICE_FACTOR: usize = 16;

/// A range, not empty and not overlapping itself, whose ends each lie in one allocation of this
/// device or of pinned memory.
#[derive(Clone, Copy)]
pub struct Dma {
    pub range: CopyRange,
    /// What to add to the host end, if there is one, to get the address that kernels and
    /// batches need. Only a plain copy takes the host's.
    pub mapping_offset: usize,
}

impl Dma {
    /// For memory that has one address for all.
    pub fn new(range: CopyRange) -> Dma {
        Dma { range, mapping_offset: 0 }
    }

    fn entry(&self) -> CopyEntry {
        let CopyRange { src, dst, len } = self.range;
        let offset = |end: Address| if end.place == Place::Host { self.mapping_offset } else { 0 };
        let [src, dst] = [src, dst].map(|end| end.value.wrapping_add(offset(end)) as u64);
        CopyEntry { src, dst, len: len as u64 }
    }
}

/// Queues at most one table's worth of copies, using the slot that is acquired.
///
/// # Safety
/// The ranges stay valid until the stream has passed them.
pub unsafe fn queue_all(pipeline: &mut Pipeline<'_>, copies: &[Dma]) -> DriverResult {
    let Pipeline { engine, stream, .. } = *pipeline;
    // The copy engine takes as long for a small range as for one of tens of kilobytes.
    let is_small = |&&Dma { range, .. }: &&Dma| {
        let factor = if range.src.place == range.dst.place { ON_DEVICE_FACTOR } else { 1 };
        range.len / factor < engine.tuning.kernel_threshold
    };
    let kernels =
        engine.kernels().ok().filter(|_| copies.iter().filter(is_small).count() >= MANY_RANGES);
    let rest: Vec<&Dma> =
        copies.iter().filter(|copy| kernels.is_none() || !is_small(copy)).collect();
    // SAFETY: as the caller promised. The slot keeps its table until the stream has passed.
    unsafe {
        if let Some(kernels) = kernels {
            let entries = Vec::from_iter(copies.iter().filter(is_small).map(Dma::entry));
            kernels.launch(stream, pipeline.table(&entries)?)?;
        }
        queue_to_copy_engine(engine, stream, &rest)
    }
}

/// # Safety
/// As for [`queue_one`], for each range.
pub unsafe fn queue_to_copy_engine(engine: &Engine, stream: &Stream, all: &[&Dma]) -> DriverResult {
    let limit = engine.tuning.batch_limit;
    // SAFETY: as the caller promised.
    unsafe {
        match driver::api().batch_copy.filter(|_| all.len() >= MANY_RANGES && limit > 0) {
            Some(call) if are_independent(all) => {
                all.chunks(limit).try_for_each(|ranges| queue_batch(call, stream, ranges))
            }
            _ => all.iter().try_for_each(|copy| queue_one(stream, &copy.range)),
        }
    }
}

/// # Safety
/// The range is one that a [`Dma`] may hold, and stays valid until the stream has passed it.
pub unsafe fn queue_one(stream: &Stream, range: &CopyRange) -> DriverResult {
    let (src, dst, len, stream) = (range.src.value, range.dst.value, range.len, stream.raw());
    // SAFETY: as the caller promised.
    unsafe {
        match (range.src.place, range.dst.place) {
            (Place::Host, _) => cu!(cuMemcpyHtoDAsync_v2(dst as _, src as _, len, stream)),
            (_, Place::Host) => cu!(cuMemcpyDtoHAsync_v2(dst as _, src as _, len, stream)),
            _ => cu!(cuMemcpyDtoDAsync_v2(dst as _, src as _, len, stream)),
        }
    }
}

/// Whether no range writes what another touches. Our callers may do that, and lose only those
/// bytes, but it makes the whole of a driver's batch undefined.
fn are_independent(ranges: &[&Dma]) -> bool {
    let ends = |&&Dma { range, .. }: &&Dma| {
        [(range.src.value, range.len, false), (range.dst.value, range.len, true)]
    };
    let mut accesses: Vec<_> = ranges.iter().flat_map(ends).collect();
    accesses.sort_unstable_by_key(|&(start, ..)| start);
    let (mut touched_until, mut written_until) = (0, 0);
    accesses.into_iter().all(|(start, len, is_write)| {
        let is_clear = start >= if is_write { touched_until } else { written_until };
        touched_until = touched_until.max(start + len);
        if is_write {
            written_until = start + len;
        }
        is_clear
    })
}

/// # Safety
/// As for [`queue_one`], for each range.
unsafe fn queue_batch(call: BatchCopy, stream: &Stream, ranges: &[&Dma]) -> DriverResult {
    let mut dsts: Vec<CUdeviceptr> = ranges.iter().map(|copy| copy.entry().dst).collect();
    let mut srcs: Vec<CUdeviceptr> = ranges.iter().map(|copy| copy.entry().src).collect();
    let mut sizes: Vec<_> = ranges.iter().map(|copy| copy.range.len).collect();
    let (dsts, srcs, sizes, count) =
        (dsts.as_mut_ptr(), srcs.as_mut_ptr(), sizes.as_mut_ptr(), ranges.len());
    // Any other order could read a source before earlier work in the stream has written it.
    let mut attributes = CUmemcpyAttributes {
        srcAccessOrder: CU_MEMCPY_SRC_ACCESS_ORDER_STREAM,
        ..Default::default()
    };
    // SAFETY: the lists have `count` items, and the caller vouches for the ranges.
    let code = unsafe {
        match call {
            BatchCopy::V1(call) => {
                call(dsts, srcs, sizes, count, &mut attributes, &mut 0, 1, &mut 0, stream.raw())
            }
            BatchCopy::V2(call) => {
                call(dsts, srcs, sizes, count, &mut attributes, &mut 0, 1, stream.raw())
            }
        }
    };
    driver::check(code, "cuMemcpyBatchAsync")
}
