//! The types that instructions name.

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Unsigned,
    Signed,
    Float,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Type {
    pub kind: Kind,
    pub bits: u32,
}

impl Type {
    /// A predicate is an integer of one bit.
    pub fn named(name: &str) -> Option<Self> {
        let (kind, bits) = match name.split_at_checked(1)? {
            ("p", "red") => (Kind::Unsigned, "1"),
            ("b" | "u", bits @ ("8" | "16" | "32" | "64")) => (Kind::Unsigned, bits),
            ("s", bits @ ("8" | "16" | "32" | "64")) => (Kind::Signed, bits),
            ("f", bits @ ("32" | "64")) => (Kind::Float, bits),
            _ => return None,
        };
        Some(Self { kind, bits: bits.parse().ok()? })
    }

    pub fn bytes(self) -> usize {
        self.bits.div_ceil(8) as usize
    }

    /// The low bits of `slot`, extended to all 64.
    pub fn extend(self, slot: u64) -> u64 {
        let spare = 64 - self.bits;
        match self.kind {
            Kind::Signed => ((slot << spare) as i64 >> spare) as u64,
            _ => slot << spare >> spare,
        }
    }

    /// The integer that the low bits of `slot` stand for.
    pub fn value(self, slot: u64) -> i128 {
        let extended = self.extend(slot);
        if self.kind == Kind::Signed { (extended as i64).into() } else { extended.into() }
    }
}
