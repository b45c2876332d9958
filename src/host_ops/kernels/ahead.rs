//! Fetches the lines that a later stage needs while an earlier one works.

use crate::host_ops::vector::prefetch;

/// Prefetches a list of lines at an even pace, since a burst would stall the core until memory caught up.
#[derive(Clone, Copy)]
pub struct Ahead<'a> {
    base: *const u8,
    offsets: &'a [isize],
    bytes_per_line: isize,
    credit: isize,
}

impl<'a> Ahead<'a> {
    /// Fetches nothing.
    pub const IDLE: Ahead<'a> =
        Ahead { base: std::ptr::null(), offsets: &[], bytes_per_line: 0, credit: 0 };

    /// Fetches `base` plus each offset, in the time that kernels take to move `bytes`.
    pub fn new(base: *const u8, offsets: &'a [isize], bytes: usize) -> Ahead<'a> {
        Ahead { base, offsets, bytes_per_line: (bytes / offsets.len().max(1)) as isize, credit: 0 }
    }

    /// Notes that a kernel has moved `bytes` more.
    #[inline(always)]
    pub fn advance(&mut self, bytes: usize) {
        self.credit += bytes as isize;
        while self.credit > 0 {
            let Some((&offset, rest)) = self.offsets.split_first() else { return };
            prefetch(self.base.wrapping_offset(offset));
            (self.offsets, self.credit) = (rest, self.credit - self.bytes_per_line);
        }
    }
}
