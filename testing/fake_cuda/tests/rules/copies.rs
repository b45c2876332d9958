//! Copies, batches and fills.

use crate::support::*;

#[test]
fn each_end_lies_in_one_allocation_of_the_right_kind() {
    with("", || unsafe {
        let (memory, next, host) = (device_memory(256), device_memory(256), pageable(64));
        assert_eq!(next, memory + 256);
        invalid(cuMemcpyHtoDAsync_v2(next - 1, host, 2, LEGACY), "past the end");
        invalid(cuMemcpyHtoDAsync_v2(host as u64, host.add(8), 2, LEGACY), "no device address");
        invalid(cuMemcpyHtoDAsync_v2(memory, next as *const _, 2, LEGACY), "is a device address");
        invalid(cuMemcpyDtoDAsync_v2(memory, memory + 1, 2, LEGACY), "overlap");
        ok(cuMemHostRegister_v2(host.add(8), 8, 0));
        ok(cuMemHostRegister_v2(host.add(16), 8, 0));
        invalid(cuMemcpyHtoDAsync_v2(memory, host, 9, LEGACY), "partly registered");
        invalid(cuMemcpyHtoDAsync_v2(memory, host.add(8), 9, LEGACY), "past the end");
        ok(cuMemFree_v2(next));
        invalid(batch(&[(memory, next)], &[(0, 1)], stream()), "no live allocation");
    });
}

#[test]
fn a_source_is_read_when_the_copy_runs_unless_a_pageable_copy_blocks() {
    for (settings, from_pageable) in [("", 2), ("PAGEABLE_BLOCKS=1", 1)] {
        with(settings, || unsafe {
            for (host, expected) in [(pinned(1), 2), (pageable(1), from_pageable)] {
                let memory = device_memory(1);
                host.write_bytes(1, 1);
                ok(cuMemcpyHtoDAsync_v2(memory, host, 1, LEGACY));
                host.write_bytes(2, 1);
                assert_eq!(download(memory, 1), [expected]);
            }
        });
    }
}

#[test]
fn a_copy_between_host_addresses_blocks() {
    with("", || {
        let copy = || ok(unsafe { cuMemcpyHtoDAsync_v2(pinned(1) as u64, pinned(1), 1, LEGACY) });
        assert!(runs_earlier_work(LEGACY, copy));
    });
}

#[test]
fn peer_access_is_one_way_and_a_peer_copy_needs_none() {
    with("", || unsafe {
        let (first, here) = (retain(0), device_memory(1));
        let (second, there) = (enter(1), device_memory(1));
        invalid(cuMemcpyPeerAsync(there, first, here, first, 1, LEGACY), "not in the context");
        ok(cuMemcpyPeerAsync(there, second, here, first, 1, LEGACY));
        invalid(cuMemsetD8Async(here, 0, 1, LEGACY), "no peer access");
        ok(cuCtxEnablePeerAccess(first, 0));
        plain(cuCtxEnablePeerAccess(first, 0), CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED);
        ok(cuMemsetD8Async(here, 0, 1, LEGACY));
        enter(0);
        invalid(cuMemsetD8Async(there, 0, 1, LEGACY), "no peer access");
    });
}

/// An array for the driver, which is never freed.
fn list<T: Copy, U>(items: &[T], part: impl Fn(T) -> U) -> *mut U {
    Vec::from_iter(items.iter().copied().map(part)).leak().as_mut_ptr()
}

/// Copies one byte for each pair of a destination and a source, with runs of (first, order).
fn batch(pairs: &[(u64, u64)], runs: &[(usize, i32)], stream: CUstream) -> u32 {
    let (to, from) = (list(pairs, |pair| pair.0), list(pairs, |pair| pair.1));
    let (lens, firsts) = (list(pairs, |_| 1), list(runs, |run| run.0));
    let orders = list(runs, |run| CopyAttributes { source_order: run.1, ..Default::default() });
    let (count, run_count) = (pairs.len(), runs.len());
    unsafe { cuMemcpyBatchAsync_v2(to, from, lens, count, orders, firsts, run_count, stream) }
}

#[test]
fn a_batch_needs_a_real_stream_and_attributes_for_every_copy() {
    with("", || unsafe {
        let (stream, memory) = (stream(), device_memory(4));
        let pairs = [(memory, memory + 2), (memory + 1, memory + 3)];
        invalid(batch(&pairs, &[(0, 1)], LEGACY), "legacy stream");
        invalid(batch(&pairs, &[], stream), "empty");
        invalid(batch(&pairs, &[(0, 1), (1, 0)], stream), "no srcAccessOrder");
        for runs in [&[(1, 1)][..], &[(0, 1), (0, 1)], &[(0, 1), (2, 1)]] {
            invalid(batch(&pairs, runs, stream), "attribute indices");
        }
        let (mut ends, mut lens, mut failed) = ([[memory; 2], [memory + 2; 2]], [1, 3], 0);
        let ([to, from], lens) = (ends.each_mut().map(|it| it.as_mut_ptr()), lens.as_mut_ptr());
        let order = &mut CopyAttributes { source_order: 1, ..Default::default() };
        let code = cuMemcpyBatchAsync(to, from, lens, 2, order, &mut 0, 1, &mut failed, stream);
        invalid(code, "past the end");
        assert_eq!(failed, 1);
    });
}

#[test]
fn no_copy_of_a_batch_may_write_what_another_touches() {
    with("", || {
        let (stream, at) = (stream(), device_memory(4));
        ok(batch(&[(at, at + 2), (at + 1, at + 2)], &[(0, 1)], stream));
        for second in [(at, at + 3), (at + 1, at), (at + 2, at + 3)] {
            invalid(batch(&[(at, at + 2), second], &[(0, 1)], stream), "depend on each other");
        }
    });
}

#[test]
fn only_stream_order_reads_a_source_after_earlier_work() {
    with("", || {
        let (stream, from, to) = (stream(), device_memory(1), device_memory(3));
        fill(from, 1, 1, stream);
        ok(batch(&[(to, from), (to + 1, from), (to + 2, from)], &[(0, 1), (1, 2), (2, 3)], stream));
        finish();
        assert_eq!(download(to, 3), [1, POISON, POISON]);
    });
}

#[test]
fn a_race_is_found_between_batches_of_fifty_thousand() {
    in_each_schedule(|| {
        let (from, to) = (device_memory(100_000), device_memory(100_000));
        let every_other = |first| (first..100_000).step_by(2).map(|at| (to + at, from + at));
        ok(batch(&every_other(0).collect::<Vec<_>>(), &[(0, 1)], stream()));
        let clash = [(to + 500, from)];
        assert_eq!(batch(&every_other(1).chain(clash).collect::<Vec<_>>(), &[(0, 1)], stream()), 0);
        finish();
        caught(&format!("race at {:#x}", to + 500));
    });
}
