//! The `cvt` instruction.

use crate::types::{Kind, Type};

#[derive(Clone, Copy, Debug)]
pub struct Conversion {
    to: Type,
    from: Type,
    round: fn(f64) -> f64,
    saturate: bool,
}

impl Conversion {
    /// `form` is what follows `cvt`, as in `["rzi", "s32", "f32"]`.
    pub fn named(form: &[&str]) -> Option<Self> {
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
        Some(Self { to, from, round, saturate: modifiers == ["sat"] })
    }

    #[inline]
    pub fn apply(&self, slot: u64) -> u64 {
        if self.from.kind == Kind::Float {
            return self.apply_to_float(slot);
        }
        let value = self.from.value(slot);
        match (self.to.kind, self.to.bits) {
            (Kind::Float, 32) => (value as f32).to_bits().into(),
            (Kind::Float, _) => (value as f64).to_bits(),
            _ if self.saturate => self.clamp(value),
            _ => self.to.value(value as u64) as u64,
        }
    }

    fn apply_to_float(&self, slot: u64) -> u64 {
        let value = (self.round)(match self.from.bits {
            32 => f32::from_bits(slot as u32).into(),
            _ => f64::from_bits(slot),
        });
        match (self.to.kind, self.to.bits) {
            (Kind::Float, 32) => (value as f32).to_bits().into(),
            (Kind::Float, _) => value.to_bits(),
            // A NaN becomes zero only where neither side has 64 bits.
            (_, bits) if value.is_nan() && bits.max(self.from.bits) == 64 => 1 << (bits - 1),
            _ => self.clamp(value as i128),
        }
    }

    fn clamp(&self, value: i128) -> u64 {
        let least = if self.to.kind == Kind::Signed { -1 << (self.to.bits - 1) } else { 0 };
        value.clamp(least, least + (1 << self.to.bits) - 1) as u64
    }
}
