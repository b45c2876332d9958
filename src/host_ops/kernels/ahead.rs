//! Fetches the lines that a later stage needs while an earlier one works.

use crate::host_ops::vector::prefetch;

/// The offsets of lines that are fetched together. They are narrow to leave the cache to the data: one that does not
/// fit only fetches the wrong line.
pub type Lines = [i32; 4];

/// Prefetches a list of lines at an even pace, since a burst would stall the core until memory caught up.
///
/// The default fetches nothing.
#[derive(Clone, Copy, Default)]
pub struct Ahead<'a> {
    base: *const u8,
    groups: &'a [Lines],
    bytes_per_group: isize,
    credit: isize,
}

impl<'a> Ahead<'a> {
    /// Fetches `base` plus each offset, in the time that kernels take to move `bytes`.
    pub fn new(base: *const u8, groups: &'a [Lines], bytes: usize) -> Ahead<'a> {
        Ahead { base, groups, bytes_per_group: (bytes / groups.len().max(1)) as isize, credit: 0 }
    }

    /// Notes that a kernel has moved `bytes` more.
    #[inline(always)]
    pub fn advance(&mut self, bytes: usize) {
        self.credit += bytes as isize;
        while self.credit > 0 {
            let Some((group, rest)) = self.groups.split_first() else { return };
            group.iter().for_each(|&offset| prefetch(self.base.wrapping_offset(offset as isize)));
            (self.groups, self.credit) = (rest, self.credit - self.bytes_per_group);
        }
    }
}
