//! Instructions in the form that threads run.

use crate::convert::Conversion;

/// An index into a thread's values: special registers, registers and constants.
///
/// A slot's bits above the width of its value mean nothing, so readers extend what they read.
pub type Slot = usize;

/// What an arithmetic or logical instruction computes. It ignores the inputs that it lacks.
pub type Function = fn(u64, u64, u64, u64) -> u64;

/// The x, y and z of each of these take the first slots, in this order.
pub const SPECIAL_REGISTERS: [&str; 4] = ["%tid", "%ntid", "%ctaid", "%nctaid"];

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

    /// The integer that the low bits of `slot` stand for.
    #[inline]
    pub fn value(self, slot: u64) -> i128 {
        let spare = 64 - self.bits;
        match self.kind {
            Kind::Signed => i128::from((slot << spare) as i64 >> spare),
            _ => i128::from(slot << spare >> spare),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Space {
    Generic,
    Global,
    Shared,
    Parameter,
}

/// Where a memory instruction goes, and the type of each element that it moves.
#[derive(Clone, Copy, Debug)]
pub struct Place {
    pub space: Space,
    pub base: Slot,
    pub offset: u64,
    pub ty: Type,
}

#[derive(Clone, Debug)]
pub enum Operation {
    Compute { function: Function, to: Slot, from: [Slot; 4] },
    Convert { conversion: Conversion, to: Slot, from: Slot },
    Pack { part_bits: u32, to: Slot, from: Box<[Slot]> },
    Unpack { part_bits: u32, to: Box<[Slot]>, from: Slot },
    Load { place: Place, to: Box<[Slot]> },
    Store { place: Place, from: Box<[Slot]> },
    Atomic { place: Place, function: Function, to: Slot, from: [Slot; 2] },
    Branch(usize),
    Barrier,
    Fence,
    Exit,
    Trap,
}

#[derive(Clone, Debug)]
pub struct Instruction {
    /// A predicate, and the value that it must have for the instruction to run.
    pub guard: Option<(Slot, bool)>,
    pub operation: Operation,
}
