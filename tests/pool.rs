//! The pool, as its statistics and addresses show it.

mod common;

use std::iter::from_fn;

use common::{assert_fails, client};
use rawbuf::memory::PoolStats;
use rawbuf::{Client, ClientOptions, Code, MemoryKind, MemorySpace, RawBuffer};

const MIB: usize = 1 << 20;

fn pool(space: &MemorySpace) -> PoolStats {
    space.stats().pool.unwrap()
}

fn allocate(space: &MemorySpace, size: usize) -> RawBuffer {
    RawBuffer::allocate(space, size).unwrap()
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
    let message = format!(
        "cannot allocate {} bytes in {memory}, with {} bytes in use and 0 cached",
        1u64 << 60,
        2 * MIB
    );
    assert_fails(RawBuffer::allocate(&memory, 1 << 60), Code::ResourceExhausted, &message);
}

/// Sizes on both sides of each granule and threshold, and others between them.
fn awkward_sizes() -> Vec<usize> {
    let mut rng = fastrand::Rng::with_seed(2);
    let near =
        |power: usize| [power, power + 1, power + 4096, power / 3 * 4, rng.usize(power..2 * power)];
    (10..=26).map(|bits| 1 << bits).flat_map(near).chain([64, 320, 577]).collect()
}

#[test]
fn equal_buffers_fill_a_limit() {
    for size in awkward_sizes() {
        // Limits for a few buffers, for dozens and for hundreds.
        for count in [3, 7, 12, 40, 300] {
            let limit = (count * size.next_multiple_of(256)).next_multiple_of(2 * MIB);
            if limit > 512 * MIB || limit == 2 * MIB && count > 3 {
                continue;
            }
            let mut options = ClientOptions::from_env().unwrap();
            options.allocator.memory_limit_bytes = Some(limit);
            let client = Client::new(&options).unwrap();
            let memory = client.devices()[0].default_memory();
            let held = Vec::from_iter(from_fn(|| RawBuffer::allocate(memory, size).ok()));
            let (filled, most) = (held.len() * size, limit / size * size);
            assert!(filled >= most.min(limit / 10 * 9), "{} of {size} in {limit}", held.len());
        }
    }
}

#[test]
fn equal_buffers_take_little_more_than_their_size_and_are_reused() {
    for size in awkward_sizes() {
        let (_client, memory) = client();
        let fill = |check: &dyn Fn(usize)| {
            let count = (256 * MIB / size).min(2000);
            let held = (1..=count).map(|count| (allocate(&memory, size), check(count * size)));
            drop(Vec::from_iter(held));
        };
        fill(&|data| {
            let reserved = pool(&memory).reserved_bytes;
            assert!(reserved <= data + data / 10 + 4 * MIB, "{reserved} for {data} in {size}s");
        });
        let reserved = pool(&memory).peak_reserved_bytes;
        fill(&|_| assert_eq!(pool(&memory).reserved_bytes, reserved, "for {size}"));
    }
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
        assert_eq!(memory.stats().bytes_in_use, live.iter().map(RawBuffer::len).sum());
    }
    live.clear();
    memory.trim().unwrap();
    assert_eq!(pool(&memory).reserved_bytes, 0);
}
