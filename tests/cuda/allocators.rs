//! Each kind of allocator, as the driver sees it.

use rawbuf::{Client, Code, MemoryKind, MemorySpace, RawBuffer};

use crate::common::{assert_fails, contents};
use crate::fake::Fake;

const MIB: usize = 1 << 20;

fn memory(client: &Client) -> &MemorySpace {
    client.devices()[0].default_memory()
}

fn allocate(client: &Client, size: usize) -> RawBuffer {
    RawBuffer::allocate(memory(client), size).unwrap()
}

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
        let halves = [allocate(&client, 4 * MIB), allocate(&client, 4 * MIB)];
        assert_fails(
            RawBuffer::allocate(memory(&client), 1),
            Code::ResourceExhausted,
            "limit of 8388608 bytes",
        );
        drop(halves);

        let whole = allocate(&client, 8 * MIB).slice(8 * MIB - 3, 3).unwrap();
        whole.write(0, b"end").unwrap();
        assert_eq!(contents(&whole), b"end", "{kind}");
        assert_eq!(memory(&client).stats().limit, Some(8 * MIB));
    }
}

#[test]
fn a_fraction_is_of_the_total_memory() {
    let fake = Fake::take();
    let client = fake.client(&[("memory_fraction", "0.25")]);
    let mut total = 0;
    // SAFETY: device 0 exists.
    assert_eq!(unsafe { (fake.api().cuDeviceTotalMem_v2)(&mut total, 0) }, 0);
    assert_fails(
        RawBuffer::allocate(memory(&client), total / 4 + 1),
        Code::ResourceExhausted,
        "limit",
    );
    allocate(&client, total / 4);
}

#[test]
fn the_default_pool_grows_on_demand_reuses_and_coalesces() {
    let fake = Fake::take();
    let client = fake.client(&[]);
    assert_eq!(fake.live("device_bytes"), 0);
    drop(allocate(&client, 12 * MIB));
    let allocations = fake.calls(&["cuMemAlloc_v2"]);
    drop([(); 3].map(|()| allocate(&client, 4 * MIB)));
    drop(allocate(&client, 12 * MIB));
    assert_eq!(
        (fake.calls(&["cuMemAlloc_v2"]), fake.live("device_bytes")),
        (allocations, 12 << 20)
    );
    assert_eq!((memory(&client).trim().unwrap(), fake.live("device_bytes")), (12 * MIB, 0));
}

#[test]
fn a_preallocated_pool_is_taken_whole_and_kept() {
    let fake = Fake::take();
    let client = fake.client(&[("preallocate", "true"), ("memory_limit_bytes", "33554432")]);
    let taken = client.devices().len() as i64 * (32 << 20);
    assert_eq!(fake.live("device_bytes"), taken);
    let allocations = fake.calls(&["cuMemAlloc_v2"]);
    drop([1, 3 * MIB, 20 * MIB].map(|size| allocate(&client, size)));
    let _whole = allocate(&client, 32 * MIB);
    assert_fails(RawBuffer::allocate(memory(&client), 1), Code::ResourceExhausted, "preallocated");
    memory(&client).trim().unwrap();
    assert_eq!((fake.calls(&["cuMemAlloc_v2"]), fake.live("device_bytes")), (allocations, taken));
}

#[test]
fn preallocating_too_much_is_an_error() {
    let fake = Fake::take();
    let refused =
        fake.try_client(&[("preallocate", "1"), ("memory_limit_bytes", "1125899906842624")]);
    assert_fails(
        refused.map(drop),
        Code::ResourceExhausted,
        "cannot preallocate 1125899906842624 bytes",
    );
}

#[test]
fn the_platform_allocator_keeps_nothing() {
    let fake = Fake::take();
    let client = fake.client(&[("allocator", "platform")]);
    let raw = allocate(&client, 1000);
    assert_eq!(fake.live("device_bytes"), 1000);
    drop(raw);
    assert_eq!(fake.live("device_bytes"), 0);
}

#[test]
fn the_stream_ordered_allocator_has_a_pool_of_its_own() {
    let fake = Fake::take();
    let client = fake.client(&[("allocator", "cuda_async")]);
    let plain = fake.calls(&["cuMemAlloc_v2"]);
    drop(allocate(&client, 64 * MIB));
    assert_eq!((fake.live("pools"), fake.calls(&["cuMemAlloc_v2"])), (1, plain));
    assert!(memory(&client).trim().unwrap() >= 64 * MIB);
}

#[test]
fn pinned_memory_is_not_rounded_to_a_power_of_two() {
    let fake = Fake::take();
    let client = fake.client(&[]);
    let _held =
        RawBuffer::allocate(client.devices()[0].memory_space(MemoryKind::PinnedHost), 65 * MIB)
            .unwrap();
    assert_eq!(fake.live("pinned_bytes"), 66 << 20);
}
