//! Host memory that the caller, or another library, has registered.

use std::fs::File;
use std::os::fd::AsRawFd;
use std::ptr::null_mut;

use rawbuf::internals::sys::cuda::CU_MEMHOSTREGISTER_READ_ONLY;
use rawbuf::{Batch, Endpoint, RawBuffer};

use crate::caller::{Caller, cu, stall};
use crate::common::{allocate, contents, eventually, memory, ordered, random_bytes, wait};
use crate::fake::{Fake, rerun};

const RANGE: usize = 32 << 10;
const SIZE: usize = 32 * RANGE;

/// Takes noise from `host` to the device and back, each time with the ranges in reverse.
fn round_trip(device: &RawBuffer, host: &mut [u8]) {
    let noise = random_bytes(&mut fastrand::Rng::with_seed(1), SIZE);
    host.copy_from_slice(&noise);
    for is_upload in [true, false] {
        let mut batch = Batch::new();
        for at in (0..SIZE).step_by(RANGE) {
            // SAFETY: the memory outlives the wait.
            let (near, far) =
                (unsafe { Endpoint::host(host[at..].as_mut_ptr()) }, device.at(SIZE - RANGE - at));
            if is_upload { batch.push(near, far, RANGE) } else { batch.push(far, near, RANGE) }
                .unwrap();
        }
        wait(&ordered::submit(batch, &[])).unwrap();
        assert!(*host == noise && contents(device)[..RANGE] == noise[SIZE - RANGE..]);
        host.fill(0);
    }
}

#[test]
fn a_batch_reaches_registered_memory_at_its_device_address() {
    let fake = Fake::take();
    let (client, mut host) = (fake.client(&[]), vec![0; SIZE]);
    // SAFETY: it is unregistered below.
    unsafe { client.register_host_memory(host.as_mut_ptr(), SIZE) }.unwrap();
    let before = fake.calls(&["cuMemcpyBatchAsync_v2"]);
    round_trip(&allocate(memory(&client), SIZE), &mut host);
    assert_eq!(fake.calls(&["cuMemcpyBatchAsync_v2"]), before + 2);
    client.unregister_host_memory(host.as_mut_ptr()).unwrap();
}

#[test]
fn writes_to_a_map_that_is_pinned_only_for_reading_are_staged() {
    let (_fake, caller, client) = Caller::with_client(&[]);
    let path = concat!(env!("CARGO_TARGET_TMPDIR"), "/registered_map");
    let file =
        File::options().read(true).write(true).create(true).truncate(true).open(path).unwrap();
    file.set_len(SIZE as u64).unwrap();
    let device = allocate(memory(&client), SIZE);
    let access = libc::PROT_READ | libc::PROT_WRITE;
    // SAFETY: the map is new, and is never unmapped.
    let host = unsafe {
        let start = libc::mmap(null_mut(), SIZE, access, libc::MAP_SHARED, file.as_raw_fd(), 0);
        client.register_host_memory(start.cast(), SIZE).unwrap();
        std::slice::from_raw_parts_mut(start.cast(), SIZE)
    };
    round_trip(&device, host);
    client.unregister_host_memory(host.as_mut_ptr()).unwrap();

    cu!(caller, cuMemHostRegister_v2(host.as_mut_ptr().cast(), SIZE, CU_MEMHOSTREGISTER_READ_ONLY));
    round_trip(&device, host);
    cu!(caller, cuMemHostUnregister(host.as_mut_ptr().cast()));
}

#[test]
fn an_unregistration_that_waits_for_the_device_holds_up_no_other_event() {
    rerun("child_unregisters_beside_a_stall", &[("FAKE_CUDA_FREE_BLOCKS", "1")]);
}

#[test]
#[ignore = "another test runs it, in a process whose frees block"]
fn child_unregisters_beside_a_stall() {
    let (fake, caller, client) = Caller::with_client(&[]);
    let (raw, mut host) = (allocate(memory(&client), SIZE), vec![0u8; SIZE]);
    let stalled = stall(&fake, caller.stream);
    fake.hold(true);
    // SAFETY: the memory outlives the wait.
    let upload = unsafe {
        client.register_host_memory(host.as_mut_ptr(), SIZE).unwrap();
        raw.write_from(0, host.as_ptr(), SIZE, &[]).unwrap()
    };
    // The upload is left with the registration.
    client.unregister_host_memory(host.as_mut_ptr()).unwrap();
    fake.hold(false);
    assert!(eventually(|| fake.live("registrations") == 0));
    let other = ordered::fill(&raw, 0, 4, &[1], &[]).unwrap();
    assert!(eventually(|| other.is_done()) && !upload.is_done());
    drop(stalled);
    wait(&upload).unwrap();
}
