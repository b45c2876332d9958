//! What the integer and predicate instructions compute.

use crate::registers::{Function, each};
use crate::types::{Kind, Type};

/// `form` is the opcode without its type, as in `["mul", "hi"]`.
pub fn function(form: &[&str], ty: Type) -> Option<Function> {
    let table = match (ty.bits, ty.kind == Kind::Signed) {
        (1, _) => Integer::<1, false>::function,
        (16, false) => Integer::<16, false>::function,
        (16, true) => Integer::<16, true>::function,
        (32, false) => Integer::<32, false>::function,
        (32, true) => Integer::<32, true>::function,
        (64, false) => Integer::<64, false>::function,
        (64, true) => Integer::<64, true>::function,
        _ => return None,
    };
    table(form)
}

/// The type is a constant, so that each function compiles to a few machine instructions.
struct Integer<const BITS: u32, const SIGNED: bool>;

impl<const BITS: u32, const SIGNED: bool> Integer<BITS, SIGNED> {
    fn function(form: &[&str]) -> Option<Function> {
        match form {
            ["setp", relation] => Self::comparison(relation),
            _ => Self::arithmetic(form).or_else(|| Self::bitwise(form)),
        }
    }

    fn comparison(relation: &str) -> Option<Function> {
        Some(match relation {
            "eq" => each(|[a, b]| (Self::value(a) == Self::value(b)).into()),
            "ne" => each(|[a, b]| (Self::value(a) != Self::value(b)).into()),
            "lt" | "lo" => each(|[a, b]| (Self::value(a) < Self::value(b)).into()),
            "le" | "ls" => each(|[a, b]| (Self::value(a) <= Self::value(b)).into()),
            "gt" | "hi" => each(|[a, b]| (Self::value(a) > Self::value(b)).into()),
            "ge" | "hs" => each(|[a, b]| (Self::value(a) >= Self::value(b)).into()),
            _ => return None,
        })
    }

    fn arithmetic(form: &[&str]) -> Option<Function> {
        Some(match form {
            ["add"] => each(|[a, b]| a.wrapping_add(b)),
            ["sub"] => each(|[a, b]| a.wrapping_sub(b)),
            ["neg"] => each(|[a]| a.wrapping_neg()),
            ["abs"] => each(|[a]| Self::value(a).unsigned_abs() as u64),
            ["min"] => each(|[a, b]| Self::value(a).min(Self::value(b)) as u64),
            ["max"] => each(|[a, b]| Self::value(a).max(Self::value(b)) as u64),
            ["mul", "lo" | "wide"] => each(|[a, b]| Self::product(a, b) as u64),
            ["mul", "hi"] => each(|[a, b]| (Self::product(a, b) >> BITS) as u64),
            ["mad", "lo" | "wide"] => each(|[a, b, c]| c.wrapping_add(Self::product(a, b) as u64)),
            // PTX leaves the result of a division by zero open.
            ["div"] => {
                each(|[a, b]| Self::value(a).checked_div(Self::value(b)).unwrap_or(-1) as u64)
            }
            ["rem"] => {
                each(|[a, b]| Self::value(a).checked_rem(Self::value(b)).unwrap_or(-1) as u64)
            }
            // This exists only as an atomic update.
            ["cas"] => each(|[a, b, c]| if Self::bits(a) == Self::bits(b) { c } else { a }),
            _ => return None,
        })
    }

    fn bitwise(form: &[&str]) -> Option<Function> {
        Some(match form {
            ["and"] => each(|[a, b]| a & b),
            ["or"] => each(|[a, b]| a | b),
            ["xor"] => each(|[a, b]| a ^ b),
            ["not"] => each(|[a]| !a),
            ["shl"] => each(|[a, b]| a.unbounded_shl(b as u32)),
            ["shr"] => each(|[a, b]| (Self::value(a) >> BITS.min(b as u32)) as u64),
            ["shf", "l", "wrap"] => each(|[a, b, c]| joined(a, b) << (c & 31) >> 32),
            ["popc"] => each(|[a]| Self::bits(a).count_ones().into()),
            ["clz"] => each(|[a]| (Self::bits(a).leading_zeros() - (64 - BITS)).into()),
            ["brev"] => each(|[a]| a.reverse_bits() >> (64 - BITS)),
            ["bfind"] => each(|[a]| Self::top_bit(a).map_or(u64::MAX, u64::from)),
            ["bfe"] => each(|[a, at, len]| Self::extract(a, at as u8, len as u8)),
            ["bfi"] => each(|[field, into, at, len]| insert(field, into, at as u8, len as u8)),
            ["prmt"] => each(|[a, b, c]| permute(joined(a, b), c)),
            _ => return None,
        })
    }

    fn value(slot: u64) -> i128 {
        Type { kind: if SIGNED { Kind::Signed } else { Kind::Unsigned }, bits: BITS }.value(slot)
    }

    fn bits(slot: u64) -> u64 {
        slot & u64::MAX >> (64 - BITS)
    }

    fn product(a: u64, b: u64) -> i128 {
        Self::value(a).wrapping_mul(Self::value(b))
    }

    /// The highest bit that differs from the sign.
    fn top_bit(slot: u64) -> Option<u32> {
        let value = Self::value(slot);
        value.max(!value).checked_ilog2()
    }

    fn extract(slot: u64, at: u8, len: u8) -> u64 {
        let field = (Self::value(slot) >> at.min(64)) as u64;
        let spare = 64 - u32::from(len.min(64));
        match (len, SIGNED) {
            (0, _) => 0,
            (_, true) => ((field << spare) as i64 >> spare) as u64,
            (_, false) => field << spare >> spare,
        }
    }
}

fn joined(low: u64, high: u64) -> u64 {
    high << 32 | low & 0xFFFF_FFFF
}

fn insert(field: u64, into: u64, at: u8, len: u8) -> u64 {
    let mask = (!u64::MAX.unbounded_shl(len.into())).unbounded_shl(at.into());
    into & !mask | field.unbounded_shl(at.into()) & mask
}

/// Each nibble of `selectors` picks a byte, or with its top bit that byte's sign.
fn permute(bytes: u64, selectors: u64) -> u64 {
    let pick = |index: usize| {
        let selector = selectors >> (4 * index);
        let byte = bytes.to_le_bytes()[selector as usize & 7];
        if selector & 8 == 0 { byte } else { (byte as i8 >> 7) as u8 }
    };
    u32::from_le_bytes(std::array::from_fn(pick)).into()
}
