//! XLA's seeded initial values: one fixed table for each type, repeated over the buffer.

use rand_mt::Mt;

use crate::buffer::{Batch, RawBuffer};
use crate::error::Result;
use crate::event::Event;
use crate::host_ops::{Encoding, Scalar};
use crate::shape::Shape;

/// The table's length, a prime.
const PERIOD: usize = 10_069;
/// The host writes this many bytes: a whole number of tables of any type, and of 16-byte words.
const SEED_BYTES: usize = 16 * PERIOD;
/// The device repeats them in pieces of this size, which on CUDA go to the gather kernel.
const PIECE_BYTES: usize = 16 << 10;

/// A position in the tables. Buffers that are filled one after another get different values.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct InitialValues {
    cursor: usize,
}

impl InitialValues {
    /// Starts at `cursor`, which is taken modulo the table's length of 10,069.
    pub fn at(cursor: usize) -> InitialValues {
        InitialValues { cursor: cursor % PERIOD }
    }

    /// The position of the next value.
    pub fn cursor(&self) -> usize {
        self.cursor
    }

    /// Fills the array of `shape` at the start of `raw`, in device order, once `after` has succeeded.
    ///
    /// Wide floats lie in [0, 1), f16 and the narrower floats in [0, 0.1), and integers are 0 or 1.
    pub fn fill(&mut self, raw: &RawBuffer, shape: &Shape, after: &[Event]) -> Result<Event> {
        let shape = shape.to_buffer_shape()?;
        let array = shape.expect_array()?;
        let (scalar, size) = (Scalar::of(array.element_type), array.data_size()?);
        let raw = raw.holding(array, size)?;
        let parts = array.element_type.bits() / scalar.bits;
        let (count, bits) = (array.padded_element_count()? * parts, array.element_bits() / parts);

        let table = table(scalar);
        let codes = table.iter().copied().cycle().skip(self.cursor);
        let seed = to_bytes(codes.take(count.min(SEED_BYTES * 8 / bits)), bits);
        let last_byte = (count * bits % 8 != 0)
            .then(|| seed[(size - 1) % SEED_BYTES] & ((1 << (count * bits % 8)) - 1));
        let repeats = repeats(&raw)?;
        // SAFETY: each step waits for the one before it, and the caller orders other uses.
        let mut filled = unsafe { repeats.submit(&[raw.write_async(0, seed, after)?]) };
        if let Some(byte) = last_byte {
            // SAFETY: each step waits for the one before it, and the caller orders other uses.
            filled = unsafe { raw.write_async(size - 1, vec![byte], &[filled]) }?;
        }
        self.cursor = (self.cursor + count) % PERIOD;
        Ok(filled)
    }
}

/// Copies the seed over the rest of `raw`. A batch merges neighbouring entries, and this order
/// keeps them apart, so that each stays small enough for the gather kernel.
fn repeats(raw: &RawBuffer) -> Result<Batch> {
    let mut batch = Batch::new();
    for from in (0..SEED_BYTES).step_by(PIECE_BYTES) {
        for to in (SEED_BYTES + from..raw.len()).step_by(SEED_BYTES) {
            let len = PIECE_BYTES.min(SEED_BYTES - from).min(raw.len() - to);
            batch.push(raw.at(from), raw.at(to), len)?;
        }
    }
    Ok(batch)
}

/// The draws are those of libstdc++'s uniform distribution over a default Mersenne Twister.
fn table(scalar: Scalar) -> Vec<u64> {
    const WORD: f64 = 4_294_967_296.0;
    let mut words = Mt::new_unseeded();
    let mut code = || {
        let word = words.next_u32();
        let draw = (word as f32 / WORD as f32).min(1.0f32.next_down());
        match scalar.encoding {
            Encoding::Signed | Encoding::Unsigned => (draw + 0.5) as u64,
            Encoding::Float(_) if scalar.bits == 64 => {
                let wide = (f64::from(word) + f64::from(words.next_u32()) * WORD) / (WORD * WORD);
                wide.min(1.0f64.next_down()).to_bits()
            }
            // With no more range than f16, sums of larger values would soon overflow.
            Encoding::Float(format) if format.exponent_bits() <= 5 => {
                format.nearest_code((draw * 0.1).into())
            }
            Encoding::Float(format) => format.nearest_code(draw.into()),
        }
    };
    (0..PERIOD).map(|_| code()).collect()
}

fn to_bytes(codes: impl Iterator<Item = u64>, bits: usize) -> Vec<u8> {
    let mut bytes: Vec<u8> = Vec::new();
    for (index, code) in codes.enumerate() {
        match (index * bits % 8, bytes.last_mut()) {
            (shift @ 1.., Some(last)) => *last |= (code << shift) as u8,
            _ => bytes.extend(&code.to_le_bytes()[..bits.div_ceil(8)]),
        }
    }
    bytes
}
