//! Sharing a device with another library: its context, its streams, its events and its pinned memory.
//! The fake fails the process on any two accesses that nothing orders.

use std::ptr::null_mut;
use std::time::Duration;

use rawbuf::Code::{DataLoss, DeadlineExceeded};
use rawbuf::MemoryKind::{Device, PinnedHost};
use rawbuf::internals::backend::DeviceSync;
use rawbuf::internals::event::Promise;
use rawbuf::internals::sys::cuda::{CUcontext, CUstream};
use rawbuf::{Error, Event};

use crate::caller::{Caller, cu, event_after, signal_after};
use crate::common::{
    PATIENCE, allocate, allocate_in, assert_fails, contents, finish, ordered, wait,
};
use crate::fake::Fake;

#[test]
fn a_copy_runs_between_two_steps_of_a_stream_without_the_host() {
    let (fake, caller, client) = Caller::with_client(&[]);
    let [device, pinned] = [Device, PinnedHost].map(|kind| allocate_in(&client, kind, 4));
    // 0 is the legacy default stream, and 2 is this thread's.
    for (byte, stream) in [(1, caller.stream), (2, null_mut()), (3, 2 as CUstream)] {
        let handle = DeviceSync::Stream(stream as usize);
        fake.hold(true);
        caller.memset(&device, byte, stream);
        let copied =
            ordered::copy(&device, 0, &pinned, 0, 4, &[event_after(&client, handle)]).unwrap();
        signal_after(&client, &copied, handle, PATIENCE).unwrap();
        caller.memset(&device, 0, stream);
        assert!(!copied.is_done());
        fake.hold(false);

        wait(&Event::join([&copied, &event_after(&client, handle)])).unwrap();
        assert_eq!((contents(&pinned), contents(&device)), (vec![byte; 4], vec![0; 4]));
    }
}

#[test]
fn a_copy_runs_between_two_records_of_a_cuda_event() {
    let (fake, caller, client) = Caller::with_client(&[]);
    let [device, pinned] = [Device, PinnedHost].map(|kind| allocate_in(&client, kind, 4));
    let handle = DeviceSync::Event(caller.event as usize);
    fake.hold(true);
    caller.memset(&device, 5, caller.stream);
    cu!(caller, cuEventRecord(caller.event, caller.stream));
    let copied = ordered::copy(&device, 0, &pinned, 0, 4, &[event_after(&client, handle)]).unwrap();
    signal_after(&client, &copied, handle, PATIENCE).unwrap();
    cu!(caller, cuStreamWaitEvent(caller.stream, caller.event, 0));
    caller.memset(&device, 0, caller.stream);
    fake.hold(false);

    cu!(caller, cuStreamSynchronize(caller.stream));
    wait(&copied).unwrap();
    assert_eq!((contents(&pinned), contents(&device)), (vec![5; 4], vec![0; 4]));
}

#[test]
fn a_staged_copy_waits_for_a_stream_too() {
    let (_fake, caller, client) = Caller::with_client(&[]);
    let device = allocate_in(&client, Device, 4);
    caller.memset(&device, 6, caller.stream);
    let after = [event_after(&client, DeviceSync::Stream(caller.stream as usize))];
    assert_eq!(device.read_async(0, 4, &after).unwrap().wait(PATIENCE).unwrap(), &[6; 4]);
}

#[test]
fn a_stream_is_told_of_a_timeout_or_a_failure() {
    let fake = Fake::take();
    let (client, promise) = (fake.client(&[]), Promise::new());
    let event = promise.event();
    let signal = |timeout| signal_after(&client, &event, DeviceSync::Stream(0), timeout);
    assert_fails(signal(Some(Duration::from_millis(2))), DeadlineExceeded, "2ms");
    promise.set(Err(Error::new(DataLoss, "planted")));
    assert_fails(signal(None), DataLoss, "planted");
}

#[test]
fn the_callers_context_stays_current() {
    let (fake, caller, client) = Caller::with_client(&[]);
    let other_device = allocate(client.devices()[1].default_memory(), 4);
    finish(ordered::fill(&other_device, 0, 4, &[1], &[]));
    drop((other_device, client));
    let mut current = null_mut();
    let get: extern "C" fn(&mut CUcontext) -> u32 = fake.function(c"cuCtxGetCurrent");
    assert_eq!(get(&mut current), 0);
    assert_eq!(current, caller.context);
}

#[test]
fn memory_that_the_caller_pinned_is_not_staged() {
    let (fake, caller, client) = Caller::with_client(&[]);
    let (device, mut pinned) = (allocate_in(&client, Device, 4), null_mut());
    cu!(caller, cuMemHostAlloc(&mut pinned, 4096, 0));
    // SAFETY: the driver just allocated these bytes.
    let bytes = unsafe { std::slice::from_raw_parts_mut(pinned.cast::<u8>().add(100), 8) };
    bytes.copy_from_slice(b"abcd....");
    device.write(0, &bytes[..4]).unwrap();
    device.read(0, &mut bytes[4..]).unwrap();
    assert_eq!((&*bytes, fake.live("pinned_bytes")), (&b"abcdabcd"[..], 4096));
    cu!(caller, cuMemFreeHost(pinned));
}
