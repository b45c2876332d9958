//! Slots for topology descriptions, and of the MemoryDescriptions extension.

use std::ffi::c_int;
use std::sync::Arc;

use super::clients::read_options;
use super::descriptions::{DescriptionHandle, TopologyHandle};
use super::handle::{Handle, Owned};
use super::shapes;
use super::slot::{destructor, getters};
use crate::abi::fence::Shared;
use crate::client::Client;
use crate::error::{Result, ensure, error};
use crate::memory::MemoryKind;
use crate::sys::pjrt::*;
use crate::topology::Topology;

/// The name is empty, for this process alone, or a mock topology such as `2x4x8`.
pub unsafe fn create(args: &mut PJRT_TopologyDescription_Create) -> Result {
    // SAFETY: the name and the options are the caller's.
    let (name, options) = unsafe {
        (args.topology_name.string("topology_name")?, read_options(args.create_options)?)
    };
    args.topology = TopologyHandle::new(Arc::new(Client::describe(&name, &options)?)).into_c();
    Ok(())
}

destructor! { destroy: PJRT_TopologyDescription_Destroy { topology: TopologyHandle } }

getters! {
    handle: TopologyHandle;
    platform_name: PJRT_TopologyDescription_PlatformName.platform_name =
        Text::new(handle.topology.backend().platform_name());
    version: PJRT_TopologyDescription_PlatformVersion.platform_version =
        Text::new(Client::PLATFORM_VERSION);
    devices: PJRT_TopologyDescription_GetDeviceDescriptions.descriptions =
        Owned::list(&handle.descriptions);
    attributes: PJRT_TopologyDescription_Attributes.attributes = handle.attributes.list();
    fingerprint: PJRT_TopologyDescription_Fingerprint.fingerprint = handle.topology.fingerprint();
    kind_ids: PJRT_TopologyDescription_GetMemorySpaceKindIds.memory_space_kind_ids =
        List::of(&KIND_IDS);
}

pub fn serialize(args: &mut PJRT_TopologyDescription_Serialize, handle: &TopologyHandle) -> Result {
    args.serialized_bytes = copy_out(handle.topology.serialize().as_bytes())?;
    args.serialized_topology = args.serialized_bytes.items.cast_mut().cast();
    args.serialized_topology_deleter = Some(libc::free);
    Ok(())
}

pub unsafe fn deserialize(args: &mut PJRT_TopologyDescription_Deserialize) -> Result {
    // SAFETY: the bytes are the caller's.
    let bytes = unsafe { args.serialized_topology.bytes("serialized_topology") }?;
    args.topology = TopologyHandle::new(Arc::new(Topology::deserialize(bytes)?)).into_c();
    Ok(())
}

/// This labels the shape with the memory kind. `destination_shape` would also drop its tiles.
pub unsafe fn canonical_shape(
    args: &mut PJRT_TopologyDescription_MakeCanonicalShapeForMemorySpace,
    _: &TopologyHandle,
) -> Result {
    let id = args.memory_space_kind_id;
    let kind = MemoryKind::ALL.into_iter().find(|kind| kind.id() == id);
    let kind = kind.ok_or_else(|| error!(InvalidArgument, "no memory kind has the id {id}"))?;
    // SAFETY: the pointers are the caller's.
    let shape = unsafe { shapes::on_device(args.element_type, args.dims, args.layout) }?;
    args.serialized_shape = copy_out(&kind.label(shape).to_proto()?)?;
    args.serialized_shape_deleter = Some(libc::free);
    Ok(())
}

static KIND_IDS: [c_int; 3] =
    [MemoryKind::ALL[0].id(), MemoryKind::ALL[1].id(), MemoryKind::ALL[2].id()];
static KINDS: [MemoryKind; 3] = MemoryKind::ALL;
/// Every device has every kind, so a memory description is just a pointer to its kind.
static DESCRIPTIONS: Shared<[*const PJRT_MemoryDescription; 3]> = Shared([
    (&raw const KINDS[0]).cast(),
    (&raw const KINDS[1]).cast(),
    (&raw const KINDS[2]).cast(),
]);

pub fn memory_descriptions(
    args: &mut PJRT_DeviceDescription_MemoryDescriptions,
    _: &DescriptionHandle,
) -> Result {
    args.memory_descriptions = List::of(&DESCRIPTIONS.0);
    args.default_memory_index = 0;
    Ok(())
}

pub fn memory_kind(args: &mut PJRT_MemoryDescription_Kind) -> Result {
    let index = DESCRIPTIONS.0.iter().position(|&known| known == args.memory_description);
    let kind = KINDS[index.ok_or_else(|| {
        error!(InvalidArgument, "the argument `memory_description` is null or not rawbuf's")
    })?];
    args.kind = Text::new(kind.name());
    args.kind_id = kind.id();
    Ok(())
}

/// A copy from `malloc`, because its deleter is told no size.
fn copy_out(bytes: &[u8]) -> Result<Text> {
    // SAFETY: the bytes are copied only into an allocation of their size.
    unsafe {
        let copy = libc::malloc(bytes.len().max(1)).cast::<u8>();
        ensure!(!copy.is_null(), ResourceExhausted, "no host memory for {} bytes", bytes.len());
        copy.copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
        Ok(Text { items: copy.cast(), count: bytes.len() })
    }
}
