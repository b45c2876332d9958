//! The kernel that casts rows on their way to the destination.

use super::ranges::Reader;
use super::rows::{RowState, Rows};
use crate::host_ops::cast::{CAST_CHUNK, Cast};
use crate::host_ops::vector::{Kernel, LINE, Vector};

/// The scratch that a cast needs: a chunk of `f32`, then one of results with a line to spare on
/// both sides.
pub const CAST_SCRATCH: usize = CAST_CHUNK * (4 + 8) + 2 * LINE;

/// Rows whose source is dense. They go through the line writer if there is one.
pub struct CastRows<'a, 'b>(pub Cast, pub Rows<'a, 'b>);

impl Kernel for CastRows<'_, '_> {
    type Output = ();

    #[inline(always)]
    unsafe fn run<V: Vector>(self) {
        let CastRows(cast, Rows { src, dst, src_offset, dst_offset, row, rows, state, .. }) = self;
        let RowState { ahead, writer, scratch } = state;
        let (spare, results) = (*scratch, scratch.wrapping_add(4 * CAST_CHUNK + LINE));
        let (size, dst_size, step) = (cast.src_size(), cast.dst_size(), cast.dst_bytes(row.dst));
        let is_dense = step == dst_size as isize;
        for index in 0..rows.len as isize {
            let src = src.wrapping_offset(src_offset + index * rows.src);
            let dst = dst.wrapping_offset(cast.dst_bytes(dst_offset + index * rows.dst));
            let reader = Reader { src, len: row.len * size, next: src.wrapping_offset(rows.src) };
            let mut at = 0;
            while at < row.len {
                let count = (row.len - at).min(STEP_BYTES / size.max(dst_size));
                ahead.advance(count * size);
                if row.len * size >= LONG_ROW {
                    (0..count * size)
                        .step_by(LINE)
                        .for_each(|i| reader.prefetch_after(at * size + i));
                }
                // SAFETY: the row is valid on both sides, and a chunk fits the scratch.
                unsafe {
                    let dst = dst.offset(at as isize * step);
                    let target = if is_dense && writer.is_none() { dst } else { results };
                    cast.convert(src.add(at * size), target, spare, count);
                    match writer {
                        _ if !is_dense => spread(results, dst, step, dst_size, count),
                        Some(writer) => {
                            let bits = 0..count * dst_size * 8;
                            writer.write::<V>(results, dst, bits, &mut Default::default())
                        }
                        None => {}
                    }
                }
                at += count;
            }
            writer.iter_mut().for_each(|writer| writer.next_row());
        }
    }
}

/// Bytes of the wider side in one step: few enough that reads and writes of memory overlap.
const STEP_BYTES: usize = CAST_CHUNK;
/// A source row this long comes from memory rather than from a tile, and is worth prefetching.
const LONG_ROW: usize = 2048;

/// Moves `count` dense elements of `size` bytes to places that lie `step` bytes apart.
unsafe fn spread(src: *const u8, dst: *mut u8, step: isize, size: usize, count: usize) {
    for index in 0..count {
        // SAFETY: the caller vouches for the elements.
        unsafe { dst.offset(index as isize * step).copy_from(src.add(index * size), size) }
    }
}
