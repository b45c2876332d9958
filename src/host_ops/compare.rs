//! Compares two arrays of scalars by XLA's rules. `kernels/compare.cu` does the same, bit for bit.

use std::ops::Range;

use super::numbers::{Encoding, Scalar};

/// XLA reads an infinity of any type narrower than f32 as this, the largest f16.
const NARROW_INFINITY: f32 = 65504.0;
/// Runs of this many scalars are skipped if their bytes are equal.
const RUN: usize = 256;

/// What to compare, and how closely.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Criterion {
    /// The type of both arrays' scalars.
    pub scalar: Scalar,
    /// The largest `|a - b| / (max(|a|, |b|) + 1)` that passes. `None` asks for equal bits.
    pub tolerance: Option<f32>,
}

/// The scalars that failed, by index.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Mismatches {
    /// How many there are, which is at least one.
    pub count: usize,
    /// The lowest index.
    pub first: usize,
    /// The lowest index of those with the largest error.
    pub worst: usize,
    /// That error. It is infinite where it would be NaN.
    pub worst_error: f32,
}

impl Mismatches {
    /// Adds these to those of the whole.
    pub fn add_to(self, whole: &mut Option<Mismatches>) {
        let whole = whole.get_or_insert(Mismatches { count: 0, ..self });
        whole.count += self.count;
        whole.first = whole.first.min(self.first);
        if (self.worst_error, whole.worst) > (whole.worst_error, self.worst) {
            (whole.worst, whole.worst_error) = (self.worst, self.worst_error);
        }
    }
}

impl Criterion {
    /// The bytes that hold the scalars at `indices`.
    pub fn bytes_of(self, indices: &Range<usize>) -> Range<usize> {
        indices.start * self.scalar.bits / 8..(indices.end * self.scalar.bits).div_ceil(8)
    }

    /// What the comparison takes each code of a type of up to 8 bits for.
    pub fn narrow_values(self) -> [f32; 256] {
        std::array::from_fn(
            |code| if self.scalar.bits <= 8 { self.as_f32(code as u64) } else { 0.0 },
        )
    }

    /// Compares the scalars at `indices` of two arrays in device form.
    pub fn compare(self, a: &[u8], b: &[u8], indices: Range<usize>) -> Option<Mismatches> {
        let mut found = None;
        for start in indices.clone().step_by(RUN) {
            let run = start..indices.end.min(start + RUN);
            if a[self.bytes_of(&run)] == b[self.bytes_of(&run)] {
                continue;
            }
            for index in run {
                if let Some(worst_error) =
                    self.failure(self.scalar.load(a, index), self.scalar.load(b, index))
                {
                    Mismatches { count: 1, first: index, worst: index, worst_error }
                        .add_to(&mut found);
                }
            }
        }
        found
    }

    /// The error between two codes, if they fail.
    #[inline]
    fn failure(self, a: u64, b: u64) -> Option<f32> {
        macro_rules! relative_error {
            ($a:expr, $b:expr) => {
                match ($a, $b) {
                    (a, b) if a == b || a.is_nan() && b.is_nan() => 0.0,
                    (a, b) => (a - b).abs() / (a.abs().max(b.abs()) + 1.0),
                }
            };
        }
        let error = match self.scalar {
            _ if a == b => return None,
            Scalar { bits: 64, encoding: Encoding::Float(_) } => {
                relative_error!(f64::from_bits(a), f64::from_bits(b)) as f32
            }
            _ => relative_error!(self.as_f32(a), self.as_f32(b)),
        };
        let error = if error.is_nan() { f32::INFINITY } else { error };
        self.tolerance.is_none_or(|tolerance| error > tolerance).then_some(error)
    }

    #[inline]
    fn as_f32(self, code: u64) -> f32 {
        match self.scalar.encoding {
            Encoding::Signed => self.scalar.sign_extended(code) as f32,
            Encoding::Unsigned => code as f32,
            Encoding::Float(_) if self.scalar.bits == 32 => f32::from_bits(code as u32),
            Encoding::Float(_) => match self.scalar.value(code) as f32 {
                value if value.is_infinite() => NARROW_INFINITY.copysign(value),
                value => value,
            },
        }
    }
}
