//! What a shape takes on the heap, so that work on a huge one is refused when memory is short.

use super::{ArrayShape, Dims, Shape};
use crate::error::Result;
use crate::os::headroom;

/// For an entry of a tile or a split, with the lists that working out the padding needs.
const LAYOUT_ENTRY: usize = 32;

impl Shape {
    /// A clone, if there is memory for it.
    pub(crate) fn try_clone(&self) -> Result<Shape> {
        self.claim_copies(1).map(|()| self.clone())
    }

    /// Claims the room for so many clones. For an ordinary array that is nothing.
    pub(crate) fn claim_copies(&self, count: usize) -> Result {
        headroom::claim_each(count, self.heap_bytes())
    }

    pub(super) fn heap_bytes(&self) -> usize {
        match self {
            Shape::Array(array) => array.heap_bytes(),
            Shape::Tuple(members) => members.iter().map(Shape::boxed_bytes).sum(),
            Shape::Buffer(inner) => inner.boxed_bytes(),
            Shape::Token | Shape::Opaque => 0,
        }
    }

    pub(super) fn boxed_bytes(&self) -> usize {
        // The allocator adds a few words to each block.
        size_of::<Shape>() + 16 + self.heap_bytes()
    }
}

impl ArrayShape {
    fn heap_bytes(&self) -> usize {
        let layout = &self.layout;
        let lists = layout.tiles.iter().chain(layout.splits.iter().map(|(_, cuts)| cuts));
        let list_bytes = |list: &Dims| size_of::<(i64, Dims)>() + LAYOUT_ENTRY * list.len();
        let dims = if self.dims.spilled() { 4 * size_of_val(&self.dims[..]) } else { 0 };
        dims + lists.map(list_bytes).sum::<usize>()
            + layout.physical_shape.as_deref().map_or(0, Shape::boxed_bytes)
    }
}
