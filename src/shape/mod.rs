//! Element types, dimensions, layouts and tuples, with XLA's text for them and their sizes.

mod array;
mod element;
mod footprint;
mod layout;
mod parse;
mod print;
mod proto;
mod tree;
mod types;

pub use element::ElementType;
pub use types::{ArrayShape, Layout, Shape};

/// One integer for each dimension, held inline for ordinary ranks.
pub type Dims = smallvec::SmallVec<[i64; 6]>;

/// The most dimensions that an array may have.
pub const MAX_RANK: usize = 64;
/// The deepest that tuples may nest.
pub const MAX_TUPLE_DEPTH: usize = 64;
/// The most leaves that a shape may have. An empty tuple counts as one.
pub const MAX_LEAVES: usize = 65_536;
/// The longest shape text, in bytes.
pub const MAX_SHAPE_TEXT: usize = 1 << 20;
/// The size of one entry in a tuple's index table.
pub const POINTER_SIZE: usize = size_of::<usize>();
