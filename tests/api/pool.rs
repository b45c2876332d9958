//! The pool, as its statistics and addresses show it.

use rawbuf::internals::memory::PoolStats;
use rawbuf::{Client, ClientOptions, Code, MemoryKind, MemorySpace, RawBuffer};

use crate::common::{MIB, allocate, assert_fails, client, client_with};

fn pool(space: &MemorySpace) -> PoolStats {
    space.stats().pool.unwrap()
}

#[test]
fn freed_memory_is_reused() {
    let (_client, memory) = client();
    let first = allocate(&memory, 8 * MIB).device_pointer();
    assert_eq!(allocate(&memory, 7 * MIB).device_pointer(), first);
    assert_eq!(pool(&memory).peak_reserved_bytes, 8 * MIB);
}

#[test]
fn neighbours_merge_again() {
    let (_client, memory) = client();
    drop(allocate(&memory, 12 * MIB));
    let [left, middle, right] = [(); 3].map(|()| allocate(&memory, 4 * MIB));
    drop((left, right));
    assert_eq!(pool(&memory).largest_free_block, 4 * MIB);
    drop(middle);
    assert_eq!(pool(&memory).largest_free_block, 12 * MIB);
    assert_eq!(pool(&memory).peak_reserved_bytes, 12 * MIB);
}

#[test]
fn a_small_buffer_does_not_pin_a_large_region() {
    let (_client, memory) = client();
    drop(allocate(&memory, 64 * MIB));
    let _small = [allocate(&memory, 100_000), allocate(&memory, 2 * MIB)];
    assert_eq!(memory.trim().unwrap(), 64 * MIB);
}

#[test]
fn the_cache_is_bounded() {
    let mut options = ClientOptions::from_env().unwrap();
    options.allocator.pool_cache_bytes = Some(10 * MIB);
    let client = Client::new(&options).unwrap();
    let memory = client.devices()[0].default_memory();
    drop([(); 8].map(|()| allocate(memory, 4 * MIB)));
    assert_eq!(pool(memory).reserved_bytes, 8 * MIB);
}

#[test]
fn pinned_memory_is_not_rounded_to_a_power_of_two() {
    let (client, _) = client();
    let pinned = client.devices()[0].memory_space(MemoryKind::PinnedHost);
    let _held = allocate(pinned, 65 * MIB);
    assert_eq!(pool(pinned).reserved_bytes, 66 * MIB);
}

#[test]
fn exhaustion_comes_after_the_cache_is_given_back() {
    let (_client, memory) = client();
    let _held = allocate(&memory, 2 * MIB);
    drop(allocate(&memory, 16 * MIB));
    let (size, used) = (1usize << 60, 2 * MIB);
    let message =
        format!("cannot allocate {size} bytes in {memory}, with {used} bytes in use and 0 cached");
    assert_fails(RawBuffer::allocate(&memory, size), Code::ResourceExhausted, &message);
}

#[test]
fn equal_buffers_waste_little() {
    crate::equal_buffers::sweep(|options| client_with(options).unwrap());
}

#[test]
fn live_blocks_are_aligned_and_never_overlap() {
    let (_client, memory) = client();
    let (mut rng, mut live) = (fastrand::Rng::with_seed(1), Vec::<RawBuffer>::new());
    let start = |raw: &RawBuffer| raw.device_pointer().unwrap() as usize;
    for _ in 0..5000 {
        if live.len() > rng.usize(..60) {
            live.swap_remove(rng.usize(..live.len()));
            continue;
        }
        let limit = 1 << rng.u32(..24);
        let fresh = allocate(&memory, rng.usize(..limit));
        let apart = |a: &RawBuffer, b: &RawBuffer| start(a) + a.len().max(1) <= start(b);
        assert!(live.iter().all(|old| apart(old, &fresh) || apart(&fresh, old)));
        assert_eq!(start(&fresh) % 64, 0);
        live.push(fresh);
        assert_eq!(memory.stats().bytes_in_use, live.iter().map(RawBuffer::len).sum::<usize>());
    }
    live.clear();
    memory.trim().unwrap();
    assert_eq!(pool(&memory).reserved_bytes, 0);
}
