//! Copies of views that kernels transpose and cast: their bytes, and what crosses the bus.

use fastrand::Rng;
use rawbuf::ElementType::{self, *};
use rawbuf::MemoryKind::{Device, PinnedHost, UnpinnedHost};
use rawbuf::{ArrayShape, Client, Layout, RawBuffer, Result, View, ViewCopy};

use crate::common::{allocate, contents, holding, ordered, random_bytes, space, wait};
use crate::fake::{Fake, rerun};
use crate::same_as_cpu::compare;

const FLOATS: [ElementType; 6] = [F64, F32, F16, Bf16, F8E4M3Fn, F8E5M2];
const INTEGERS: [ElementType; 9] = [Pred, S8, S16, S32, S64, U8, U16, U32, U64];

fn copy(client: &Client, src: &[View], dst: &[View]) -> Result {
    let mut copy = ViewCopy::new(space(client, 0, UnpinnedHost));
    copy.add(src, dst)?;
    wait(&ordered::start(copy, &[]))
}

/// Every code of up to 16 bits. Wider ones are ties at each place, their neighbours, and extremes.
fn telling_codes(rng: &mut Rng, of: ElementType) -> Vec<u8> {
    let size = ArrayShape::new(of, &[]).host_size().unwrap();
    let mut code = |index: u64| {
        if size <= 2 {
            return index;
        }
        let (bits, place) = (8 * size as u32, rng.u32(..8 * size as u32));
        let tie = ((rng.u64(..) | 1) << place).wrapping_add_signed(rng.i64(-1..=1));
        let near_one =
            |bias: i64, rng: &mut Rng, reach: i64| (bias + rng.i64(-reach..=reach)) as u64;
        let (mantissa, exponent) = match (of, index % 4) {
            (F32, 0) => (23, rng.choice([0, 1, 254, 255]).unwrap()),
            (F32, _) => (23, near_one(127, rng, 27)),
            (F64, 0) => (52, rng.choice([0, 1, 2046, 2047]).unwrap()),
            (F64, 1) => (52, near_one(1023, rng, 152)),
            (F64, _) => (52, near_one(1023, rng, 27)),
            _ => {
                return if rng.bool() { tie << (64 - bits) >> rng.u32(64 - bits..64) } else { tie };
            }
        };
        u64::from(rng.bool()) << (bits - 1) | exponent << mantissa | tie & ((1 << mantissa) - 1)
    };
    let count = [0, 256, 1 << 16].get(size).copied().unwrap_or(1 << 13);
    (0..count).flat_map(|index| code(index).to_le_bytes().into_iter().take(size)).collect()
}

#[test]
fn kernel_casts_equal_the_hosts_bit_for_bit() {
    let fake = Fake::take();
    let (client, mut rng) = (fake.client(&[]), Rng::with_seed(1));
    for from in FLOATS.into_iter().chain(INTEGERS) {
        let bytes = telling_codes(&mut rng, from);
        let count = [(bytes.len() / ArrayShape::new(from, &[]).host_size().unwrap()) as i64];
        let integers = INTEGERS[1..].iter().copied().filter(|_| INTEGERS.contains(&from));
        for to in FLOATS.into_iter().chain(integers).filter(|&to| to != from) {
            let [on_host, on_device] = [UnpinnedHost, Device].map(|kind| {
                let [old, new] = [from, to].map(|it| ArrayShape::new(it, &count));
                let src = holding(space(&client, 0, kind), &bytes).unwrap();
                let dst = allocate(src.space(), new.host_size().unwrap());
                let [from, to] =
                    [(&src, &old), (&dst, &new)].map(|it| View::new(it.0, it.1).unwrap());
                let crossed = crossing(&fake, || copy(&client, &[from], &[to]).unwrap());
                assert_eq!(crossed[1], 0, "{old} to {new} went through the host");
                contents(&dst)
            });
            let first = on_host.iter().zip(&on_device).position(|(a, b)| a != b);
            assert_eq!(first, None, "{from:?} to {to:?} differs at that byte");
        }
    }
}

/// The bytes that go to the devices and to the host while `work` runs, by DMA or by kernels.
fn crossing(fake: &Fake, work: impl FnOnce()) -> [u64; 2] {
    let names =
        [["uploaded_bytes", "kernel_read_bytes"], ["downloaded_bytes", "kernel_written_bytes"]];
    let before = names.map(|it| fake.calls(&it));
    work();
    [0, 1].map(|way| fake.calls(&names[way]) - before[way])
}

/// An array in shards along one dimension, each anywhere, at any offset and in any layout.
fn random_shards(
    client: &Client,
    rng: &mut Rng,
    of: ElementType,
    dims: &[i64],
) -> Vec<(RawBuffer, View)> {
    let along = rng.usize(..dims.len());
    let cuts = [0, rng.i64(0..=dims[along]), dims[along]];
    let mut shard = |edges: &[i64]| {
        let (mut origin, mut extent) = (vec![0; dims.len()], dims.to_vec());
        (origin[along], extent[along]) = (edges[0], edges[1] - edges[0]);
        let mut layout = Layout::row_major(dims.len());
        rng.shuffle(&mut layout.minor_to_major);
        if rng.u8(..5) == 0 {
            layout.tiles.push((0..dims.len().min(2)).map(|_| rng.i64(1..9)).collect());
        }
        layout.element_bits = if of == S4 { 4 } else { 0 };
        let shape = ArrayShape::new(of, &extent).with_layout(layout);
        let kind = rng.choice([Device, Device, PinnedHost, UnpinnedHost]);
        let (size, offset) = (shape.device_size().unwrap(), rng.choice([0, 0, 16, 4, 1]).unwrap());
        let home = space(client, rng.usize(..2), kind.unwrap());
        let raw = holding(home, &random_bytes(rng, offset + size + 16)).unwrap();
        let view = View::new(&raw.slice(offset, size).unwrap(), &shape).unwrap();
        (raw, view.at(&origin).unwrap())
    };
    // The last shard has a replica.
    [&cuts[..2], &cuts[1..], &cuts[1..]].map(&mut shard).into()
}

#[test]
fn views_in_any_place_layout_and_type_get_the_same_bytes_as_on_the_cpu() {
    compare(200, |client, rng| {
        let rank = rng.usize(1..=5);
        let dims = Vec::from_iter((0..rank).map(|_| rng.i64(1..[0, 9000, 130, 26, 12, 7][rank])));
        let from = rng.choice([U8, S16, Bf16, F32, F32, F64, C128]).unwrap();
        let to = if rng.bool() { from } else { rng.choice([F8E5M2, F16, F32, S32, F64]).unwrap() };
        let [src, dst] = [from, to].map(|of| random_shards(client, rng, of, &dims));
        let [from, to] =
            [&src[..2], &dst].map(|all| Vec::from_iter(all.iter().map(|it| it.1.clone())));
        copy(client, &from, &to).unwrap();
        Vec::from_iter(dst.iter().map(|(raw, _)| contents(raw)))
    });
}

#[test]
fn views_with_any_strides_are_read_from_a_device() {
    compare(100, |client, rng| {
        let (of, size) = rng.choice([(U8, 1), (F16, 2), (F32, 4)]).unwrap();
        let dims = Vec::from_iter((0..rng.usize(1..=3)).map(|_| rng.i64(1..20)));
        let step = |_| rng.choice([0, 1, 1, -1, 3, 20, -400, 400]).unwrap() * size;
        let strides = Vec::from_iter(dims.iter().map(step));
        let raw = holding(space(client, 0, Device), &random_bytes(rng, 200_000)).unwrap();
        let src =
            View::strided(&raw, &ArrayShape::new(of, &dims), rng.usize(99_000..99_009), &strides);
        let to = rng.choice([of, of, Bf16, F64, S4]).unwrap();
        let dst = random_shards(client, rng, to, &dims);
        copy(client, &[src.unwrap()], &Vec::from_iter(dst.iter().map(|it| it.1.clone()))).unwrap();
        Vec::from_iter(dst.iter().map(|(raw, _)| contents(raw)))
    });
}

#[test]
#[ignore = "it is slow: `scripts/test.sh schedules` runs it"]
fn other_drivers_give_the_same_views() {
    for setting in
        [("FAKE_CUDA_PEER", "0"), ("FAKE_CUDA_JIT", "0"), ("FAKE_CUDA_SCHEDULE", "random:3")]
    {
        rerun("boxes::views_", &[setting]);
    }
}

#[test]
fn only_the_narrower_type_crosses_the_bus_once_and_a_box_is_one_descriptor() {
    const ELEMENTS: u64 = 256 * 256;
    /// The kernel's table is read across the bus too.
    const TABLE: u64 = 1024;
    let (fake, client) = Fake::with_client(&[]);
    let view = |(place, text, column): (&str, &str, i64)| {
        let home = match place {
            "host" => space(&client, 0, UnpinnedHost),
            "pinned" => space(&client, 0, PinnedHost),
            gpu => space(&client, gpu.parse().unwrap(), Device),
        };
        let shape = text.parse::<rawbuf::Shape>().unwrap().expect_array().unwrap().clone();
        let raw = allocate(home, shape.device_size().unwrap());
        View::new(&raw, &shape).unwrap().at(&[0, column]).unwrap()
    };
    let (wide, narrow, turned, half) =
        ("f32[256,256]", "bf16[256,256]", "bf16[256,256]{0,1}", "f32[256,128]");
    // The sources, the destinations, the bytes of an element that go up and down, and the calls.
    let cases: [(&[_], &[_], [u64; 2], u64); 11] = [
        (&[("0", wide, 0)], &[("0", turned, 0)], [0, 0], 1),
        (&[("1", wide, 0)], &[("0", turned, 0)], [0, 0], 3),
        (&[("0", wide, 0)], &[("0", half, 0), ("1", half, 128)], [0, 0], 4),
        (&[("host", wide, 0)], &[("0", narrow, 0)], [2, 0], 1),
        (&[("host", turned, 0)], &[("0", wide, 0)], [2, 0], 2),
        (&[("pinned", turned, 0)], &[("0", wide, 0)], [2, 0], 2),
        (&[("pinned", half, 0), ("pinned", half, 128)], &[("0", wide, 0)], [4, 0], 1),
        (&[("host", half, 0), ("host", half, 128)], &[("0", wide, 0)], [4, 0], 4),
        (&[("host", wide, 0)], &[("0", wide, 0), ("1", wide, 0)], [4, 0], 2),
        (&[("0", wide, 0)], &[("host", turned, 0)], [0, 2], 2),
        (&[("0", narrow, 0)], &[("host", wide, 0)], [0, 2], 1),
    ];
    let calls = || {
        let copies = ["cuMemcpyHtoDAsync_v2", "cuMemcpyDtoHAsync_v2", "cuMemcpyDtoDAsync_v2"];
        fake.calls(&copies)
            + fake.calls(&["cuMemcpyPeerAsync", "cuMemcpyBatchAsync_v2", "cuLaunchKernel"])
    };
    for (src, dst, bytes, expected_calls) in cases {
        let [from, to] = [src, dst].map(|all| Vec::from_iter(all.iter().copied().map(view)));
        let before = calls();
        let [up, down] = crossing(&fake, || copy(&client, &from, &to).unwrap());
        let tables = up.checked_sub(bytes[0] * ELEMENTS).filter(|&it| it <= expected_calls * TABLE);
        assert!(tables.is_some(), "{src:?} to {dst:?} uploaded {up} bytes");
        let expected = (bytes[1] * ELEMENTS, expected_calls);
        assert_eq!((down, calls() - before), expected, "{src:?} to {dst:?}");
    }
}

/// A chain through each way of a kernel: up and wider, within a device, from a peer, and down.
pub fn casts(client: &Client) -> Result {
    let values = Vec::from_iter((0..48 * 48).map(|at| (at % 251) as u8));
    let mut raw = holding(space(client, 0, UnpinnedHost), &values)?;
    let mut shape = ArrayShape::new(U8, &[48, 48]);
    for (at, kind, of, order) in [
        (0, Device, U16, [0, 1]),
        (0, Device, S16, [1, 0]),
        (1, Device, U32, [0, 1]),
        (1, UnpinnedHost, U8, [1, 0]),
    ] {
        let next = ArrayShape::new(of, &[48, 48]).with_layout(Layout::new(&order));
        let dst = RawBuffer::allocate(space(client, at, kind), next.host_size()?)?;
        copy(client, &[View::new(&raw, &shape)?], &[View::new(&dst, &next)?])?;
        (raw, shape) = (dst, next);
    }
    assert!(contents(&raw) == values);
    Ok(())
}
