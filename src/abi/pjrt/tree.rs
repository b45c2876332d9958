//! A client's devices and memories as PJRT objects, which have one address each for life.
//!
//! The client's scope owns the tree, so it lasts as long as any of the client's memory. In turn the
//! tree holds the core only weakly, and keeps copies of what the getters answer.

use std::sync::Arc;

use super::handle::{Owned, handle};
use super::memories::MemoryHandle;
use crate::backend::Place;
use crate::client::{Client, Device};
use crate::error::{Result, error};
use crate::interop;
use crate::memory::MemorySpace;
use crate::sys::pjrt::*;

pub struct Tree {
    pub devices: Vec<Owned<DeviceHandle>>,
    /// In order of id.
    pub memories: Vec<Owned<MemoryHandle>>,
}

pub struct DeviceHandle {
    pub description: Owned<DescriptionHandle>,
    pub hardware_id: i32,
    pub memory_bytes: usize,
    /// The default comes first.
    pub memories: Vec<Owned<MemoryHandle>>,
}

pub struct DescriptionHandle {
    pub id: i32,
    pub process_index: i32,
    pub kind: String,
    pub text: String,
    pub debug_text: String,
}

handle!(DeviceHandle => PJRT_Device);
handle!(DescriptionHandle => PJRT_DeviceDescription);

impl Tree {
    /// The client's tree, which the first call builds.
    pub fn of(client: &Client) -> Arc<Tree> {
        let attached = client.scope.attachment.get_or_init(|| Arc::new(Tree::build(client)));
        attached.clone().downcast().expect("nothing else is attached to a scope")
    }

    /// The object that stands for `space`.
    pub fn memory_of(space: &MemorySpace) -> Result<Owned<MemoryHandle>> {
        if space.scope().attachment.get().is_none() {
            // A default client may have been made below this layer.
            interop::started_clients().for_each(|client| drop(Tree::of(client)));
        }
        let find = || {
            let memories = &space.scope().attachment.get()?.downcast_ref::<Tree>()?.memories;
            let index = memories.binary_search_by_key(&space.id(), |memory| memory.id).ok()?;
            Some(memories[index].clone())
        };
        find().ok_or_else(|| {
            error!(FailedPrecondition, "{space} belongs to a client that no C table created")
        })
    }

    fn build(client: &Client) -> Tree {
        let devices: Vec<_> =
            client.devices().iter().map(|device| build_device(client, device)).collect();
        let mut memories: Vec<_> =
            devices.iter().flat_map(|device| device.memories.clone()).collect();
        memories.sort_by_key(|memory| memory.id);
        Tree { devices, memories }
    }
}

impl DeviceHandle {
    pub fn default_memory(&self) -> &Owned<MemoryHandle> {
        &self.memories[0]
    }
}

fn build_device(client: &Client, device: &Device) -> Owned<DeviceHandle> {
    let (id, place) = (device.id(), device.default_memory().place());
    let description = DescriptionHandle {
        id,
        process_index: 0,
        kind: device.kind().to_owned(),
        text: format!("RawbufDevice(id={id})"),
        debug_text: format!("{}:{id}", client.platform_name()),
    };
    // JAX reads an array that is "on the CPU" through a pointer, which would skip the guard check.
    let is_on_cpu = place == Place::Host && device.default_memory().guard_mode().is_none();
    let memory = |space| Owned::new(MemoryHandle::new(space, is_on_cpu));
    let built = Owned::new(DeviceHandle {
        description: Owned::new(description),
        hardware_id: match place {
            Place::Host => id,
            Place::Device(ordinal) => ordinal as i32,
        },
        memory_bytes: device.default_memory().backend().hardware().memory_bytes,
        memories: device.memory_spaces().iter().map(memory).collect(),
    });
    built.memories.iter().for_each(|memory| memory.set_device(built.as_c()));
    built
}
