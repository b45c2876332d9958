//! Describes the permutation of one tile as matrices that a shuffle kernel can transpose.
//!
//! Offset tables let a matrix's rows and columns each span several dimensions, so short ones add up to full vectors.

use crate::host_ops::dims::{Dim, PerDim, Region, for_each_offset};
use crate::host_ops::kernels::shuffle::{LongSide, Matrices, Method};
use crate::host_ops::vector::{Isa, LANE};

/// A matrix side of this many cells gains nothing from more dimensions.
const LONG_SIDE: usize = 128;

/// One pass over a tile, with the widest instruction set that fits it.
pub type Pass = (Isa, Matrices);

/// Plans the move of a tile whose innermost destination dimension is dense. If it takes two passes, the tile lies in
/// dense scratch between them.
pub fn plan(isa: Isa, tile: Region, element_size: usize) -> Vec<Pass> {
    let sides = Sides::new(tile.clone(), element_size);
    if let Some(pass) = sides.vectorised(isa) {
        return vec![pass];
    }
    // Two passes beat moving cells one at a time only if the cells are very small.
    let passes = match sides.cell {
        1 | 2 => detour(isa, &sides.tile, sides.cell),
        3 => detour(isa, &tile, element_size),
        _ => None,
    };
    passes.unwrap_or_else(|| vec![(isa, sides.cells())])
}

/// A tile that is narrow on both sides takes two vector passes, by way of a layout with a long dimension innermost.
fn detour(isa: Isa, tile: &Region, cell: usize) -> Option<Vec<Pass>> {
    let long = (0..tile.dims.len()).max_by_key(|&i| tile.dims[i].len)?;
    let (mut there, mut back) =
        (Region { dst: 0, ..tile.clone() }, Region { src: 0, ..tile.clone() });
    let mut stride = cell;
    for i in [long].into_iter().chain((0..tile.dims.len()).filter(|&i| i != long)) {
        (there.dims[i].dst, back.dims[i].src) = (stride as isize, stride as isize);
        stride *= tile.dims[i].len;
    }
    [there, back].into_iter().map(|pass| Sides::new(pass, cell).vectorised(isa)).collect()
}

/// The dimensions of a tile that are dense on each side, innermost first.
struct Sides {
    tile: Region,
    /// Bytes that move as one: an element, or a run that is dense on both sides.
    cell: usize,
    src: PerDim<usize>,
    dst: PerDim<usize>,
}

impl Sides {
    fn new(tile: Region, mut cell: usize) -> Sides {
        let mut tile = tile.in_destination_order();
        if tile.dims.first().is_some_and(|dim| dim.is_dense(cell)) {
            cell *= tile.dims.remove(0).len;
        }
        let dense = |order: PerDim<usize>, stride: fn(&Dim) -> isize| {
            let mut span = cell;
            let adjoins = |&i: &usize| {
                let before = span;
                span *= tile.dims[i].len;
                stride(&tile.dims[i]).unsigned_abs() == before
            };
            order.into_iter().take_while(adjoins).collect()
        };
        let (src, dst) = (tile.source_order(), (0..tile.dims.len()).collect());
        let (src, dst) = (dense(src, |dim| dim.src), dense(dst, |dim| dim.dst));
        Sides { tile, cell, src, dst }
    }

    fn len(&self, dims: &[usize]) -> usize {
        dims.iter().map(|&i| self.tile.dims[i].len).product()
    }

    fn vectorised(&self, isa: Isa) -> Option<Pass> {
        if self.cell >= LANE || !self.cell.is_power_of_two() {
            return None;
        }
        self.squares(isa).or_else(|| self.split(isa)).or_else(|| self.merge(isa))
    }

    fn squares(&self, isa: Isa) -> Option<Pass> {
        // Each dimension goes to one side only; the shorter side chooses first.
        let (mut across, mut down) = (&self.src[..0], &self.dst[..0]);
        loop {
            let wanted = |side: &[usize], all: &[usize], other: &[usize]| {
                self.len(side) < LONG_SIDE
                    && all.get(side.len()).is_some_and(|next| !other.contains(next))
            };
            match (wanted(across, &self.src, down), wanted(down, &self.dst, across)) {
                (true, wants_down) if !wants_down || self.len(across) <= self.len(down) => {
                    across = &self.src[..=across.len()];
                }
                (_, true) => down = &self.dst[..=down.len()],
                _ => break,
            }
        }
        let (row_bytes, column_bytes) = (self.len(across) * self.cell, self.len(down) * self.cell);
        // Squares of single bytes are faster in vectors of two lanes than of four.
        let widest = if self.cell == 1 { row_bytes.min(2 * LANE) } else { row_bytes };
        (row_bytes.min(column_bytes) >= LANE)
            .then(|| (isa.fitting(widest), self.matrices(Method::Squares, down, across)))
    }

    fn split(&self, isa: Isa) -> Option<Pass> {
        let long = *self.dst.first()?;
        let across = &self.src[..self.src.iter().position(|&i| i == long)?];
        let (isa, side) = self.narrow(isa, across, long)?;
        Some((isa, self.matrices(Method::Split(side), &[long], across)))
    }

    fn merge(&self, isa: Isa) -> Option<Pass> {
        let long = *self.src.first()?;
        let down = &self.dst[..self.dst.iter().position(|&i| i == long)?];
        let (isa, side) = self.narrow(isa, down, long)?;
        Some((isa, self.matrices(Method::Merge(side), down, &[long])))
    }

    /// The instruction set for a matrix with one side shorter than a lane, if the other is long enough for any.
    fn narrow(&self, isa: Isa, short: &[usize], long: usize) -> Option<(Isa, LongSide)> {
        let Dim { len, src, .. } = self.tile.dims[long];
        let fits =
            !short.is_empty() && self.len(short) * self.cell < LANE && len * self.cell >= 2 * LANE;
        fits.then(|| (isa.fitting(len * self.cell / 2), LongSide { len, reversed: src < 0 }))
    }

    fn cells(&self) -> Matrices {
        let count =
            (0..self.dst.len()).find(|&count| self.len(&self.dst[..count]) >= LONG_SIDE / 4);
        self.matrices(Method::Cells, &self.dst[..count.unwrap_or(self.dst.len())], &[])
    }

    /// The tables for matrices whose columns span the dimensions `down` and whose rows span `across`.
    fn matrices(&self, method: Method, down: &[usize], across: &[usize]) -> Matrices {
        let Region { dims, mut src, mut dst } = self.tile.clone();
        let pick = |indices: &[usize]| indices.iter().map(|&i| dims[i]).collect::<PerDim<Dim>>();
        // Rows are read forwards, so a reversed dimension is written backwards instead.
        let mut forwards = pick(if matches!(method, Method::Merge(_)) { &[] } else { across });
        for dim in forwards.iter_mut().filter(|dim| dim.src < 0) {
            src += (dim.len as isize - 1) * dim.src;
            dst += (dim.len as isize - 1) * dim.dst;
            dim.dst = -dim.dst;
        }
        let rest: PerDim<usize> =
            (0..dims.len()).filter(|i| !down.contains(i) && !across.contains(i)).collect();
        let down = if matches!(method, Method::Split(_)) { &[] } else { down };
        let rows = table(&pick(down), |from, _| from);
        let columns = table(&forwards, |_, to| to);
        let origins = table(&pick(&rest), |from, to| (src + from, dst + to));
        Matrices { method, cell: self.cell, rows, columns, origins }
    }
}

fn table<T>(dims: &[Dim], entry: impl Fn(isize, isize) -> T) -> Vec<T> {
    let mut entries = Vec::with_capacity(dims.iter().map(|dim| dim.len).product());
    for_each_offset(dims, 0, 0, &mut |src, dst| entries.push(entry(src, dst)));
    entries
}
