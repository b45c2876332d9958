//! The CUDA back end.
//!
//! Work that is a few plain DMA calls is queued by the thread that submits it. The rest goes to one
//! of three lanes (upload, download and on-device), each with a stream, a thread and a ring of
//! pinned memory. A watcher thread turns the driver's events into ours.

mod device;

mod submit;
mod sync;

mod arrays;
mod compare;
mod copies;
mod fill_and_scan;
mod routing;

mod dma;
mod engine;
mod steps;

mod kernels;
mod lane;
mod peer;
mod watcher;

mod allocation;
mod chains;
mod pinned;

mod context;
mod frees;

mod driver;

pub use device::{device_of, open};
