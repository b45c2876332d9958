//! Feeds an array copy through a lane. Elements are rearranged and packed on their way into or out
//! of a slot, by several threads, while the DMA of another slot runs.

use std::ops::Range;

use super::copies::step_bytes;
use super::dma::{self, Dma};
use super::engine::Engine;
use super::lane::{Pipeline, TABLE_ENTRIES};
use crate::backend::window::{self, Window};
use crate::backend::{Address, ArrayCopy, CopyRange, Place, Work, cpu};
use crate::error::Result;
use crate::host_ops::Direction;

/// Windows start at multiples of this, which is between elements and suits the vector kernels.
const WINDOW_ALIGNMENT: usize = 64;

/// # Safety
/// Both arrays stay valid until the job ends.
pub unsafe fn feed(engine: &Engine, pipeline: &mut Pipeline<'_>, mut array: ArrayCopy) -> Result {
    array.blocks.iter_mut().for_each(window::sort_axes);
    let overwrites = array.overwritten_bytes > 0;
    let span = if overwrites {
        0..array.overwritten_bytes
    } else {
        window::byte_span(&array.blocks, array.element_bits)
    };
    let (mut start, mut step) =
        (span.start - span.start % WINDOW_ALIGNMENT, step_bytes(pipeline, span.len()));
    while start < span.end {
        let bytes = start..span.end.min(start + step);
        let window = Window::new(&array.blocks, array.element_bits, &bytes);
        if !overwrites && window.run_count() > TABLE_ENTRIES {
            step = (step / 2).next_multiple_of(WINDOW_ALIGNMENT);
            continue;
        }
        start = bytes.end;
        if overwrites || !window.blocks.is_empty() {
            // SAFETY: as the caller promised.
            unsafe { feed_window(engine, pipeline, &array, window, bytes) }?;
        }
    }
    Ok(())
}

/// # Safety
/// As for [`feed`]. The window is that of `bytes`, which fit a slot.
unsafe fn feed_window(
    engine: &Engine,
    pipeline: &mut Pipeline<'_>,
    array: &ArrayCopy,
    window: Window,
    bytes: Range<usize>,
) -> Result {
    pipeline.acquire()?;
    let (slot, device) =
        (Address { place: Place::Host, value: pipeline.data()? }, array.device.plus(bytes.start));
    let overwritten_bytes = if array.overwritten_bytes > 0 { bytes.len() } else { 0 };
    let runs = if overwritten_bytes > 0 {
        std::iter::once(0..bytes.len()).collect()
    } else {
        window.runs()
    };
    let copies = |src: Address, dst: Address| -> Vec<Dma> {
        runs.iter()
            .map(|run| {
                Dma::new(CopyRange {
                    src: src.plus(run.start),
                    dst: dst.plus(run.start),
                    len: run.len(),
                })
            })
            .collect()
    };
    let &ArrayCopy { direction, element_bits, cast, host, .. } = array;
    let rearrange = Work::Arrays(vec![ArrayCopy {
        direction,
        element_bits,
        cast,
        blocks: window.blocks,
        host,
        device: slot,
        overwritten_bytes,
    }]);

    // SAFETY: the window lies in the device array and fits the slot, which is acquired.
    unsafe {
        if direction == Direction::ToHost {
            dma::queue_all(engine, pipeline, &copies(device, slot))?;
            return Ok(pipeline.release(Some(rearrange))?);
        }
        if element_bits < 8 && overwritten_bytes == 0 {
            // Neighbours in the same bytes must survive. This lane runs one such update at a time.
            dma::queue_all(engine, pipeline, &copies(device, slot))?;
            pipeline.wait()?;
        }
        cpu::run(rearrange)?;
        dma::queue_all(engine, pipeline, &copies(slot, device))?;
        Ok(pipeline.release(None)?)
    }
}
