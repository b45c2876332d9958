//! Plans the order in which the tiles of a part are visited, and what is prefetched on the way.

use super::staged::{Element, Staged};
use crate::host_ops::dims::{Dim, PerDim, Region, for_each_offset};
use crate::host_ops::fold::Fold;
use crate::host_ops::kernels::ahead::Lines;
use crate::host_ops::vector::LINE;

/// A smaller region is likely in cache, and does not repay the lists of lines to prefetch.
const MIN_PREFETCHED: usize = 512 << 10;
/// The most rows whose partial lines are held back at once.
const MAX_OPEN_ROWS: usize = 1024;

/// The way through the tiles of a part.
#[derive(Clone, Debug)]
pub struct Walk {
    /// The dimensions that tiles cut, fastest first.
    pub order: PerDim<usize>,
    /// The place in `order` of the dimension along which a tile's destination rows continue.
    pub along: usize,
    /// The most destination rows that are under way at once.
    pub open_rows: usize,
    /// The lines of a tile's source, in bytes from its first element.
    pub source_lines: Vec<Lines>,
    /// Likewise for its destination, unless that is streamed.
    pub destination_lines: Vec<Lines>,
}

impl Walk {
    /// Plans the walk through parts with the extents `part`.
    pub fn new(
        region: &Region,
        element: Element,
        stages: &Staged,
        part: &[usize],
        streaming: bool,
    ) -> Walk {
        let tile = &stages.tile[..];
        let cut = |&i: &usize| tile[i] < region.dims[i].len;
        let mut order: PerDim<usize> = (0..tile.len()).filter(cut).collect();
        let (mut along, mut open_rows) = (0, destination_rows(region, stages));
        // Following the source's rows first suits the prefetcher, as long as few destination rows are left open.
        if let Some(across) =
            region.source_order().into_iter().find(cut).filter(|&across| across != order[0])
        {
            let rows = open_rows * part[across].div_ceil(tile[across]);
            if rows <= MAX_OPEN_ROWS {
                order.retain(|&mut i| i != across);
                order.insert(0, across);
                (along, open_rows) = (1, rows);
            }
        }
        let large = region.volume() * element.size >= MIN_PREFETCHED;
        let tile_dims = || region.dims.iter().zip(tile).map(|(dim, &len)| Dim { len, ..*dim });
        let (mut source_lines, mut destination_lines) = (Vec::new(), Vec::new());
        if large {
            let dims = tile_dims().chain(element.fold.map(Fold::dim));
            source_lines = line_offsets(dims.map(|dim| (dim.len, dim.src)), element.src_bits);
        }
        if large && !streaming {
            let dims = tile_dims().map(|dim| (dim.len, element.real_dst(dim.dst)));
            destination_lines = line_offsets(dims, element.dst_bits);
        }
        let open_rows = open_rows.min(MAX_OPEN_ROWS);
        Walk { order, along, open_rows, source_lines, destination_lines }
    }
}

/// The number of rows that the scatter of a tile writes.
fn destination_rows(region: &Region, stages: &Staged) -> usize {
    let mut tile = Region::default();
    for (i, dim) in region.dims.iter().enumerate() {
        tile.push(Dim { len: stages.tile[i], src: stages.ready.strides[i], dst: dim.dst });
    }
    tile.dims.iter().skip(1).map(|dim| dim.len).product()
}

/// A byte offset in each cache line of a box, in the order of memory. Each dimension is a length and a stride.
fn line_offsets(dims: impl Iterator<Item = (usize, isize)>, bits: usize) -> Vec<Lines> {
    let dims = dims.filter(|&(_, stride)| stride != 0).map(|(len, src)| Dim { len, src, dst: src });
    let region = Region { dims: dims.collect(), src: 0, dst: 0 }.in_destination_order();
    let per_byte = (8 / bits).max(1) as isize;
    // Dimensions whose gaps are shorter than a line are one run.
    let (mut span, mut outer) = (bits.div_ceil(8) as isize, &region.dims[..]);
    while let Some((dim, rest)) =
        outer.split_first().filter(|(dim, _)| dim.src - span < LINE as isize * per_byte)
    {
        (span, outer) = (span + (dim.len as isize - 1) * dim.src, rest);
    }
    let mut lines = Vec::new();
    for_each_offset(outer, region.src, 0, &mut |start, _| {
        let (first, last) = (start / per_byte, (start + span - 1) / per_byte);
        lines.extend((first..last).step_by(LINE).chain([last]));
    });
    let group = |lines: &[isize]| std::array::from_fn(|i| lines[i.min(lines.len() - 1)] as i32);
    lines.chunks(Lines::default().len()).map(group).collect()
}
