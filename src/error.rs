//! Status codes and the error type that every layer returns.

use std::collections::VecDeque;
use std::fmt;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Arc;

/// The result of every fallible operation.
pub type Result<T = ()> = std::result::Result<T, Error>;

macro_rules! codes {
    ($($(#[$doc:meta])* $variant:ident = $number:literal, $name:literal;)*) => {
        /// A status code, numbered as in PJRT, Abseil and gRPC.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[repr(i32)]
        pub enum Code {
            $($(#[$doc])* $variant = $number,)*
        }

        impl Code {
            /// The code with this number. Zero, which means success, has none.
            pub fn from_number(number: i32) -> Option<Code> {
                match number {
                    $($number => Some(Code::$variant),)*
                    _ => None,
                }
            }

            /// The customary name, such as `INVALID_ARGUMENT`.
            pub fn name(self) -> &'static str {
                match self {
                    $(Code::$variant => $name,)*
                }
            }
        }
    };
}

codes! {
    /// The work was abandoned before it ran.
    Cancelled = 1, "CANCELLED";
    /// Another runtime failed and gave no known code.
    Unknown = 2, "UNKNOWN";
    /// An argument is wrong, whatever the state of the system.
    InvalidArgument = 3, "INVALID_ARGUMENT";
    /// A wait timed out.
    DeadlineExceeded = 4, "DEADLINE_EXCEEDED";
    /// The thing named does not exist.
    NotFound = 5, "NOT_FOUND";
    /// The thing named exists already.
    AlreadyExists = 6, "ALREADY_EXISTS";
    /// The caller may not do this.
    PermissionDenied = 7, "PERMISSION_DENIED";
    /// Memory, threads or another resource ran out.
    ResourceExhausted = 8, "RESOURCE_EXHAUSTED";
    /// The object is in the wrong state for the call.
    FailedPrecondition = 9, "FAILED_PRECONDITION";
    /// The work was interrupted by a concurrent change.
    Aborted = 10, "ABORTED";
    /// A position lies past the end.
    OutOfRange = 11, "OUT_OF_RANGE";
    /// The operation is not supported.
    Unimplemented = 12, "UNIMPLEMENTED";
    /// An invariant broke, in this library or in a driver.
    Internal = 13, "INTERNAL";
    /// A driver, device or peer cannot be reached.
    Unavailable = 14, "UNAVAILABLE";
    /// Memory or stored data was damaged.
    DataLoss = 15, "DATA_LOSS";
    /// The caller is not identified.
    Unauthenticated = 16, "UNAUTHENTICATED";
}

/// A status code and a message that names the values at fault. Cloning is cheap.
#[derive(Clone, PartialEq, Eq)]
pub struct Error(Arc<Details>);

#[derive(Clone, PartialEq, Eq)]
struct Details {
    code: Code,
    message: String,
    payloads: Vec<(String, Vec<u8>)>,
    is_panic: bool,
}

impl Error {
    /// Creates an error.
    #[cold]
    pub fn new(code: Code, message: impl Into<String>) -> Error {
        let message = message.into();
        Error(Arc::new(Details { code, message, payloads: Vec::new(), is_panic: false }))
    }

    /// The status code.
    pub fn code(&self) -> Code {
        self.0.code
    }

    /// What went wrong.
    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// The named values that another runtime attached to the error.
    pub fn payloads(&self) -> &[(String, Vec<u8>)] {
        &self.0.payloads
    }

    pub(crate) fn is_panic(&self) -> bool {
        self.0.is_panic
    }

    /// Attaches a named value, which travels with the error unchanged.
    pub fn with_payload(mut self, key: impl Into<String>, value: impl Into<Vec<u8>>) -> Error {
        Arc::make_mut(&mut self.0).payloads.push((key.into(), value.into()));
        self
    }

    /// Puts `context` before the message and keeps the code.
    #[cold]
    pub fn context(mut self, context: impl fmt::Display) -> Error {
        let details = Arc::make_mut(&mut self.0);
        details.message = format!("{}: {}", abridged(format_args!("{context}")), details.message);
        self
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.code().name(), self.message())
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}

impl From<std::collections::TryReserveError> for Error {
    fn from(cause: std::collections::TryReserveError) -> Error {
        Error::new(Code::ResourceExhausted, format!("no host memory for bookkeeping: {cause}"))
    }
}

/// The text without its middle if it is long: what it quotes, such as a shape, may take megabytes.
#[cold]
pub(crate) fn abridged(text: fmt::Arguments<'_>) -> String {
    let mut ends = Ends::default();
    let _ = fmt::write(&mut ends, text);
    let Ends { mut head, tail, has_gap } = ends;
    head.push_str(if has_gap { " ... " } else { "" });
    head.extend(tail);
    head
}

/// Keeps the start and the end of what is written to it, and never holds the rest.
#[derive(Default)]
struct Ends {
    head: String,
    tail: VecDeque<char>,
    has_gap: bool,
}

impl fmt::Write for Ends {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        const KEPT_AT_EACH_END: usize = 1000;
        for character in text.chars() {
            if self.head.len() < KEPT_AT_EACH_END {
                self.head.push(character);
                continue;
            }
            if self.tail.len() > KEPT_AT_EACH_END {
                self.tail.pop_front();
                self.has_gap = true;
            }
            self.tail.push_back(character);
        }
        Ok(())
    }
}

/// Builds an [`Error`] from a code's name and a format string.
macro_rules! error {
    ($code:ident, $($format:tt)+) => {
        $crate::error::Error::new($crate::error::Code::$code, $crate::error::abridged(format_args!($($format)+)))
    };
}

/// Returns an [`Error`] unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $code:ident, $($format:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::error::error!($code, $($format)+));
        }
    };
}

pub(crate) use {ensure, error};

/// Runs `body` and turns a panic into an `INTERNAL` error.
#[inline]
pub(crate) fn catch_panic<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    panic::catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|payload| Err(panicked(&*payload)))
}

/// Runs `body` where nobody can be told of a panic.
#[inline]
pub(crate) fn ignore_panic(body: impl FnOnce()) {
    let _ = panic::catch_unwind(AssertUnwindSafe(body));
}

#[cold]
fn panicked(payload: &(dyn std::any::Any + Send)) -> Error {
    let text = payload.downcast_ref::<String>().map(String::as_str);
    let text = text.or(payload.downcast_ref::<&str>().copied()).unwrap_or("no message");
    let mut error = error!(Internal, "rawbuf panicked: {text}");
    Arc::make_mut(&mut error.0).is_panic = true;
    error
}
