//! What the core asks of a back end.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use smallvec::SmallVec;

use super::window;
use crate::error::{Result, catch_panic};
use crate::event::{Event, Promise, Scope};
use crate::host_ops::{Block, Cast, Damage, Direction, Mismatches, Relayout, Rule};
use crate::os::trace::Transfer;

/// Where bytes physically are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Place {
    /// Memory that the host can read and write.
    Host,
    /// The memory of the accelerator with this hardware ordinal.
    Device(u32),
}

impl Place {
    #[inline]
    pub(crate) fn at(self, value: usize) -> Address {
        Address { place: self, value }
    }
}

impl std::fmt::Display for Place {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Place::Host => f.write_str("host memory"),
            Place::Device(ordinal) => write!(f, "the memory of GPU {ordinal}"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address {
    pub place: Place,
    pub value: usize,
}

impl Address {
    pub fn host<T>(pointer: *const T) -> Address {
        Place::Host.at(pointer as usize)
    }

    pub fn plus(self, offset: usize) -> Address {
        Address { value: self.value + offset, ..self }
    }

    /// The address as a pointer, which the host may follow only if the place is `Host`.
    pub fn as_ptr(self) -> *mut u8 {
        self.value as *mut u8
    }
}

/// A copy that behaves like `memmove`.
#[derive(Clone, Copy, Debug)]
pub struct CopyRange {
    pub src: Address,
    pub dst: Address,
    pub len: usize,
}

/// The source and the destination of a copy in `direction`.
#[inline]
pub fn in_order<T>(direction: Direction, host: T, device: T) -> [T; 2] {
    if direction == Direction::ToDevice { [host, device] } else { [device, host] }
}

impl CopyRange {
    /// Whether `next` starts, on both sides, where this range ends.
    #[inline]
    pub fn is_followed_by(&self, next: &CopyRange) -> bool {
        self.src.plus(self.len) == next.src && self.dst.plus(self.len) == next.dst
    }

    /// Removes up to `len` bytes from the start, and returns them.
    pub fn take_front(&mut self, len: usize) -> CopyRange {
        let front = CopyRange { len: len.min(self.len), ..*self };
        *self = self.skip(front.len);
        front
    }

    /// Removes up to `len` bytes from the end, and returns them.
    pub fn take_back(&mut self, len: usize) -> CopyRange {
        let back = self.skip(self.len.saturating_sub(len));
        self.len -= back.len;
        back
    }

    fn skip(self, bytes: usize) -> CopyRange {
        CopyRange { src: self.src.plus(bytes), dst: self.dst.plus(bytes), len: self.len - bytes }
    }

    pub fn overlaps_itself(&self) -> bool {
        self.src.place == self.dst.place && self.src.value.abs_diff(self.dst.value) < self.len
    }
}

pub type CopyList = SmallVec<[CopyRange; 1]>;

/// Byte `i` of the range becomes `pattern[i % 16]`.
#[derive(Clone, Copy, Debug)]
pub struct FillRange {
    pub dst: Address,
    pub len: usize,
    pub pattern: [u8; 16],
}

/// A range whose byte at the address `a` should equal `pattern[a % 8]`.
#[derive(Clone, Copy, Debug)]
pub struct Guard {
    pub start: Address,
    pub len: usize,
    pub pattern: [u8; 8],
}

/// A copy between a strided host array and an array in device layout. The two do not overlap.
///
/// Where kernels can do the copy, the "host" array may be on an accelerator too: the same one, or
/// as a source any other.
#[derive(Clone, Debug)]
pub struct ArrayCopy {
    pub direction: Direction,
    /// The bits of an element on the device.
    pub element_bits: usize,
    pub cast: Option<Cast>,
    /// Disjoint boxes of elements, with offsets from `host` and `device`.
    pub blocks: Vec<Block>,
    pub host: Address,
    pub device: Address,
    /// Within this many bytes from `device`, bits that no block writes become zero. It is 0 for a
    /// download and for a region, whose neighbours stay as they were.
    pub overwritten_bytes: usize,
    /// For a copy of one block that runs many times: the host's plan for each kind of `Stores`.
    pub relayouts: Option<Arc<[OnceLock<Arc<Relayout>>; 2]>>,
}

impl ArrayCopy {
    /// A copy with no cast and no padding, whose device address is still to be added.
    pub fn new(direction: Direction, element_bits: usize, blocks: Vec<Block>, host: usize) -> Self {
        ArrayCopy {
            direction,
            element_bits,
            cast: None,
            blocks,
            host: Place::Host.at(host),
            device: Place::Host.at(0),
            overwritten_bytes: 0,
            relayouts: None,
        }
    }

    pub fn element_count(&self) -> usize {
        self.blocks.iter().map(Block::volume).sum()
    }

    pub fn host_element_size(&self) -> usize {
        match (self.cast, self.direction) {
            (None, _) => self.element_bits.div_ceil(8),
            (Some(cast), Direction::ToDevice) => cast.src_size(),
            (Some(cast), Direction::ToHost) => cast.dst_size(),
        }
    }

    pub fn host_bytes(&self) -> usize {
        self.element_count() * self.host_element_size()
    }

    /// The host's addresses from the first element of any block to the last.
    pub fn host_span(&self) -> Range<usize> {
        let (mut start, mut end) = (usize::MAX, 0);
        for block in &self.blocks {
            let first = self.host.value.wrapping_add_signed(block.host_offset);
            let spans = || block.axes.iter().map(|it| (it.len - 1) as isize * it.host_stride);
            start = start.min(first.wrapping_add_signed(spans().map(|it| it.min(0)).sum()));
            let last = first.wrapping_add_signed(spans().map(|it| it.max(0)).sum());
            end = end.max(last + self.host_element_size());
        }
        start.min(end)..end
    }

    /// The addresses within which it writes, and whether it writes every bit of them.
    pub fn written_span(&self) -> (Range<usize>, bool) {
        let (span, bits) = match (self.direction, self.overwritten_bytes) {
            (Direction::ToHost, _) => (self.host_span(), 8 * self.host_bytes()),
            (Direction::ToDevice, 0) => {
                let Range { start, end } = window::byte_span(&self.blocks, self.element_bits);
                let first = self.device.value;
                (first + start..first + end, self.element_count() * self.element_bits)
            }
            (Direction::ToDevice, all) => (self.device.value..self.device.value + all, 8 * all),
        };
        let is_full = bits == 8 * span.len();
        (span, is_full)
    }
}

/// Two arrays of scalars in one place, and which of those to compare.
#[derive(Clone, Debug)]
pub struct ArrayPair {
    pub a: Address,
    pub b: Address,
    pub criterion: Rule,
    pub indices: Range<usize>,
}

/// One operation. The entries of a list run in no fixed order; lists and ranges may be empty.
#[derive(Debug)]
pub enum Work {
    Copy(CopyList),
    Fill(Vec<FillRange>),
    /// Copies that all have one direction, and their host arrays in one place.
    Arrays(Vec<ArrayCopy>),
    /// Puts into `found` the scalars that fail.
    Compare {
        pair: ArrayPair,
        found: Arc<OnceLock<Option<Mismatches>>>,
    },
    /// Puts into `found` the damage to each guard, in order.
    Scan {
        guards: Vec<Guard>,
        found: Arc<OnceLock<Vec<Option<Damage>>>>,
    },
}

impl Work {
    /// What a trace calls the work, and the bytes that it covers.
    pub fn summary(&self) -> (&'static str, usize) {
        match self {
            Work::Copy(ranges) => ("copy", ranges.iter().map(|range| range.len).sum()),
            Work::Fill(ranges) => ("fill", ranges.iter().map(|range| range.len).sum()),
            Work::Arrays(arrays) => {
                let casts = arrays.iter().any(|array| array.cast.is_some());
                let bytes = arrays.iter().map(ArrayCopy::host_bytes).sum();
                (if casts { "cast" } else { "relayout" }, bytes)
            }
            Work::Compare { pair, .. } => ("compare", pair.criterion.bytes_of(&pair.indices).len()),
            Work::Scan { guards, .. } => ("scan", guards.iter().map(|guard| guard.len).sum()),
        }
    }
}

/// The event of some work, and whatever keeps that work's memory alive.
pub struct Completion {
    // Declared first so that it is dropped first: see `finish`.
    keep_alive: Box<dyn Send>,
    promise: Promise,
    /// A release that may take a while, and that the event waits for.
    last_release: Option<Box<dyn FnOnce() -> Event + Send>>,
    /// The client that a panic in the work breaks.
    pub scope: Option<Arc<Scope>>,
    pub trace: Option<Box<Transfer>>,
}

impl Completion {
    pub fn new(promise: Promise, keep_alive: impl Send + 'static) -> Completion {
        let keep_alive = Box::new(keep_alive);
        Completion { keep_alive, promise, last_release: None, scope: None, trace: None }
    }

    /// A completion for one step of some work, whose own completion keeps the memory alive.
    pub fn step() -> (Completion, Event) {
        let step = Completion::new(Promise::internal(), ());
        let event = step.event();
        (step, event)
    }

    pub fn after_releasing(self, release: impl FnOnce() -> Event + Send + 'static) -> Completion {
        Completion { last_release: Some(Box::new(release)), ..self }
    }

    /// Tells a trace how the work is done.
    pub fn taking_path(mut self, path: &'static str) -> Completion {
        self.trace.iter_mut().for_each(|trace| trace.path = path);
        self
    }

    pub fn event(&self) -> Event {
        self.promise.event()
    }

    /// Goes on with `next` once `event` has succeeded, or else finishes with its error.
    pub fn after(self, event: &Event, next: impl FnOnce(Completion) + Send + 'static) {
        event.then(|result| match result {
            Ok(()) => next(self),
            failed => self.finish(failed),
        });
    }

    /// Lets go of the memory first, so that a caller who has waited holds the last reference.
    pub fn finish(mut self, result: Result) {
        if let Some(release) = self.last_release.take() {
            return release().then(|_| self.finish(result));
        }
        let Completion { keep_alive, promise, scope, trace, .. } = self;
        let result = catch_panic(|| {
            trace.into_iter().for_each(|trace| trace.end(&result));
            drop(keep_alive);
            result
        });
        if let (Some(scope), Err(error)) = (scope, &result) {
            scope.break_on(error);
        }
        promise.set(result);
    }
}

/// Like `?`, for a function that gives its error to a [`Completion`].
macro_rules! or_finish {
    ($done:ident, $result:expr) => {
        match $result {
            Ok(value) => value,
            Err(error) => return $done.finish(Err(error)),
        }
    };
}
pub(crate) use or_finish;
