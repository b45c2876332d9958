//! The data side of the PJRT C API, version 0.114. Upstream's headers say what each item means.
//!
//! The CTest case `pjrt_layout` holds every size, offset and constant here against those headers.

mod api;
mod base;
mod callbacks;
mod device_event;
mod error;
mod extensions;
mod memory;
mod raw_buffer;
mod shape;

use std::ffi::{c_char, c_int, c_void};

pub use api::*;
pub use base::*;
pub use callbacks::*;
pub use device_event::*;
pub use error::*;
pub use extensions::*;
pub use memory::*;
pub use raw_buffer::*;
pub use shape::*;

use super::declare::declare;
use super::{CBool, Declaration};
pub use super::{Callback, List, Text};

/// Everything that this module declares. A file left out of the list draws a dead-code warning.
pub const DECLARATIONS: &[&[Declaration]] = &[
    api::DECLARATIONS,
    base::DECLARATIONS,
    callbacks::DECLARATIONS,
    device_event::DECLARATIONS,
    error::DECLARATIONS,
    extensions::DECLARATIONS,
    memory::DECLARATIONS,
    raw_buffer::DECLARATIONS,
    shape::DECLARATIONS,
];
