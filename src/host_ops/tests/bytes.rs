//! Copies, fills and scans, at every length near a boundary and every alignment.

use fastrand::Rng;

use super::{BOTH_STORES, Fenced, first_difference, random_bytes};
use crate::host_ops::Damage;
use crate::host_ops::bytes::{copy_many_with, fill_with, scan_with};
use crate::host_ops::vector::Isa;

fn lengths() -> impl Iterator<Item = usize> {
    (0..600).chain([1023, 1024, 1025, 4095, 4096, 4097, 70_001])
}

#[test]
fn a_copy_writes_its_range_and_nothing_else() {
    let mut rng = Rng::with_seed(1);
    for len in lengths() {
        let src = Fenced::new(&random_bytes(&mut rng, len), rng.bool());
        let (before, at) = (random_bytes(&mut rng, len + 192), rng.usize(64..128));
        let mut expected = before.clone();
        expected[at..at + len].copy_from_slice(src.bytes());
        for (isa, stores) in
            Isa::all().into_iter().flat_map(|isa| BOTH_STORES.map(|stores| (isa, stores)))
        {
            let mut dst = before.clone();
            // SAFETY: both ranges lie in their buffers.
            unsafe {
                copy_many_with(
                    isa,
                    [(src.start.cast_const(), dst.as_mut_ptr().add(at), len)].into_iter(),
                    stores,
                )
            };
            assert_eq!(first_difference(&dst, &expected), None, "{len} bytes, {isa:?}, {stores:?}");
        }
    }
}

#[test]
fn a_destination_just_past_its_source_in_a_page_gets_the_same_bytes() {
    let mut rng = Rng::with_seed(7);
    let before = random_bytes(&mut rng, 4 * 4096);
    // The first of each pair of distances overlaps.
    let distances = (0..140).flat_map(|it| [it, it + 8192]);
    for (distance, isa) in distances.flat_map(|it| Isa::all().into_iter().map(move |isa| (it, isa)))
    {
        let (from, len) = (rng.usize(..64), rng.usize(2040..6000));
        let (mut bytes, mut expected) = (before.clone(), before.clone());
        expected.copy_within(from..from + len, from + distance);
        let src = bytes[from..].as_mut_ptr();
        let range = (src.cast_const(), src.wrapping_add(distance), len);
        // SAFETY: both ranges lie in the buffer.
        unsafe { copy_many_with(isa, [range].into_iter(), crate::host_ops::Stores::Cached) };
        assert_eq!(first_difference(&bytes, &expected), None, "{len} bytes by {distance}, {isa:?}");
    }
}

#[test]
fn ranges_that_overlap_themselves_act_as_memmove() {
    let mut rng = Rng::with_seed(2);
    let before = random_bytes(&mut rng, 100 * 4096);
    let ranges: Vec<_> = (0..100)
        .map(|page| {
            (page * 4096 + rng.usize(..2048), page * 4096 + rng.usize(..2048), rng.usize(..2048))
        })
        .collect();
    let mut expected = before.clone();
    ranges.iter().for_each(|&(from, to, len)| expected.copy_within(from..from + len, to));
    for (isa, stores) in
        Isa::all().into_iter().flat_map(|isa| BOTH_STORES.map(|stores| (isa, stores)))
    {
        let mut bytes = before.clone();
        let base = bytes.as_mut_ptr();
        let pointers = ranges.iter().map(|&(from, to, len)| {
            (base.wrapping_add(from).cast_const(), base.wrapping_add(to), len)
        });
        // SAFETY: every range lies in the buffer.
        unsafe { copy_many_with(isa, pointers, stores) };
        assert_eq!(first_difference(&bytes, &expected), None, "{isa:?}, {stores:?}");
    }
}

#[test]
fn a_fill_keeps_the_phase_of_its_pattern() {
    let mut rng = Rng::with_seed(3);
    for len in lengths() {
        let pattern = rng.u128(..).to_le_bytes();
        let (before, at) = (random_bytes(&mut rng, len + 192), rng.usize(64..128));
        let mut expected = before.clone();
        expected[at..at + len]
            .iter_mut()
            .zip(pattern.iter().cycle())
            .for_each(|(byte, &value)| *byte = value);
        for (isa, stores) in
            Isa::all().into_iter().flat_map(|isa| BOTH_STORES.map(|stores| (isa, stores)))
        {
            let mut dst = before.clone();
            // SAFETY: the range lies in the buffer.
            unsafe { fill_with(isa, dst.as_mut_ptr().add(at), len, &pattern, stores) };
            assert_eq!(first_difference(&dst, &expected), None, "{len} bytes, {isa:?}, {stores:?}");
        }
    }
}

#[test]
fn a_scan_reports_exactly_the_planted_bytes() {
    let mut rng = Rng::with_seed(4);
    for len in lengths() {
        let some: Vec<usize> = (0..len).filter(|_| rng.usize(..len) < 2).collect();
        let edges = [(0..len.min(1)).collect(), (len.saturating_sub(1)..len).collect()];
        for planted in [Vec::new(), (0..len).collect(), some].into_iter().chain(edges) {
            let mut pattern = rng.u64(..).to_le_bytes();
            let mut bytes = Vec::from_iter((0..len).map(|at| pattern[at % 8]));
            planted.iter().for_each(|&at| bytes[at] ^= 1 << rng.u8(..8));
            let expected = planted.last().map(|&last| Damage {
                first: planted[0],
                last,
                count: planted.len(),
            });
            let bytes = Fenced::new(&bytes, rng.bool());
            pattern.rotate_right(bytes.bytes().as_ptr().addr() % 8);
            for isa in Isa::all() {
                assert_eq!(
                    scan_with(isa, bytes.bytes(), pattern),
                    expected,
                    "{len} bytes, {isa:?}"
                );
            }
        }
    }
}
