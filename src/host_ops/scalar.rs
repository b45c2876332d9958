//! The reference relayout, one element at a time.

use std::sync::atomic::{AtomicU8, Ordering};

use super::block::{Axis, Direction};

/// Moves every element of the box whose first element is at `host`, and at element `index` of `device`.
///
/// # Safety
/// Every element of the box lies in valid memory on both sides.
pub unsafe fn relayout(
    direction: Direction,
    bits: usize,
    axes: &[Axis],
    host: *mut u8,
    device: *mut u8,
    index: usize,
) {
    // SAFETY: every position visited is an element of the box.
    unsafe {
        let Some((axis, inner)) = axes.split_first() else {
            return element(direction, bits, host, device, index);
        };
        for i in 0..axis.len {
            let host = host.offset(i as isize * axis.host_stride);
            relayout(direction, bits, inner, host, device, index + i * axis.device_stride);
        }
    }
}

unsafe fn element(direction: Direction, bits: usize, host: *mut u8, device: *mut u8, index: usize) {
    // SAFETY: the element is valid on both sides, and other writers of a shared byte are atomic too.
    unsafe {
        if bits >= 8 {
            let device = device.add(index * (bits / 8));
            return match direction {
                Direction::ToDevice => device.copy_from_nonoverlapping(host, bits / 8),
                Direction::ToHost => host.copy_from_nonoverlapping(device, bits / 8),
            };
        }
        let (byte, shift, mask) =
            (device.add(index / (8 / bits)), index % (8 / bits) * bits, (1u8 << bits) - 1);
        match direction {
            Direction::ToDevice => {
                let merge = |old| Some(old & !(mask << shift) | (*host & mask) << shift);
                _ = AtomicU8::from_ptr(byte).fetch_update(
                    Ordering::Relaxed,
                    Ordering::Relaxed,
                    merge,
                );
            }
            Direction::ToHost => *host = *byte >> shift & mask,
        }
    }
}
