//! Runs PTX on the CPU, so that tests can check the very kernels that rawbuf ships.
//!
//! It is stricter than a GPU: a race on shared memory, a read of shared memory that nobody wrote,
//! and threads that wait at different barriers are all faults. It has no calls, local memory or
//! warp-level instructions, and refuses a module that uses them.

#![forbid(unsafe_code)]

mod convert;
mod decode;
mod float;
mod instruction;
mod integer;
mod launch;
mod memory;
mod scope;
mod shared;
mod syntax;

use std::collections::HashMap;
use std::fmt;

/// Why a kernel stopped.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fault {
    /// An access fell outside the memory that the kernel may use.
    IllegalAddress(u64),
    /// An address was not a multiple of the full width of its access.
    MisalignedAddress(u64),
    /// Any other broken rule, in words.
    Other(String),
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::IllegalAddress(address) => write!(f, "illegal address {address:#x}"),
            Self::MisalignedAddress(address) => write!(f, "misaligned address {address:#x}"),
            Self::Other(message) => f.write_str(message),
        }
    }
}

impl std::error::Error for Fault {}

/// The global memory that a kernel sees. Accesses arrive with their alignment already checked.
pub trait GlobalMemory {
    /// Fills `into` from `address`.
    fn load(&mut self, address: u64, into: &mut [u8]) -> Result<(), Fault>;
    /// Writes `from` at `address`.
    fn store(&mut self, address: u64, from: &[u8]) -> Result<(), Fault>;
}

/// The kernels of one PTX text.
#[derive(Clone, Debug)]
pub struct Module {
    kernels: HashMap<String, Kernel>,
}

impl Module {
    /// Decodes every kernel, or says which statement it cannot run.
    pub fn parse(text: &str) -> Result<Self, String> {
        let text = syntax::strip_comments(text);
        let mut kernels = HashMap::new();
        for entry in syntax::entries(&text)? {
            let kernel = decode::kernel(&entry).map_err(|why| format!("{}: {why}", entry.name))?;
            kernels.insert(entry.name.to_owned(), kernel);
        }
        Ok(Self { kernels })
    }

    /// The kernel with this name.
    pub fn kernel(&self, name: &str) -> Option<&Kernel> {
        self.kernels.get(name)
    }
}

/// One decoded entry point.
#[derive(Clone, Debug)]
pub struct Kernel {
    code: Vec<instruction::Instruction>,
    /// What a thread's slots hold when it starts: constants, and poison in the registers.
    initial_slots: Vec<u64>,
    parameter_sizes: Vec<usize>,
    parameter_offsets: Vec<usize>,
    shared_size: usize,
    max_threads: Option<u32>,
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

    /// Runs the blocks of the grid one after another, until the end or the first fault.
    pub fn run(
        &self,
        grid: [u32; 3],
        block: [u32; 3],
        parameters: &[Vec<u8>],
        memory: &mut impl GlobalMemory,
    ) -> Result<(), Fault> {
        launch::run(self, grid, block, parameters, memory)
    }
}
