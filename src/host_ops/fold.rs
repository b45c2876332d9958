//! Packs elements before they are transposed, so that the transposition moves half the bytes or fewer.
//!
//! The elements of one device byte lie in neighbouring host rows. *Folding* those rows into one leaves a relayout of
//! plain bytes.

use super::dims::{Dim, Region};
use super::vector::{LANE, LINE};

/// A smaller region is not worth the stages that folding needs.
const MIN_VOLUME: usize = 16 << 10;

/// How the host elements of each device byte are found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fold {
    /// Bits in an element: 1, 2 or 4.
    pub bits: usize,
    /// Host bytes from one element to the next.
    pub step: isize,
}

impl Fold {
    /// Makes `region`, which packs to `bits`, one of bytes, if it is a transposition whose rows are whole bytes.
    pub fn apply(region: &mut Region, bits: usize) -> Option<Fold> {
        let (&row, outer) = region.dims.split_first()?;
        let (fold, per_byte) = (Fold { bits, step: row.src }, 8 / bits);
        let starts_a_byte = |offset: isize| offset % per_byte as isize == 0;
        let fits = region.volume() >= MIN_VOLUME
            && row.dst == 1
            && row.src.unsigned_abs() >= LINE
            && row.len >= LANE * per_byte
            && row.len.is_multiple_of(per_byte)
            && starts_a_byte(region.dst)
            && outer.iter().all(|dim| starts_a_byte(dim.dst))
            && outer.iter().any(|dim| dim.src == 1 && dim.len >= LINE);
        fits.then(|| {
            region.dst /= per_byte as isize;
            region.dims[1..].iter_mut().for_each(|dim| dim.dst /= per_byte as isize);
            region.dims[0] =
                Dim { len: row.len / per_byte, src: row.src * per_byte as isize, dst: 1 };
            fold
        })
    }

    /// The dimension that lies within a byte, with its destination stride in elements.
    pub fn dim(self) -> Dim {
        Dim { len: 8 / self.bits, src: self.step, dst: 1 }
    }

    /// The elements of a folded region.
    pub fn undo(self, folded: &Region) -> Region {
        let per_byte = self.dim().len as isize;
        let outer = folded.dims.iter().map(|dim| Dim { dst: dim.dst * per_byte, ..*dim });
        let dims = [self.dim()].into_iter().chain(outer).collect();
        Region { dims, src: folded.src, dst: folded.dst * per_byte }
    }
}
