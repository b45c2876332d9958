//! The two ways for a call to fail: with a plain result, or by breaking a rule.

use cudarc::driver::sys::CUresult;

pub struct Failure {
    pub code: u32,
    /// What the program did wrong, unless a correct one may get this result too.
    pub rule: Option<String>,
}

pub type Outcome<T = ()> = Result<T, Failure>;

impl From<u32> for Failure {
    fn from(code: u32) -> Failure {
        Failure { code, rule: None }
    }
}

impl From<CUresult> for Failure {
    fn from(code: CUresult) -> Failure {
        Failure::from(code as u32)
    }
}

/// A broken rule, with the result that the call gives if violations are being collected.
/// Where none is named, that is `CUDA_ERROR_INVALID_VALUE`.
macro_rules! broken {
    ($code:ident, $($rule:tt)+) => {
        $crate::failure::Failure {
            code: cudarc::driver::sys::CUresult::$code as u32,
            rule: Some(format!($($rule)+)),
        }
    };
    ($($rule:tt)+) => {
        $crate::failure::broken!(CUDA_ERROR_INVALID_VALUE, $($rule)+)
    };
}

macro_rules! require {
    ($holds:expr, $($failure:tt)+) => {
        if !$holds {
            return Err($crate::failure::broken!($($failure)+));
        }
    };
}

pub(crate) use {broken, require};

/// For a result that a correct program may get too.
pub fn fail_if(fails: bool, code: CUresult) -> Outcome {
    if fails { Err(code.into()) } else { Ok(()) }
}

/// Ends the process. This avoids Rust's lock on stderr, which a forked child may find held.
pub fn die(message: &str) -> ! {
    let text = format!("fake CUDA driver: {message}\n");
    // SAFETY: the pointer and length are those of `text`.
    unsafe { libc::write(libc::STDERR_FILENO, text.as_ptr().cast(), text.len()) };
    std::process::abort()
}
