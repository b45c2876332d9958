//! Scratch memory that is kept from one part to the next.
//!
//! It is large enough that the allocator would return it to the system each time, and fault it in again.

use std::ptr::null_mut;
use std::sync::atomic::{AtomicPtr, Ordering};

use super::kernels::lines::LineWriter;
use super::vector::LINE;
use crate::os::thread::current_cpu;

/// A spare workspace for each CPU, in whose cache it may still be. Exchanges need no lock, which a fork could leave
/// held. With more CPUs than places, some share.
static SPARES: [AtomicPtr<Workspace>; 32] = [const { AtomicPtr::new(null_mut()) }; 32];

/// What a part needs besides its source and destination: a few hundred KiB at most.
#[derive(Default)]
pub struct Workspace {
    bytes: Vec<u8>,
    /// Holds nothing between parts.
    pub writer: LineWriter,
}

impl Workspace {
    /// Takes this CPU's spare, or makes an empty workspace.
    pub fn take() -> Box<Workspace> {
        exchange(None).unwrap_or_default()
    }

    /// Keeps the workspace for a later part.
    pub fn give_back(self: Box<Self>) {
        exchange(Some(self));
    }

    /// At least `len` initialised bytes that start on a line, if there is memory for them.
    pub fn scratch(&mut self, len: usize) -> Option<*mut u8> {
        if let Some(more) = (len + LINE).checked_sub(self.bytes.len()) {
            self.bytes.try_reserve_exact(more).ok()?;
            self.bytes.resize(len + LINE, 0);
        }
        let start = self.bytes.as_mut_ptr();
        Some(start.wrapping_add(start.addr().wrapping_neg() % LINE))
    }
}

fn exchange(new: Option<Box<Workspace>>) -> Option<Box<Workspace>> {
    let spare = &SPARES[current_cpu() % SPARES.len()];
    let old = spare.swap(new.map_or(null_mut(), Box::into_raw), Ordering::AcqRel);
    // SAFETY: a spare came from `Box::into_raw`, and the swap made us its only owner.
    (!old.is_null()).then(|| unsafe { Box::from_raw(old) })
}
