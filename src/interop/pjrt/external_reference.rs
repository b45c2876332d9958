//! An external reference to another plugin's buffer.

use super::plugin::{Plugin, call};
use crate::error::Result;
use crate::os::fork::PerProcess;
use crate::os::sync::{Condvar, Deadline, Mutex};
use crate::sys::pjrt::*;

/// Keeps the memory of a buffer whose plugin has no raw buffers, such as the stock CUDA plugin.
/// The caller keeps the buffer's handle until this is dropped.
pub struct ExternalReference {
    plugin: Plugin,
    buffer: usize,
    /// Asked for at once, because the buffer may be deleted later. `None` if it had no memory yet.
    address: Option<usize>,
}

impl ExternalReference {
    /// # Safety
    /// The buffer is the plugin's, and its handle lives until the result is dropped.
    pub unsafe fn take(plugin: Plugin, buffer: *mut PJRT_Buffer) -> Result<ExternalReference> {
        let turn = Turn::take(buffer as usize);
        // SAFETY: the buffer is live and the plugin's.
        unsafe { call!(plugin.PJRT_Buffer_IncreaseExternalReferenceCount { buffer }) }?;
        drop(turn);
        let mut reference = ExternalReference { plugin, buffer: buffer as usize, address: None };
        reference.address = reference.address().ok();
        Ok(reference)
    }

    /// The first byte's address, once the memory is ready.
    pub fn address(&self) -> Result<usize> {
        if let Some(address) = self.address {
            return Ok(address);
        }
        let (plugin, buffer) = (self.plugin, self.buffer as *mut PJRT_Buffer);
        // SAFETY: the header asks the caller to keep the handle.
        let found = unsafe { call!(plugin.PJRT_Buffer_OpaqueDeviceMemoryDataPointer { buffer }) };
        Ok(found?.device_memory_ptr as usize)
    }
}

impl Drop for ExternalReference {
    fn drop(&mut self) {
        let (plugin, buffer) = (self.plugin, self.buffer as *mut PJRT_Buffer);
        let _turn = Turn::take(self.buffer);
        // SAFETY: this undoes `take`, and the header asks the caller to keep the handle until now.
        let _ = unsafe { call!(plugin.PJRT_Buffer_DecreaseExternalReferenceCount { buffer }) };
    }
}

/// The sole right to change one buffer's external references, which XLA keeps in a list with no lock.
/// One lock for all buffers would deadlock when releasing one buffer releases another.
struct Turn(usize);

static TURNS: PerProcess<(Mutex<Vec<usize>>, Condvar)> = PerProcess::new();

impl Turn {
    fn take(buffer: usize) -> Turn {
        let (taken, ended) = TURNS.get();
        let mut buffers = taken.lock();
        while buffers.contains(&buffer) {
            buffers = ended.wait(buffers, Deadline::NEVER);
        }
        buffers.push(buffer);
        Turn(buffer)
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let (taken, ended) = TURNS.get();
        taken.lock().retain(|&buffer| buffer != self.0);
        ended.notify_all();
    }
}
