//! Memory spaces: their slots, and the vtable through which a host attaches its own objects.

use std::ffi::c_void;
use std::ptr;
use std::sync::Arc;
use std::sync::atomic::{AtomicPtr, Ordering};

use arc_swap::ArcSwap;

use super::handle::{Handle, handle};
use super::slot::getters;
use crate::abi::fence::{Shared, UserData, quietly};
use crate::error::Result;
use crate::event::{callbacks, destroyed};
use crate::memory::{MemoryKind, MemorySpace, WeakSpace};
use crate::os::fork::Origin;
use crate::sys::SizedStruct;
use crate::sys::pjrt::*;

pub struct MemoryHandle {
    space: WeakSpace,
    pub id: i32,
    kind: MemoryKind,
    /// Whether the space belongs to the CPU back end.
    pub is_on_cpu: bool,
    text: String,
    /// Set once, as the device is built. It is also a C list of one device.
    device: AtomicPtr<PJRT_Device>,
    /// Lock-free, because a host asks for these on most operations, even in a forked child.
    attached: ArcSwap<Vec<Arc<Attached>>>,
}

handle!(MemoryHandle => PJRT_Memory, vtable = VTABLE.0);

impl MemoryHandle {
    pub fn new(space: &MemorySpace, is_on_cpu: bool) -> MemoryHandle {
        let (id, kind, device_id) = (space.id(), space.kind(), space.device_id());
        MemoryHandle {
            space: space.downgrade(),
            id,
            kind,
            is_on_cpu,
            text: format!("RawbufMemory(id={id}, kind={}, device_id={device_id})", kind.name()),
            device: AtomicPtr::default(),
            attached: ArcSwap::default(),
        }
    }

    pub fn space(&self) -> Result<MemorySpace> {
        self.space.upgrade().ok_or_else(destroyed)
    }

    pub fn device(&self) -> *mut PJRT_Device {
        self.device.load(Ordering::Relaxed)
    }

    pub fn set_device(&self, device: *mut PJRT_Device) {
        self.device.store(device, Ordering::Relaxed);
    }
}

getters! {
    memory: MemoryHandle;
    id: PJRT_Memory_Id.id = memory.id;
    kind: PJRT_Memory_Kind.kind = Text::new(memory.kind.name());
    kind_id: PJRT_Memory_Kind_Id.kind_id = memory.kind.id();
    debug_string: PJRT_Memory_DebugString.debug_string = Text::new(&memory.text);
    to_string: PJRT_Memory_ToString.to_string = Text::new(&memory.text);
    devices: PJRT_Memory_AddressableByDevices.devices =
        List { items: memory.device.as_ptr(), count: 1 };
}

/// An object of the host's, which is destroyed when it is replaced or the memory goes.
struct Attached {
    key: usize,
    data: UserData,
    destructor: Callback<c_void>,
    origin: Origin,
}

impl Drop for Attached {
    fn drop(&mut self) {
        if let Some(destructor) = self.destructor.filter(|_| !self.origin.is_inherited()) {
            let data = self.data;
            // SAFETY: the host gave the two together.
            callbacks::release(move || unsafe { destructor(data.get()) });
        }
    }
}

static VTABLE: Shared<PJRT_Memory_FunctionTable> = Shared(PJRT_Memory_FunctionTable {
    instance_struct_size: size_of::<PJRT_Memory>(),
    get_user_data: Some(get_user_data),
    set_user_data: Some(set_user_data),
    ..PJRT_Memory_FunctionTable::ZEROED
});

unsafe extern "C" fn get_user_data(memory: *mut PJRT_Memory, key: *const c_void) -> *mut c_void {
    let found = quietly(None, || {
        // SAFETY: the memory is null or live.
        let attached = unsafe { MemoryHandle::recognise(memory) }?.attached.load();
        attached.iter().find(|entry| entry.key == key.addr()).map(|entry| entry.data.get())
    });
    found.unwrap_or(ptr::null_mut())
}

unsafe extern "C" fn set_user_data(
    memory: *mut PJRT_Memory,
    key: *const c_void,
    data: *mut c_void,
    destructor: Callback<c_void>,
) {
    quietly((), || {
        let (key, data, origin) = (key.addr(), UserData::new(data), Origin::current());
        let entry = Arc::new(Attached { key, data, destructor, origin });
        // SAFETY: the memory is null or live.
        if let Some(memory) = unsafe { MemoryHandle::recognise(memory) } {
            memory.attached.rcu(|attached| {
                let others = attached.iter().filter(|other| other.key != key);
                Vec::from_iter(others.chain([&entry]).cloned())
            });
        }
    });
}
