//! Copies, fills and scans, at every length near a boundary and every alignment.

use fastrand::Rng;

use super::{Fenced, each_way, first_difference, random_bytes};
use crate::host_ops::vector::Isa;
use crate::host_ops::{Damage, Stores, copy_many, fill, scan_words};

fn lengths() -> impl Iterator<Item = usize> {
    (0..600).chain([1023, 1024, 1025, 4095, 4096, 4097, 70_001])
}

/// Checks that `write` puts `bytes` at its pointer, and nothing round them.
fn check_write(rng: &mut Rng, bytes: &[u8], write: impl Fn(*mut u8, Stores)) {
    let (len, at) = (bytes.len(), rng.usize(64..128));
    let before = random_bytes(rng, len + 192);
    let expected = [&before[..at], bytes, &before[at + len..]].concat();
    each_way(|stores, way| {
        let mut dst = before.clone();
        write(dst[at..].as_mut_ptr(), stores);
        assert_eq!(first_difference(&dst, &expected), None, "{len} bytes, {way}");
    });
}

/// Checks that copying each `(from, to, len)` within `before` does what `memmove` would.
fn check_moves(before: &[u8], ranges: &[(usize, usize, usize)]) {
    let mut expected = before.to_vec();
    ranges.iter().for_each(|&(from, to, len)| expected.copy_within(from..from + len, to));
    each_way(|stores, way| {
        let mut bytes = before.to_vec();
        let base = bytes.as_mut_ptr();
        let at = |offset| base.wrapping_add(offset);
        let pointers = ranges.iter().map(|&(from, to, len)| (at(from).cast_const(), at(to), len));
        // SAFETY: every range lies in the buffer.
        unsafe { copy_many(pointers, stores) };
        assert_eq!(first_difference(&bytes, &expected), None, "{ranges:?}, {way}");
    });
}

#[test]
fn a_copy_writes_its_range_and_nothing_else() {
    let mut rng = Rng::with_seed(1);
    for len in lengths() {
        let src = Fenced::new(&random_bytes(&mut rng, len), rng.bool());
        // SAFETY: both ranges lie in their buffers.
        check_write(&mut rng, src.bytes(), |dst, stores| unsafe {
            copy_many([(src.start.cast_const(), dst, len)].into_iter(), stores)
        });
    }
}

#[test]
fn a_destination_just_past_its_source_in_a_page_gets_the_same_bytes() {
    let mut rng = Rng::with_seed(7);
    let before = random_bytes(&mut rng, 4 * 4096);
    // The first of each pair of distances overlaps.
    for distance in (0..140).flat_map(|it| [it, it + 8192]) {
        let from = rng.usize(..64);
        check_moves(&before, &[(from, from + distance, rng.usize(2040..6000))]);
    }
}

#[test]
fn ranges_that_overlap_themselves_act_as_memmove() {
    let mut rng = Rng::with_seed(2);
    let before = random_bytes(&mut rng, 100 * 4096);
    let in_page = |page: usize| {
        (page * 4096 + rng.usize(..2048), page * 4096 + rng.usize(..2048), rng.usize(..2048))
    };
    check_moves(&before, &Vec::from_iter((0..100).map(in_page)));
}

#[test]
fn a_fill_keeps_the_phase_of_its_pattern() {
    let mut rng = Rng::with_seed(3);
    for len in lengths() {
        let pattern = rng.u128(..).to_le_bytes();
        let expected = Vec::from_iter(pattern.into_iter().cycle().take(len));
        // SAFETY: the range lies in the buffer.
        check_write(&mut rng, &expected, |dst, stores| unsafe { fill(dst, len, &pattern, stores) });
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
            let count = planted.len();
            let expected = planted.last().map(|&last| Damage { first: planted[0], last, count });
            let bytes = Fenced::new(&bytes, rng.bool());
            pattern.rotate_right(bytes.bytes().as_ptr().addr() % 8);
            Isa::with_each(|isa| {
                assert_eq!(scan_words(bytes.bytes(), pattern), expected, "{len} bytes, {isa:?}");
            });
        }
    }
}
