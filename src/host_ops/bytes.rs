//! Copies, fills and scans of plain byte ranges.

/// How a kernel writes its output.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stores {
    /// Through the cache, where the next reader will find it.
    Cached,
    /// Straight to memory, which saves reading each line before it is overwritten.
    Streaming,
}

impl Stores {
    /// The faster kind for an operation that writes this many bytes in all.
    pub fn for_size(total_bytes: usize) -> Stores {
        if total_bytes >= 8 << 20 { Stores::Streaming } else { Stores::Cached }
    }
}

/// Where a range differs from the byte that it should hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Damage {
    /// The offset of the first wrong byte.
    pub first: usize,
    /// The offset of the last wrong byte.
    pub last: usize,
    /// The number of wrong bytes.
    pub count: usize,
}

/// Copies `len` bytes.
///
/// # Safety
/// `src` is readable and `dst` is writable for `len` bytes, and they do not overlap.
pub unsafe fn copy(src: *const u8, dst: *mut u8, len: usize, _stores: Stores) {
    // SAFETY: the caller's promise.
    unsafe { std::ptr::copy_nonoverlapping(src, dst, len) }
}

/// Copies each `(source, destination, length)`. A range that overlaps itself acts as `memmove`.
///
/// # Safety
/// Each source is readable and each destination is writable for its length.
pub unsafe fn copy_many(
    ranges: impl Iterator<Item = (*const u8, *mut u8, usize)>,
    _stores: Stores,
) {
    for (src, dst, len) in ranges {
        // SAFETY: the caller's promise.
        unsafe { std::ptr::copy(src, dst, len) }
    }
}

/// Sets `dst[i]` to `pattern[i % 16]`.
///
/// # Safety
/// `dst` is writable for `len` bytes.
pub unsafe fn fill(dst: *mut u8, len: usize, pattern: &[u8; 16], _stores: Stores) {
    for i in 0..len {
        // SAFETY: the caller's promise.
        unsafe { dst.add(i).write(pattern[i % 16]) }
    }
}

/// Finds the bytes that differ from `expected`.
pub fn scan(bytes: &[u8], expected: u8) -> Option<Damage> {
    let first = bytes.iter().position(|&byte| byte != expected)?;
    let last = bytes.iter().rposition(|&byte| byte != expected)?;
    Some(Damage {
        first,
        last,
        count: bytes[first..=last].iter().filter(|&&byte| byte != expected).count(),
    })
}
