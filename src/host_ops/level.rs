//! Chooses the instruction set at run time.

use std::sync::atomic::{AtomicU8, Ordering};

use once_cell::race::OnceBox;

use crate::error::{Result, error};
use crate::os::env;

/// A family of vector instructions, ordered from the slowest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SimdLevel {
    /// One element at a time: the reference for the other levels.
    Scalar,
    /// 16-byte vectors: SSE2 on x86-64 and NEON on AArch64.
    Portable,
    /// 32-byte vectors.
    Avx2,
    /// 64-byte vectors, with the F and BW extensions.
    Avx512,
}

const LEVELS: [SimdLevel; 4] =
    [SimdLevel::Scalar, SimdLevel::Portable, SimdLevel::Avx2, SimdLevel::Avx512];

impl SimdLevel {
    /// The name that `RAWBUF_SIMD` takes.
    pub fn name(self) -> &'static str {
        match self {
            SimdLevel::Scalar => "scalar",
            SimdLevel::Portable => "portable",
            SimdLevel::Avx2 => "avx2",
            SimdLevel::Avx512 => "avx512",
        }
    }

    /// The levels that this CPU runs, from the slowest.
    #[cfg(feature = "internals")]
    pub fn supported() -> &'static [SimdLevel] {
        &LEVELS[..=SimdLevel::best() as usize]
    }

    fn best() -> SimdLevel {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2") {
            let wide = is_x86_feature_detected!("avx512f") && is_x86_feature_detected!("avx512bw");
            return if wide { SimdLevel::Avx512 } else { SimdLevel::Avx2 };
        }
        SimdLevel::Portable
    }

    /// The level that kernels use: [`simd_level`], or the best one if the setting is bad.
    #[inline]
    pub fn active() -> SimdLevel {
        static ACTIVE: AtomicU8 = AtomicU8::new(u8::MAX);
        LEVELS.get(usize::from(ACTIVE.load(Ordering::Relaxed))).copied().unwrap_or_else(|| {
            let level = simd_level().unwrap_or(SimdLevel::best());
            ACTIVE.store(level as u8, Ordering::Relaxed);
            level
        })
    }
}

/// The best level that this CPU runs, capped by `RAWBUF_SIMD`, which is read once.
pub fn simd_level() -> Result<SimdLevel> {
    // Racing to initialise needs no lock, which a fork could leave held.
    static CHOSEN: OnceBox<Result<SimdLevel>> = OnceBox::new();
    let choose = || {
        parse_cap(&env::var("RAWBUF_SIMD").unwrap_or_default())
            .map(|cap| cap.min(SimdLevel::best()))
    };
    CHOSEN.get_or_init(|| Box::new(choose())).clone()
}

fn parse_cap(setting: &str) -> Result<SimdLevel> {
    let word = env::clean(setting);
    match word.to_ascii_lowercase().as_str() {
        "scalar" => Ok(SimdLevel::Scalar),
        "portable" | "sse2" | "neon" => Ok(SimdLevel::Portable),
        "avx2" => Ok(SimdLevel::Avx2),
        "avx512" | "" => Ok(SimdLevel::Avx512),
        _ => Err(error!(
            InvalidArgument,
            "RAWBUF_SIMD is {word:?}; the valid values are scalar, portable, sse2, neon, avx2 and avx512"
        )),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::error::Code;

    #[test]
    fn every_name_reads_back_in_any_case_and_spacing() {
        for level in LEVELS {
            assert_eq!(parse_cap(level.name()), Ok(level));
            let pasted = format!("\u{feff} {}\r\n", level.name().to_uppercase());
            assert_eq!(parse_cap(&pasted), Ok(level));
        }
        assert_eq!(parse_cap("sse2"), Ok(SimdLevel::Portable));
        assert_eq!(parse_cap("Neon"), Ok(SimdLevel::Portable));
        assert_eq!(parse_cap(" "), Ok(SimdLevel::Avx512));
    }

    #[test]
    fn a_bad_value_lists_the_valid_ones() {
        let error = parse_cap("avx3").unwrap_err();
        assert_eq!(error.code(), Code::InvalidArgument);
        for part in ["\"avx3\"", "avx2 and avx512"] {
            assert!(error.message().contains(part), "{error}");
        }
    }
}
