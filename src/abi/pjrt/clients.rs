//! Slots for the plugin and its clients.

use std::ptr;
use std::sync::Arc;

use super::client_objects::{ClientObjects, DeviceHandle};
use super::handle::{Handle, Owned, handle};
use super::key_value_store::CallbackStore;
use super::memories::MemoryHandle;
use super::slot::{destructor, getters};
use super::values;
use crate::abi::fence::need;
use crate::client::{Client, ClientOptions};
use crate::error::{Result, ensure, error};
use crate::memory::MemorySpace;
use crate::os::library;
use crate::sys::pjrt::*;

pub struct ClientHandle {
    pub client: Arc<Client>,
    objects: Arc<ClientObjects>,
}

handle!(ClientHandle => PJRT_Client);

/// Creates a client whose memory, whichever table it comes from, can be handed to PJRT.
pub fn open_client(options: &ClientOptions, store: Option<CallbackStore>) -> Result<Arc<Client>> {
    let client = Client::with_store(options, store.as_ref().map(|store| store as _))?;
    ClientObjects::of(&client);
    Ok(Arc::new(client))
}

impl ClientHandle {
    pub fn new(client: Arc<Client>) -> ClientHandle {
        ClientHandle { objects: ClientObjects::of(&client), client }
    }

    /// The space that `memory` stands for, which must be this client's.
    ///
    /// # Safety
    /// `memory` is null or live.
    pub(super) unsafe fn space(&self, memory: *mut PJRT_Memory) -> Result<MemorySpace> {
        // SAFETY: as the caller promised.
        let space = unsafe { MemoryHandle::borrow(memory, "memory") }?.space()?;
        let is_ours = Arc::ptr_eq(space.scope(), &self.client.scope);
        ensure!(is_ours, InvalidArgument, "{space} belongs to another client");
        Ok(space)
    }

    /// Like [`space`](Self::space), but a null `memory` means the default memory of `device`.
    ///
    /// # Safety
    /// `memory` is null or live. Where it is null, `device` is null or live.
    pub(super) unsafe fn space_or_default(
        &self,
        memory: *mut PJRT_Memory,
        device: *mut PJRT_Device,
    ) -> Result<MemorySpace> {
        // SAFETY: as the caller promised.
        unsafe {
            self.space(match memory.is_null() {
                true => DeviceHandle::borrow(device, "device")?.default_memory()?.as_c(),
                false => memory,
            })
        }
    }

    fn find_device(
        &self,
        what: &str,
        wanted: i32,
        number: fn(&DeviceHandle) -> i32,
    ) -> Result<*mut PJRT_Device> {
        let (devices, count) = (&self.objects.devices, self.objects.devices.len());
        let found = devices.iter().find(|device| wanted >= 0 && number(device) == wanted);
        found.map(Owned::as_c).ok_or_else(|| {
            error!(InvalidArgument, "no device has the {what} {wanted}; the client has {count}")
        })
    }
}

pub fn initialize_plugin(_: &mut PJRT_Plugin_Initialize) -> Result {
    Ok(())
}

pub fn plugin_attributes(args: &mut PJRT_Plugin_Attributes) -> Result {
    // Hosts in Rust make a slice of the list, so even an empty one is not null.
    args.attributes = List::of(&[]);
    Ok(())
}

/// # Safety
/// The list is valid.
pub(super) unsafe fn read_options(list: List<PJRT_NamedValue>) -> Result<ClientOptions> {
    // SAFETY: as the caller promised.
    let mut given = unsafe { values::named(list, "create_options") }?;
    // JAX gives every plugin the options of all, and does not start if one plugin refuses them.
    if library::is_loaded(c"libjax_common.so") {
        given.retain(|option| ClientOptions::resembles_a_name(&option.name));
    }
    ClientOptions::from_pairs(&Vec::from_iter(
        given.iter().map(|option| (&*option.name, option.value())),
    ))
}

pub unsafe fn create(args: &mut PJRT_Client_Create) -> Result {
    // SAFETY: the list and the callbacks are the caller's.
    let (options, store) = unsafe {
        let store = CallbackStore::new(
            args.kv_get_callback,
            args.kv_get_user_arg,
            args.kv_put_callback,
            args.kv_put_user_arg,
        );
        (read_options(args.create_options)?, store)
    };
    args.client = ClientHandle::new(open_client(&options, store)?).into_c();
    Ok(())
}

destructor! { destroy: PJRT_Client_Destroy { client: ClientHandle } }

getters! {
    client: ClientHandle;
    platform_name: PJRT_Client_PlatformName.platform_name =
        Text::new(client.client.platform_name());
    version: PJRT_Client_PlatformVersion.platform_version = Text::new(Client::PLATFORM_VERSION);
    process_index: PJRT_Client_ProcessIndex.process_index =
        client.client.job().process_index() as i32;
    devices: PJRT_Client_Devices.devices = Owned::list(&client.objects.devices);
    addressable_devices: PJRT_Client_AddressableDevices.addressable_devices =
        Owned::list(&client.objects.addressable);
    memories: PJRT_Client_AddressableMemories.addressable_memories =
        Owned::list(&client.objects.memories);
    topology: PJRT_Client_TopologyDescription.topology = client.objects.topology.as_c();
}

pub unsafe fn update_processes(
    args: &mut PJRT_Client_UpdateGlobalProcessInfo,
    client: &ClientHandle,
) -> Result {
    // SAFETY: the list is the caller's.
    let processes = unsafe { args.process_infos.read("process_infos") }?;
    let incarnation = |process: &PJRT_ProcessInfo| {
        Some((usize::try_from(process.task_id).ok()?, process.incarnation_id))
    };
    // JAX aborts on an error from this slot, and only a forked child could get one.
    let _ = client.client.set_incarnations(processes.iter().filter_map(incarnation));
    Ok(())
}

pub fn lookup(args: &mut PJRT_Client_LookupDevice, client: &ClientHandle) -> Result {
    args.device = client.find_device("id", args.id, |device| device.description.id)?;
    Ok(())
}

pub fn lookup_addressable(
    args: &mut PJRT_Client_LookupAddressableDevice,
    client: &ClientHandle,
) -> Result {
    args.addressable_device =
        client.find_device("hardware id", args.local_hardware_id, |device| device.hardware_id)?;
    Ok(())
}

pub unsafe fn default_assignment(
    args: &mut PJRT_Client_DefaultDeviceAssignment,
    client: &ClientHandle,
) -> Result {
    let topology = client.client.job().topology();
    let devices = topology.default_assignment(args.num_replicas, args.num_partitions)?;
    let (room, count) = (args.default_assignment_size, devices.len());
    ensure!(room >= count, InvalidArgument, "the assignment needs {count} entries, not {room}");
    let out = need(ptr::NonNull::new(args.default_assignment), "default_assignment")?;
    for (index, device) in devices.iter().enumerate() {
        // SAFETY: the caller's list has room for this many.
        unsafe { out.add(index).write(device.id) };
    }
    Ok(())
}

pub unsafe fn dma_map(args: &mut PJRT_Client_DmaMap, client: &ClientHandle) -> Result {
    // SAFETY: the caller keeps the range mapped.
    unsafe { client.client.register_host_memory(args.data.cast(), args.size) }
}

pub fn dma_unmap(args: &mut PJRT_Client_DmaUnmap, client: &ClientHandle) -> Result {
    client.client.unregister_host_memory(args.data.cast())
}
