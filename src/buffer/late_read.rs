//! A read whose destination is named after it was asked for: PJRT's `CopyRawToHostFuture`.

use std::sync::Arc;
use std::sync::atomic::{AtomicPtr, Ordering};

use super::Buffer;
use crate::error::Result;
use crate::event::{Event, Promise};

/// The right to say where a read goes. Dropping it fails the read.
pub struct LateDestination {
    address: Arc<AtomicPtr<u8>>,
    given: Promise,
}

impl Buffer {
    /// Like [`read_raw_to`](Self::read_raw_to), but the copy also waits for its destination. The
    /// range is checked, and the use recorded, now.
    pub(crate) fn read_raw_later(
        &self,
        offset: usize,
        size: usize,
    ) -> Result<(Event, LateDestination)> {
        self.space().check_usable()?;
        let destination =
            LateDestination { address: Arc::default(), given: self.space().scope().promise() };
        let copied = self.read_with(&[], |nodes, after| {
            let (src, after) = (nodes[0].slice(offset, size)?, after.to_vec());
            let address = destination.address.clone();
            // SAFETY: the caller of `set` vouches for the address.
            Ok(destination.given.event().and_then(move || unsafe {
                src.read_to(0, address.load(Ordering::Acquire), size, &after)
            }))
        })?;
        Ok((copied, destination))
    }
}

impl LateDestination {
    /// Starts the read, or fails it.
    ///
    /// # Safety
    /// The bytes at `dst` stay writable, and are not otherwise used, until the read's event settles.
    pub unsafe fn set(self, dst: Result<*mut u8>) {
        self.given.set(dst.map(|dst| self.address.store(dst, Ordering::Release)));
    }
}
