//! What a memory space keeps about its guards: their options, and the allocations that have them.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Weak};

use super::Violation;
use crate::event::Event;
use crate::os::sync::Mutex;

/// The width and content of guard bands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GuardOptions {
    /// The least number of bytes on each side. It is rounded up to a multiple of 256.
    pub width: usize,
    /// The byte that fills the bands.
    pub pattern: u8,
}

impl Default for GuardOptions {
    /// XLA's: 8 MiB a side of 0xFF, which is a NaN in the IEEE float types.
    fn default() -> GuardOptions {
        GuardOptions { width: 8 << 20, pattern: 0xFF }
    }
}

/// One space's guarded allocations, and the damage that was found as they were freed.
#[derive(Default)]
pub struct GuardMode {
    pub options: GuardOptions,
    pub allocations: AtomicU64,
    /// The `GuardBands` of each, which are built on a space and so cannot be named by one.
    pub live: Mutex<BTreeMap<u64, Weak<dyn Any + Send + Sync>>>,
    pub freed: Arc<Mutex<Freed>>,
}

#[derive(Default)]
pub struct Freed {
    pub checks: Vec<Event>,
    pub violations: Vec<Violation>,
}

impl GuardMode {
    pub fn new(options: GuardOptions) -> GuardMode {
        GuardMode { options, ..GuardMode::default() }
    }
}
