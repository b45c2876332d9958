//! The `cvt` instruction.

use crate::registers::{Function, each};
use crate::types::{Kind, Type};

/// `form` is what follows `cvt`, as in `["rzi", "s32", "f32"]`.
pub fn function(form: &[&str]) -> Option<Function> {
    let [modifiers @ .., to, from] = form else { return None };
    let (to, from) = (Type::named(to)?, Type::named(from)?);
    let round = match modifiers {
        [] | ["rn"] => |value| value,
        ["sat"] if to.kind != Kind::Float => |value| value,
        ["rni"] => f64::round_ties_even,
        ["rzi"] => f64::trunc,
        ["rmi"] => f64::floor,
        ["rpi"] => f64::ceil,
        _ => return None,
    };
    Some(match (from.kind, to.kind, to.bits) {
        (Kind::Float, ..) if from.bits == 32 => {
            each(move |[a]| from_float(round(f32::from_bits(a as u32).into()), from, to))
        }
        (Kind::Float, ..) => each(move |[a]| from_float(round(f64::from_bits(a)), from, to)),
        (_, Kind::Float, 32) => each(move |[a]| (from.value(a) as f32).to_bits().into()),
        (_, Kind::Float, _) => each(move |[a]| (from.value(a) as f64).to_bits()),
        _ if modifiers == ["sat"] => each(move |[a]| clamp(from.value(a), to)),
        _ => each(move |[a]| to.extend(from.extend(a))),
    })
}

fn from_float(value: f64, from: Type, to: Type) -> u64 {
    match (to.kind, to.bits) {
        (Kind::Float, 32) => (value as f32).to_bits().into(),
        (Kind::Float, _) => value.to_bits(),
        // A NaN becomes zero only where neither side has 64 bits.
        (_, bits) if value.is_nan() && bits.max(from.bits) == 64 => 1 << (bits - 1),
        _ => clamp(value as i128, to),
    }
}

fn clamp(value: i128, to: Type) -> u64 {
    let least = if to.kind == Kind::Signed { -1 << (to.bits - 1) } else { 0 };
    value.clamp(least, least + (1 << to.bits) - 1) as u64
}
