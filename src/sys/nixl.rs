//! The part of NIXL's C library that we call, as of its version 1.5.2.

use std::ffi::{CStr, c_char, c_int, c_void};

use super::declare::symbol;

/// Any of NIXL's objects.
pub type Handle = *mut c_void;

/// The status of a request that has not ended. Failures are negative, and success is 0.
pub const IN_PROGRESS: c_int = 1;
pub const DRAM: c_int = 0;
pub const VRAM: c_int = 1;
pub const READ: c_int = 0;
pub const WRITE: c_int = 1;
/// NIXL takes one lock round every call.
pub const SYNC_STRICT: c_int = 1;

#[repr(C)]
#[derive(Default)]
pub struct Config {
    pub has_progress_thread: bool,
    pub has_listener: bool,
    pub listener_port: c_int,
    pub sync: c_int,
    pub workers: u32,
    pub progress_delay_us: u64,
    pub listener_delay_us: u64,
    pub has_telemetry: bool,
    /// The struct has no size, so a later version must find zeros after it.
    pub spare: [u64; 8],
}

macro_rules! nixl_table {
    ($($name:ident($($argument:ty),*);)*) => {
        /// The functions, without their prefix `nixl_capi_`. Each returns a status.
        #[derive(Clone, Copy)]
        pub struct Api {
            $(pub $name: unsafe extern "C" fn($($argument),*) -> c_int,)*
        }

        impl Api {
            /// Fills the table, or gives the name of the first symbol that is missing.
            ///
            /// # Safety
            /// `resolve` gives null or NIXL's function of that name, for good.
            pub unsafe fn load(resolve: &dyn Fn(&CStr) -> *mut c_void) -> Result<Api, &'static str> {
                // SAFETY: as the caller promised, and each type is that of the name.
                unsafe { Ok(Api { $($name: symbol(resolve, concat!("nixl_capi_", stringify!($name)))?,)* }) }
            }
        }
    };
}

nixl_table! {
    create_configured_agent(*const c_char, *const Config, *mut Handle);
    destroy_agent(Handle);
    get_plugin_params(Handle, *const c_char, *mut Handle, *mut Handle);
    destroy_mem_list(Handle);
    params_add(Handle, *const c_char, *const c_char);
    destroy_params(Handle);
    create_backend(Handle, *const c_char, Handle, *mut Handle);
    destroy_backend(Handle);
    create_reg_dlist(c_int, *mut Handle);
    reg_dlist_add_desc(Handle, usize, usize, u64, *const c_void, usize);
    destroy_reg_dlist(Handle);
    register_mem(Handle, Handle, Handle);
    deregister_mem(Handle, Handle, Handle);
    get_local_partial_md(Handle, Handle, *mut *mut c_void, *mut usize, Handle);
    load_remote_md(Handle, *const c_void, usize, *mut *mut c_char);
    create_xfer_dlist(c_int, *mut Handle);
    xfer_dlist_add_desc(Handle, usize, usize, u64);
    destroy_xfer_dlist(Handle);
    create_xfer_req(Handle, c_int, Handle, Handle, *const c_char, *mut Handle, Handle);
    post_xfer_req(Handle, Handle, Handle);
    get_xfer_status(Handle, Handle);
    release_xfer_req(Handle, Handle);
    destroy_xfer_req(Handle);
}
