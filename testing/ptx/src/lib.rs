//! Runs PTX on the CPU, so that tests can check the very kernels that rawbuf ships.
//!
//! It is stricter than a GPU: a race on shared memory, a read of shared memory that nobody wrote,
//! a read of global memory that races with a write by the same block, and threads that wait at
//! different barriers are all faults. It has no calls, local memory or warp-level instructions, and
//! refuses a module that uses them.

#![forbid(unsafe_code)]

mod convert;
mod decode;
mod fault;
mod float;
mod instruction;
mod integer;
mod kernel;
mod launch;
mod memory;
mod races;
mod registers;
mod scope;
mod shared;
mod syntax;
mod types;

use std::collections::HashMap;

pub use fault::Fault;
pub use kernel::Kernel;
pub use memory::GlobalMemory;

/// The kernels of one PTX text.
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
