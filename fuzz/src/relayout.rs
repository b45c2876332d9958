//! A planned relayout moves the same bytes as a plain loop over the elements, and touches no others.

use rawbuf::internals::host_ops::{Axis, Block, Direction, Relayout, Stores};

/// The most bytes on either side. It is enough for a plan of several parts.
const MOST_BYTES: usize = 4 << 20;
/// The most elements. Most inputs have far fewer, since the plain loop is slow.
const MOST_ELEMENTS: usize = 3 << 20;
const MOST_AXES: usize = 8;
/// Bytes round the destination that must stay as they were.
const GUARD: usize = 256;

/// The input is the four bytes of [`Case::new`], then the six of [`Choice::new`] for each axis,
/// from the device's innermost. `RAWBUF_SIMD` chooses the kernels.
pub fn check(input: &[u8]) -> bool {
    let Some((&header, rest)) = input.split_first_chunk() else { return false };
    let choices: Vec<Choice> = rest.as_chunks().0.iter().take(MOST_AXES).map(Choice::new).collect();
    Case::new(header, &choices).map(|case| case.run()).is_some()
}

/// How one axis lies on both sides.
struct Choice {
    len: usize,
    /// Axes with lower values are further inside on the host.
    host_order: u8,
    host_gap: usize,
    device_gap: usize,
    reversed: bool,
    /// The host stride is the gap alone, so that rows overlap or repeat. Only a source may do so.
    overlaps: bool,
}

impl Choice {
    fn new(&[len, len_high, host_order, host_gap, device_gap, flags]: &[u8; 6]) -> Choice {
        // Most values of a byte mean "none", so that random inputs are often small and dense.
        let rarely = |byte: u8| usize::from(byte.saturating_sub(191));
        Choice {
            len: (usize::from(len) + 256 * rarely(len_high)) << (rarely(flags) / 8),
            host_order,
            host_gap: rarely(host_gap),
            device_gap: rarely(device_gap),
            reversed: flags & 3 == 1,
            overlaps: flags & 28 == 4,
        }
    }
}

#[derive(Debug)]
struct Case {
    direction: Direction,
    stores: Stores,
    bits: usize,
    block: Block,
    host_len: usize,
    device_len: usize,
    /// How far past a cache line's start the destination's memory begins.
    skew: usize,
}

impl Case {
    /// Gives `None` if the arrays would be too large.
    fn new([kind, host_offset, device_offset, skew]: [u8; 4], choices: &[Choice]) -> Option<Case> {
        let bits = 1_usize << (kind & 7);
        let direction = if kind & 8 == 0 { Direction::ToDevice } else { Direction::ToHost };
        let stores = if kind & 16 == 0 { Stores::Cached } else { Stores::Streaming };
        let count = choices.iter().try_fold(1_usize, |count, it| count.checked_mul(it.len.max(1)));
        count.filter(|&count| count <= MOST_ELEMENTS)?;

        let mut block = Block {
            axes: Default::default(),
            host_offset: host_offset.into(),
            device_offset: device_offset.into(),
        };
        let device_len = (lay_out_device(&mut block, choices) * bits).div_ceil(8);
        let host_len = lay_out_host(&mut block, choices, direction, bits.div_ceil(8));
        let skew = usize::from(skew % 64);
        let case = Case { direction, stores, bits, block, host_len, device_len, skew };
        (host_len.max(device_len) <= MOST_BYTES).then_some(case)
    }

    fn run(&self) {
        let to_device = self.direction == Direction::ToDevice;
        let (src_len, dst_len) = match to_device {
            true => (self.host_len, self.device_len),
            false => (self.device_len, self.host_len),
        };
        // The source has no slack, so that AddressSanitizer sees a read past its last element.
        let mut src = random_bytes(1, src_len);
        let mut dst = random_bytes(2, dst_len + 2 * GUARD + 128);
        let start = dst.as_ptr().align_offset(64) + GUARD + self.skew;
        let mut expected = dst.clone();
        self.move_each_element(&src, &mut expected[start..][..dst_len]);

        let (from, to) = (src.as_mut_ptr(), dst[start..].as_mut_ptr());
        let (host, device) = if to_device { (from, to) } else { (to, from) };
        let plan = Relayout::new(self.direction, self.bits, &self.block, self.stores, None);
        let mut parts: Vec<usize> = (0..plan.parts()).collect();
        fastrand::Rng::with_seed(self.skew as u64).shuffle(&mut parts);
        // SAFETY: both buffers were sized for the block.
        parts.into_iter().for_each(|part| unsafe { plan.run_part(part, host, device) });
        assert!(dst == expected, "the destination or its guards are wrong: {self:?}");
    }

    /// The reference, which shares no code with the library.
    fn move_each_element(&self, src: &[u8], dst: &mut [u8]) {
        let Case { bits, direction, ref block, .. } = *self;
        let (size, mask) = (bits / 8, u8::MAX >> 8_usize.saturating_sub(bits));
        each_element(&block.axes, block.host_offset, block.device_offset, &mut |host, element| {
            let (device, shift) = (element * bits / 8, element * bits % 8);
            match (direction, size) {
                (Direction::ToDevice, 0) => {
                    dst[device] = dst[device] & !(mask << shift) | (src[host] & mask) << shift
                }
                (Direction::ToHost, 0) => dst[host] = src[device] >> shift & mask,
                (Direction::ToDevice, _) => {
                    dst[device..][..size].copy_from_slice(&src[host..][..size])
                }
                (Direction::ToHost, _) => {
                    dst[host..][..size].copy_from_slice(&src[device..][..size])
                }
            }
        });
    }
}

/// Adds the axes, and gives the elements that the device side needs.
fn lay_out_device(block: &mut Block, choices: &[Choice]) -> usize {
    let mut span = 1;
    for &Choice { len, device_gap, .. } in choices {
        let device_stride = span + device_gap;
        block.axes.push(Axis { len, host_stride: 0, device_stride });
        span += len.saturating_sub(1) * device_stride;
    }
    block.device_offset + span
}

/// Sets the host strides, and gives the bytes that the host side needs.
fn lay_out_host(block: &mut Block, choices: &[Choice], direction: Direction, size: usize) -> usize {
    let (before, mut span) = (block.host_offset as usize, size);
    let mut axes: Vec<_> = block.axes.iter_mut().zip(choices).collect();
    axes.sort_by_key(|(_, choice)| choice.host_order);
    for (axis, choice) in axes {
        let overlaps = choice.overlaps && direction == Direction::ToDevice;
        let stride = if overlaps { choice.host_gap } else { span + choice.host_gap };
        let reach = axis.len.saturating_sub(1) * stride;
        axis.host_stride = stride as isize;
        if choice.reversed {
            axis.host_stride = -axis.host_stride;
            block.host_offset += reach as isize;
        }
        span += reach;
    }
    before + span
}

/// Visits each element's byte on the host and its index on the device.
fn each_element(axes: &[Axis], host: isize, device: usize, visit: &mut impl FnMut(usize, usize)) {
    let Some((axis, inner)) = axes.split_last() else { return visit(host as usize, device) };
    for i in 0..axis.len {
        let host = host + i as isize * axis.host_stride;
        each_element(inner, host, device + i * axis.device_stride, visit);
    }
}

fn random_bytes(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}
