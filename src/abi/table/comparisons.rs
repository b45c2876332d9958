//! Slots for comparisons.

use super::convert::*;
use super::header::*;
use crate::abi::fence::c_string;
use crate::redzone::{self, Comparison, Mismatch};

/// XLA's `BufferComparator`. It blocks until `after` has succeeded and two arrays of `shape`
/// are compared. Both must be in host memory or on the same GPU, and are compared there. Two
/// values mismatch if |a - b| / (max(|a|, |b|) + 1) exceeds `tolerance` (XLA's is 0.1), or,
/// with `RAWBUF_EXACT`, if their bits differ. Mismatches do not make the call fail: see
/// `comparison_describe`. The caller owns `comparison`.
pub unsafe extern "C" fn raw_compare(
    actual: Option<&rawbuf_raw>,
    expected: Option<&rawbuf_raw>,
    shape: Option<&rawbuf_shape>,
    tolerance: f64,
    after: *const *mut rawbuf_event,
    after_count: usize,
    comparison: Option<&mut *mut rawbuf_comparison>,
) -> *mut rawbuf_error {
    give(comparison, "comparison", || {
        // SAFETY: the list follows the header's rules.
        let after = unsafe { events(after, after_count) }?;
        let tolerance = Some(tolerance).filter(|&limit| limit != RAWBUF_EXACT as f64);
        redzone::compare(&arg!(actual).0, &arg!(expected).0, &arg!(shape).shape, tolerance, &after)
    })
}

impl From<Comparison> for rawbuf_comparison {
    fn from(comparison: Comparison) -> rawbuf_comparison {
        let samples = comparison.samples.iter().copied().map(Into::into).collect();
        rawbuf_comparison { message: c_string(&comparison.to_string()), samples, comparison }
    }
}

impl From<Mismatch> for rawbuf_mismatch {
    fn from(Mismatch { index, actual, expected, error, .. }: Mismatch) -> rawbuf_mismatch {
        rawbuf_mismatch { index: index as i64, actual, expected, error: error.into() }
    }
}

/// Fills the caller's `info`, whose pointers are borrowed from the comparison.
pub unsafe extern "C" fn comparison_describe(
    comparison: Option<&rawbuf_comparison>,
    info: *mut rawbuf_comparison_info,
) -> *mut rawbuf_error {
    let describe = |struct_size| {
        let rawbuf_comparison { comparison, samples, message } = arg!(comparison);
        Ok(rawbuf_comparison_info {
            struct_size,
            value_count: comparison.value_count as i64,
            mismatch_count: comparison.mismatch_count as i64,
            worst: comparison.worst.map(Into::into).unwrap_or_default(),
            samples: samples.as_ptr(),
            sample_count: samples.len(),
            message: message.as_ptr(),
        })
    };
    // SAFETY: the struct follows the header's rules.
    fenced(|| unsafe { write_sized(info, "info", describe) })
}
