//! How often the driver is called, which is what most of the speed on a GPU comes down to.

use std::time::Duration;

use rawbuf::MemoryKind::{Device, PinnedHost};
use rawbuf::internals::memory::GuardOptions;
use rawbuf::internals::redzone::{InitialValues, RedzoneAllocator, compare};
use rawbuf::internals::transfer::{HostArray, Region};
use rawbuf::{Batch, Buffer, Literal, MemoryKind, RawBuffer, Shape};

use crate::common::{
    MIB, allocate, allocate_in, contents, eventually, finish, holding, memory, ordered,
    random_bytes, wait,
};
use crate::fake::Fake;

const LAUNCH: &str = "cuLaunchKernel";
const BATCH: &str = "cuMemcpyBatchAsync_v2";
const COPY_CALLS: [&str; 3] =
    ["cuMemcpyHtoDAsync_v2", "cuMemcpyDtoHAsync_v2", "cuMemcpyDtoDAsync_v2"];

/// Copies range `i` of `src` to a shuffled place in `dst`, checks that, and counts with `calls`.
fn shuffle(src: &RawBuffer, dst: &RawBuffer, range: usize, calls: impl Fn() -> u64) -> u64 {
    let mut rng = fastrand::Rng::with_seed(range as u64);
    let bytes = random_bytes(&mut rng, src.len());
    src.write(0, &bytes).unwrap();
    let mut places: Vec<usize> = (0..src.len() / range).collect();
    rng.shuffle(&mut places);
    let mut batch = Batch::new();
    for (index, place) in places.iter().enumerate() {
        batch.push(src.at(index * range), dst.at(place * range), range).unwrap();
    }
    let before = calls();
    wait(&ordered::submit(batch, &[])).unwrap();
    let count = calls() - before;
    let copied = contents(dst);
    assert!(bytes.chunks(range).eq(places.iter().map(|place| &copied[place * range..][..range])));
    count
}

#[test]
fn a_batch_of_4096_small_ranges_takes_at_most_16_calls() {
    let (fake, client) = Fake::with_client(&[]);
    let device = allocate_in(&client, Device, 16 * MIB);
    for kind in MemoryKind::ALL {
        let other = allocate_in(&client, kind, 16 * MIB);
        for (src, dst) in [(&other, &device), (&device, &other)] {
            // The first round allocates the ring and its events.
            let [_, calls] = [(); 2].map(|()| shuffle(src, dst, 4096, || fake.all_calls()));
            println!("{src:?} to {dst:?}: {calls} calls");
            assert!(calls <= 16, "{src:?} to {dst:?} took {calls} calls");
        }
    }
}

#[test]
fn large_ranges_go_to_the_batch_call_in_capped_lists() {
    let (fake, client) = Fake::with_client(&[("cuda_batch_limit", "40")]);
    let [src, dst] = [PinnedHost, Device].map(|kind| allocate_in(&client, kind, 100 << 15));
    assert_eq!(shuffle(&src, &dst, 1 << 15, || fake.calls(&[BATCH])), 3);
}

#[test]
fn a_gather_of_large_blocks_within_a_device_is_one_launch() {
    let (fake, client) = Fake::with_client(&[]);
    let [src, dst] = [(); 2].map(|()| allocate_in(&client, Device, 32 << 15));
    let calls = |names: &[&str]| shuffle(&src, &dst, 1 << 15, || fake.calls(names));
    assert_eq!([calls(&[LAUNCH]), calls(&[COPY_CALLS[2], BATCH])], [1, 0]);
}

#[test]
fn ranges_that_depend_on_each_other_stay_out_of_the_batch_call() {
    const RANGE: usize = 1 << 15;
    let (_fake, client) = Fake::with_client(&[("cuda_kernel_threshold", "0")]);
    let raw = allocate_in(&client, Device, 64 * RANGE);
    let bytes = random_bytes(&mut fastrand::Rng::with_seed(1), raw.len());
    // Ranges 0 to 19 go to 32 to 51. One more copy writes into 32, reads 32, or writes into 0.
    for (src, dst) in [(20, 31), (31, 60), (20, 0)] {
        raw.write(0, &bytes).unwrap();
        let mut batch = Batch::new();
        for at in (0..20).rev().map(|index| index * RANGE) {
            batch.push(raw.at(at), raw.at(32 * RANGE + at), RANGE).unwrap();
        }
        batch.push(raw.at(src * RANGE + 1), raw.at(dst * RANGE + 1), RANGE).unwrap();
        wait(&ordered::submit(batch, &[])).unwrap();
        assert!(contents(&raw)[34 * RANGE..52 * RANGE] == bytes[2 * RANGE..20 * RANGE]);
    }
}

#[test]
fn adjacent_ranges_merge_into_one_copy() {
    let (fake, client) = Fake::with_client(&[]);
    let [src, dst] = [PinnedHost, Device].map(|kind| allocate_in(&client, kind, MIB));
    let mut batch = Batch::new();
    (0..MIB).step_by(256).for_each(|at| batch.push(src.at(at), dst.at(at), 256).unwrap());
    let before = (fake.calls(&COPY_CALLS), fake.calls(&[LAUNCH]));
    wait(&ordered::submit(batch, &[])).unwrap();
    assert_eq!((fake.calls(&COPY_CALLS), fake.calls(&[LAUNCH])), (before.0 + 1, before.1));
}

#[test]
fn pinned_and_registered_memory_is_not_staged() {
    let (fake, client) = Fake::with_client(&[]);
    let [pinned, device] = [PinnedHost, Device].map(|kind| allocate_in(&client, kind, 20 * MIB));
    let mut registered = vec![7; 20 * MIB];
    // SAFETY: it is unregistered below.
    unsafe { client.register_host_memory(registered.as_mut_ptr(), registered.len()) }.unwrap();

    let before = (fake.calls(&COPY_CALLS), fake.live("pinned_bytes"));
    device.write(0, &registered).unwrap();
    finish(ordered::copy(&device, 0, &pinned, 0, device.len(), &[]));
    assert_eq!((fake.calls(&COPY_CALLS), fake.live("pinned_bytes")), (before.0 + 2, before.1));
    assert!(contents(&pinned) == registered);
    client.unregister_host_memory(registered.as_mut_ptr()).unwrap();
}

#[test]
fn a_redzone_check_is_one_launch_and_one_wait() {
    let (fake, client) = Fake::with_client(&[]);
    let options = GuardOptions { width: 256, pattern: 0xFF };
    let redzones = RedzoneAllocator::new(memory(&client), options).unwrap();
    let wait_calls = ["cuEventSynchronize", "cuStreamSynchronize", "cuEventQuery"];
    let counts = || [fake.calls(&[LAUNCH]), fake.calls(&wait_calls), fake.calls(&COPY_CALLS)];
    for added in [1, 30, 1000] {
        (0..added).for_each(|size| drop(redzones.allocate("buffer", size).unwrap()));
        // The watcher may still poll those fills. It alone settles this one, and so has passed them.
        let last = ordered::fill(&allocate(memory(&client), 1), 0, 1, &[0], &[]).unwrap();
        assert!(eventually(|| last.is_done()));
        let [launches, waits, copies] = counts();
        assert_eq!(redzones.check(&[]).unwrap(), []);
        assert_eq!(counts(), [launches + 1, waits + 1, copies]);
    }
}

#[test]
fn a_comparison_is_one_launch_and_brings_no_buffer_back() {
    let fake = Fake::take();
    // To bring one buffer back would take 32 copies.
    let client = fake.client(&[("cuda_staging_bytes", "16384")]);
    let shape: Shape = "f32[131072]".parse().unwrap();
    let [actual, expected] = [(); 2].map(|()| holding(memory(&client), &vec![0; MIB / 2]).unwrap());
    let counts = || [fake.calls(&[LAUNCH]), fake.calls(&COPY_CALLS)];
    let mismatches = || compare(&actual, &expected, &shape, Some(0.1), &[]).unwrap().mismatch_count;

    let [launches, copies] = counts();
    assert_eq!((mismatches(), counts()), (0, [launches + 1, copies]));

    // The report quotes both values, as its one sample and as its worst.
    actual.write(4000, &1f32.to_ne_bytes()).unwrap();
    let [launches, copies] = counts();
    assert_eq!((mismatches(), counts()), (1, [launches + 1, copies + 4]));
}

#[test]
fn a_large_initialisation_is_one_upload_and_one_launch() {
    let (fake, client) = Fake::with_client(&[]);
    let (raw, shape) = (allocate_in(&client, Device, 8 * MIB), "f32[2097152]");
    let counts = || [fake.calls(&[LAUNCH]), fake.calls(&COPY_CALLS), fake.calls(&[BATCH])];
    let [launches, copies, batches] = counts();
    finish(InitialValues::default().fill(&raw, &shape.parse().unwrap(), &[]));
    assert_eq!(counts(), [launches + 1, copies + 1, batches]);
    let (bytes, period) = (contents(&raw), 4 * 10_069);
    assert_eq!(bytes[..4], 0x3f5091bb_u32.to_ne_bytes());
    assert!(bytes[period..] == bytes[..8 * MIB - period]);
}

#[test]
fn a_steady_state_creates_nothing_and_never_synchronises_the_context() {
    let (fake, client) = Fake::with_client(&[("cuda_staging_bytes", "65536")]);
    let shapes: [Shape; 2] = ["s4[600,700]", "s4[600,700]{0,1}"].map(|text| text.parse().unwrap());
    let round = || {
        let literal = Literal::new(shapes[0].clone(), vec![vec![5; 600 * 700]]).unwrap();
        let buffer = Buffer::upload(memory(&client), &shapes[1], literal.clone()).unwrap();
        assert!(buffer.download().unwrap() == literal);
        let (raw, pinned) =
            (buffer.raw_alias(&[]).unwrap(), allocate_in(&client, PinnedHost, 1000));
        raw.write(0, &[1; 1000]).unwrap();
        finish(ordered::copy(&raw, 0, &raw, 10, 1000, &[]));
        finish(ordered::copy(&raw, 0, &pinned, 0, 1000, &[]));
    };
    let memory_calls = ["cuMemAlloc_v2", "cuMemHostAlloc", "cuMemHostRegister_v2"];
    let handle_calls = ["cuEventCreate", "cuStreamCreate"];
    let creations = || [fake.calls(&memory_calls), fake.calls(&handle_calls)];
    let synchronisations = fake.calls(&["cuCtxSynchronize"]);
    (0..10).for_each(|_| round());
    let before = creations();
    (0..50).for_each(|_| round());
    assert_eq!((creations(), fake.calls(&["cuCtxSynchronize"])), (before, synchronisations));
}

#[test]
fn staging_and_scratch_memory_do_not_grow_with_the_transfer() {
    let (fake, client) = Fake::with_client(&[("cuda_staging_bytes", "1048576")]);
    let device = allocate_in(&client, Device, 64 * MIB);
    let mut bytes = random_bytes(&mut fastrand::Rng::with_seed(1), device.len());
    device.write(0, &bytes).unwrap();
    finish(ordered::copy(&device, 0, &device, 3, device.len() - 3, &[]));
    bytes.copy_within(..device.len() - 3, 3);
    assert!(contents(&device) == bytes);
    // Three chunks for each direction, and one of scratch.
    assert_eq!((fake.live("pinned_bytes"), fake.live("device_bytes")), (6 << 20, 65 << 20));
}

#[test]
fn a_client_starts_no_context_on_a_device_that_it_does_not_use() {
    let (fake, client) = Fake::with_client(&[]);
    assert_eq!(fake.live("contexts"), 0);
    let _used = allocate(client.devices()[1].default_memory(), 1);
    let _pinned = allocate_in(&client, PinnedHost, 1);
    let (mut flags, mut active) = (0, 1);
    // SAFETY: device 0 exists.
    assert_eq!(unsafe { (fake.api().cuDevicePrimaryCtxGetState)(0, &mut flags, &mut active) }, 0);
    assert_eq!(active, 0);
}

#[test]
fn a_packed_region_downloads_only_the_bytes_that_it_shares() {
    let (fake, client) = Fake::with_client(&[]);
    let shape: Shape = "u4[4,1000]".parse().unwrap();
    for (origin, extent, shared) in
        [([0, 0], [4, 1000], 0), ([1, 2], [3, 996], 0), ([1, 1], [3, 998], 6)]
    {
        let raw = holding(memory(&client), &[0xFF; 2000]).unwrap();
        let (mut zeros, before) = (vec![0; 4000], fake.calls(&["downloaded_bytes"]));
        // SAFETY: the zeros outlive the wait.
        let host = unsafe { HostArray::new(zeros.as_mut_ptr(), zeros.len()) };
        let region = Region { origin: &origin, extent: &extent };
        finish(raw.write_region(&shape, region, &host, &[]));
        assert_eq!(fake.calls(&["downloaded_bytes"]) - before, shared);
        let cleared: u32 = contents(&raw).iter().map(|byte| byte.count_zeros()).sum();
        assert_eq!(i64::from(cleared), 4 * extent[0] * extent[1]);
    }
}

#[test]
fn a_waiter_polls_for_itself() {
    let (fake, client) = Fake::with_client(&[]);
    let raw = allocate_in(&client, Device, 4);
    fake.hold(true);
    let filled = ordered::fill(&raw, 0, 4, &[1], &[]).unwrap();
    let before = fake.calls(&["this_thread"]);
    filled.wait_timeout(Some(Duration::from_millis(100))).unwrap_err();
    assert!(fake.calls(&["this_thread"]) > before);
    fake.hold(false);
    wait(&filled).unwrap();
}
