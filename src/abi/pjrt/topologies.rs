//! Slots for topology descriptions, and of the MemoryDescriptions extension.

use std::ffi::{c_char, c_int};
use std::sync::Arc;

use super::clients::{ClientHandle, read_options};
use super::descriptions::{DescriptionHandle, TopologyHandle};
use super::handle::{Handle, Owned};
use super::shapes::ShapeArgs;
use super::slot::{destructor, getters};
use super::values::sized;
use crate::abi::fence::{self, Shared};
use crate::client::Client;
use crate::error::{Result, ensure, error};
use crate::memory::MemoryKind;
use crate::sys::pjrt::*;
use crate::topology::Topology;

pub fn of_client(args: &mut PJRT_Client_TopologyDescription_Args, client: &ClientHandle) -> Result {
    args.topology = client.objects.topology.as_c();
    Ok(())
}

/// The name is empty, for this process alone, or a mock topology such as `2x4x8`.
pub unsafe fn create(args: &mut PJRT_TopologyDescription_Create_Args) -> Result {
    // SAFETY: the name and the options are the caller's.
    let (name, options) = unsafe {
        (
            fence::sized_text(args.topology_name, args.topology_name_size, "topology_name")?,
            read_options(args.create_options, args.num_options)?,
        )
    };
    args.topology = export(Client::describe(&name, &options)?)?;
    Ok(())
}

fn export(topology: Topology) -> Result<*mut PJRT_TopologyDescription> {
    Ok(TopologyHandle::new(Arc::new(topology)).into_c())
}

destructor! { destroy: PJRT_TopologyDescription_Destroy_Args { topology: TopologyHandle } }

getters! {
    handle: TopologyHandle;
    platform_name: PJRT_TopologyDescription_PlatformName_Args { platform_name, platform_name_size } =
        sized(handle.topology.backend().platform_name());
    version: PJRT_TopologyDescription_PlatformVersion_Args { platform_version, platform_version_size } =
        sized(Client::PLATFORM_VERSION);
    devices: PJRT_TopologyDescription_GetDeviceDescriptions_Args { descriptions, num_descriptions } =
        Owned::list(&handle.descriptions);
    attributes: PJRT_TopologyDescription_Attributes_Args { attributes, num_attributes } =
        handle.attributes.list();
}

pub fn serialize(
    args: &mut PJRT_TopologyDescription_Serialize_Args,
    handle: &TopologyHandle,
) -> Result {
    let text = handle.topology.serialize();
    let copy = copy_out(text.as_bytes())?;
    (args.serialized_bytes, args.serialized_bytes_size) = (copy, text.len());
    args.serialized_topology = copy.cast();
    args.serialized_topology_deleter = Some(free_topology);
    Ok(())
}

pub unsafe fn deserialize(args: &mut PJRT_TopologyDescription_Deserialize_Args) -> Result {
    // SAFETY: the bytes are the caller's.
    let bytes = unsafe {
        fence::slice(
            args.serialized_topology.cast(),
            args.serialized_topology_size,
            "serialized_topology",
        )
    }?;
    args.topology = export(Topology::deserialize(bytes)?)?;
    Ok(())
}

pub fn fingerprint(
    args: &mut PJRT_TopologyDescription_Fingerprint_Args,
    handle: &TopologyHandle,
) -> Result {
    args.fingerprint = handle.topology.fingerprint();
    Ok(())
}

/// This labels the shape with the memory kind. `destination_shape` would also drop its tiles.
pub unsafe fn canonical_shape(
    args: &mut PJRT_TopologyDescription_MakeCanonicalShapeForMemorySpace_Args,
    _: &TopologyHandle,
) -> Result {
    let id = args.memory_space_kind_id;
    let kind = MemoryKind::ALL.into_iter().find(|kind| kind.id() == id);
    let kind = kind.ok_or_else(|| error!(InvalidArgument, "no memory kind has the id {id}"))?;
    let shape = ShapeArgs {
        element_type: args.element_type,
        dims: (args.dims, args.num_dims),
        layout: args.layout,
    };
    // SAFETY: the pointers are the caller's.
    let proto = kind.label(unsafe { shape.on_device() }?).to_proto()?;
    (args.serialized_shape, args.serialized_shape_size) = (copy_out(&proto)?, proto.len());
    args.serialized_shape_deleter = Some(free_shape);
    Ok(())
}

pub fn kind_ids(
    args: &mut PJRT_TopologyDescription_GetMemorySpaceKindIds_Args,
    _: &TopologyHandle,
) -> Result {
    static IDS: [c_int; 3] =
        [MemoryKind::ALL[0].id(), MemoryKind::ALL[1].id(), MemoryKind::ALL[2].id()];
    (args.memory_space_kind_ids, args.num_memory_space_kind_ids) = (IDS.as_ptr(), IDS.len());
    Ok(())
}

static KINDS: [MemoryKind; 3] = MemoryKind::ALL;
/// Every device has every kind, so a memory description is just a pointer to its kind.
static DESCRIPTIONS: Shared<[*const PJRT_MemoryDescription; 3]> = Shared([
    (&raw const KINDS[0]).cast(),
    (&raw const KINDS[1]).cast(),
    (&raw const KINDS[2]).cast(),
]);

pub fn memory_descriptions(
    args: &mut PJRT_DeviceDescription_MemoryDescriptions_Args,
    _: &DescriptionHandle,
) -> Result {
    (args.memory_descriptions, args.num_memory_descriptions) =
        (DESCRIPTIONS.0.as_ptr(), KINDS.len());
    args.default_memory_index = 0;
    Ok(())
}

pub fn memory_kind(args: &mut PJRT_MemoryDescription_Kind_Args) -> Result {
    let index = DESCRIPTIONS.0.iter().position(|&known| known == args.memory_description);
    let kind = KINDS[index.ok_or_else(|| {
        error!(InvalidArgument, "the argument `memory_description` is null or not rawbuf's")
    })?];
    (args.kind, args.kind_size) = sized(kind.name());
    args.kind_id = kind.id();
    Ok(())
}

/// A copy from `malloc`, because its deleter is told no size.
fn copy_out(bytes: &[u8]) -> Result<*mut c_char> {
    // SAFETY: the bytes are copied only into an allocation of their size.
    unsafe {
        let copy = libc::malloc(bytes.len().max(1)).cast::<u8>();
        ensure!(!copy.is_null(), ResourceExhausted, "no host memory for {} bytes", bytes.len());
        copy.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
        Ok(copy.cast())
    }
}

unsafe extern "C" fn free_topology(copy: *mut PJRT_SerializedTopology) {
    // SAFETY: the caller gives up what `copy_out` made.
    unsafe { libc::free(copy.cast()) }
}

unsafe extern "C" fn free_shape(copy: *const c_char) {
    // SAFETY: the caller gives up what `copy_out` made.
    unsafe { libc::free(copy.cast_mut().cast()) }
}
