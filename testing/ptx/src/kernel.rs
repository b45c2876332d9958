//! A kernel, ready to run.

use std::sync::Mutex;

use crate::instruction::Instruction;
use crate::registers::Registers;

/// One decoded entry point.
pub struct Kernel {
    pub(crate) code: Vec<Instruction>,
    /// What a thread's slots hold when it starts: constants, and poison in the registers.
    pub(crate) initial_slots: Vec<u64>,
    pub(crate) registers: Mutex<Registers>,
    pub(crate) parameter_sizes: Vec<usize>,
    pub(crate) parameter_offsets: Vec<usize>,
    pub(crate) shared_size: usize,
    pub(crate) max_threads: Option<u32>,
}

impl Kernel {
    /// The size in bytes of each parameter.
    pub fn parameter_sizes(&self) -> &[usize] {
        &self.parameter_sizes
    }

    /// The most threads that a block may have, if the kernel sets a limit.
    pub fn max_threads(&self) -> Option<u32> {
        self.max_threads
    }
}
