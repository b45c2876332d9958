//! Loads and launches the kernels of `kernels/`, whose PTX is embedded.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_void};
use std::ptr;
use std::sync::Arc;

use super::context::{Context, Stream, attribute};
use super::driver::{DriverError, DriverResult, cu};
use crate::os::sync::Mutex;
use crate::sys::cuda::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT;
use crate::sys::cuda::{CUfunction, CUmodule, CUresult};

const PTX: &str = concat!(include_str!("../../../kernels/kernels.ptx"), "\0");
const BLOCK_THREADS: u32 = 256;
/// Enough to fill any device. Blocks loop over the entries beyond.
const MAX_BLOCKS: usize = 1 << 16;

/// How a driver says that it cannot compile our PTX for this device.
const NO_COMPILER: [CUresult; 5] = [
    CUresult::CUDA_ERROR_JIT_COMPILER_NOT_FOUND,
    CUresult::CUDA_ERROR_JIT_COMPILATION_DISABLED,
    CUresult::CUDA_ERROR_INVALID_PTX,
    CUresult::CUDA_ERROR_UNSUPPORTED_PTX_VERSION,
    CUresult::CUDA_ERROR_NO_BINARY_FOR_GPU,
];

/// For each device that has tried, whether the driver compiled the PTX.
static COMPILED: Mutex<BTreeMap<u32, bool>> = Mutex::new(BTreeMap::new());

pub fn lacks_compiler(failure: DriverError) -> bool {
    NO_COMPILER.into_iter().any(|code| failure.is(code))
}

/// Whether the device can run the kernels. If it has done no work yet, this tries to load them.
pub fn runs_kernels(ordinal: u32) -> bool {
    let known = COMPILED.lock().get(&ordinal).copied();
    let load = |context: Arc<Context>| context.enter().and_then(|_entered| Kernels::load(&context));
    known.unwrap_or_else(|| Context::retain(ordinal).and_then(load).is_ok())
}

/// What bounds the speed of a copy of boxes.
#[derive(Clone, Copy)]
pub enum Pace {
    /// It takes the whole device.
    Memory,
    /// A few blocks keep the bus busy, and leave the device to other work.
    Bus,
}

/// A row of the table that one kernel takes. Each mirrors the struct of its name in `kernels/`.
pub trait Entry: Copy {
    /// The kernel's position in [`NAMES`].
    const KERNEL: usize;
}

const NAMES: [&CStr; 5] =
    [c"copy_ranges", c"fill_ranges", c"scan_guards", c"compare_ranges", c"copy_boxes"];
const COPY_BOXES: usize = 4;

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
    multiprocessors: usize,
    context: Arc<Context>,
}

impl Kernels {
    /// Fetches every function now, because loading one later may synchronise the context.
    pub fn load(context: &Arc<Context>) -> DriverResult<Kernels> {
        let multiprocessors = attribute(context.device, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?;
        let mut module = ptr::null_mut();
        // SAFETY: the text ends in NUL, and `drop` unloads the module.
        let loaded = unsafe { cu!(cuModuleLoadData(&mut module, PTX.as_ptr().cast())) };
        if loaded.err().is_none_or(lacks_compiler) {
            COMPILED.lock().insert(context.ordinal, loaded.is_ok());
        }
        loaded?;
        let mut kernels = Kernels {
            module: module as usize,
            functions: [0; NAMES.len()],
            multiprocessors: multiprocessors.max(1),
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
        let arguments = [table.cast::<E>() as u64, table.len() as u64];
        // SAFETY: as the caller promised.
        unsafe { self.start(E::KERNEL, stream, table.len().min(MAX_BLOCKS), arguments) }
    }

    /// Queues the copy of the boxes in the `BoxTable` at `table`, which has at most `tiles` to share.
    ///
    /// # Safety
    /// As for [`launch`](Self::launch). The table is there when the kernel starts.
    pub unsafe fn copy_boxes(
        &self,
        stream: &Stream,
        table: usize,
        tiles: usize,
        pace: Pace,
    ) -> DriverResult {
        let most = match pace {
            Pace::Memory => 4 * self.multiprocessors,
            Pace::Bus => self.multiprocessors.min(32),
        };
        // SAFETY: as the caller promised. The table marks its own end.
        unsafe { self.start(COPY_BOXES, stream, tiles.min(most), [table as u64, u64::MAX]) }
    }

    /// # Safety
    /// The arguments are a table for that kernel, and its length.
    unsafe fn start(
        &self,
        kernel: usize,
        stream: &Stream,
        blocks: usize,
        mut arguments: [u64; 2],
    ) -> DriverResult {
        if blocks == 0 {
            return Ok(());
        }
        let mut arguments = arguments.each_mut().map(|it| ptr::from_mut(it).cast::<c_void>());
        let (function, blocks) = (self.functions[kernel] as CUfunction, blocks as u32);
        let (stream, arguments, none) = (stream.raw(), arguments.as_mut_ptr(), ptr::null_mut());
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
                stream,
                arguments,
                none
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
