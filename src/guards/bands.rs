//! Guard bands: patterned bytes on both sides of a buffer, which show a write out of bounds.

use std::ops::Range;
use std::sync::Arc;

use crate::backend::{Address, CopyRange, FillRange, Guard, Work};
use crate::error::{Result, error};
use crate::event::{Event, Pending};
use crate::host_ops::Damage;
use crate::memory::{Allocation, Allocator, GuardOptions, MemorySpace, Side, Violation};
use crate::schedule::{Held, Mover, schedule};
use crate::shape::{ArrayShape, ElementType};

/// Widths are multiples of this, so that the buffer is as aligned as its allocation.
const WIDTH_GRANULE: usize = 256;
/// A report quotes at most this many bytes.
const SAMPLE_BYTES: usize = 16;

/// What reports say of a buffer.
pub struct Label {
    pub name: String,
    /// The type of its elements and their bits, if it has a shape.
    element: Option<(ElementType, usize)>,
}

impl Label {
    pub fn plain(name: String) -> Label {
        Label { name, element: None }
    }

    pub fn of_array(name: &str, array: &ArrayShape) -> Label {
        let name = format!("{name} ({})", array.to_string_without_layout());
        Label { name, element: Some((array.element_type, array.element_bits())) }
    }

    /// Describes damage to a guard that starts `offset` bytes from the first of a buffer's `size`.
    /// The caller fills in what was `found`, for which there is room.
    pub fn violation(&self, size: usize, offset: i64, damage: Damage, expected: u8) -> Violation {
        let (first, last) = (offset + damage.first as i64, offset + damage.last as i64);
        let (side, edge, nearest_bit) = match offset < 0 {
            true => (Side::Left, 0, 8 * last + 7),
            false => (Side::Right, size as i64, 8 * first),
        };
        Violation {
            name: self.name.clone(),
            index: 0,
            side,
            first: first - edge,
            last: last - edge,
            count: damage.count,
            expected,
            found: vec![0; (damage.last - damage.first + 1).min(SAMPLE_BYTES)],
            element: self.element.map(|(_, bits)| nearest_bit.div_euclid(bits as i64)),
        }
    }

    /// Eight bytes of a guard. 0xFF makes a quiet NaN, which arithmetic in place leaves as it is. So
    /// floats get a signalling one, which is still a NaN to a stray read, and which arithmetic quiets.
    fn word(&self, pattern: u8) -> [u8; 8] {
        use ElementType::*;
        let quiet_bits: u64 = match self.element.filter(|_| pattern == 0xFF).map(|it| it.0) {
            Some(F16) => 0x0200_0200_0200_0200,
            Some(Bf16) => 0x0040_0040_0040_0040,
            Some(F32 | C64) => 0x0040_0000_0040_0000,
            Some(F64 | C128) => 0x0008_0000_0000_0000,
            _ => 0,
        };
        (u64::from_le_bytes([pattern; 8]) & !quiet_bits).to_le_bytes()
    }
}

/// One allocation that holds a left guard, a buffer and a right guard, with no gap between.
pub struct GuardBands {
    pub memory: Arc<Allocation>,
    /// The width of the left guard, which is also the buffer's offset.
    pub width: usize,
    /// The size of the buffer.
    pub size: usize,
    /// The byte that reports give as the pattern, and the eight that the guards repeat.
    pattern: (u8, [u8; 8]),
    label: Label,
}

impl GuardBands {
    /// Allocates `size` guarded bytes from any allocator, and blocks until the guards are filled.
    pub fn allocate(
        space: &MemorySpace,
        size: usize,
        allocator: Arc<dyn Allocator>,
        options: GuardOptions,
        label: Label,
    ) -> Result<Arc<GuardBands>> {
        let (width, total) = Self::sizes(size, options.width)?;
        let memory = Allocation::allocate_unguarded(space, total, allocator)?;
        let pattern = (options.pattern, label.word(options.pattern));
        let bands = GuardBands::within(memory, width..width + size, pattern, label);
        bands.refill(&[Side::Left, Side::Right], &[]).wait().map(|()| bands)
    }

    /// The width of the left guard, and the bytes of all three parts.
    pub fn sizes(size: usize, least_width: usize) -> Result<(usize, usize)> {
        let width = least_width.checked_next_multiple_of(WIDTH_GRANULE);
        // As in XLA, the right guard also takes the bytes that round the buffer up to a word.
        let total = || width?.checked_mul(2)?.checked_add(size.checked_next_multiple_of(4)?);
        width.zip(total()).ok_or_else(|| {
            error!(InvalidArgument, "{size} bytes with guards of {least_width} overflow 64 bits")
        })
    }

    /// Takes all of `memory` round `buffer` as guards, which the caller fills.
    pub fn within(
        memory: Arc<Allocation>,
        buffer: Range<usize>,
        pattern: (u8, [u8; 8]),
        label: Label,
    ) -> Arc<Self> {
        Arc::new(GuardBands { memory, width: buffer.start, size: buffer.len(), pattern, label })
    }

    /// The address of the buffer itself.
    pub fn inside(&self) -> usize {
        self.guard(Side::Left).start.value + self.width
    }

    /// Scans all of `bands`, which lie in `space`, in one operation, and repairs what it reports.
    pub fn check(
        space: &MemorySpace,
        bands: Vec<Arc<GuardBands>>,
        after: &[Event],
    ) -> Pending<Vec<Violation>> {
        let sides = |bands: &Arc<GuardBands>| [bands.guard(Side::Left), bands.guard(Side::Right)];
        let guards = bands.iter().flat_map(sides).collect();
        let held = Held::of(bands.iter().map(|bands| &bands.memory));
        let scanned = Pending::start(|found| {
            // SAFETY: the guards lie in the memory that is held.
            unsafe { schedule(Mover::of(space), held, after, || Ok(Work::Scan { guards, found })) }
        });
        Pending::start(|report| {
            scanned.chain(move |damages| {
                let (violations, repairs): (Vec<_>, Vec<_>) = (damages.iter().enumerate())
                    .filter_map(|(at, damage)| {
                        let side = [Side::Left, Side::Right][at % 2];
                        Some(bands[at / 2].describe_and_repair(at / 2, side, (*damage)?))
                    })
                    .unzip();
                // The samples arrive in place: moving the list does not move their bytes.
                Ok(Event::join(&repairs).chain(move |repaired| {
                    let _ = report.set(violations);
                    repaired.map(|()| Event::ready())
                }))
            })
        })
    }

    /// The violation's `found` is written by work in flight, and must live until the event settles.
    fn describe_and_repair(&self, index: usize, side: Side, damage: Damage) -> (Violation, Event) {
        let offset = if side == Side::Left { -(self.width as i64) } else { self.size as i64 };
        let mut violation = self.label.violation(self.size, offset, damage, self.pattern.0);
        violation.index = index;
        let (src, found) = (self.guard(side).start.plus(damage.first), &mut violation.found);
        let sample = CopyRange { src, dst: Address::host(found.as_mut_ptr()), len: found.len() };
        // SAFETY: the source lies in the guard, and the caller keeps `found` alive.
        let sampled = unsafe { self.run(Work::Copy([sample].into()), &[]) };
        (violation, self.refill(&[side], &[sampled]))
    }

    fn refill(&self, sides: &[Side], after: &[Event]) -> Event {
        let fill = |Guard { start, len, pattern }| {
            let pattern = std::array::from_fn(|at| pattern[(start.value + at) % 8]);
            FillRange { dst: start, len, pattern }
        };
        let fills = sides.iter().map(|&side| fill(self.guard(side))).collect();
        // SAFETY: the guards lie in the memory that `self` holds.
        unsafe { self.run(Work::Fill(fills), after) }
    }

    /// # Safety
    /// The work touches only this memory, and host memory that outlives it.
    unsafe fn run(&self, work: Work, after: &[Event]) -> Event {
        let (mover, held) = (Mover::of(&self.memory.space), Held::of([&self.memory]));
        // SAFETY: as the caller promised.
        unsafe { schedule(mover, held, after, || Ok(work)) }
    }

    fn guard(&self, side: Side) -> Guard {
        let base = self.memory.allocated_address();
        let right = self.width + self.size;
        let (start, len) = match side {
            Side::Left => (base, self.width),
            Side::Right => (base.plus(right), self.memory.size - right),
        };
        Guard { start, len, pattern: self.pattern.1 }
    }
}
