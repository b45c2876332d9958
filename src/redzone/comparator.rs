//! Compares two buffers where they are, by XLA's rules, and says where they differ.

use std::fmt;
use std::ops::Range;

use crate::backend::{ArrayPair, Work};
use crate::buffer::RawBuffer;
use crate::error::{Result, ensure};
use crate::event::{Event, Pending};
use crate::host_ops::{Mismatches, Rule, Scalar};
use crate::schedule::{Held, Mover, schedule};
use crate::shape::{ArrayShape, Shape};

/// A comparison quotes this many mismatches.
const SAMPLES: usize = 5;
/// The search for the next sample starts with this many scalars, and doubles.
const FIRST_WINDOW: usize = 4096;

/// One pair of values that failed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Mismatch {
    /// The element's position in device order.
    pub index: usize,
    /// The value in the first buffer; for a complex type, the part that failed.
    pub actual: f64,
    /// The value in the second.
    pub expected: f64,
    /// Their relative error, which is infinite if only one is a NaN, and 0 only for equal values.
    pub error: f32,
    /// Their bits, which also tell apart NaNs, and integers that are too long for an `f64`.
    pub bits: [u64; 2],
}

/// What a comparison found. It prints as one line.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Comparison {
    /// How many values were compared. A complex element has two.
    pub value_count: usize,
    /// How many of them failed.
    pub mismatch_count: usize,
    /// The first with the largest error.
    pub worst: Option<Mismatch>,
    /// The first five.
    pub samples: Vec<Mismatch>,
}

/// Compares the arrays of `shape` at the start of two raw buffers in one place, and blocks until
/// `after` has succeeded and that is done. Only the values that it quotes come to the host.
///
/// `|a - b| / (max(|a|, |b|) + 1)` may not exceed the tolerance, for integers too. Two NaNs are equal.
/// Below f32, an infinity counts as 65504. `None` asks for equal bits.
pub fn compare(
    actual: &RawBuffer,
    expected: &RawBuffer,
    shape: &Shape,
    tolerance: Option<f64>,
    after: &[Event],
) -> Result<Comparison> {
    let shape = shape.to_buffer_shape()?;
    let comparator = Comparator::new(actual, expected, shape.expect_array()?, tolerance)?;
    let value_count = comparator.value_count;
    let all = comparator.run(0..value_count, after)?;
    Event::join(&[actual, expected].map(RawBuffer::check_guards)).wait()?;
    let Some(all) = all else {
        return Ok(Comparison { value_count, ..Comparison::default() });
    };
    let (mut samples, mut last) = (vec![comparator.describe(all.first)?], all.first);
    while samples.len() < all.count.min(SAMPLES) {
        let Some(index) = comparator.first_from(last + 1)? else { break };
        samples.push(comparator.describe(index)?);
        last = index;
    }
    let worst = Some(comparator.describe(all.worst)?);
    Ok(Comparison { value_count, mismatch_count: all.count, worst, samples })
}

struct Comparator {
    buffers: [RawBuffer; 2],
    criterion: Rule,
    value_count: usize,
    values_per_element: usize,
}

impl Comparator {
    fn new(
        actual: &RawBuffer,
        expected: &RawBuffer,
        array: &ArrayShape,
        tolerance: Option<f64>,
    ) -> Result<Comparator> {
        let (here, there) = (actual.space(), expected.space());
        ensure!(
            here.place() == there.place(),
            InvalidArgument,
            "cannot compare a buffer in {here} with one in {there}"
        );
        ensure!(
            !array.is_dynamic() && array.padded_element_count()? == array.element_count()?,
            InvalidArgument,
            "cannot compare {array}: it is dynamic or padded, so not all of its bytes are values"
        );
        let limit = tolerance.unwrap_or(0.0);
        ensure!(
            limit.is_finite() && limit >= 0.0,
            InvalidArgument,
            "the tolerance must be finite and not negative, but is {limit}"
        );
        let scalar = Scalar::of(array.element_type);
        let (size, values_per_element) =
            (array.data_size()?, array.element_type.bits() / scalar.bits);
        Ok(Comparator {
            buffers: [actual.holding(array, size)?, expected.holding(array, size)?],
            criterion: Rule::new(scalar, array.element_bits() / values_per_element, tolerance),
            value_count: array.element_count()? * values_per_element,
            values_per_element,
        })
    }

    fn run(&self, indices: Range<usize>, after: &[Event]) -> Result<Option<Mismatches>> {
        let (criterion, space) = (self.criterion, self.buffers[0].space());
        let (buffers, held) =
            (self.buffers.clone(), Held::of(self.buffers.iter().map(|raw| &raw.memory)));
        let found = Pending::start(|found| {
            let build = move || {
                let [a, b] = buffers.each_ref().map(RawBuffer::allocated_address);
                Ok(Work::Compare { pair: ArrayPair { a, b, criterion, indices }, found })
            };
            // SAFETY: the indices lie in both buffers, which are held and in the space's place.
            unsafe { schedule(Mover::of(space), held, after, build) }
        });
        found.wait(None).copied()
    }

    fn first_from(&self, mut start: usize) -> Result<Option<usize>> {
        let mut window = FIRST_WINDOW;
        while start < self.value_count {
            if let Some(found) = self.run(start..self.value_count.min(start + window), &[])? {
                return Ok(Some(found.first));
            }
            (start, window) = (start + window, 2 * window);
        }
        Ok(None)
    }

    fn describe(&self, index: usize) -> Result<Mismatch> {
        let (criterion, scalar) = (self.criterion, self.criterion.scalar);
        let (bytes, mut pair) = (criterion.bytes_of(&(index..index + 1)), [[0; 8]; 2]);
        for (buffer, copy) in self.buffers.iter().zip(&mut pair) {
            buffer.read(bytes.start, &mut copy[..bytes.len()])?;
        }
        let within = index - bytes.start * 8 / criterion.stride;
        let bits = pair.map(|copy| criterion.load(&copy, within));
        let [actual, expected] = bits.map(|code| scalar.value(code));
        let error = criterion
            .compare(&pair[0], &pair[1], within..within + 1)
            .map_or(0.0, |found| found.worst_error);
        Ok(Mismatch { index: index / self.values_per_element, actual, expected, error, bits })
    }
}

impl fmt::Display for Mismatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Mismatch { index, actual, expected, bits: [a, b], .. } = self;
        // The shortest digits of an f32 are far fewer than those of the f64 with its value.
        let short = |value: f64| {
            if f64::from(value as f32) == value {
                format!("{:?}", value as f32)
            } else {
                format!("{value:?}")
            }
        };
        match (short(*actual), short(*expected)) {
            (actual, expected) if actual == expected => {
                write!(f, "element {index} has the bits {a:#x}, not {b:#x}")
            }
            (actual, expected) => write!(f, "element {index} is {actual}, not {expected}"),
        }
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Comparison { value_count, mismatch_count, worst, samples } = self;
        let Some(worst) = worst else { return write!(f, "all {value_count} values match") };
        let first: Vec<String> = samples.iter().map(Mismatch::to_string).collect();
        write!(
            f,
            "{mismatch_count} of {value_count} values differ. Worst: {worst} (relative error {}). First: {}",
            worst.error,
            first.join("; ")
        )
    }
}
