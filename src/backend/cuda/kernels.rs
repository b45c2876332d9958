//! Loads and launches the kernels of `kernels/`, whose PTX is embedded.

use std::ffi::{CStr, c_void};
use std::ptr;
use std::sync::Arc;

use super::context::{Context, Stream};
use super::driver::{DriverResult, cu};
use crate::sys::cuda::{CUfunction, CUmodule};

const PTX: &str = concat!(include_str!("../../../kernels/kernels.ptx"), "\0");
const BLOCK_THREADS: u32 = 256;
/// Enough to fill any device. Blocks loop over the entries beyond.
const MAX_BLOCKS: usize = 1 << 16;

/// A row of the table that one kernel takes. Each mirrors the struct of its name in `kernels/`.
pub trait Entry: Copy {
    /// The kernel's position in [`NAMES`].
    const KERNEL: usize;
}

const NAMES: [&CStr; 4] = [c"copy_ranges", c"fill_ranges", c"scan_guards", c"compare_ranges"];

#[repr(C)]
#[derive(Clone, Copy)]
pub struct CopyEntry {
    pub src: u64,
    pub dst: u64,
    pub len: u64,
}

/// The byte at address `a` becomes `pattern[a % 16]`.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct FillEntry {
    pub dst: u64,
    pub len: u64,
    pub pattern: [u8; 16],
}

/// The kernel sets `first`, `last` and `count` if it finds damage.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct ScanEntry {
    pub start: u64,
    pub pattern: [u8; 8],
    pub len: u32,
    pub first: u32,
    pub last: u32,
    pub count: u32,
}

/// The kernel sets `count`, `first` and `worst` if any scalar fails.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct CompareEntry {
    pub a: u64,
    pub b: u64,
    pub narrow_values: u64,
    pub start: u64,
    pub len: u32,
    pub bits: u32,
    pub reading: Reading,
    pub stride: u32,
    pub tolerance: f64,
    pub count: u32,
    pub first: u32,
    pub worst: u64,
}

#[repr(u32)]
#[derive(Clone, Copy)]
pub enum Reading {
    Narrow,
    Signed,
    Unsigned,
    F16,
    Bf16,
    F32,
    F64,
}

impl Entry for CopyEntry {
    const KERNEL: usize = 0;
}

impl Entry for FillEntry {
    const KERNEL: usize = 1;
}

impl Entry for ScanEntry {
    const KERNEL: usize = 2;
}

impl Entry for CompareEntry {
    const KERNEL: usize = 3;
}

pub struct Kernels {
    module: usize,
    functions: [usize; NAMES.len()],
    context: Arc<Context>,
}

impl Kernels {
    /// Fetches every function now, because loading one later may synchronise the context.
    pub fn load(context: &Arc<Context>) -> DriverResult<Kernels> {
        let mut module = ptr::null_mut();
        // SAFETY: the text ends in NUL, and `drop` unloads the module.
        unsafe { cu!(cuModuleLoadData(&mut module, PTX.as_ptr().cast())) }?;
        let mut kernels = Kernels {
            module: module as usize,
            functions: [0; NAMES.len()],
            context: context.clone(),
        };
        for (slot, name) in kernels.functions.iter_mut().zip(NAMES) {
            let mut function = ptr::null_mut();
            // SAFETY: the module is live.
            unsafe { cu!(cuModuleGetFunction(&mut function, module, name.as_ptr())) }?;
            *slot = function as usize;
        }
        Ok(kernels)
    }

    /// Queues the kernel that takes such entries.
    ///
    /// # Safety
    /// The table is in pinned memory of ours. It, and the ranges in it, stay valid until the kernel ends.
    pub unsafe fn launch<E: Entry>(&self, stream: &Stream, table: *mut [E]) -> DriverResult {
        if table.is_empty() {
            return Ok(());
        }
        let (mut entries, mut count) = (table.cast::<E>() as u64, table.len() as u64);
        let mut arguments: [*mut c_void; 2] = [(&raw mut entries).cast(), (&raw mut count).cast()];
        let (function, blocks) =
            (self.functions[E::KERNEL] as CUfunction, table.len().min(MAX_BLOCKS) as u32);
        // SAFETY: every kernel takes these two arguments, which the driver copies.
        unsafe {
            cu!(cuLaunchKernel(
                function,
                blocks,
                1,
                1,
                BLOCK_THREADS,
                1,
                1,
                0,
                stream.raw(),
                arguments.as_mut_ptr(),
                ptr::null_mut()
            ))
        }
    }
}

impl Drop for Kernels {
    fn drop(&mut self) {
        // SAFETY: all work holds the engine that owns this, so no kernel runs.
        self.context.release(|| unsafe { cu!(cuModuleUnload(self.module as CUmodule)) });
    }
}
