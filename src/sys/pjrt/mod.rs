//! The data side of the PJRT C API, version 0.114. Upstream's headers say what each item means.
//!
//! The CTest case `pjrt_layout` holds every size, offset and constant here against those headers.

mod api;
mod base;
mod buffer;
mod client;
mod device;
mod device_event;
mod error;
mod event;
mod extensions;
mod raw_buffer;
mod shape;
mod topology;
mod transfer;

use std::ffi::{c_char, c_int, c_void};

pub use api::*;
pub use base::*;
pub use buffer::*;
pub use client::*;
pub use device::*;
pub use device_event::*;
pub use error::*;
pub use event::*;
pub use extensions::*;
pub use raw_buffer::*;
pub use shape::*;
pub use topology::*;
pub use transfer::*;

use super::declare::declare;
use super::{CBool, Declaration};

/// Everything that this module declares. A file left out of the list draws a dead-code warning.
pub fn declarations() -> impl Iterator<Item = Declaration> {
    let files = [
        api::DECLARATIONS,
        base::DECLARATIONS,
        buffer::DECLARATIONS,
        client::DECLARATIONS,
        device::DECLARATIONS,
        device_event::DECLARATIONS,
        error::DECLARATIONS,
        event::DECLARATIONS,
        extensions::DECLARATIONS,
        raw_buffer::DECLARATIONS,
        shape::DECLARATIONS,
        topology::DECLARATIONS,
        transfer::DECLARATIONS,
    ];
    files.into_iter().flatten().copied().flatten().copied()
}
