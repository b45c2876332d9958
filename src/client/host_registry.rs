//! The ranges of the caller's host memory that are registered for DMA.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::backend::Backend;
use crate::error::{Result, ensure, error};
use crate::os::sync::{Mutex, rank};

pub struct HostRegistry {
    backend: Arc<dyn Backend>,
    /// The end of each range, by its start.
    ranges: Mutex<BTreeMap<usize, usize>, { rank::WORK }>,
}

impl HostRegistry {
    pub fn new(backend: Arc<dyn Backend>) -> HostRegistry {
        HostRegistry { backend, ranges: Mutex::default() }
    }

    /// # Safety
    /// The range stays mapped until it is unregistered.
    pub unsafe fn register(&self, start: usize, size: usize) -> Result {
        let end = start
            .checked_add(size)
            .filter(|&end| start != 0 && size > 0 && end <= isize::MAX as usize);
        let end = end.ok_or_else(|| {
            error!(InvalidArgument, "cannot register {} bytes at {start:#x}", size as i64)
        })?;
        let mut ranges = self.ranges.lock();
        if let Some((&other, &other_end)) = ranges.range(..end).next_back() {
            ensure!(
                other_end <= start,
                AlreadyExists,
                "{size} bytes at {start:#x} overlap the range registered at {other:#x}"
            );
        }
        // SAFETY: as the caller promised.
        unsafe { self.backend.register_host(start, size) }?;
        ranges.insert(start, end);
        Ok(())
    }

    pub fn unregister(&self, start: usize) -> Result {
        let mut ranges = self.ranges.lock();
        ensure!(
            ranges.remove(&start).is_some(),
            InvalidArgument,
            "no registered range starts at {start:#x}"
        );
        self.backend.unregister_host(start);
        Ok(())
    }

    pub fn unregister_all(&self) {
        for start in std::mem::take(&mut *self.ranges.lock()).into_keys() {
            self.backend.unregister_host(start);
        }
    }
}
