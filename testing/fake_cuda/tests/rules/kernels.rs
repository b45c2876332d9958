//! Modules and launches.

use std::ffi::CStr;

use cudarc::driver::sys::{CUfunction, CUmodule};

use crate::support::*;

/// Stores the word 7 at its argument.
const PTX: &CStr = c".version 8.0
.target sm_75
.address_size 64
.visible .entry store(.param .u64 to)
.maxntid 64, 1, 1
{
    .reg .b32 %r<2>;
    .reg .b64 %rd<2>;
    ld.param.u64 %rd1, [to];
    mov.u32 %r1, 7;
    st.global.u32 [%rd1], %r1;
    ret;
}";

fn load() -> (CUmodule, CUfunction) {
    let module = made(|module| unsafe { cuModuleLoadData(module, PTX.as_ptr().cast()) });
    (module, made(|function| unsafe { cuModuleGetFunction(function, module, c"store".as_ptr()) }))
}

fn launch_shaped(function: CUfunction, shape: [u32; 7], mut to: u64, stream: CUstream) -> u32 {
    let [x, y, z, wide, high, deep, shared] = shape;
    let (arguments, extra) = (&mut (&raw mut to).cast(), null_mut());
    unsafe { cuLaunchKernel(function, x, y, z, wide, high, deep, shared, stream, arguments, extra) }
}

fn launch(function: CUfunction, to: u64, stream: CUstream) -> u32 {
    launch_shaped(function, [1, 1, 1, 1, 1, 1, 0], to, stream)
}

#[test]
fn a_kernel_runs_in_order_and_keeps_its_module_and_memory_in_use() {
    in_each_schedule(|| unsafe {
        let ((module, function), memory) = (load(), device_memory(8));
        ok(launch(function, memory + 4, LEGACY));
        invalid(cuModuleUnload(module), "may still use it");
        invalid(cuMemFree_v2(memory), "may still use it");
        assert_eq!(download(memory + 3, 5), [POISON, 7, 0, 0, 0]);
        ok(launch(function, memory, LEGACY));
        fill(memory + 3, 0, 1, stream());
        finish();
        caught("race");
        ok(cuModuleUnload(module));
        refused(launch(function, memory, LEGACY), CUDA_ERROR_INVALID_HANDLE, "no live function");
    });
}

#[test]
fn a_launch_keeps_to_the_limits_and_to_its_context() {
    with("", || unsafe {
        let (function, memory) = (load().1, device_memory(4));
        for (shape, words) in [
            ([0, 1, 1, 1, 1, 1, 0], "the grid"),
            ([1 << 31, 1, 1, 1, 1, 1, 0], "the grid"),
            ([1, 65_536, 1, 1, 1, 1, 0], "the grid"),
            ([1, 1, 1, 1, 0, 1, 0], "the block"),
            ([1, 1, 1, 1, 1, 65, 0], "the block"),
            ([1, 1, 1, 13, 5, 1, 0], "65 threads a block exceed 64"),
            ([1, 1, 1, 1, 1, 1, 49_153], "shared memory"),
        ] {
            invalid(launch_shaped(function, shape, memory, LEGACY), words);
        }
        let code = cuLaunchKernel(function, 1, 1, 1, 1, 1, 1, 0, LEGACY, null_mut(), null_mut());
        invalid(code, "null");
        enter(1);
        refused(launch(function, memory, LEGACY), CUDA_ERROR_INVALID_HANDLE, "current context");
    });
}

#[test]
fn a_bad_access_is_sticky_and_shows_at_a_later_call() {
    with("", || unsafe {
        let registered = pageable(4);
        ok(cuMemHostRegister_v2(registered, 4, 0));
        let foreign = device_memory(4);
        enter(1);
        let (function, memory) = (load().1, device_memory(10));
        for (to, code, words) in [
            (memory + 8, CUDA_ERROR_ILLEGAL_ADDRESS, "past the end"),
            (memory + 2, CUDA_ERROR_MISALIGNED_ADDRESS, "misaligned"),
            (registered as u64, CUDA_ERROR_ILLEGAL_ADDRESS, "no device address"),
            (foreign, CUDA_ERROR_ILLEGAL_ADDRESS, "no peer access"),
        ] {
            ok(launch(function, to, LEGACY));
            refused(cuCtxSynchronize(), code, words);
            plain(cuMemAlloc_v2(&mut 0, 1), code);
            fake_cuda_recover();
        }
    });
}

#[test]
fn loading_can_fail_or_block() {
    with("", || unsafe {
        let code = cuModuleLoadData(&mut null_mut(), c"text".as_ptr().cast());
        refused(code, CUDA_ERROR_INVALID_PTX, "bad PTX");
        let code = cuModuleGetFunction(&mut null_mut(), load().0, c"other".as_ptr());
        plain(code, CUDA_ERROR_NOT_FOUND);
    });
    with("JIT=0", || {
        let code = unsafe { cuModuleLoadData(&mut null_mut(), PTX.as_ptr().cast()) };
        plain(code, CUDA_ERROR_JIT_COMPILER_NOT_FOUND);
    });
    for (settings, blocks) in [("SCHEDULE=late", false), ("LOAD_BLOCKS=1", true)] {
        with(settings, || assert_eq!(runs_earlier_work(stream(), || _ = load()), blocks));
    }
}
