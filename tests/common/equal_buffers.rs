//! How well the pool of any back end packs buffers of one size.

use std::iter::from_fn;

use rawbuf::{Client, MemorySpace, RawBuffer};

use crate::common::{MIB, allocate};

/// Tries sizes on both sides of each granule and threshold, and others between them.
pub fn sweep(new_client: impl Fn(&[(&str, &str)]) -> Client) {
    let mut rng = fastrand::Rng::with_seed(2);
    let near =
        |power: usize| [power, power + 1, power + 4096, power / 3 * 4, rng.usize(power..2 * power)];
    for size in (10..=26).map(|bits| 1usize << bits).flat_map(near).chain([64, 320, 577]) {
        stay_small_and_are_reused(new_client(&[]).devices()[0].default_memory(), size);
        let limit_for = |count: usize| (count * size).next_multiple_of(2 * MIB);
        let mut limits = [3, 7, 12, 40, 300].map(limit_for).to_vec();
        limits.dedup();
        for limit in limits.into_iter().filter(|&limit| limit <= 512 * MIB) {
            let client = new_client(&[("memory_limit_bytes", &limit.to_string())]);
            fill_the_limit(client.devices()[0].default_memory(), size, limit);
        }
    }
}

fn fill_the_limit(memory: &MemorySpace, size: usize, limit: usize) {
    let held = Vec::from_iter(from_fn(|| RawBuffer::allocate(memory, size).ok()));
    let aligned = size.next_multiple_of(if size < 8192 { 64 } else { 256 });
    let (filled, most) = (held.len() * size, limit / aligned * size);
    assert!(filled >= most.min(limit / 10 * 9), "{} of {size} in {limit}", held.len());
}

fn stay_small_and_are_reused(memory: &MemorySpace, size: usize) {
    let reserved = || memory.stats().pool.unwrap().reserved_bytes;
    let fill = |check: &dyn Fn(usize)| {
        let mut held = Vec::new();
        while held.len() < (256 * MIB / size).min(2000) {
            held.push(allocate(memory, size));
            check(held.len() * size);
        }
        reserved()
    };
    let first = fill(&|data| {
        assert!(reserved() <= data + data / 10 + 4 * MIB, "{} for {data} in {size}s", reserved());
    });
    fill(&|_| assert_eq!(reserved(), first, "the pool changed in the second round of {size}s"));
}
