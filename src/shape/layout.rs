//! How an array's elements are arranged in memory.

use super::{Dims, ElementType, Layout, MAX_RANK};
use crate::error::{Result, ensure};

impl Layout {
    /// The tile entry `*`, which merges a dimension into the next.
    pub const MERGE: i64 = i64::MIN;

    /// A layout with this order of dimensions and no attribute.
    pub fn new(minor_to_major: &[i64]) -> Layout {
        Layout {
            minor_to_major: Dims::from_slice(minor_to_major),
            tiles: Vec::new(),
            tail_alignment: 1,
            sparse_index_type: None,
            sparse_pointer_type: None,
            element_bits: 0,
            memory_space: 0,
            splits: Vec::new(),
            physical_shape: None,
            metadata_prefix: 0,
        }
    }

    /// The default layout: the last dimension varies fastest.
    pub fn row_major(rank: usize) -> Layout {
        Layout::new(&(0..rank as i64).rev().collect::<Dims>())
    }

    pub(super) fn has_attributes(&self) -> bool {
        *self != Layout::new(&self.minor_to_major)
    }

    pub(super) fn validate(&self, element_type: ElementType, rank: usize) -> Result {
        ensure!(
            self.is_permutation(rank),
            InvalidArgument,
            "minor_to_major {:?} is not a permutation of {rank} dimensions",
            self.minor_to_major
        );
        self.tiles.iter().try_for_each(|tile| validate_tile(tile))?;
        let bits = self.element_bits;
        ensure!(
            [0, element_type.bits(), 8 * element_type.host_bytes()]
                .map(|b| b as i64)
                .contains(&bits),
            InvalidArgument,
            "an element of {element_type} cannot take {bits} bits"
        );
        ensure!(self.tail_alignment > 0, InvalidArgument, "the tail alignment must be positive");
        ensure!(self.memory_space >= 0, InvalidArgument, "the memory space is negative");
        ensure!(self.metadata_prefix >= 0, InvalidArgument, "the metadata prefix is negative");
        let sparse = self.sparse_index_type.is_some()
            || self.sparse_pointer_type.is_some()
            || self.physical_shape.is_some();
        ensure!(!sparse, InvalidArgument, "a dense array cannot have sparse attributes");
        Ok(())
    }

    fn is_permutation(&self, rank: usize) -> bool {
        let order = &self.minor_to_major;
        order.len() == rank && (0..rank as i64).all(|dim| order.contains(&dim))
    }
}

fn validate_tile(tile: &[i64]) -> Result {
    ensure!(
        (1..=MAX_RANK).contains(&tile.len()),
        InvalidArgument,
        "a tile has {} entries; the limit is 1 to {MAX_RANK}",
        tile.len()
    );
    ensure!(
        tile.iter().all(|&entry| entry > 0 || entry == Layout::MERGE),
        InvalidArgument,
        "the entries of the tile {tile:?} must be positive"
    );
    Ok(())
}
