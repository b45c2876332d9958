//! Measures the memory of the whole process.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::world::World;

/// Queues keep the capacity of their busiest moment.
const HEAP_SLACK: usize = 256 << 10;
/// Threads come and go, and the C library keeps some of their stacks.
const RESIDENT_SLACK: usize = 48 << 20;

static HEAP_BYTES: AtomicUsize = AtomicUsize::new(0);

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

// SAFETY: every request goes to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        HEAP_BYTES.fetch_add(layout.size(), Relaxed);
        // SAFETY: the contract is the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        HEAP_BYTES.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the contract is the same.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Footprint {
    /// Exact, so it shows a small leak that the resident size would hide.
    heap_bytes: usize,
    resident_bytes: usize,
}

/// `malloc_trim` cannot shrink the top of the arenas that glibc makes for further threads, and
/// each of those may keep megabytes that are free.
pub fn use_no_more_arenas() {
    // SAFETY: it has no precondition.
    unsafe { libc::mallopt(libc::M_ARENA_MAX, 1) };
}

impl Footprint {
    /// Empties the caches first, since how full they are is chance.
    pub fn measure(world: &World) -> Footprint {
        world.spaces.iter().for_each(|space| _ = space.trim().unwrap());
        // SAFETY: it has no precondition.
        unsafe { libc::malloc_trim(0) };
        let status = std::fs::read_to_string("/proc/self/status").unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix("VmRSS:")).unwrap();
        let kibibytes: usize = line.trim_end_matches("kB").trim().parse().unwrap();
        Footprint { heap_bytes: HEAP_BYTES.load(Relaxed), resident_bytes: kibibytes << 10 }
    }

    pub fn assert_flat_since(&self, warm: &Footprint) {
        assert!(
            self.heap_bytes <= warm.heap_bytes + HEAP_SLACK
                && self.resident_bytes <= warm.resident_bytes + RESIDENT_SLACK,
            "memory grew from {warm:?} to {self:?}"
        );
    }
}
