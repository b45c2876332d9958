//! Every instruction set, and a 64-byte model of one, against the scalar level and naive code.

mod bytes;
mod relayout;

use super::Stores;
use super::vector::Isa;
use crate::os::pages;

/// Runs `test` for each instruction set with both kinds of store, and tells it their names.
fn each_way(mut test: impl FnMut(Stores, &str)) {
    Isa::with_each(|isa| {
        for stores in [Stores::Cached, Stores::Streaming] {
            test(stores, &format!("{isa:?}, {stores:?}"));
        }
    });
}

/// A copy of some bytes that starts or ends at an unmapped page, so that a stray access crashes the test.
struct Fenced {
    mapping: usize,
    mapped: usize,
    start: *mut u8,
    len: usize,
}

impl Fenced {
    /// A multiple of every page size.
    const PAGE: usize = 64 << 10;

    fn new(bytes: &[u8], at_end: bool) -> Fenced {
        let usable = bytes.len().max(1).next_multiple_of(Fenced::PAGE);
        let mapped = usable + 2 * Fenced::PAGE;
        let mapping = pages::map(mapped, libc::PROT_NONE, 0).unwrap();
        let open = mapping + Fenced::PAGE..mapping + Fenced::PAGE + usable;
        let start = if at_end { open.end - bytes.len() } else { open.start } as *mut u8;
        // SAFETY: the mapping is new, and the bytes go to the part of it that was opened.
        unsafe {
            assert!(pages::open(open));
            start.copy_from(bytes.as_ptr(), bytes.len());
        }
        Fenced { mapping, mapped, start, len: bytes.len() }
    }

    fn bytes(&self) -> &[u8] {
        // SAFETY: the range is mapped, and kernels have returned before it is read.
        unsafe { std::slice::from_raw_parts(self.start, self.len) }
    }
}

impl Drop for Fenced {
    fn drop(&mut self) {
        // SAFETY: the mapping is ours.
        unsafe { libc::munmap(self.mapping as *mut _, self.mapped) };
    }
}

fn random_bytes(rng: &mut fastrand::Rng, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    rng.fill(&mut bytes);
    bytes
}

/// The index of the first difference, which says more than two long lists would.
fn first_difference(found: &[u8], expected: &[u8]) -> Option<usize> {
    assert_eq!(found.len(), expected.len());
    if found == expected { None } else { found.iter().zip(expected).position(|(a, b)| a != b) }
}
