//! Feeds an array copy through a lane. Elements are rearranged and packed on their way into or out
//! of a slot, by several threads, while the DMA of another slot runs.

use super::dma::{self, Dma};
use super::pipeline::{Pipeline, TABLE_ENTRIES};
use super::steps::{Piece, Step, Steps};
use crate::backend::work::{ArrayCopy, CopyRange, Work, in_order};
use crate::error::Result;
use crate::host_ops::Direction;

/// # Safety
/// Both arrays stay valid until the job ends.
pub unsafe fn feed(pipeline: &mut Pipeline<'_>, mut array: ArrayCopy) -> Result {
    let steps = Steps::new(&mut array, pipeline.slot_bytes);
    // SAFETY: as the caller promised.
    unsafe {
        if steps.needs_clearing {
            pipeline.stream.memset(array.device.value, 0, array.overwritten_bytes)?;
        }
        steps.each(&mut |step| feed_step(pipeline, &array, step))
    }
}

/// # Safety
/// As for [`feed`], and the step is one of that array's.
unsafe fn feed_step(pipeline: &mut Pipeline<'_>, array: &ArrayCopy, step: Step) -> Result {
    pipeline.acquire()?;
    let slot = pipeline.data()?;
    let queue = |pipeline: &mut Pipeline<'_>, pieces: &[Piece], direction| {
        let copy = |piece: &Piece| {
            let (near, far) = (slot.plus(piece.slot), array.device.plus(piece.device));
            let [src, dst] = in_order(direction, near, far);
            Dma::new(CopyRange { src, dst, len: piece.len })
        };
        for (index, pieces) in pieces.chunks(TABLE_ENTRIES).enumerate() {
            // The slot has one table.
            (index > 0).then(|| pipeline.wait()).transpose()?;
            // SAFETY: each piece lies in the device's array and in the slot, which is acquired.
            unsafe { dma::queue_all(pipeline, &Vec::from_iter(pieces.iter().map(copy))) }?;
        }
        Result::Ok(())
    };
    let Step { blocks, overwritten_bytes, pieces, shared } = step;
    let in_slot = ArrayCopy { blocks, device: slot, overwritten_bytes, relayouts: None, ..*array };
    let rearrange = Work::Arrays(vec![in_slot]);

    // SAFETY: the blocks lie in the host's array and in the slot.
    unsafe {
        if array.direction == Direction::ToHost {
            queue(pipeline, &pieces, Direction::ToHost)?;
            return pipeline.release(Some(rearrange));
        }
        if !shared.is_empty() {
            // Neighbours in the same bytes must survive. This lane runs one such update at a time.
            queue(pipeline, &shared, Direction::ToHost)?;
            pipeline.wait()?;
        }
        pipeline.stage(rearrange)?;
        queue(pipeline, &pieces, Direction::ToDevice)?;
        pipeline.release(None)
    }
}
