//! Address space from the operating system.

use std::ops::Range;
use std::ptr;

use cudarc::driver::sys::CUresult::CUDA_ERROR_OUT_OF_MEMORY;

use crate::failure::Outcome;

/// Zeroed pages, which cost nothing until they are written.
pub struct Pages(pub Range<usize>);

impl Pages {
    pub fn new(len: usize) -> Outcome<Pages> {
        Pages::map(len, libc::PROT_READ | libc::PROT_WRITE)
    }

    fn map(len: usize, protection: i32) -> Outcome<Pages> {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: a new anonymous mapping disturbs nothing.
        match unsafe { libc::mmap(ptr::null_mut(), len, protection, flags, -1, 0) } {
            libc::MAP_FAILED => Err(CUDA_ERROR_OUT_OF_MEMORY.into()),
            start => Ok(Pages(start as usize..start as usize + len)),
        }
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours.
        unsafe { libc::munmap(self.0.start as *mut _, self.0.len()) };
    }
}

/// Addresses that crash the host. None is given out twice, so a stale one stays invalid.
#[derive(Default)]
pub struct DeviceAddresses {
    reservations: Vec<Pages>,
    unused: Range<usize>,
}

impl DeviceAddresses {
    /// The least that cuda.h's users may count on.
    pub const ALIGNMENT: usize = 256;
    const RESERVATION: usize = 1 << 30;

    /// Leaves no gap between allocations, so that a copy merged across two of them is possible.
    pub fn take(&mut self, len: usize) -> Outcome<usize> {
        let len = len.next_multiple_of(Self::ALIGNMENT);
        if len > self.unused.len() {
            let pages = Pages::map(len.max(Self::RESERVATION), libc::PROT_NONE)?;
            self.unused = pages.0.clone();
            self.reservations.push(pages);
        }
        self.unused.start += len;
        Ok(self.unused.start - len)
    }

    pub fn contains(&self, address: usize) -> bool {
        self.reservations.iter().any(|pages| pages.0.contains(&address))
    }
}

/// Whether all of `range` can be pinned. Linux pins no shared map of a file on a disk for writing.
pub fn can_pin(range: &Range<usize>, is_read_only: bool) -> bool {
    let is_on_disk = |rest: &str| {
        let in_memory = [" /memfd:", " /dev/", " /SYSV"].iter().any(|name| rest.contains(name));
        rest.starts_with("rw-s") && !in_memory
    };
    let allows = |rest: &str| match is_read_only {
        true => rest.starts_with('r'),
        false => rest.starts_with("rw") && !is_on_disk(rest),
    };
    let maps = std::fs::read("/proc/self/maps").expect("/proc is mounted");
    let mut next = range.start;
    for (mapping, permissions) in String::from_utf8_lossy(&maps).lines().filter_map(parse_mapping) {
        if mapping.contains(&next) && allows(permissions) {
            next = mapping.end;
        }
    }
    next >= range.end
}

fn parse_mapping(line: &str) -> Option<(Range<usize>, &str)> {
    let (range, rest) = line.split_once(' ')?;
    let (start, end) = range.split_once('-')?;
    Some((usize::from_str_radix(start, 16).ok()?..usize::from_str_radix(end, 16).ok()?, rest))
}
