//! Relayouts through the public interface: XLA's own cases, limits, and parts on several threads.

use rawbuf::internals::host_ops::{Axis, Block, Direction, Relayout, Stores};

use crate::common::MIB;

fn block(axes: &[(usize, isize, usize)], host_offset: isize, device_offset: usize) -> Block {
    let axes = axes.iter().map(|&(len, host_stride, device_stride)| Axis {
        len,
        host_stride,
        device_stride,
    });
    Block { axes: axes.collect(), host_offset, device_offset }
}

/// Runs alternate parts on two threads, whose stacks are small.
fn run(direction: Direction, bits: usize, block: &Block, host: &mut [u8], device: &mut [u8]) {
    let plan = &Relayout::new(direction, bits, block, Stores::for_size(host.len()), None);
    let (host, device) =
        (host.as_mut_ptr().expose_provenance(), device.as_mut_ptr().expose_provenance());
    std::thread::scope(|scope| {
        for first in 0..2 {
            let work = move || {
                for part in (first..plan.parts()).step_by(2) {
                    // SAFETY: each test sizes its buffers for its block.
                    unsafe { plan.run_part(part, host as *mut u8, device as *mut u8) }
                }
            };
            std::thread::Builder::new().stack_size(64 << 10).spawn_scoped(scope, work).unwrap();
        }
    });
}

fn to_device(bits: usize, block: &Block, host: &[u8], device_len: usize) -> Vec<u8> {
    let mut device = vec![0; device_len];
    run(Direction::ToDevice, bits, block, &mut host.to_vec(), &mut device);
    device
}

/// Moves a row-major host array to the device with its dimensions permuted, and back.
fn check_permutation(bits: usize, dims: &[usize], permutation: &[usize]) {
    let (size, count) = (bits.div_ceil(8), dims.iter().product::<usize>());
    let mut axes = Vec::new();
    for &dim in permutation.iter().rev() {
        let host_stride = size * dims[dim + 1..].iter().product::<usize>();
        axes.push((dims[dim], host_stride as isize, axes.iter().map(|&(len, _, _)| len).product()));
    }
    let mut host = vec![0; count * size];
    fastrand::Rng::with_seed(7).fill(&mut host);
    host.iter_mut().for_each(|byte| *byte &= 0xff >> (size * 8 - bits));

    let block = block(&axes, 0, 0);
    let mut device = to_device(bits, &block, &host, (count * bits).div_ceil(8));
    for index in 0..count {
        let from: usize =
            axes.iter().map(|&(len, stride, inner)| index / inner % len * stride as usize).sum();
        if bits < 8 {
            let code = device[index * bits / 8] >> (index * bits % 8) & 0xff >> (8 - bits);
            assert_eq!(code, host[from], "{dims:?}");
        } else {
            let element = &device[index * size..][..size];
            assert_eq!(*element, host[from..][..size], "{dims:?} to {permutation:?}");
        }
    }
    let mut back = vec![0xff; host.len()];
    run(Direction::ToHost, bits, &block, &mut back, &mut device);
    assert!(back == host, "{dims:?} to {permutation:?} does not come back");
}

#[test]
fn the_permutations_that_xla_tests() {
    for bits in [1, 2, 4, 8, 16, 32, 64, 128] {
        check_permutation(bits, &[], &[]);
        check_permutation(bits, &[0, 4], &[1, 0]);
        check_permutation(bits, &[11, 15], &[1, 0]);
        for permutation in [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]] {
            check_permutation(bits, &[11, 15, 13], &permutation);
        }
        check_permutation(bits, &[4, 8, 16, 32], &[3, 1, 0, 2]);
    }
    check_permutation(8, &[256, 256, 256], &[2, 1, 0]);
    check_permutation(8, &[64, 224, 224, 3], &[3, 1, 2, 0]);
}

#[test]
fn threads_share_the_bytes_in_which_packed_rows_meet() {
    check_permutation(4, &[3001, 3003], &[1, 0]);
    check_permutation(1, &[2001, 1003], &[1, 0]);
}

#[test]
fn element_zero_is_in_the_low_bits() {
    let row = |len| block(&[(len, 1, 1)], 0, 0);
    assert_eq!(to_device(4, &row(4), &[1, 0xfe, 0xfd, 4], 2), [0xe1, 0x4d]);
    assert_eq!(to_device(2, &row(4), &[0, 1, 2, 3], 1), [0xe4]);
    let packed = to_device(4, &row(16), &Vec::from_iter(0..16), 8);
    assert_eq!(packed, [0x10, 0x32, 0x54, 0x76, 0x98, 0xba, 0xdc, 0xfe]);
}

#[test]
fn unpacking_does_not_extend_the_sign() {
    let mut host = [0xaa; 3];
    run(Direction::ToHost, 4, &block(&[(2, 1, 1)], 0, 1), &mut host, &mut [0xf1, 0x4d]);
    assert_eq!(host, [0x0f, 0x0d, 0xaa]);
}

#[test]
fn a_shared_byte_keeps_its_other_bits() {
    let mut device = [0xff; 2];
    run(Direction::ToDevice, 2, &block(&[(2, 1, 1)], 0, 3), &mut [0, 1], &mut device);
    assert_eq!(device, [0x3f, 0xfd]);
}

#[test]
fn negative_and_zero_strides() {
    let host = [0, 1, 2, 3, 4, 5];
    assert_eq!(to_device(8, &block(&[(2, 3, 3), (3, -1, 1)], 2, 0), &host, 6), [2, 1, 0, 5, 4, 3]);
    assert_eq!(to_device(8, &block(&[(2, -3, 3), (3, -1, 1)], 5, 0), &host, 6), [5, 4, 3, 2, 1, 0]);
    assert_eq!(to_device(8, &block(&[(2, 3, 3), (3, 0, 1)], 1, 0), &host, 6), [1, 1, 1, 4, 4, 4]);
}

#[test]
fn parts_follow_the_size() {
    let parts = |axes: &[_]| {
        Relayout::new(Direction::ToDevice, 8, &block(axes, 0, 0), Stores::Streaming, None).parts()
    };
    assert_eq!(parts(&[(0, 1, 1), (1 << 40, 1, 1)]), 0);
    assert_eq!(parts(&[]), 1);
    assert_eq!(parts(&[(300, 300, 1), (300, 1, 300)]), 1);
    for axes in [[(3, 1 << 30, 1), (1 << 30, 1, 3)], [(3 << 15, 1 << 15, 1), (1 << 15, 1, 3 << 15)]]
    {
        let part_bytes = (3 << 30) / parts(&axes);
        assert!((256 << 10..=3 * MIB).contains(&part_bytes), "{part_bytes} in a part of {axes:?}");
    }
}

#[test]
fn the_greatest_rank() {
    let dims: Vec<usize> = (0..64).map(|i| if i % 4 == 0 { 2 } else { 1 }).collect();
    check_permutation(16, &dims, &(0..64).rev().collect::<Vec<_>>());
}
