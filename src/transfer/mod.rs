//! Moves shaped data: views, literals, regions, chunked uploads, channels, infeed and outfeed.

mod array;
mod channel;
mod dynamic;
mod feed;
mod host_array;
mod import;
mod literal;
mod literal_transfer;
mod progress;
mod region;
mod relay;
mod runs;
mod tiling;
mod upload;
mod view;
mod view_copy;

pub use array::Region;
pub use channel::{Channels, ChunkWriter};
pub use feed::Feed;
pub use host_array::HostArray;
pub use import::HostSemantics;
pub use literal::Literal;
pub use progress::CopyProgress;
pub use upload::Upload;
pub(crate) use view::Bounds;
pub use view::View;
pub use view_copy::ViewCopy;
