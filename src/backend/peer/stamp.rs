//! The words beside shared memory by which its owner and its peers agree, with no messages.

use std::mem::offset_of;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst, fence};

use super::engine::unique;
use crate::os::leak::leak;

/// Peers read all of it, and write `is_written`. It is never freed, because a peer on the same host
/// reaches memory through the kernel, even after the owner's engine has ended.
#[derive(Debug, Default)]
#[repr(C)]
pub struct Stamp {
    /// That of the card, or 0 once the memory is no longer shared.
    id: AtomicU64,
    /// That of the contents, or 0 while they are changing.
    version: AtomicU64,
    /// Set by a peer before its first write.
    is_written: AtomicU64,
}

impl Stamp {
    /// Where a peer puts a byte that is not 0.
    pub const WRITTEN_AT: usize = offset_of!(Stamp, is_written);

    pub fn new(version: u64) -> &'static Stamp {
        let (id, version) = (unique().into(), version.into());
        leak(Stamp { id, version, is_written: 0.into() })
    }

    pub fn bytes(&self) -> Range<usize> {
        let start = std::ptr::from_ref(self).expose_provenance();
        start..start + size_of::<Stamp>()
    }

    pub fn id(&self) -> u64 {
        self.id.load(SeqCst)
    }

    pub fn version(&self) -> u64 {
        self.version.load(SeqCst)
    }

    pub fn set_version(&self, version: u64) {
        self.version.store(version, SeqCst);
        fence(SeqCst);
    }

    /// Turns peers away, and tells whether one may still be about to write.
    ///
    /// A writer sets `is_written` and then reads `id`, so one of the two sees the other.
    pub fn withdraw(&self) -> bool {
        self.id.store(0, SeqCst);
        self.is_written.load(SeqCst) != 0
    }
}
