//! The ranges of the caller's host memory that are registered for DMA.

use super::Client;
use crate::error::{Result, ensure, error};

impl Client {
    /// Prepares host memory for DMA, so that copies need no staging. Ranges may not overlap.
    ///
    /// # Safety
    /// The range stays mapped until it is unregistered or the client is dropped.
    #[cfg_attr(feature = "internals", visibility::make(pub))]
    pub(crate) unsafe fn register_host_memory(&self, data: *mut u8, size: usize) -> Result {
        self.scope.check_usable()?;
        let start = data as usize;
        let end = start
            .checked_add(size)
            .filter(|&end| start != 0 && size > 0 && end <= isize::MAX as usize);
        let end = end.ok_or_else(|| {
            error!(InvalidArgument, "cannot register {} bytes at {start:#x}", size as i64)
        })?;
        let mut ranges = self.registered.lock();
        if let Some((&other, &other_end)) = ranges.range(..end).next_back() {
            ensure!(
                other_end <= start,
                AlreadyExists,
                "{size} bytes at {start:#x} overlap the range registered at {other:#x}"
            );
        }
        // SAFETY: as the caller promised.
        unsafe { self.devices()[0].backend.register_host(start, size) }?;
        ranges.insert(start, end);
        Ok(())
    }

    /// Undoes the registration that began at `data`.
    #[cfg_attr(feature = "internals", visibility::make(pub))]
    pub(crate) fn unregister_host_memory(&self, data: *mut u8) -> Result {
        self.scope.origin.check()?;
        let start = data as usize;
        let mut ranges = self.registered.lock();
        ensure!(
            ranges.remove(&start).is_some(),
            InvalidArgument,
            "no registered range starts at {start:#x}"
        );
        self.devices()[0].backend.unregister_host(start);
        Ok(())
    }
}
