//! What the floating-point instructions compute. Only rounding to nearest is supported.

use std::cmp::Ordering::{self, Equal, Greater, Less};

use crate::instruction::Function;
use crate::types::Type;

/// `form` is the opcode without its type, as in `["div", "rn"]`.
pub fn function(form: &[&str], ty: Type, inputs: usize) -> Option<Function> {
    let table = if ty.bits == 32 { single::function } else { double::function };
    table(form.strip_suffix(&["rn"]).unwrap_or(form), inputs)
}

macro_rules! float_table {
    ($name:ident, $float:ty) => {
        mod $name {
            use super::*;

            fn get(slot: u64) -> $float {
                <$float>::from_bits(slot as _)
            }

            fn put(value: $float) -> u64 {
                value.to_bits().into()
            }

            fn order(a: u64, b: u64) -> Option<Ordering> {
                get(a).partial_cmp(&get(b))
            }

            /// A NaN loses to any number, and -0 is less than +0.
            fn extreme(a: u64, b: u64, wanted: Ordering) -> u64 {
                let a_wins = !get(a).is_nan() && get(a).total_cmp(&get(b)) == wanted;
                if a_wins || get(b).is_nan() { a } else { b }
            }

            pub fn function(form: &[&str], inputs: usize) -> Option<Function> {
                Some(match (form, inputs) {
                    (["add"], 2) => |a, b, _, _| put(get(a) + get(b)),
                    (["sub"], 2) => |a, b, _, _| put(get(a) - get(b)),
                    (["mul"], 2) => |a, b, _, _| put(get(a) * get(b)),
                    (["div"], 2) => |a, b, _, _| put(get(a) / get(b)),
                    (["fma"], 3) => |a, b, c, _| put(get(a).mul_add(get(b), get(c))),
                    (["rcp"], 1) => |a, _, _, _| put(get(a).recip()),
                    (["sqrt"], 1) => |a, _, _, _| put(get(a).sqrt()),
                    (["abs"], 1) => |a, _, _, _| put(get(a).abs()),
                    (["neg"], 1) => |a, _, _, _| put(-get(a)),
                    (["copysign"], 2) => |a, b, _, _| put(get(b).copysign(get(a))),
                    (["min"], 2) => |a, b, _, _| extreme(a, b, Less),
                    (["max"], 2) => |a, b, _, _| extreme(a, b, Greater),
                    (["testp", "finite"], 1) => |a, _, _, _| get(a).is_finite().into(),
                    (["testp", "infinite"], 1) => |a, _, _, _| get(a).is_infinite().into(),
                    (["testp", "notanumber"], 1) => |a, _, _, _| get(a).is_nan().into(),
                    (["setp", relation], 2) => comparison(relation)?,
                    _ => return None,
                })
            }

            /// The relations that end in `u` also hold when either side is a NaN.
            fn comparison(relation: &str) -> Option<Function> {
                Some(match relation {
                    "eq" => |a, b, _, _| order(a, b).is_some_and(Ordering::is_eq).into(),
                    "ne" => |a, b, _, _| order(a, b).is_some_and(Ordering::is_ne).into(),
                    "lt" => |a, b, _, _| order(a, b).is_some_and(Ordering::is_lt).into(),
                    "le" => |a, b, _, _| order(a, b).is_some_and(Ordering::is_le).into(),
                    "gt" => |a, b, _, _| order(a, b).is_some_and(Ordering::is_gt).into(),
                    "ge" => |a, b, _, _| order(a, b).is_some_and(Ordering::is_ge).into(),
                    "equ" => |a, b, _, _| order(a, b).is_none_or(Ordering::is_eq).into(),
                    "neu" => |a, b, _, _| (order(a, b) != Some(Equal)).into(),
                    "ltu" => |a, b, _, _| order(a, b).is_none_or(Ordering::is_lt).into(),
                    "leu" => |a, b, _, _| order(a, b).is_none_or(Ordering::is_le).into(),
                    "gtu" => |a, b, _, _| order(a, b).is_none_or(Ordering::is_gt).into(),
                    "geu" => |a, b, _, _| order(a, b).is_none_or(Ordering::is_ge).into(),
                    "num" => |a, b, _, _| order(a, b).is_some().into(),
                    "nan" => |a, b, _, _| order(a, b).is_none().into(),
                    _ => return None,
                })
            }
        }
    };
}

float_table!(single, f32);
float_table!(double, f64);
