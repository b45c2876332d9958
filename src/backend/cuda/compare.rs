//! Compares two device arrays with a kernel, and brings back only its findings.

use std::ops::Range;

use super::fill_and_scan::pieces;
use super::kernels::{CompareEntry, Reading};
use super::pipeline::Pipeline;
use crate::backend::ArrayPair;
use crate::error::Result;
use crate::host_ops::{Encoding, Mismatches, Scalar};

/// One launch and one wait.
///
/// # Safety
/// Both arrays stay valid until the job ends.
pub unsafe fn compare(pipeline: &mut Pipeline<'_>, pair: &ArrayPair) -> Result<Option<Mismatches>> {
    // Without kernels, it fails before it takes a slot.
    pipeline.engine.kernels()?;
    let ArrayPair { a, b, criterion, indices } = pair;
    pipeline.acquire()?;
    let narrow_values = pipeline.table(&criterion.narrow_values())?.cast::<f32>() as u64;
    let entry = |(_, piece): (usize, Range<usize>)| CompareEntry {
        a: a.value as u64,
        b: b.value as u64,
        narrow_values,
        start: (indices.start + piece.start) as u64,
        len: piece.len() as u32,
        bits: criterion.scalar.bits as u32,
        reading: reading(criterion.scalar),
        stride: criterion.stride as u32,
        tolerance: criterion.tolerance,
        count: 0,
        first: 0,
        worst: 0,
    };
    let entries: Vec<_> = pieces(std::iter::once(indices.len())).map(entry).collect();
    // SAFETY: as the caller promised, and the slot keeps the values until the wait ends.
    let results = unsafe { pipeline.launch_and_wait(&entries) }?;

    let mut found = None;
    for result in results.iter().filter(|result| result.count > 0) {
        let index = |offset: u32| result.start as usize + offset as usize;
        let (worst, worst_error) =
            (index(!(result.worst as u32)), f32::from_bits((result.worst >> 32) as u32));
        Mismatches { count: result.count as usize, first: index(result.first), worst, worst_error }
            .add_to(&mut found);
    }
    Ok(found)
}

fn reading(scalar: Scalar) -> Reading {
    match (scalar.encoding, scalar.bits) {
        (Encoding::Signed, _) => Reading::Signed,
        (Encoding::Unsigned, _) => Reading::Unsigned,
        (Encoding::Float(_), ..=8) => Reading::Narrow,
        (Encoding::Float(format), 16) if format.exponent_bits() == 5 => Reading::F16,
        (Encoding::Float(_), 16) => Reading::Bf16,
        (Encoding::Float(_), 32) => Reading::F32,
        (Encoding::Float(_), _) => Reading::F64,
    }
}
