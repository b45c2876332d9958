//! The options of a client, from code, from name-value pairs and from the environment.

use std::fmt;
use std::ops::RangeInclusive;

use crate::backend::BackendKind;
use crate::error::{Result, error};
use crate::os::env;

const MAX_DEVICES: usize = 4096;
const MAX_FEED_CAPACITY: usize = 1 << 20;

/// How to build a client. Each field is also the name of an option.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct ClientOptions {
    /// The back end.
    pub backend: BackendKind,
    /// How many devices the CPU back end presents.
    pub device_count: usize,
    /// The most freed memory that a pool keeps for reuse. By default an eighth of the memory that
    /// the pool draws on, up to 2 GiB.
    pub pool_cache_bytes: Option<usize>,
    /// How many values each infeed and outfeed holds.
    pub feed_capacity: usize,
}

impl Default for ClientOptions {
    fn default() -> ClientOptions {
        ClientOptions {
            backend: BackendKind::Cpu,
            device_count: 1,
            pool_cache_bytes: None,
            feed_capacity: 8,
        }
    }
}

/// The value of an option, typed as in PJRT. Numbers and flags may also come as text.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum OptionValue<'a> {
    /// A string.
    Text(&'a str),
    /// An integer.
    Integer(i64),
    /// A list of integers.
    Integers(&'a [i64]),
    /// A floating-point number.
    Float(f32),
    /// A flag.
    Flag(bool),
}

type Setter = fn(&mut ClientOptions, OptionValue<'_>) -> std::result::Result<(), Valid>;

/// What a refused value should have been.
struct Valid(String);

const OPTIONS: &[(&str, Setter)] = &[
    ("backend", |options, value| {
        value.choice(BackendKind::ALL, BackendKind::name).map(|kind| options.backend = kind)
    }),
    ("device_count", |options, value| {
        value.integer(1..=MAX_DEVICES).map(|count| options.device_count = count)
    }),
    ("pool_cache_bytes", |options, value| {
        value.bytes().map(|bytes| options.pool_cache_bytes = Some(bytes))
    }),
    ("feed_capacity", |options, value| {
        value.integer(1..=MAX_FEED_CAPACITY).map(|count| options.feed_capacity = count)
    }),
];

impl ClientOptions {
    /// The options in `explicit`, and for the rest `RAWBUF_<NAME>` or the default.
    ///
    /// Unknown names are ignored, because JAX gives every plugin the options of all.
    pub fn from_pairs(explicit: &[(&str, OptionValue<'_>)]) -> Result<ClientOptions> {
        let mut options = ClientOptions::default();
        for &(name, set) in OPTIONS {
            let variable = format!("RAWBUF_{}", name.to_uppercase());
            let from_env = env::var(&variable);
            let given = explicit.iter().rfind(|(given, _)| env::clean(given) == name);
            let (origin, value) = match (given, &from_env) {
                (Some(&(_, value)), _) => (format!("the option {name}"), value),
                (None, Some(text)) => (variable, OptionValue::Text(text)),
                (None, None) => continue,
            };
            set(&mut options, value).map_err(|Valid(valid)| {
                error!(InvalidArgument, "{origin} is {value}; valid values are {valid}")
            })?;
        }
        Ok(options)
    }

    /// The defaults, overridden by the environment.
    pub fn from_env() -> Result<ClientOptions> {
        ClientOptions::from_pairs(&[])
    }

    /// Refuses fields that were set in code to values that no option could give.
    pub(super) fn validate(&self) -> Result {
        for (name, value, limit) in [
            ("device_count", self.device_count, MAX_DEVICES),
            ("feed_capacity", self.feed_capacity, MAX_FEED_CAPACITY),
        ] {
            if !(1..=limit).contains(&value) {
                return Err(error!(
                    InvalidArgument,
                    "the option {name} is {value}; valid values are 1 to {limit}"
                ));
            }
        }
        Ok(())
    }
}

impl OptionValue<'_> {
    fn choice<T: Copy>(
        self,
        choices: &[T],
        name: fn(T) -> &'static str,
    ) -> std::result::Result<T, Valid> {
        let matches = |&choice: &T| matches!(self, Self::Text(text) if env::clean(text).eq_ignore_ascii_case(name(choice)));
        let names = || choices.iter().map(|&choice| name(choice)).collect::<Vec<_>>().join(", ");
        choices.iter().copied().find(matches).ok_or_else(|| Valid(names()))
    }

    fn integer(self, valid: RangeInclusive<usize>) -> std::result::Result<usize, Valid> {
        let number = match self {
            Self::Integer(number) => usize::try_from(number).ok(),
            Self::Text(text) => env::clean(text).parse().ok(),
            _ => None,
        };
        number
            .filter(|number| valid.contains(number))
            .ok_or_else(|| Valid(format!("{} to {}", valid.start(), valid.end())))
    }

    fn bytes(self) -> std::result::Result<usize, Valid> {
        self.integer(0..=i64::MAX as usize)
            .map_err(|_| Valid("whole numbers of bytes, from 0".to_owned()))
    }
}

impl fmt::Display for OptionValue<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(text) => write!(f, "{text:?}"),
            Self::Integer(number) => number.fmt(f),
            Self::Integers(numbers) => write!(f, "{numbers:?}"),
            Self::Float(number) => write!(f, "{number:?}"),
            Self::Flag(flag) => flag.fmt(f),
        }
    }
}
