//! Fails each driver call of a scenario in turn. Whatever happens, every event settles, work that
//! reports success has its bytes right, and all that was taken from the driver is given back.

use std::collections::BTreeSet;

use rawbuf::MemoryKind::{Device, PinnedHost};
use rawbuf::internals::backend::DeviceSync;
use rawbuf::internals::memory::GuardOptions;
use rawbuf::internals::redzone::RedzoneAllocator;
use rawbuf::internals::transfer::{HostArray, Region};
use rawbuf::{Batch, Buffer, Client, Code, Event, Literal, RawBuffer, Result, Shape};

use crate::boxes::casts;
use crate::common::{PATIENCE, allocate, assert_fails, memory, ordered, space, wait};
use crate::fake::{Fake, rerun};

const OUT_OF_MEMORY: u32 = 2;
const ILLEGAL_ADDRESS: u32 = 700;
const SIZE: usize = 10_000;

/// Waits for the event, which may fail but must not hang.
fn settled(event: &Event) -> Result {
    let result = wait(event);
    assert!(event.is_done(), "an event was left pending");
    result
}

fn read(raw: &RawBuffer, after: &[Event]) -> Result<Vec<u8>> {
    let bytes = raw.read_async(0, raw.len(), after)?;
    settled(bytes.event()).map(|()| bytes.wait(None).unwrap().clone())
}

/// One chain through every path of a copy: staged, direct, chained, overlapping, kernel, batch, peer.
fn copies(client: &Client) -> Result {
    let allocate = |device, kind| RawBuffer::allocate(space(client, device, kind), SIZE);
    let [a, b, peer] = [allocate(0, Device)?, allocate(0, Device)?, allocate(1, Device)?];
    let pinned = allocate(0, PinnedHost)?;
    let mut bytes: Vec<u8> = (0..SIZE).map(|at| (at % 251) as u8).collect();

    let mut last = ordered::write(&a, 0, bytes.clone(), &[])?;
    last = ordered::copy(&a, 0, &a, 1, SIZE - 1, &[last])?;
    bytes.copy_within(..SIZE - 1, 1);
    for (src, dst) in [(&a, &pinned), (&pinned, &b), (&b, &peer), (&peer, &a)] {
        last = ordered::copy(src, 0, dst, 0, SIZE, &[last])?;
    }
    // Backwards, so that neighbours do not merge. The first size goes to the kernel.
    for (src, dst, range) in [(&a, &pinned, 100), (&pinned, &b, 500)] {
        let mut batch = Batch::new();
        let mut starts = (0..SIZE).step_by(range).rev();
        starts.try_for_each(|at| batch.push(src.at(at), dst.at(at), range))?;
        last = ordered::submit(batch, &[last]);
    }
    assert!(read(&b, &[last])? == bytes);
    Ok(())
}

fn arrays(client: &Client) -> Result {
    let shapes: [Shape; 2] = ["u4[99,101]", "u4[99,101]{0,1}"].map(|text| text.parse().unwrap());
    let mut values = vec![3; 99 * 101];
    let literal = Literal::new(shapes[0].clone(), vec![values.clone()])?;
    let buffer = Buffer::upload(memory(client), &shapes[1], literal)?;
    values[..101].fill(9);
    // SAFETY: the values outlive the wait.
    let row = unsafe { HostArray::new(values.as_mut_ptr(), 101) };
    settled(&buffer.write_region(Region { origin: &[0, 0], extent: &[1, 101] }, &row, &[])?)?;
    assert!(buffer.download()?.arrays() == [values]);
    Ok(())
}

fn guards_and_streams(client: &Client) -> Result {
    let device = &client.devices()[0];
    let redzones =
        RedzoneAllocator::new(device.default_memory(), GuardOptions { width: 256, pattern: 1 })?;
    let raw = redzones.allocate("out", 64)?;
    let mut host = [0u8; 64];
    // SAFETY: stream 0 always exists, and the registration ends before the memory does.
    unsafe {
        let filled = raw.fill(0, 64, &[7], &[device.event_after(DeviceSync::Stream(0))?])?;
        device.signal_after(&filled, DeviceSync::Stream(0), PATIENCE)?;
        settled(&filled)?;
        client.register_host_memory(host.as_mut_ptr(), 64)?;
    }
    let copied = raw.read(0, &mut host);
    client.unregister_host_memory(host.as_mut_ptr()).unwrap();
    copied?;
    assert_eq!((host, redzones.check(&[])?), ([7; 64], vec![]));
    Ok(())
}

/// The number of polls differs from run to run, so one pass can step over the only launch.
fn sweep(code: u32, allocator: &str, scenario: fn(&Client) -> Result) {
    let reached = (0..8).any(|_| sweep_once(code, allocator, scenario));
    assert!(reached, "the sweep did not reach the work");
}

/// Gives whether its faults reached the work.
fn sweep_once(code: u32, allocator: &str, scenario: fn(&Client) -> Result) -> bool {
    let fake = Fake::take();
    let options = [
        ("allocator", allocator),
        ("cuda_staging_bytes", "4096"),
        ("cuda_kernel_threshold", "200"),
    ];
    let (mut failed_calls, mut errors) = (BTreeSet::new(), 0);
    for nth in 1.. {
        fake.fail_call(nth, code);
        let result = fake.try_client(&options).and_then(|client| {
            let first = scenario(&client);
            // One passing fault must not leave the client broken.
            if first.is_err() && code != ILLEGAL_ADDRESS {
                scenario(&client).unwrap();
            }
            first
        });
        fake.assert_all_released(&format!("after call {nth} failed in {:?}", fake.failed_call()));
        let Some(call) = fake.failed_call() else {
            result.unwrap();
            println!("{} calls failed in turn; {errors} gave an error: {failed_calls:?}", nth - 1);
            break;
        };
        fake.recover();
        errors += u32::from(result.is_err());
        failed_calls.insert(call);
    }
    errors > 20 && failed_calls.contains("cuLaunchKernel")
}

#[test]
fn passing_fault_in_copies() {
    sweep(OUT_OF_MEMORY, "default", copies);
}

#[test]
fn passing_fault_in_arrays() {
    sweep(OUT_OF_MEMORY, "cuda_async", arrays);
}

#[test]
fn passing_fault_in_casts() {
    sweep(OUT_OF_MEMORY, "default", casts);
}

#[test]
fn passing_fault_in_guards_and_streams() {
    sweep(OUT_OF_MEMORY, "platform", guards_and_streams);
}

#[test]
fn sticky_fault_in_each_scenario() {
    for scenario in [copies, arrays, casts, guards_and_streams] {
        sweep(ILLEGAL_ADDRESS, "default", scenario);
    }
}

#[test]
fn fault_between_devices_that_are_no_peers() {
    let settings = [("FAKE_CUDA_PEER", "0"), ("FAKE_CUDA_SCHEDULE", "random:2")];
    rerun("passing_fault_in_copies", &settings);
}

#[test]
fn a_lost_context_fails_all_who_wait() {
    let (fake, client) = Fake::with_client(&[]);
    let raw = allocate(memory(&client), SIZE);
    fake.hold(true);
    let filled = ordered::fill(&raw, 0, SIZE, &[1], &[]).unwrap();
    let chained = ordered::copy(&raw, 0, &raw, 5000, 100, std::slice::from_ref(&filled)).unwrap();
    let staged = raw.read_async(0, SIZE, std::slice::from_ref(&chained)).unwrap();
    // The next call is one of the completion thread's polls.
    fake.fail_call(1, ILLEGAL_ADDRESS);
    for event in [&filled, &chained, staged.event()] {
        assert_fails(wait(event), Code::Internal, "CUDA_ERROR_ILLEGAL_ADDRESS");
    }
    drop((raw, client));
    fake.assert_all_released("after the context was lost");
    fake.recover();
}
