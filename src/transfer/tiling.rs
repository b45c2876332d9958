//! Turns a box of an array in device layout, tiled or not, into plain strided blocks.

use smallvec::{SmallVec, smallvec};

use crate::error::{Result, error};
use crate::host_ops::{Axis, Block};
use crate::os::headroom;
use crate::shape::{ArrayShape, Layout};

/// Each tiled dimension can triple the number of blocks.
const MAX_TILE_RANK: usize = 8;

/// How one logical dimension moves through device memory, in elements.
#[derive(Clone, Copy)]
struct Steps {
    /// The tile's size along this dimension; 1 if it is not tiled.
    tile: usize,
    within_tile: usize,
    between_tiles: usize,
}

/// Refuses the layouts that parse and have a size, but that no transfer handles.
pub fn check_transferable(array: &ArrayShape) -> Result {
    let reason = match &array.layout.tiles[..] {
        [_, _, ..] => "it has more than one level of tiles".into(),
        [tile] if tile.contains(&Layout::MERGE) => "its tile merges dimensions".into(),
        [tile] if tile.len() > MAX_TILE_RANK => {
            format!("its tile has more than {MAX_TILE_RANK} entries")
        }
        _ if array.layout.metadata_prefix != 0 => "it has a metadata prefix".into(),
        _ => return Ok(()),
    };
    Err(error!(Unimplemented, "cannot transfer {array}: {reason}"))
}

/// The blocks that cover the box of size `extent` at `origin`, which lies within the valid, static
/// and transferable `array`. Host offsets count from the box's own first element.
pub fn cover(
    array: &ArrayShape,
    origin: &[i64],
    extent: &[i64],
    host_strides: &[i64],
) -> Result<Vec<Block>> {
    if extent.contains(&0) {
        return Ok(Vec::new());
    }
    let mut blocks = vec![Block { axes: SmallVec::new(), host_offset: 0, device_offset: 0 }];
    for (dim, steps) in device_steps(array).into_iter().enumerate() {
        let pieces =
            cut(steps, origin[dim] as usize, extent[dim] as usize, host_strides[dim] as isize);
        let count = blocks.len();
        for piece in &pieces[1..] {
            // A block of a high rank also has its axes on the heap.
            headroom::claim_each(blocks.len(), 2 * size_of::<Block>() + 64 * array.rank())?;
            blocks.extend_from_within(..count);
            blocks.iter_mut().rev().take(count).for_each(|block| extend(block, piece));
        }
        blocks[..count].iter_mut().for_each(|block| extend(block, &pieces[0]));
    }
    Ok(blocks)
}

fn extend(block: &mut Block, piece: &Block) {
    block.axes.extend(piece.axes.iter().copied().filter(|axis| axis.len > 1));
    block.host_offset += piece.host_offset;
    block.device_offset += piece.device_offset;
}

/// Tiles are stored in row-major order of the physical dimensions, and so is each tile's inside.
fn device_steps(array: &ArrayShape) -> SmallVec<[Steps; 6]> {
    let tile = array.layout.tiles.first().map_or(&[][..], |tile| tile);
    let mut minor_entries = tile.iter().rev().map(|&entry| entry as usize);
    let mut next =
        Steps { tile: 1, within_tile: 1, between_tiles: minor_entries.clone().product() };
    let mut steps = smallvec![next; array.rank()];
    for &dim in &array.layout.minor_to_major {
        next.tile = minor_entries.next().unwrap_or(1);
        steps[dim as usize] = next;
        next.within_tile *= next.tile;
        next.between_tiles *= (array.dims[dim as usize] as usize).div_ceil(next.tile);
    }
    steps
}

/// Cuts `len` indices from `start` into the end of one tile, whole tiles, and the start of another.
fn cut(steps: Steps, start: usize, len: usize, host_stride: isize) -> SmallVec<[Block; 3]> {
    let Steps { tile, within_tile, between_tiles } = steps;
    let head = ((tile - start % tile) % tile).min(len);
    let (whole, tail) = ((len - head) / tile, (len - head) % tile);
    let piece = |skipped: usize, tiles: usize, each: usize| {
        let index = start + skipped;
        // A stride that is never taken may be anything, so its products may wrap.
        let outer = Axis {
            len: tiles,
            host_stride: host_stride.wrapping_mul(each as isize),
            device_stride: between_tiles,
        };
        Block {
            axes: smallvec![outer, Axis { len: each, host_stride, device_stride: within_tile }],
            host_offset: skipped as isize * host_stride,
            device_offset: index / tile * between_tiles + index % tile * within_tile,
        }
    };
    let spans = [(0, 1, head), (head, whole, tile), (len - tail, 1, tail)];
    let filled = spans.into_iter().filter(|&(_, tiles, each)| tiles > 0 && each > 0);
    filled.map(|(skipped, tiles, each)| piece(skipped, tiles, each)).collect()
}

/// Whether the block's elements are consecutive, and in the same order, on both sides.
pub fn is_contiguous(block: &Block, element_bytes: usize) -> bool {
    let mut axes = block.axes.clone();
    axes.sort_unstable_by_key(|axis| axis.device_stride);
    let mut stride = 1;
    axes.iter().all(|axis| {
        let dense =
            axis.device_stride == stride && axis.host_stride == (stride * element_bytes) as isize;
        stride *= axis.len;
        dense
    })
}
