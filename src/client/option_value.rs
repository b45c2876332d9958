//! The value of one option, and its conversions. Each refusal says what is valid.

use std::fmt;
use std::ops::RangeInclusive;
use std::time::Duration;

use crate::os::env;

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

/// A converted value, or else the valid values in words.
pub(super) type Converted<T> = Result<T, String>;

impl OptionValue<'_> {
    pub(super) fn choice<T: Copy>(
        self,
        choices: &[T],
        name: fn(T) -> &'static str,
    ) -> Converted<T> {
        let names = || choices.iter().map(|&choice| name(choice)).collect::<Vec<_>>().join(", ");
        choices.iter().copied().find(|&choice| self.is_word(name(choice))).ok_or_else(names)
    }

    pub(super) fn integer(self, valid: RangeInclusive<usize>) -> Converted<usize> {
        let number = match self {
            Self::Integer(number) => usize::try_from(number).ok(),
            Self::Text(text) => env::clean(text).parse().ok(),
            _ => None,
        };
        number
            .filter(|number| valid.contains(number))
            .ok_or_else(|| format!("{} to {}", valid.start(), valid.end()))
    }

    pub(super) fn count(self, least: usize) -> Converted<usize> {
        self.integer(least..=i32::MAX as usize)
    }

    pub(super) fn milliseconds(self) -> Converted<Duration> {
        self.count(0).map(|count| Duration::from_millis(count as u64))
    }

    pub(super) fn bytes(self) -> Converted<usize> {
        self.integer(0..=i64::MAX as usize).map_err(|_| "whole numbers of bytes, from 0".to_owned())
    }

    pub(super) fn fraction(self) -> Converted<f64> {
        let number = match self {
            Self::Float(number) => Some(f64::from(number)),
            Self::Integer(number) => Some(number as f64),
            Self::Text(text) => env::clean(text).parse().ok(),
            _ => None,
        };
        number
            .filter(|&number| 0.0 < number && number <= 1.0)
            .ok_or_else(|| "above 0 and up to 1".to_owned())
    }

    pub(super) fn flag(self) -> Converted<bool> {
        match self {
            Self::Flag(flag) => Ok(flag),
            _ if self.is_word("true") => Ok(true),
            _ if self.is_word("false") => Ok(false),
            _ => self
                .integer(0..=1)
                .map(|number| number == 1)
                .map_err(|_| "true, false, 1, 0".to_owned()),
        }
    }

    pub(super) fn parsed<T: std::str::FromStr>(self, valid: &str) -> Converted<T> {
        let parsed = if let Self::Text(text) = self { text.parse().ok() } else { None };
        parsed.ok_or_else(|| valid.to_owned())
    }

    fn is_word(self, word: &str) -> bool {
        matches!(self, Self::Text(text) if env::clean(text).eq_ignore_ascii_case(word))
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
