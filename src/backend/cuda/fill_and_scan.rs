//! Fills ranges and scans guard bands with kernels.
//!
//! Every function here is unsafe for one reason: its ranges must stay valid until the work ends.

use std::ops::Range;

use super::kernels::{FillEntry, ScanEntry};
use super::pipeline::{Pipeline, TABLE_ENTRIES};
use crate::backend::{FillRange, Guard};
use crate::error::Result;
use crate::host_ops::Damage;

/// Enough blocks to fill any device several times over.
const TARGET_BLOCKS: usize = 4096;
/// A block needs this much work to hide the time that it takes to fetch its entry from the host.
const SHORTEST_PIECE: usize = 32 << 10;
/// Offsets within a piece have 32 bits.
const LONGEST_PIECE: usize = 1 << 30;

pub unsafe fn fill(pipeline: &mut Pipeline<'_>, fills: &[FillRange]) -> Result {
    let kernels = pipeline.engine.kernels()?;
    let entry = |(index, bytes): (usize, Range<usize>)| {
        let FillRange { dst, mut pattern, .. } = fills[index];
        pattern.rotate_right(dst.value % 16);
        FillEntry { dst: (dst.value + bytes.start) as u64, len: bytes.len() as u64, pattern }
    };
    let entries: Vec<_> = pieces(fills.iter().map(|fill| fill.len)).map(entry).collect();
    for entries in entries.chunks(TABLE_ENTRIES) {
        pipeline.acquire()?;
        let table = pipeline.table(entries)?;
        // SAFETY: the caller vouches for the ranges, and the slot keeps the table.
        unsafe {
            kernels.launch(pipeline.stream, table)?;
            pipeline.release(None)?;
        }
    }
    Ok(())
}

/// One launch and one wait, for any number of guards. The kernel writes its findings to the host.
pub unsafe fn scan(pipeline: &mut Pipeline<'_>, guards: &[Guard]) -> Result<Vec<Option<Damage>>> {
    let pieces: Vec<_> = pieces(guards.iter().map(|guard| guard.len)).collect();
    let entry = |(index, bytes): &(usize, Range<usize>)| {
        let Guard { start, pattern, .. } = guards[*index];
        let (start, len) = (start.plus(bytes.start).value as u64, bytes.len() as u32);
        ScanEntry { start, len, pattern, ..Default::default() }
    };
    let entries: Vec<_> = pieces.iter().map(entry).collect();
    // SAFETY: the caller vouches for the guards.
    let results = unsafe { pipeline.launch_and_wait(&entries) }?;

    let mut damages = vec![None; guards.len()];
    for ((index, bytes), found) in pieces.iter().zip(results).filter(|(_, found)| found.count > 0) {
        let [first, last, count] = [found.first, found.last, found.count].map(|it| it as usize);
        Damage { first, last, count }.add_to(&mut damages[*index], bytes.start);
    }
    Ok(damages)
}

/// Cuts ranges of these lengths into one piece for each block: a range's index, and which bytes.
pub fn pieces(
    lens: impl Iterator<Item = usize> + Clone,
) -> impl Iterator<Item = (usize, Range<usize>)> {
    let total = lens.clone().fold(0, usize::saturating_add);
    let size = (total / TARGET_BLOCKS).clamp(SHORTEST_PIECE, LONGEST_PIECE).next_multiple_of(4096);
    lens.enumerate().flat_map(move |(index, len)| {
        (0..len).step_by(size).map(move |start| (index, start..len.min(start + size)))
    })
}
