//! Memory between wide ranges of inaccessible pages, whose use is noted.
//!
//! At a fault we open the page and return, so the faulting code runs on to its end, on any thread.

use std::io;
use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use super::pages::{map, open, page_size};
use super::signals::{Listening, Record, Records, Role, Signal};
use crate::error::{Result, error};

/// The inaccessible bytes on each side.
const REACH: usize = 1 << 30;
/// After so many faults all pages are opened, since each open one costs the kernel a mapping.
const MOST_FAULTS: usize = 16;

/// Whole pages that may be used, with guard pages on both sides.
pub struct GuardPages {
    record: &'static Record<Watch>,
    inside: Range<usize>,
    _listening: Listening,
}

/// The first use of one guard page.
pub struct Fault<'a> {
    pub address: usize,
    /// The address of the instruction.
    pub code: usize,
    /// Whether the processor says that it was a write. Not all do, and it may be followed by one.
    pub is_write: bool,
    /// The page, which was filled with the pattern as it was opened.
    pub page: &'a [u8],
}

/// What the signal handler knows of one mapping.
#[derive(Default)]
struct Watch {
    /// 0 while there is no mapping.
    start: AtomicUsize,
    len: AtomicUsize,
    pattern: AtomicUsize,
    count: AtomicUsize,
    /// The address of each fault, that of its instruction, and whether it is known to be a write.
    faults: [[AtomicUsize; 3]; MOST_FAULTS],
}

static WATCHES: Records<Watch> = Records::new();

impl GuardPages {
    pub fn new(size: usize, pattern: [u8; 8]) -> Result<GuardPages> {
        let size = size.next_multiple_of(page_size());
        let refused = || {
            let cause = io::Error::last_os_error();
            error!(ResourceExhausted, "cannot map {size} bytes between guard pages: {cause}")
        };
        let len = size + 2 * REACH;
        let start = map(len, libc::PROT_NONE, libc::MAP_NORESERVE).ok_or_else(refused)?;
        let record = WATCHES.take();
        let (watch, _listening) = (&record.value, Listening::new(Role::Repair, on_signal));
        watch.count.store(0, SeqCst);
        watch.faults.iter().for_each(|noted| noted[0].store(0, SeqCst));
        watch.pattern.store(usize::from_ne_bytes(pattern), SeqCst);
        watch.len.store(len, SeqCst);
        watch.start.store(start, SeqCst);
        let pages = GuardPages { record, inside: start + REACH..start + REACH + size, _listening };
        // SAFETY: the range is in the mapping.
        if unsafe { open(pages.inside()) } { Ok(pages) } else { Err(refused()) }
    }

    pub fn inside(&self) -> Range<usize> {
        self.inside.clone()
    }

    /// The first few faults. Whatever caused them must have ended.
    pub fn faults(&self) -> impl Iterator<Item = Fault<'_>> {
        let watch = &self.record.value;
        watch.faults.iter().take(watch.count.load(SeqCst)).map(|noted| {
            let ([address, code, is_write], size) =
                (noted.each_ref().map(|it| it.load(SeqCst)), page_size());
            // SAFETY: the page was opened, and is in the mapping.
            let page = unsafe { std::slice::from_raw_parts((address / size * size) as _, size) };
            Fault { address, code, is_write: is_write != 0, page }
        })
    }
}

impl Drop for GuardPages {
    fn drop(&mut self) {
        let watch = &self.record.value;
        let (start, len) = (watch.start.swap(0, SeqCst), watch.len.load(SeqCst));
        // SAFETY: the mapping is ours, and no longer used.
        unsafe { libc::munmap(start as *mut _, len) };
        self.record.give_back();
    }
}

fn on_signal(signal: &Signal) -> bool {
    signal.fault.is_some_and(|address| WATCHES.all().any(|it| it.value.serve(address, signal)))
}

impl Watch {
    /// Notes a fault and opens its page, if it is in this mapping.
    fn serve(&self, address: usize, &Signal { code, is_write, .. }: &Signal) -> bool {
        let (start, len, size) = (self.start.load(SeqCst), self.len.load(SeqCst), page_size());
        // A jump into the mapping would fault for ever.
        if start == 0 || address.wrapping_sub(start) >= len || address == code {
            return false;
        }
        let page = address / size * size;
        let mut earlier = self.faults.iter().take(self.count.load(SeqCst));
        if earlier.any(|noted| noted[0].load(SeqCst) / size * size == page) {
            // Another thread is opening it. If that fails, its fault ends the process.
            return true;
        }
        // SAFETY: both ranges are in the mapping, which the faulting code is still using.
        unsafe {
            let Some(noted) = self.faults.get(self.count.fetch_add(1, SeqCst)) else {
                return open(start..start + len);
            };
            let values = [address, code, is_write.into()];
            noted.iter().zip(values).for_each(|(place, value)| place.store(value, SeqCst));
            open_filled(page, self.pattern.load(SeqCst))
        }
    }
}

/// The page is filled elsewhere and then moved, or the fill could erase another thread's write.
///
/// # Safety
/// It is a page of a mapping of ours.
unsafe fn open_filled(page: usize, pattern: usize) -> bool {
    let size = page_size();
    // SAFETY: the new page is ours alone, and the caller vouches for its place.
    map(size, libc::PROT_READ | libc::PROT_WRITE, 0).is_some_and(|new| unsafe {
        std::slice::from_raw_parts_mut(new as *mut usize, size / size_of::<usize>()).fill(pattern);
        let flags = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED;
        libc::mremap(new as *mut _, size, size, flags, page) != libc::MAP_FAILED
    })
}
