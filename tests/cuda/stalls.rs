//! A stream of the host's that stands still holds up only the work that was told to wait for it.

use rawbuf::Event;
use rawbuf::MemoryKind::Device;
use rawbuf::internals::backend::DeviceSync;

use crate::caller::{Caller, event_after, signal_after, stall};
use crate::common::{PATIENCE, allocate, allocate_in, contents, memory, ordered, wait};
use crate::fake::rerun;

#[test]
fn a_copy_passes_any_number_that_wait_for_something_else() {
    let (fake, caller, client) = Caller::with_client(&[]);
    let after = |stream| event_after(&client, DeviceSync::Stream(stream));
    let fill = |after: Event| {
        let raw = allocate_in(&client, Device, 4);
        (ordered::fill(&raw, 0, 4, &[7], &[after]).unwrap(), raw)
    };
    let stalled = stall(&fake, caller.stream);
    let mut held = Vec::new();
    for _ in 0..50 {
        held.push(fill(after(caller.stream as usize)));
        // The hold keeps the other stream's event pending, so that the fill must follow it.
        fake.hold(true);
        let (passing, _raw) = fill(after(2));
        fake.hold(false);
        wait(&passing).unwrap();
    }
    assert!(fake.live("streams") < 50 && held.iter().all(|(filled, _)| !filled.is_done()));
    drop(stalled);
    for (filled, raw) in held {
        wait(&filled).unwrap();
        assert_eq!(contents(&raw), [7; 4]);
    }
}

#[test]
fn copies_that_wait_for_the_same_or_for_each_other_share_a_stream() {
    let (fake, caller, client) = Caller::with_client(&[]);
    let raw = allocate(memory(&client), 100);
    let handle = DeviceSync::Stream(caller.stream as usize);
    let stalled = stall(&fake, caller.stream);
    let gate = [event_after(&client, handle)];
    let mut last = ordered::fill(&raw, 0, 1, &[1], &gate).unwrap();
    let streams = fake.live("streams");
    for at in 1..100 {
        last = ordered::fill(&raw, at, 1, &[1], &gate).unwrap();
    }
    for _ in 0..100 {
        last = ordered::fill(&raw, 0, 100, &[2], &[last]).unwrap();
    }
    // This returns only once all of them are on the device.
    signal_after(&client, &last, handle, PATIENCE).unwrap();
    assert_eq!(fake.live("streams"), streams);
    drop(stalled);
    wait(&Event::join([&last, &event_after(&client, handle)])).unwrap();
    assert_eq!(contents(&raw), [2; 100]);
}

#[test]
fn a_free_that_waits_for_the_device_holds_up_no_event() {
    let small = ("FAKE_CUDA_MEMORY", "1000000");
    rerun("child_frees_beside_a_stall", &[("FAKE_CUDA_FREE_BLOCKS", "1"), small]);
}

#[test]
#[ignore = "another test runs it, in a process whose frees block"]
fn child_frees_beside_a_stall() {
    let (fake, caller, client) = Caller::with_client(&[("allocator", "platform")]);
    let [first, second] = [(); 2].map(|()| allocate(memory(&client), 400_000));
    let stalled = stall(&fake, caller.stream);
    // Each fill is left with the last reference to its memory.
    fake.hold(true);
    let fills = [first, second].map(|raw| ordered::fill(&raw, 0, 4, &[1], &[]).unwrap());
    fake.hold(false);
    wait(&Event::join(&fills)).unwrap();
    drop(stalled);
    // There is room for this only once both frees have been made.
    assert_eq!(allocate(memory(&client), 1_000_000).len(), 1_000_000);
}
