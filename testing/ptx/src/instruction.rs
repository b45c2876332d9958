//! Instructions in the form that threads run.

use crate::registers::{Function, Slot};
use crate::types::Type;

/// The x, y and z of each of these take the first slots, in this order.
pub const SPECIAL_REGISTERS: [&str; 4] = ["%tid", "%ntid", "%nctaid", "%ctaid"];
/// The slot of `%ctaid.x`.
pub const BLOCK_ID: Slot = 9;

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

pub enum Operation {
    Compute { function: Function, to: Slot, from: Box<[Slot]> },
    Unpack { part_bits: u32, to: Box<[Slot]>, from: Slot },
    Load { place: Place, to: Box<[Slot]> },
    Store { place: Place, from: Box<[Slot]> },
    Atomic { place: Place, function: Function, to: Slot, from: Box<[Slot]> },
    Branch(usize),
    Barrier,
    Fence,
    Exit,
    Trap,
}

pub struct Instruction {
    /// A predicate, and the value that it must have for the instruction to run.
    pub guard: Option<(Slot, bool)>,
    pub operation: Operation,
}
