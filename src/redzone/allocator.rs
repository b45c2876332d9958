//! Allocates buffers between guard bands, and checks them all at once.

use std::fmt;
use std::sync::Arc;

use crate::buffer::RawBuffer;
use crate::error::Result;
use crate::event::Event;
use crate::memory::{GuardBands, GuardOptions, MemorySpace, Violation};
use crate::os::sync::Mutex;

/// Hands out guarded buffers, and keeps them until it is dropped.
///
/// Guards see neither reads, nor writes that jump over them or store the pattern itself.
pub struct RedzoneAllocator {
    space: MemorySpace,
    options: GuardOptions,
    buffers: Mutex<Vec<Arc<GuardBands>>>,
}

/// Every damaged side of every buffer, in order of allocation. It prints one to a line.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct RedzoneReport {
    /// Empty if all guards were intact.
    pub violations: Vec<Violation>,
}

impl RedzoneAllocator {
    /// An allocator with no buffers yet.
    pub fn new(space: &MemorySpace, options: GuardOptions) -> Result<RedzoneAllocator> {
        space.check_origin()?;
        Ok(RedzoneAllocator { space: space.clone(), options, buffers: Mutex::default() })
    }

    /// Allocates `size` bytes with unspecified contents, and blocks until their guards are filled.
    pub fn allocate(&self, name: &str, size: usize) -> Result<RawBuffer> {
        let allocator = self.space.allocator().clone();
        let (bands, filled) =
            GuardBands::allocate(&self.space, size, allocator, self.options, name.to_owned())?;
        filled.wait()?;
        let raw = RawBuffer::whole(bands.memory.clone()).slice(bands.width, size)?;
        self.buffers.lock().push(bands);
        Ok(raw)
    }

    /// Blocks until `after` has succeeded and all guards are checked. Damage is no error: it is
    /// reported, and repaired so that the next check starts clean.
    pub fn check(&self, after: &[Event]) -> Result<RedzoneReport> {
        self.space.check_origin()?;
        let buffers = self.buffers.lock().clone();
        let violations = GuardBands::check(&self.space, buffers, after).wait(None)?.clone();
        Ok(RedzoneReport { violations })
    }
}

impl fmt::Display for RedzoneReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lines: Vec<String> = self.violations.iter().map(Violation::to_string).collect();
        f.write_str(&lines.join("\n"))
    }
}
