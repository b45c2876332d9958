//! The CUDA back end.
//!
//! Work that is a few plain DMA calls is queued by the thread that submits it. The rest goes to one
//! of three lanes (upload, download and on-device), each with a stream, a thread and a ring of
//! pinned memory. A watcher thread turns the driver's events into ours.

mod device;

mod in_stream;
mod submit;
mod sync;

mod arrays;
mod compare;
mod copies;
mod fill_and_scan;
mod rearrange;
mod routing;

mod dma;
mod steps;

mod pipeline;

mod engine;

mod lane;
mod peer;
mod watcher;

mod kernels;

mod allocation;
mod box_table;
mod chains;
mod pinned;

mod context;
mod frees;

mod driver;

pub use device::{device_of, open};
pub use driver::is_ours as has_driver;
pub use kernels::runs_kernels;
pub use peer::can_reach;
