//! Shapes as trees: arrays and tokens, and tuples of them.

use super::{ArrayShape, ElementType, Layout, MAX_LEAVES, MAX_TUPLE_DEPTH, POINTER_SIZE, Shape};
use crate::error::{Result, ensure, error};
use crate::os::headroom;

impl From<ArrayShape> for Shape {
    fn from(array: ArrayShape) -> Shape {
        Shape::Array(array)
    }
}

impl Shape {
    /// A static row-major array.
    pub fn array(element_type: ElementType, dims: &[i64]) -> Shape {
        ArrayShape::new(element_type, dims).into()
    }

    /// A tuple of copies of `members`, unless it would be past the limits.
    pub fn tuple_of(members: &[&Shape]) -> Result<Shape> {
        let mut tally = Tally::default();
        members.iter().try_for_each(|member| member.check_limits(1, &mut tally))?;
        headroom::claim(members.iter().map(|member| member.boxed_bytes()).sum())?;
        Ok(Shape::Tuple(members.iter().map(|&member| member.clone()).collect()))
    }

    /// The array, if this shape is one.
    pub fn as_array(&self) -> Option<&ArrayShape> {
        match self {
            Shape::Array(array) => Some(array),
            _ => None,
        }
    }

    /// The array, or an error if this shape is anything else.
    pub fn expect_array(&self) -> Result<&ArrayShape> {
        self.as_array().ok_or_else(|| error!(InvalidArgument, "an array is needed, not {self}"))
    }

    /// Refuses a tuple, which takes a raw buffer for each of its nodes.
    pub(crate) fn check_one_node(&self) -> Result {
        let is_tuple = matches!(self, Shape::Tuple(_));
        ensure!(!is_tuple, InvalidArgument, "one raw buffer cannot hold the tuple {self}");
        Ok(())
    }

    /// The members of a tuple. Other shapes have none.
    pub fn members(&self) -> &[Shape] {
        match self {
            Shape::Tuple(members) => members,
            _ => &[],
        }
    }

    /// One member of a tuple.
    pub fn member(&self, index: usize) -> Result<&Shape> {
        self.members()
            .get(index)
            .ok_or_else(|| error!(InvalidArgument, "{self} has no member {index}"))
    }

    /// This shape and all within it, each tuple before its members.
    pub fn nodes(&self) -> impl Iterator<Item = &Shape> {
        // For each open tuple, the members that are still to come.
        let mut stack: smallvec::SmallVec<[_; 4]> = smallvec::smallvec![std::slice::from_ref(self)];
        std::iter::from_fn(move || {
            let (node, rest) = stack.pop()?.split_first()?;
            stack.extend([rest, node.members()].into_iter().filter(|list| !list.is_empty()));
            Some(node)
        })
    }

    /// The arrays within this shape, depth first.
    pub fn arrays(&self) -> impl Iterator<Item = &ArrayShape> {
        self.nodes().filter_map(Shape::as_array)
    }

    /// Whether any array within has a dynamic dimension.
    pub fn is_dynamic(&self) -> bool {
        self.arrays().any(ArrayShape::is_dynamic)
    }

    /// For each of the [`nodes`](Self::nodes), the positions of its members among them.
    pub(crate) fn member_positions(&self) -> Vec<Vec<usize>> {
        fn add(node: &Shape, table: &mut Vec<Vec<usize>>) -> usize {
            let position = table.len();
            table.push(Vec::new());
            table[position] = node.members().iter().map(|member| add(member, table)).collect();
            position
        }
        let mut table = Vec::new();
        add(self, &mut table);
        table
    }

    /// Checks the limits on depth and leaves, and that every array can exist in memory.
    pub fn validate(&self) -> Result {
        self.check_limits(0, &mut Tally::default())?;
        // Callers go on to make a changed copy.
        self.claim_copies(2)?;
        self.nodes().try_for_each(|node| match node {
            Shape::Array(array) => array.validate(),
            Shape::Buffer(_) => Err(error!(Unimplemented, "buffer shapes, b(...), hold no memory")),
            _ => Ok(()),
        })
    }

    fn check_limits(&self, depth: usize, tally: &mut Tally) -> Result {
        // As in the parser, the shapes inside `b(...)` and `P(...)` count too.
        let inner = match self {
            Shape::Tuple(members) => Some(members.as_slice()),
            Shape::Buffer(inner) => Some(std::slice::from_ref(&**inner)),
            Shape::Array(array) => array.layout.physical_shape.as_deref().map(std::slice::from_ref),
            Shape::Token | Shape::Opaque => None,
        };
        if inner.is_some() {
            check_depth(depth + 1)?;
        }
        if self.members().is_empty() {
            tally.add_leaf(self)?;
        }
        inner.into_iter().flatten().try_for_each(|shape| shape.check_limits(depth + 1, tally))
    }

    /// The device bytes of this node alone, in its layout. A tuple takes only its index table.
    pub fn device_size(&self) -> Result<usize> {
        match self {
            Shape::Array(array) => array.device_size(),
            Shape::Tuple(members) => Ok(POINTER_SIZE * members.len()),
            Shape::Token => Ok(0),
            Shape::Opaque | Shape::Buffer(_) => Ok(POINTER_SIZE),
        }
    }

    /// XLA's `HostShapeToDeviceShape`: keeps each order of dimensions, drops all other layout
    /// attributes, and packs sub-byte types.
    pub fn to_device_shape(&self) -> Result<Shape> {
        self.relaid(|array| Layout::new(&array.layout.minor_to_major))
    }

    /// XLA's `ChooseCompactLayoutForShape`: row-major everywhere, with sub-byte types packed.
    pub fn to_compact_shape(&self) -> Result<Shape> {
        self.relaid(|array| Layout::row_major(array.rank()))
    }

    /// The shape that a buffer made for this one has: every layout is kept, and sub-byte types
    /// are packed unless their layout says `E(8)`.
    pub fn to_buffer_shape(&self) -> Result<Shape> {
        self.relaid(|array| array.layout.clone())
    }

    /// The same arrays, row-major and with no layout attribute, as a host holds them.
    pub fn to_host_shape(&self) -> Shape {
        self.map_arrays(&mut |array| array.clone().with_layout(Layout::row_major(array.rank())))
    }

    fn relaid(&self, layout_of: fn(&ArrayShape) -> Layout) -> Result<Shape> {
        self.validate()?;
        Ok(self.map_arrays(&mut |array| array.clone().with_layout(layout_of(array)).packed()))
    }

    /// The same tree with each array replaced, depth first.
    pub(crate) fn map_arrays(&self, map: &mut impl FnMut(&ArrayShape) -> ArrayShape) -> Shape {
        match self {
            Shape::Array(array) => Shape::Array(map(array)),
            Shape::Tuple(members) => {
                Shape::Tuple(members.iter().map(|member| member.map_arrays(map)).collect())
            }
            other => other.clone(),
        }
    }
}

/// What a walk over a shape has met so far.
#[derive(Default)]
struct Tally {
    leaves: usize,
    layout_entries: usize,
}

impl Tally {
    /// More than any text can hold. Without it, copies of one huge layout could exhaust memory.
    const MAX_LAYOUT_ENTRIES: usize = 64 * MAX_LEAVES;

    fn add_leaf(&mut self, leaf: &Shape) -> Result {
        self.leaves += 1;
        if let Some(Layout { tiles, splits, .. }) = leaf.as_array().map(|array| &array.layout) {
            let lists = tiles.iter().chain(splits.iter().map(|(_, cuts)| cuts));
            self.layout_entries += lists.map(|list| list.len().max(1)).sum::<usize>();
        }
        ensure!(
            self.layout_entries <= Self::MAX_LAYOUT_ENTRIES,
            InvalidArgument,
            "the shape is past the limit of {} entries in tiles and splits",
            Self::MAX_LAYOUT_ENTRIES
        );
        check_leaves(self.leaves)
    }
}

pub(super) fn check_depth(depth: usize) -> Result {
    ensure!(
        depth <= MAX_TUPLE_DEPTH,
        InvalidArgument,
        "tuples nest past the depth limit of {MAX_TUPLE_DEPTH}"
    );
    Ok(())
}

pub(super) fn check_leaves(leaves: usize) -> Result {
    ensure!(
        leaves <= MAX_LEAVES,
        InvalidArgument,
        "the shape is past the limit of {MAX_LEAVES} leaves"
    );
    Ok(())
}
