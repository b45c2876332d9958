//! What the floating-point instructions compute. Only rounding to nearest is supported.

use std::cmp::Ordering::{self, Equal, Greater, Less};

use crate::registers::{Function, each};
use crate::types::Type;

/// `form` is the opcode without its type, as in `["div", "rn"]`.
pub fn function(form: &[&str], ty: Type) -> Option<Function> {
    let table = if ty.bits == 32 { Float::<32>::function } else { Float::<64>::function };
    table(form.strip_suffix(&["rn"]).unwrap_or(form))
}

/// Both widths compute in `f64`. It has over twice the digits of `f32`, so rounding twice gives the
/// same result as rounding once.
struct Float<const BITS: u32>;

impl<const BITS: u32> Float<BITS> {
    fn function(form: &[&str]) -> Option<Function> {
        Some(match form {
            ["add"] => each(|[a, b]| Self::put(Self::get(a) + Self::get(b))),
            ["sub"] => each(|[a, b]| Self::put(Self::get(a) - Self::get(b))),
            ["mul"] => each(|[a, b]| Self::put(Self::get(a) * Self::get(b))),
            ["div"] => each(|[a, b]| Self::put(Self::get(a) / Self::get(b))),
            ["abs"] => each(|[a]| a & !(1 << (BITS - 1))),
            ["neg"] => each(|[a]| a ^ 1 << (BITS - 1)),
            ["min"] => each(|[a, b]| Self::extreme(a, b, Less)),
            ["max"] => each(|[a, b]| Self::extreme(a, b, Greater)),
            ["setp", relation] => Self::comparison(relation)?,
            _ => return None,
        })
    }

    /// The relations that end in `u` also hold when either side is a NaN.
    fn comparison(relation: &str) -> Option<Function> {
        let (ordered, if_nan) =
            relation.strip_suffix('u').map_or((relation, false), |it| (it, true));
        let (holds, if_nan): (&[Ordering], _) = match ordered {
            "eq" => (&[Equal], if_nan),
            "ne" => (&[Less, Greater], if_nan),
            "lt" => (&[Less], if_nan),
            "le" => (&[Less, Equal], if_nan),
            "gt" => (&[Greater], if_nan),
            "ge" => (&[Greater, Equal], if_nan),
            "num" if !if_nan => (&[Less, Equal, Greater], false),
            "nan" if !if_nan => (&[], true),
            _ => return None,
        };
        Some(each(move |[a, b]| {
            let order = Self::get(a).partial_cmp(&Self::get(b));
            order.map_or(if_nan, |order| holds.contains(&order)).into()
        }))
    }

    /// A NaN loses to any number, and -0 is less than +0.
    fn extreme(a: u64, b: u64, wanted: Ordering) -> u64 {
        let a_wins = !Self::get(a).is_nan() && Self::get(a).total_cmp(&Self::get(b)) == wanted;
        if a_wins || Self::get(b).is_nan() { a } else { b }
    }

    fn get(slot: u64) -> f64 {
        if BITS == 32 { f32::from_bits(slot as u32).into() } else { f64::from_bits(slot) }
    }

    fn put(value: f64) -> u64 {
        if BITS == 32 { (value as f32).to_bits().into() } else { value.to_bits() }
    }
}
