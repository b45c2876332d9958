//! Measures the memory of the whole process.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::common::eventually;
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

/// Most resident memory is then the sanitizer's own, and it cannot be trimmed.
fn has_thread_sanitizer() -> bool {
    // SAFETY: the name is a C string.
    !unsafe { libc::dlsym(libc::RTLD_DEFAULT, c"__tsan_init".as_ptr()) }.is_null()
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

    /// Measures again, and fails if memory has grown since `self`.
    pub fn assert_flat(&self, world: &World) -> Footprint {
        // A thread of the library drops a copy's host bytes just after its event has settled.
        let heap_is_flat = eventually(|| HEAP_BYTES.load(Relaxed) <= self.heap_bytes + HEAP_SLACK);
        let now = Footprint::measure(world);
        let resident_is_flat = now.resident_bytes <= self.resident_bytes + RESIDENT_SLACK;
        let is_flat = heap_is_flat && (resident_is_flat || has_thread_sanitizer());
        assert!(is_flat, "memory grew from {self:?} to {now:?}");
        now
    }
}
