//! Modules and launches.

use std::ffi::{CStr, c_char, c_uint, c_void};
use std::sync::Arc;

use cudarc::driver::sys::CUresult::*;
use cudarc::driver::sys::{CUfunction, CUmodule, CUstream};
use ptx_interpreter::{Kernel, Module};

use super::{array, out};
use crate::call::Call;
use crate::driver::{LoadedModule, new_handle};
use crate::failure::{Outcome, broken, fail_if, require};
use crate::order::Users;
use crate::work::{Launch, Work};

pub(super) const MAX_GRID: [u32; 3] = [i32::MAX as u32, 65_535, 65_535];
pub(super) const MAX_BLOCK: [u32; 3] = [1024, 1024, 64];
pub(super) const MAX_THREADS: u32 = 1024;
pub(super) const MAX_SHARED_BYTES: u32 = 48 << 10;

export!(
    #[class(InContext)]
    fn cuModuleLoadData(call: &mut Call, module: *mut CUmodule, image: *const c_void) -> Outcome {
        let (module, text) = (out(module)?, text_at(image.cast())?);
        fail_if(!call.settings.jit, CUDA_ERROR_JIT_COMPILER_NOT_FOUND)?;
        let (handle, code, device) = (new_handle(), decode(call, text)?, call.current()?);
        call.modules.insert(handle, LoadedModule { device, code, users: Users::default() });
        *module = handle as CUmodule;
        Ok(())
    }

    #[class(ReleaseInContext)]
    fn cuModuleUnload(call: &mut Call, module: CUmodule) -> Outcome {
        let handle = module as usize;
        module_of(call, handle)?.users.require_ended()?;
        call.modules.remove(&handle);
        call.functions.retain(|_, (module, _)| *module != handle);
        Ok(())
    }

    #[class(InContext)]
    fn cuModuleGetFunction(
        call: &mut Call,
        function: *mut CUfunction,
        module: CUmodule,
        name: *const c_char,
    ) -> Outcome {
        let (handle, name) = (new_handle(), text_at(name)?);
        let loaded = module_of(call, module as usize)?;
        let device = loaded.device;
        loaded.code.kernel(&name).ok_or(CUDA_ERROR_NOT_FOUND)?;
        *out(function)? = handle as CUfunction;
        call.functions.insert(handle, (module as usize, name));
        if call.settings.load_blocks {
            call.block_until_idle(device);
        }
        Ok(())
    }

    #[class(InContext)]
    fn cuLaunchKernel(
        call: &mut Call,
        function: CUfunction,
        grid_x: c_uint,
        grid_y: c_uint,
        grid_z: c_uint,
        block_x: c_uint,
        block_y: c_uint,
        block_z: c_uint,
        shared_bytes: c_uint,
        stream: CUstream,
        parameters: *mut *mut c_void,
        extra: *mut *mut c_void,
    ) -> Outcome {
        let (grid, block) = ([grid_x, grid_y, grid_z], [block_x, block_y, block_z]);
        let (place, current) = (call.place_in(stream)?, call.current()?);
        let found = call.functions.get(&(function as usize)).cloned();
        let (module, name) = found.ok_or_else(|| {
            broken!(CUDA_ERROR_INVALID_HANDLE, "{function:p} is no live function")
        })?;
        let loaded = module_of(call, module)?;
        require!(
            loaded.device == place.device && loaded.device == current,
            CUDA_ERROR_INVALID_HANDLE,
            "the function and the stream must both be of the current context"
        );
        require!(extra.is_null(), "the fake does not model `extra`");
        let module = loaded.code.clone();
        let kernel = module.kernel(&name).expect("the function was found in the module");
        check_shape(kernel, grid, block, shared_bytes)?;
        let parameters = copy_parameters(kernel, parameters)?;
        loaded.users.add(&place.stamp);
        call.submit(place, Work::Launch(Launch { module, name, grid, block, parameters }));
        Ok(())
    }
);

unsafe fn text_at(text: *const c_char) -> Outcome<String> {
    let text = CStr::from_ptr(array(text, 1).map(|_| text)?).to_str();
    text.map(str::to_owned).map_err(|_| broken!("the text is not UTF-8"))
}

fn decode(call: &mut Call, text: String) -> Outcome<Arc<Module>> {
    if let Some(code) = call.decoded.get(&text) {
        return Ok(code.clone());
    }
    let code =
        Module::parse(&text).map_err(|why| broken!(CUDA_ERROR_INVALID_PTX, "bad PTX: {why}"))?;
    Ok(call.decoded.entry(text).or_insert(Arc::new(code)).clone())
}

fn module_of(call: &mut Call, handle: usize) -> Outcome<&mut LoadedModule> {
    let module = call.modules.get_mut(&handle);
    module.ok_or_else(|| broken!(CUDA_ERROR_INVALID_HANDLE, "{handle:#x} is no live module"))
}

fn check_shape(kernel: &Kernel, grid: [u32; 3], block: [u32; 3], shared_bytes: u32) -> Outcome {
    for (what, shape, limits) in [("grid", grid, MAX_GRID), ("block", block, MAX_BLOCK)] {
        require!(
            shape.iter().zip(limits).all(|(size, limit)| (1..=limit).contains(size)),
            "the {what} {shape:?} is empty or larger than {limits:?}"
        );
    }
    let threads: u32 = block.iter().product();
    let limit = kernel.max_threads().unwrap_or(MAX_THREADS).min(MAX_THREADS);
    require!(threads <= limit, "{threads} threads a block exceed {limit}");
    require!(
        shared_bytes <= MAX_SHARED_BYTES,
        "{shared_bytes} bytes of shared memory exceed {MAX_SHARED_BYTES}"
    );
    Ok(())
}

unsafe fn copy_parameters(kernel: &Kernel, pointers: *mut *mut c_void) -> Outcome<Vec<Vec<u8>>> {
    let sizes = kernel.parameter_sizes();
    if sizes.is_empty() {
        return Ok(Vec::new());
    }
    let pairs = array(pointers, sizes.len())?.iter().zip(sizes);
    pairs.map(|(pointer, &size)| array(pointer.cast::<u8>(), size).map(<[u8]>::to_vec)).collect()
}
