//! The error of a launch.

use std::fmt;

/// Why a kernel stopped.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fault {
    /// An access fell outside the memory that the kernel may use.
    IllegalAddress(u64),
    /// An address was not a multiple of the full width of its access.
    MisalignedAddress(u64),
    /// Any other broken rule, in words.
    Other(String),
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::IllegalAddress(address) => write!(f, "illegal address {address:#x}"),
            Self::MisalignedAddress(address) => write!(f, "misaligned address {address:#x}"),
            Self::Other(message) => f.write_str(message),
        }
    }
}

impl std::error::Error for Fault {}
