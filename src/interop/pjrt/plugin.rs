//! Calls the table of another PJRT plugin, which may be older than ours.

use std::ffi::c_void;
use std::mem::offset_of;

use super::errors::status;
use crate::error::{Result, ensure, error};
use crate::sys::SizedStruct;
use crate::sys::pjrt::*;

/// Calls a slot with these fields set, inside the caller's `unsafe` block, and gives its arguments
/// back.
macro_rules! call {
    ($plugin:ident.$slot:ident { $($field:ident),* }) => {{
        let slot = $plugin.slot(::std::mem::offset_of!(PJRT_Api, $slot));
        let args = $slot { $($field,)* ..$crate::sys::SizedStruct::ZEROED };
        $plugin.call(slot, stringify!($slot), args)
    }};
}
pub(super) use call;

/// The oldest version that is known to have the raw buffer's vtable as we declare it.
const FIRST_MINOR_WITH_VTABLES: i32 = 114;

/// A plugin's table, which lives as long as the process.
#[derive(Clone, Copy)]
pub struct Plugin(usize);

impl Plugin {
    /// # Safety
    /// `api` is a plugin's `PJRT_Api`.
    pub unsafe fn new(api: *const c_void) -> Result<Plugin> {
        let plugin = Plugin(api as usize);
        let too_short = || error!(InvalidArgument, "the context is too short to be a PJRT_Api");
        let major = plugin.version().ok_or_else(too_short)?.major_version;
        ensure!(
            major == 0,
            Unimplemented,
            "the plugin has PJRT major version {major}, but only 0 is known"
        );
        Ok(plugin)
    }

    /// The slot at `offset`, unless the table ends before it.
    ///
    /// # Safety
    /// The slot at `offset` takes `Args`.
    pub unsafe fn slot<Args>(self, offset: usize) -> Slot<Args> {
        // SAFETY: as the caller promised.
        unsafe { self.field(offset) }.flatten()
    }

    /// # Safety
    /// `slot` is one of this plugin's, and `args` are right for it.
    pub unsafe fn call<Args>(self, slot: Slot<Args>, name: &str, mut args: Args) -> Result<Args> {
        let function = slot.ok_or_else(|| error!(Unimplemented, "the plugin has no {name}"))?;
        // SAFETY: as the caller promised.
        unsafe { self.take_error(function(&mut args)) }
            .map(|()| args)
            .map_err(|cause| cause.context(name))
    }

    /// Takes over an error through the table, since an older plugin's errors have no vtable.
    ///
    /// # Safety
    /// `error` is null or one of this plugin's, and is not used again.
    pub unsafe fn take_error(self, error: *mut PJRT_Error) -> Result {
        if error.is_null() {
            return Ok(());
        }
        let mut code =
            PJRT_Error_GetCode { error, code: PJRT_Error_Code_UNKNOWN, ..SizedStruct::ZEROED };
        let mut text = PJRT_Error_Message_Args { error, ..SizedStruct::ZEROED };
        let mut destroy = PJRT_Error_Destroy_Args { error, ..SizedStruct::ZEROED };
        // SAFETY: each slot is the plugin's and gets its own arguments. The text is copied in time.
        unsafe {
            self.slot(offset_of!(PJRT_Api, PJRT_Error_GetCode)).map(|get_code| get_code(&mut code));
            self.call_void(offset_of!(PJRT_Api, PJRT_Error_Message), &mut text);
            let status = status(code.code.max(PJRT_Error_Code_CANCELLED), text.message);
            self.call_void(offset_of!(PJRT_Api, PJRT_Error_Destroy), &mut destroy);
            status
        }
    }

    /// The RawBuffer extension's functions that make and destroy an alias, if the plugin has them
    /// and its raw buffers start with a vtable.
    pub fn raw_buffer_slots(
        self,
    ) -> Option<(Slot<PJRT_RawBuffer_CreateRawAliasOfBuffer>, Slot<PJRT_RawBuffer_Destroy>)> {
        /// Ends the walk of a chain that loops.
        const MAX_EXTENSIONS: usize = 1024;
        self.version().filter(|version| version.minor_version >= FIRST_MINOR_WITH_VTABLES)?;
        // SAFETY: each field is read as its own type, the chain is the plugin's, and an extension
        // is as long as it says.
        unsafe {
            let first =
                self.field::<*mut PJRT_Extension_Base>(offset_of!(PJRT_Api, extension_start))?;
            let chain = std::iter::successors(first.as_ref(), |extension| extension.next.as_ref());
            let found = chain
                .take(MAX_EXTENSIONS)
                .find(|extension| extension.r#type == PJRT_Extension_Type_RawBuffer)?;
            let extension = Plugin(std::ptr::from_ref(found) as usize);
            let create = extension.slot(offset_of!(
                PJRT_RawBuffer_Extension,
                PJRT_RawBuffer_CreateRawAliasOfBuffer
            ))?;
            let destroy =
                extension.slot(offset_of!(PJRT_RawBuffer_Extension, PJRT_RawBuffer_Destroy))?;
            Some((Some(create), Some(destroy)))
        }
    }

    fn version(self) -> Option<PJRT_Api_Version> {
        // SAFETY: that is the field's type.
        unsafe { self.field(offset_of!(PJRT_Api, pjrt_api_version)) }
    }

    /// # Safety
    /// The slot at `offset` returns nothing, and `args` are right for it.
    unsafe fn call_void<Args>(self, offset: usize, args: &mut Args) {
        // SAFETY: as the caller promised.
        unsafe { self.field::<Callback<Args>>(offset).flatten().map(|function| function(args)) };
    }

    /// # Safety
    /// The field at `offset` is a `T`.
    unsafe fn field<T: Copy>(self, offset: usize) -> Option<T> {
        // SAFETY: the table starts with its size, and the caller vouches for the type.
        unsafe {
            (offset + size_of::<T>() <= *(self.0 as *const usize))
                .then(|| *((self.0 + offset) as *const T))
        }
    }
}
