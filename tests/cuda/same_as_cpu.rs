//! The same seeded operations on a CUDA client and a CPU client must leave the same bytes.
//! `drivers` runs these again on each kind of driver.

use fastrand::Rng;
use rawbuf::internals::memory::{Access, GuardOptions};
use rawbuf::internals::redzone::{self, InitialValues, RedzoneAllocator};
use rawbuf::internals::transfer::{HostArray, Region};
use rawbuf::{
    ArrayShape, Batch, Buffer, Client, ClientOptions, ElementType, Layout, Literal, MemorySpace,
    RawBuffer, Shape,
};

use crate::common::{allocate, contents, finish, holding, memory, ordered, random_bytes, wait};
use crate::fake::Fake;

/// Runs `scenario` on both back ends. The staging chunks are small, so that transfers span many.
pub fn compare<T: PartialEq>(seeds: u64, scenario: impl Fn(&Client, &mut Rng) -> T) {
    let fake = Fake::take();
    let small = [("cuda_staging_bytes", "16384"), ("cuda_kernel_threshold", "2000")];
    let tuned = [("cuda_streaming_stores", "true"), ("cuda_staging_threads", "2")];
    let clients = [fake.client(&small), fake.client(&[small, tuned].concat())];
    let mut options = ClientOptions::default();
    options.device_count = clients[0].devices().len();
    let cpu = Client::new(&options).unwrap();
    for seed in 0..seeds {
        let [ours, reference] = [&clients[seed as usize % 2], &cpu]
            .map(|client| scenario(client, &mut Rng::with_seed(seed)));
        assert!(ours == reference, "seed {seed} differs");
    }
}

fn noisy(space: &MemorySpace, rng: &mut Rng, size: usize) -> RawBuffer {
    holding(space, &random_bytes(rng, size)).unwrap()
}

/// Small sizes are as likely as large ones.
fn size_below(rng: &mut Rng, limit: usize) -> usize {
    let scale = 1 << rng.u32(..=limit.ilog2() + 1);
    rng.usize(..limit.min(scale))
}

#[test]
fn copies_in_batches_between_all_spaces() {
    const SIZE: usize = 300_000;
    compare(12, |client, rng| {
        let spaces = client.devices().iter().flat_map(|device| device.memory_spaces());
        let (sources, targets): (Vec<_>, Vec<_>) =
            spaces.map(|space| (noisy(space, rng, SIZE), noisy(space, rng, SIZE))).unzip();
        let mut batch = Batch::new();
        for target in &targets {
            let mut at = 0;
            while at < SIZE - 6000 {
                let (len, source) = (size_below(rng, 5000), rng.choice(&sources).unwrap());
                batch.push(source.at(rng.usize(..SIZE - len)), target.at(at), len).unwrap();
                at += len + rng.usize(..20);
            }
        }
        wait(&ordered::submit(batch, &[])).unwrap();
        targets.iter().map(contents).collect::<Vec<_>>()
    });
}

#[test]
fn copies_that_overlap() {
    compare(60, |client, rng| {
        let raw = noisy(memory(client), rng, 150_000);
        let (distance, len) = (size_below(rng, 50_000), size_below(rng, 100_000));
        let (from, to) = if rng.bool() { (0, distance) } else { (distance, 0) };
        finish(ordered::copy(&raw, from, &raw, to, len, &[]));
        contents(&raw)
    });
}

#[test]
fn copies_over_a_seam_of_registered_memory() {
    const HALF: usize = 2 << 20;
    compare(1, |client, rng| {
        let mut host = random_bytes(rng, 2 * HALF + 8192);
        let halves = [0, HALF].map(|at| host[at..].as_mut_ptr());
        // SAFETY: the memory outlives its registrations, the raw buffer and the copies.
        let source = unsafe {
            halves.iter().for_each(|&half| client.register_host_memory(half, HALF).unwrap());
            let pageable = &client.devices()[0].memory_spaces()[2];
            RawBuffer::constant(pageable, halves[0], host.len(), Access::ReadOnly).unwrap()
        };
        // Over the join, out of the second half into pageable memory, and enough for the kernel.
        let ranges = [(HALF - 4096, 8192), (2 * HALF - 4096, 8192)]
            .into_iter()
            .chain((1..40).map(|at| (HALF - at, 64)));
        let (target, mut batch) = (noisy(memory(client), rng, 41 * 8192), Batch::new());
        for (index, (from, len)) in ranges.enumerate() {
            batch.push(source.at(from), target.at(index * 8192), len).unwrap();
        }
        wait(&ordered::submit(batch, &[])).unwrap();
        halves.iter().for_each(|&half| client.unregister_host_memory(half).unwrap());
        contents(&target)
    });
}

#[test]
fn copies_in_a_batch_of_51828_ranges() {
    const COUNT: usize = 51_828;
    compare(1, |client, rng| {
        let source = noisy(&client.devices()[0].memory_spaces()[1], rng, COUNT * 8);
        let target = noisy(memory(client), rng, COUNT * 8);
        let mut batch = Batch::new();
        (0..COUNT).for_each(|at| {
            batch.push(source.at(at * 8), target.at((COUNT - 1 - at) * 8), 7).unwrap()
        });
        wait(&ordered::submit(batch, &[])).unwrap();
        contents(&target)
    });
}

#[test]
fn copies_to_and_from_a_cpu_client() {
    compare(1, |client, rng| {
        let cpu = Client::new(&ClientOptions::default()).unwrap();
        let shape: Shape = "(s4[33,1001]{0,1}, f32[<=9000])".parse().unwrap();
        let arrays = vec![random_bytes(rng, 33_033), random_bytes(rng, 36_000)];
        let here =
            Buffer::upload(memory(&cpu), &shape, Literal::new(shape.clone(), arrays).unwrap());
        let there = here.unwrap().copy_to_space(memory(client)).unwrap();
        there.copy_to_space(memory(&cpu)).unwrap().download().unwrap()
    });
}

fn random_array(rng: &mut Rng) -> ArrayShape {
    use ElementType::*;
    let rank = rng.usize(1..=4);
    let longest = [0, 90_000, 400, 50, 20][rank];
    let dims: Vec<i64> = (0..rank).map(|_| rng.i64(1..longest)).collect();
    let mut layout = Layout::row_major(rank);
    rng.shuffle(&mut layout.minor_to_major);
    if rng.bool() {
        layout.tiles.push((0..rng.usize(1..=rank.min(2))).map(|_| rng.i64(1..9)).collect());
    }
    ArrayShape::new(rng.choice([U1, S2, S4, U8, Bf16, F32, C128]).unwrap(), &dims)
        .with_layout(layout)
}

#[test]
fn copies_of_arrays_and_regions_in_any_layout() {
    compare(150, |client, rng| {
        let array = random_array(rng);
        let host = ArrayShape::new(array.element_type, &array.dims);
        let size = host.host_size().unwrap();
        let literal = Literal::new(host.into(), vec![random_bytes(rng, size)]).unwrap();
        let buffer = Buffer::upload(memory(client), &array.clone().into(), literal).unwrap();

        let [mut written, mut read] = [(); 2].map(|()| random_bytes(rng, size));
        for (bytes, is_write) in [(&mut written, true), (&mut read, false)] {
            let extent: Vec<i64> = array.dims.iter().map(|&size| rng.i64(1..=size)).collect();
            let origin: Vec<i64> =
                array.dims.iter().zip(&extent).map(|(size, len)| rng.i64(0..=size - len)).collect();
            let region = Region { origin: &origin, extent: &extent };
            // SAFETY: the bytes outlive the wait.
            let data = unsafe { HostArray::new(bytes.as_mut_ptr(), bytes.len()) };
            let transfer = if is_write { Buffer::write_region } else { Buffer::read_region };
            finish(transfer(&buffer, region, &data, &[]));
        }
        (contents(&buffer.raw_alias(&[]).unwrap()), read, buffer.download().unwrap())
    });
}

#[test]
fn kernel_fills_at_any_size_and_alignment() {
    compare(80, |client, rng| {
        let raw = noisy(memory(client), rng, 100_100);
        let period = 1 << rng.u32(..5);
        let (offset, size) = (rng.usize(..100), size_below(rng, 100_000) / period * period);
        finish(ordered::fill(&raw, offset, size, &random_bytes(rng, period), &[]));
        contents(&raw)
    });
}

#[test]
fn kernel_scans_find_the_same_damage() {
    compare(25, |client, rng| {
        let options = GuardOptions { width: 256 << rng.u32(..10), pattern: rng.u8(..) };
        let redzones = RedzoneAllocator::new(memory(client), options).unwrap();
        for index in 0..rng.usize(1..5) {
            let raw = redzones.allocate(&format!("buffer {index}"), size_below(rng, 5000)).unwrap();
            let start = raw.device_pointer().unwrap().wrapping_sub(options.width);
            let span = raw.len() + 2 * options.width;
            // SAFETY: the guards lie on both sides of the buffer, and the allocator keeps them.
            let with_guards =
                unsafe { RawBuffer::constant(raw.space(), start, span, Access::ReadWrite) }
                    .unwrap();
            for _ in 0..rng.usize(..4) {
                let len = size_below(rng, span);
                with_guards.write(rng.usize(..=span - len), &random_bytes(rng, len)).unwrap();
            }
        }
        [(); 2].map(|()| redzones.check(&[]).unwrap())
    });
}

#[test]
fn kernel_comparisons_of_every_type_give_the_same_reports() {
    compare(2, |client, rng| {
        let mut reports = Vec::new();
        for &element_type in ElementType::ALL {
            let array = ArrayShape::new(element_type, &[rng.i64(1..1500)]);
            let size = array.device_size().unwrap();
            let [actual, expected] = [(); 2].map(|()| {
                noisy(memory(client), rng, size + 8).slice(rng.usize(..8), size).unwrap()
            });
            // Most bytes agree, so that errors of all sizes occur.
            let mut bytes = contents(&actual);
            (0..=size / 8).for_each(|_| bytes[rng.usize(..size)] ^= rng.u8(..) >> rng.u8(..8));
            expected.write(0, &bytes).unwrap();
            for tolerance in [None, Some(rng.f32().powi(4).into())] {
                let report =
                    redzone::compare(&actual, &expected, &array.clone().into(), tolerance, &[]);
                // As text, so that a NaN equals itself.
                reports.push(format!("{:?}", report.unwrap()));
            }
        }
        reports
    });
}

#[test]
fn kernel_initial_values_of_every_type_are_the_same() {
    compare(1, |client, rng| {
        let mut values = InitialValues::at(rng.usize(..));
        let fill = |&element_type: &ElementType| {
            // Longer than the part that the host writes.
            let count = rng.usize(170_000..200_000) * 8 / element_type.bits() + 1;
            let array = ArrayShape::new(element_type, &[count as i64]);
            let raw = noisy(memory(client), rng, array.device_size().unwrap() + 5);
            finish(values.fill(&raw, &array.into(), &[]));
            contents(&raw)
        };
        ElementType::ALL.iter().map(fill).collect::<Vec<_>>()
    });
}

#[test]
fn kernel_work_past_4_gib() {
    const FAR: usize = (4 << 30) + 5;
    compare(1, |client, rng| {
        let raw = allocate(memory(client), FAR + 10_000);
        let (near, far) =
            (noisy(memory(client), rng, 5000), raw.slice(FAR - 5000, 10_000).unwrap());
        let filled = ordered::fill(&far, 0, far.len(), &[1, 2, 3, 4], &[]).unwrap();
        let mut batch = Batch::new();
        (0..50).for_each(|at| {
            batch.push(near.at(at * 99), raw.at(FAR - 2000 + at * 101), 97).unwrap()
        });
        wait(&ordered::submit(batch, &[filled])).unwrap();
        contents(&far)
    });
}

#[test]
fn tall_transpositions_that_are_staged_in_stripes() {
    compare(40, |client, rng| {
        let element = rng.choice(["u4", "u8", "bf16", "f32"]).unwrap();
        let dims = [rng.i64(1..3), rng.i64(2..20), rng.i64(3000..9000)];
        let layout = rng.choice(["", "", "{2,1,0:T(1,128)}"]).unwrap();
        let text = format!("{element}[{},{},{}]{layout}", dims[0], dims[1], dims[2]);
        let shape = text.parse::<Shape>().unwrap().to_device_shape().unwrap();
        let raw = noisy(memory(client), rng, shape.device_size().unwrap());
        let size = shape.as_array().unwrap().element_type.host_bytes() as i64;
        let margin = [0, 0, rng.choice([0, 0, 1, 77]).unwrap()];
        let extent = [dims[0], dims[1], dims[2] - 2 * margin[2]];
        let strides = [size * dims[1] * dims[2], size, size * dims[1]];
        let mut bytes = [(); 2].map(|()| random_bytes(rng, (strides[0] * dims[0]) as usize));
        // SAFETY: the bytes outlive the waits.
        let [src, dst] =
            bytes.each_mut().map(|it| unsafe { HostArray::new(it.as_mut_ptr(), it.len()) });
        let region = Region { origin: &margin, extent: &extent };
        finish(raw.write_region(&shape, region, &src.with_strides(&strides), &[]));
        finish(raw.read_region(&shape, region, &dst.with_strides(&strides), &[]));
        (contents(&raw), bytes)
    });
}
