//! A client's devices and memories as PJRT objects, which have one address each for life.
//!
//! The client's scope owns them, so they last as long as any of the client's memory. To avoid a
//! cycle they hold the core only weakly, and keep copies of what the getters answer.

use std::sync::Arc;

use super::descriptions::{DescriptionHandle, TopologyHandle};
use super::handle::{Owned, handle};
use super::memories::MemoryHandle;
use crate::backend::Place;
use crate::client::{Client, Device};
use crate::error::{Result, error};
use crate::interop;
use crate::memory::MemorySpace;
use crate::sys::pjrt::*;
use crate::topology::DeviceDescription;

pub struct ClientObjects {
    pub topology: Owned<TopologyHandle>,
    /// Those of all processes, in order of id.
    pub devices: Vec<Owned<DeviceHandle>>,
    pub addressable: Vec<Owned<DeviceHandle>>,
    /// In order of id.
    pub memories: Vec<Owned<MemoryHandle>>,
}

pub struct DeviceHandle {
    pub description: Owned<DescriptionHandle>,
    /// -1 for a remote device.
    pub hardware_id: i32,
    pub memory_bytes: usize,
    /// The default comes first. A remote device has none.
    pub memories: Vec<Owned<MemoryHandle>>,
}

handle!(DeviceHandle => PJRT_Device);

impl ClientObjects {
    /// The client's objects, which the first call builds.
    pub fn of(client: &Client) -> Arc<ClientObjects> {
        let attached =
            client.scope.attachment.get_or_init(|| Arc::new(ClientObjects::build(client)));
        attached.clone().downcast().expect("nothing else is attached to a scope")
    }

    /// The object that stands for `space`.
    pub fn memory_of(space: &MemorySpace) -> Result<Owned<MemoryHandle>> {
        if space.scope().attachment.get().is_none() {
            // `interop` makes default clients without these objects, so they are built now.
            interop::started_clients().for_each(|client| drop(ClientObjects::of(client)));
        }
        let find = || {
            let memories =
                &space.scope().attachment.get()?.downcast_ref::<ClientObjects>()?.memories;
            let index = memories.binary_search_by_key(&space.id(), |memory| memory.id).ok()?;
            Some(memories[index].clone())
        };
        find().ok_or_else(|| {
            error!(FailedPrecondition, "{space} belongs to a client that no C table created")
        })
    }

    fn build(client: &Client) -> ClientObjects {
        let topology = Owned::new(TopologyHandle::new(client.job().topology().clone()));
        let build = |(description, described): (&Owned<DescriptionHandle>, &DeviceDescription)| {
            let is_local = described.process_index == client.job().process_index();
            build_device(
                description.clone(),
                described,
                is_local.then(|| &*client.devices()[described.ordinal]),
            )
        };
        let devices: Vec<_> =
            topology.descriptions.iter().zip(topology.topology.devices()).map(build).collect();
        let addressable =
            devices.iter().filter(|device| device.is_addressable()).cloned().collect();
        let mut memories: Vec<_> =
            devices.iter().flat_map(|device| device.memories.clone()).collect();
        memories.sort_by_key(|memory| memory.id);
        ClientObjects { topology, devices, addressable, memories }
    }
}

impl DeviceHandle {
    pub fn is_addressable(&self) -> bool {
        !self.memories.is_empty()
    }

    pub fn default_memory(&self) -> Result<&Owned<MemoryHandle>> {
        let DescriptionHandle { id, process_index, .. } = &*self.description;
        self.memories.first().ok_or_else(|| {
            error!(
                InvalidArgument,
                "device {id} is not addressable: it belongs to process {process_index}"
            )
        })
    }
}

fn build_device(
    description: Owned<DescriptionHandle>,
    described: &DeviceDescription,
    local: Option<&Device>,
) -> Owned<DeviceHandle> {
    // JAX reads an array that is "on the CPU" through a pointer, which would skip a guard check.
    let is_on_cpu = local
        .map(Device::default_memory)
        .is_some_and(|own| own.place() == Place::Host && own.guard_mode().is_none());
    let memory = |space| Owned::new(MemoryHandle::new(space, is_on_cpu));
    let built = Owned::new(DeviceHandle {
        description,
        hardware_id: local.map_or(-1, |_| described.ordinal as i32),
        memory_bytes: described.hardware.memory_bytes,
        memories: local.into_iter().flat_map(Device::memory_spaces).map(memory).collect(),
    });
    built.memories.iter().for_each(|memory| memory.set_device(built.as_c()));
    built
}
