//! Strided boxes as an accelerator copies them: one description, and a list of where each starts.

use smallvec::SmallVec;

use super::work::{ArrayCopy, CopyRange, Place, in_order};
use crate::host_ops::{Block, Cast};
use crate::shape::ElementType::{self, *};

/// The most axes that a box may have.
pub const MOST_BOX_AXES: usize = 7;

/// A count, and the bytes between neighbours in the source and in the destination.
pub type BoxAxis = (i64, [i64; 2]);

/// What becomes of each element.
#[derive(Clone, Copy, Debug)]
pub enum Change {
    /// Its bytes, which may be a whole run of smaller elements, stay as they are.
    Keep { bytes: usize },
    /// It [suits a kernel](can_cast_on_device).
    Cast(Cast),
    /// Each of its bytes becomes `byte`, and no source is read.
    Fill { bytes: usize, byte: u8 },
}

/// Boxes of one form. None is empty.
#[derive(Clone, Debug)]
pub struct Boxes {
    pub axes: SmallVec<[BoxAxis; 4]>,
    pub change: Change,
    /// Of the sources and of the destinations.
    pub places: [Place; 2],
    /// The address of each box's first element, on both sides.
    pub starts: Vec<[usize; 2]>,
}

impl Boxes {
    /// One block of an array whose elements are whole bytes.
    pub fn of_block(array: &ArrayCopy, block: &Block) -> Boxes {
        let (direction, bytes) = (array.direction, array.element_bits / 8);
        let axes = block.axes.iter().map(|it| {
            let device_stride = (it.device_stride * bytes) as i64;
            (it.len as i64, in_order(direction, it.host_stride as i64, device_stride))
        });
        let host = array.host.value.wrapping_add_signed(block.host_offset);
        let device = array.device.value + block.device_offset * bytes;
        Boxes {
            axes: axes.collect(),
            change: array.cast.map_or(Change::Keep { bytes }, Change::Cast),
            places: in_order(direction, array.host.place, array.device.place),
            starts: vec![in_order(direction, host, device)],
        }
    }

    /// Adds what lies between a host address and the one at which a kernel sees that memory.
    pub fn map_host(&mut self, offset: usize) {
        for side in (0..2).filter(|&side| self.places[side] == Place::Host) {
            self.starts.iter_mut().for_each(|it| it[side] = it[side].wrapping_add(offset));
        }
    }

    /// The boxes as plain copies, if each is one run of bytes.
    pub fn as_ranges(&self) -> Option<impl Iterator<Item = CopyRange>> {
        let (Change::Keep { bytes: len }, []) = (self.change, &self.axes[..]) else { return None };
        Some(self.starts.iter().map(move |starts| {
            let [src, dst] = [0, 1].map(|it| self.places[it].at(starts[it]));
            CopyRange { src, dst, len }
        }))
    }
}

/// Whether the kernel has this cast. The host has all.
pub fn can_cast_on_device(cast: Cast) -> bool {
    let is_float = |it: ElementType| matches!(it, F64 | F32 | F16 | Bf16 | F8E4M3Fn | F8E5M2);
    let is_integer = |it: ElementType| matches!(it, S8 | S16 | S32 | S64 | U8 | U16 | U32 | U64);
    match cast.types() {
        [from, to] if is_float(from) => is_float(to),
        [from, to] => (is_integer(from) || from == Pred) && (is_float(to) || is_integer(to)),
    }
}
