//! Relayouts of seeded random blocks, with every byte round and between the elements checked.

use fastrand::Rng;

use super::{Fenced, each_way, first_difference, random_bytes};
use crate::host_ops::vector::Isa;
use crate::host_ops::{Axis, Block, Direction, Relayout, Stores};

const ELEMENT_BITS: [usize; 8] = [1, 2, 4, 8, 16, 32, 64, 128];

struct Case {
    direction: Direction,
    bits: usize,
    block: Block,
    host_len: usize,
    device_len: usize,
}

impl Case {
    /// Lays out the axes with both innermost-first orders given. `odd` adds gaps, steps, reversals, overlaps and broadcasts.
    fn new(
        rng: &mut Rng,
        direction: Direction,
        bits: usize,
        lens: &[usize],
        host_order: &[usize],
        odd: bool,
    ) -> Case {
        let size = bits.div_ceil(8);
        let chance = |rng: &mut Rng, one_in: usize| odd && rng.usize(..one_in) == 0;
        // The source has no margin, so that a read past its last element meets the unmapped page.
        let (host_margin, device_margin) =
            if direction == Direction::ToDevice { (0, 128) } else { (128, 0) };
        let device_offset = device_margin + rng.usize(..8);
        let (mut axes, mut span) = (Vec::new(), 1);
        for &len in lens {
            let device_stride =
                if chance(rng, 8) { span + rng.usize(1..40) % (span + 2) } else { span };
            axes.push(Axis { len, host_stride: 0, device_stride });
            span += (len - 1) * device_stride;
        }
        let device_len = ((device_offset + span) * bits).div_ceil(8) + device_margin;
        let (mut span, mut host_offset) = (size, host_margin + host_margin.min(rng.usize(..64)));
        let before = host_offset;
        for &i in host_order {
            if direction == Direction::ToDevice && chance(rng, 10) {
                continue;
            }
            let stride = if chance(rng, 8) {
                2 * span
            } else {
                span + if chance(rng, 8) { rng.usize(1..8) } else { 0 }
            };
            let overlaps = direction == Direction::ToDevice && chance(rng, 16);
            let stride = if overlaps { rng.usize(1..=span) } else { stride };
            let reversed = chance(rng, 5);
            axes[i].host_stride = if reversed { -(stride as isize) } else { stride as isize };
            host_offset += if reversed { (lens[i] - 1) * stride } else { 0 };
            span += (lens[i] - 1) * stride;
        }
        rng.shuffle(&mut axes);
        let block = Block { axes: axes.into(), host_offset: host_offset as isize, device_offset };
        Case { direction, bits, block, host_len: before + span + host_margin, device_len }
    }

    /// Moves one bit at a time, sharing no code with the library.
    fn naive(&self, src: &[u8], dst: &mut [u8]) {
        let count: usize = self.block.axes.iter().map(|axis| axis.len).product();
        for mut rest in 0..count {
            let (mut host, mut device) = (self.block.host_offset, self.block.device_offset);
            for axis in &self.block.axes {
                host += (rest % axis.len) as isize * axis.host_stride;
                device += rest % axis.len * axis.device_stride;
                rest /= axis.len;
            }
            let (mut from, mut to) = (host as usize * 8, device * self.bits);
            if self.direction == Direction::ToHost {
                (from, to) = (to, from);
                dst[to / 8] = 0;
            }
            for bit in 0..self.bits {
                let (from, to) = (from + bit, to + bit);
                dst[to / 8] =
                    dst[to / 8] & !(1 << (to % 8)) | (src[from / 8] >> (from % 8) & 1) << (to % 8);
            }
        }
    }

    /// Checks a matrix with neither, either and both of its host axes reversed.
    fn check_each_flip(mut self, rng: &mut Rng) {
        for flipped in [0, 1, 0, 1] {
            self.check(rng);
            let axis = &mut self.block.axes[flipped];
            self.block.host_offset += (axis.len as isize - 1) * axis.host_stride;
            axis.host_stride = -axis.host_stride;
        }
    }

    fn check(&self, rng: &mut Rng) {
        let Case { direction, bits, ref block, host_len, device_len } = *self;
        let to_device = direction == Direction::ToDevice;
        let (src_len, dst_len) =
            if to_device { (host_len, device_len) } else { (device_len, host_len) };
        let (src, before) = (random_bytes(rng, src_len), random_bytes(rng, dst_len));
        let mut expected = before.clone();
        self.naive(&src, &mut expected);
        let sources = [Fenced::new(&src, false), Fenced::new(&src, true)];
        let mut check_plan = |stores, way: &str, has_scratch: bool| {
            let (src, mut dst) = (sources[rng.usize(..2)].start, before.clone());
            let (host, device) =
                if to_device { (src, dst.as_mut_ptr()) } else { (dst.as_mut_ptr(), src) };
            // Small parts put part boundaries inside blocks that are quick to check.
            let part_bytes = 1 << rng.usize(12..21);
            let plan = Relayout::with_parts_of(part_bytes, direction, bits, block, stores, None);
            let plan = if has_scratch { plan } else { plan.without_scratch() };
            let mut parts: Vec<usize> = (0..plan.parts()).collect();
            rng.shuffle(&mut parts);
            // SAFETY: the buffers were sized for the block.
            parts.into_iter().for_each(|part| unsafe { plan.run_part(part, host, device) });
            let difference = first_difference(&dst, &expected);
            assert_eq!(difference, None, "{direction:?}, {bits} bits, {way}, {block:?}");
        };
        each_way(|stores, way| check_plan(stores, way, true));
        Isa::with(Some(Isa::Portable), || check_plan(Stores::Cached, "no scratch", false));
    }
}

/// Lengths with about this product: a mix of tiny ones, powers of two and anything else.
fn random_lens(rng: &mut Rng, rank: usize, mut volume: usize) -> Vec<usize> {
    let mut lens = Vec::new();
    for left in (1..=rank).rev() {
        let fair = (volume as f64).powf(1.0 / left as f64).ceil() as usize;
        let len = match rng.usize(..4) {
            0 if left > 1 => rng.usize(1..18),
            1 => fair.next_power_of_two(),
            _ => rng.usize(fair.div_ceil(2)..=fair + fair / 2),
        };
        lens.push(len);
        volume = volume.div_ceil(len);
    }
    rng.shuffle(&mut lens);
    lens
}

fn check_random(seed: u64, cases: usize, max_bytes: usize, odd: bool) {
    let mut rng = Rng::with_seed(seed);
    for _ in 0..cases {
        let (bits, rank) = (ELEMENT_BITS[rng.usize(..8)], rng.usize(..7));
        let volume = rng.usize(1..max_bytes / bits.div_ceil(8));
        let lens = random_lens(&mut rng, rank, volume);
        let mut order: Vec<usize> = (0..rank).collect();
        let kept = rng.usize(..4).saturating_sub(2).min(rank);
        rng.shuffle(&mut order[kept..]);
        let direction = if rng.bool() { Direction::ToDevice } else { Direction::ToHost };
        Case::new(&mut rng, direction, bits, &lens, &order, odd).check(&mut rng);
    }
}

#[test]
fn small_blocks_match_naive_code() {
    check_random(1, 1500, 8000, true);
}

#[test]
fn permutations_of_many_tiles_match_naive_code() {
    check_random(2, 150, 150_000, false);
}

#[test]
fn views_of_many_tiles_match_naive_code() {
    check_random(3, 250, 100_000, true);
}

#[test]
fn blocks_large_enough_to_prefetch_match_naive_code() {
    check_random(4, 12, 1_500_000, true);
}

#[test]
fn every_narrow_side_and_short_run_matches_naive_code() {
    let mut rng = Rng::with_seed(5);
    for bits in ELEMENT_BITS {
        for direction in [Direction::ToDevice, Direction::ToHost] {
            for narrow in 2..=17 {
                let long = 1600 / narrow + rng.usize(130..200);
                let other = rng.usize(2..8);
                let cases: [(&[usize], &[usize]); 6] = [
                    (&[narrow, long], &[1, 0]),
                    (&[long, narrow], &[1, 0]),
                    (&[narrow, long], &[0, 1]),
                    (&[narrow, other, 300], &[1, 0, 2]),
                    (&[narrow, 300, other], &[2, 1, 0]),
                    (&[narrow, 29, 31], &[0, 2, 1]),
                ];
                for (lens, order) in cases {
                    let case = Case::new(&mut rng, direction, bits, lens, order, false);
                    if lens.len() == 2 {
                        case.check_each_flip(&mut rng)
                    } else {
                        case.check(&mut rng)
                    }
                }
            }
        }
    }
}

#[test]
fn transpositions_that_pack_first_match_naive_code() {
    let (mut rng, mut folded) = (Rng::with_seed(6), 0);
    for round in 0..60 {
        let bits = [1, 2, 4][round % 3];
        let lens = [8 * rng.usize(16..60), rng.usize(130..300), rng.usize(1..4)];
        let order = [[1, 0, 2], [1, 2, 0]][rng.usize(..2)];
        let mut case =
            Case::new(&mut rng, Direction::ToDevice, bits, &lens, &order, round % 2 == 0);
        case.block.device_offset = 128;
        let plan = || Relayout::new(case.direction, bits, &case.block, Stores::Cached, None);
        Isa::with(Some(Isa::Portable), || folded += usize::from(plan().is_folded()));
        case.check(&mut rng);
    }
    assert!(folded > 30, "only {folded} cases were folded");
}

#[test]
fn rows_that_are_long_and_packed_match_naive_code() {
    let mut rng = Rng::with_seed(7);
    for bits in [1, 2, 4] {
        for direction in [Direction::ToDevice, Direction::ToHost] {
            let lens = [rng.usize(4096..6000) * 2 + 1, 3, 4];
            Case::new(&mut rng, direction, bits, &lens, &[0, 2, 1], false).check(&mut rng);
        }
    }
}
