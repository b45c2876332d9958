//! Each kind of allocator, as the driver sees it.

use rawbuf::Code::ResourceExhausted;
use rawbuf::MemoryKind::PinnedHost;
use rawbuf::RawBuffer;

use crate::common::{MIB, allocate, allocate_in, assert_fails, contents, memory};
use crate::fake::Fake;

#[test]
fn equal_buffers_waste_little() {
    let fake = Fake::take();
    crate::equal_buffers::sweep(|options| fake.client(options));
}

#[test]
fn each_kind_keeps_to_its_limit_and_stays_usable() {
    let fake = Fake::take();
    for kind in ["default", "platform", "bfc", "cuda_async"] {
        let client = fake.client(&[
            ("allocator", kind),
            ("memory_limit_bytes", "8388608"),
            ("collective_memory_size", "1024"),
        ]);
        let halves = [allocate(memory(&client), 4 * MIB), allocate(memory(&client), 4 * MIB)];
        let refused = RawBuffer::allocate(memory(&client), 1);
        assert_fails(refused, ResourceExhausted, "limit of 8388608 bytes");
        drop(halves);

        let whole = allocate(memory(&client), 8 * MIB).slice(8 * MIB - 3, 3).unwrap();
        whole.write(0, b"end").unwrap();
        assert_eq!(contents(&whole), b"end", "{kind}");
        assert_eq!(memory(&client).stats().limit, Some(8 * MIB));
    }
}

#[test]
fn a_fraction_is_of_the_total_memory() {
    let (fake, client) = Fake::with_client(&[("memory_fraction", "0.25")]);
    let mut total = 0;
    // SAFETY: device 0 exists.
    assert_eq!(unsafe { (fake.api().cuDeviceTotalMem_v2)(&mut total, 0) }, 0);
    assert_fails(RawBuffer::allocate(memory(&client), total / 4 + 1), ResourceExhausted, "limit");
    allocate(memory(&client), total / 4);
}

#[test]
fn the_default_pool_grows_on_demand_reuses_and_coalesces() {
    let (fake, client) = Fake::with_client(&[]);
    assert_eq!(fake.live("device_bytes"), 0);
    drop(allocate(memory(&client), 12 * MIB));
    let allocations = fake.calls(&["cuMemAlloc_v2"]);
    drop([(); 3].map(|()| allocate(memory(&client), 4 * MIB)));
    drop(allocate(memory(&client), 12 * MIB));
    assert_eq!(fake.calls(&["cuMemAlloc_v2"]), allocations);
    assert_eq!(fake.live("device_bytes"), 12 << 20);
    assert_eq!((memory(&client).trim().unwrap(), fake.live("device_bytes")), (12 * MIB, 0));
}

#[test]
fn a_preallocated_pool_is_taken_whole_and_kept() {
    let (fake, client) =
        Fake::with_client(&[("preallocate", "true"), ("memory_limit_bytes", "33554432")]);
    let taken = client.devices().len() as i64 * (32 << 20);
    assert_eq!(fake.live("device_bytes"), taken);
    let allocations = fake.calls(&["cuMemAlloc_v2"]);
    drop([1, 3 * MIB, 20 * MIB].map(|size| allocate(memory(&client), size)));
    let _whole = allocate(memory(&client), 32 * MIB);
    assert_fails(RawBuffer::allocate(memory(&client), 1), ResourceExhausted, "preallocated");
    memory(&client).trim().unwrap();
    assert_eq!((fake.calls(&["cuMemAlloc_v2"]), fake.live("device_bytes")), (allocations, taken));
}

#[test]
fn preallocating_too_much_is_an_error() {
    let fake = Fake::take();
    let refused =
        fake.try_client(&[("preallocate", "1"), ("memory_limit_bytes", "1125899906842624")]);
    assert_fails(refused.map(drop), ResourceExhausted, "cannot preallocate 1125899906842624 bytes");
}

#[test]
fn the_platform_allocator_keeps_nothing() {
    let (fake, client) = Fake::with_client(&[("allocator", "platform")]);
    let raw = allocate(memory(&client), 1000);
    assert_eq!(fake.live("device_bytes"), 1000);
    drop(raw);
    assert_eq!(fake.live("device_bytes"), 0);
}

#[test]
fn the_stream_ordered_allocator_has_a_pool_of_its_own() {
    let (fake, client) = Fake::with_client(&[("allocator", "cuda_async")]);
    let plain = fake.calls(&["cuMemAlloc_v2"]);
    drop(allocate(memory(&client), 64 * MIB));
    assert_eq!((fake.live("pools"), fake.calls(&["cuMemAlloc_v2"])), (1, plain));
    assert!(memory(&client).trim().unwrap() >= 64 * MIB);
}

#[test]
fn pinned_memory_is_not_rounded_to_a_power_of_two() {
    let (fake, client) = Fake::with_client(&[]);
    let _held = allocate_in(&client, PinnedHost, 65 * MIB);
    assert_eq!(fake.live("pinned_bytes"), 66 << 20);
}
