//! Instructions in the form that threads run.

use crate::convert::Conversion;
use crate::types::Type;

/// An index into a thread's values: special registers, registers and constants.
///
/// A slot's bits above the width of its value mean nothing, so readers extend what they read.
pub type Slot = usize;

/// What an arithmetic or logical instruction computes. It ignores the inputs that it lacks.
pub type Function = fn(u64, u64, u64, u64) -> u64;

/// The x, y and z of each of these take the first slots, in this order.
pub const SPECIAL_REGISTERS: [&str; 4] = ["%tid", "%ntid", "%ctaid", "%nctaid"];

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
