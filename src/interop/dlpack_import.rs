//! The factory for DLPack tensors.

use super::{ForeignBytes, Location, adopt, space_for};
use crate::buffer::{ForeignSource, RawBuffer};
use crate::error::{Result, ensure, error};
use crate::memory::Access;
use crate::shape::{ArrayShape, ElementType};
use crate::sys::dlpack::*;

pub fn factory(source: &ForeignSource) -> Option<Result<RawBuffer>> {
    // SAFETY: the maker of the source vouches that the object is of its kind.
    unsafe {
        match source.kind {
            ForeignSource::DLPACK => {
                let managed = source.object.cast::<DLManagedTensor>().as_ref()?;
                Some(import(source, &managed.dl_tensor, 0, managed.deleter))
            }
            ForeignSource::DLPACK_VERSIONED => {
                // Of another major version, only the version itself can be read.
                let DLPackVersion { major, minor } =
                    *source.object.cast::<DLPackVersion>().as_ref()?;
                if major != DLPACK_MAJOR_VERSION {
                    return Some(Err(error!(
                        Unimplemented,
                        "the tensor is of DLPack {major}.{minor}, but only 1.x is known"
                    )));
                }
                let managed = &*source.object.cast::<DLManagedTensorVersioned>();
                Some(import(source, &managed.dl_tensor, managed.flags, managed.deleter))
            }
            _ => None,
        }
    }
}

/// # Safety
/// The arguments are the parts of the source's object, which is a `T`.
unsafe fn import<T: 'static>(
    source: &ForeignSource,
    tensor: &DLTensor,
    flags: u64,
    deleter: Option<unsafe extern "C" fn(*mut T)>,
) -> Result<RawBuffer> {
    // Null data stays null, so that it is refused unless the tensor is empty.
    let offset = if tensor.data.is_null() { 0 } else { tensor.byte_offset as usize };
    let address = (tensor.data as usize).checked_add(offset);
    let found = ForeignBytes {
        // SAFETY: as the caller promised.
        size: unsafe { dense_size(tensor, flags) }?,
        space: space_for(source, location(tensor.device)?)?,
        address: address
            .ok_or_else(|| error!(InvalidArgument, "the tensor's byte_offset overflows"))?,
        access: if flags & DLPACK_FLAG_BITMASK_READ_ONLY == 0 {
            Access::ReadWrite
        } else {
            Access::ReadOnly
        },
    };
    let (deleter, object) = (deleter.filter(|_| !source.borrowed), source.object as usize);
    // SAFETY: the bytes are the tensor's, and its deleter is called once, when we are done.
    unsafe {
        adopt(source, found, move || {
            deleter.into_iter().for_each(|deleter| deleter(object as *mut T))
        })
    }
}

#[expect(non_upper_case_globals, reason = "these are DLPack's names")]
fn location(device: DLDevice) -> Result<Location> {
    let DLDevice { device_type, device_id } = device;
    match (device_type, u32::try_from(device_id)) {
        (kDLCPU, _) => Ok(Location::Host),
        (kDLCUDAHost, _) => Ok(Location::PinnedHost),
        (kDLCUDA | kDLCUDAManaged, Ok(ordinal)) => Ok(Location::Cuda(ordinal)),
        _ => Err(error!(
            Unimplemented,
            "DLPack device {device_id} of type {device_type} is neither the CPU nor a CUDA device"
        )),
    }
}

/// The tensor's size in bytes, if its elements fill one range in some order of its dimensions.
///
/// # Safety
/// The tensor's lists are null or have `ndim` entries.
unsafe fn dense_size(tensor: &DLTensor, flags: u64) -> Result<usize> {
    let rank = usize::try_from(tensor.ndim)
        .map_err(|_| error!(InvalidArgument, "the tensor's ndim is {}", tensor.ndim))?;
    ArrayShape::check_rank(rank)?;
    let list = |items: *mut i64| {
        // SAFETY: as the caller promised.
        (!items.is_null()).then(|| unsafe { std::slice::from_raw_parts(items, rank) })
    };
    let dims = list(tensor.shape)
        .or((rank == 0).then_some(&[]))
        .ok_or_else(|| error!(InvalidArgument, "the tensor's shape is null"))?;
    let elements = ArrayShape::new(ElementType::U8, dims);
    elements.validate()?;
    let count = elements.element_count()?;
    if let Some(strides) = list(tensor.strides).filter(|_| count > 0) {
        ensure!(
            is_dense(dims, strides),
            InvalidArgument,
            "the tensor is not contiguous: its shape is {dims:?} and its strides are {strides:?}"
        );
    }
    let bits = element_bits(tensor.dtype)?;
    let bits = if flags & DLPACK_FLAG_BITMASK_IS_SUBBYTE_TYPE_PADDED == 0 {
        bits
    } else {
        bits.next_multiple_of(8)
    };
    let size = isize::try_from((count as u128 * bits).div_ceil(8));
    size.map(|size| size as usize)
        .map_err(|_| error!(InvalidArgument, "the tensor's size overflows 64 bits"))
}

#[expect(non_upper_case_globals, reason = "these are DLPack's names")]
fn element_bits(DLDataType { code, bits, lanes }: DLDataType) -> Result<u128> {
    let is_known = match code {
        kDLFloat6_e2m3fn | kDLFloat6_e3m2fn => bits == 6,
        kDLFloat4_e2m1fn => bits == 4,
        _ => bits > 0,
    };
    ensure!(
        is_known && lanes > 0,
        InvalidArgument,
        "the tensor's type {code} cannot have {bits} bits and {lanes} lanes"
    );
    Ok(u128::from(bits) * u128::from(lanes))
}

fn is_dense(dims: &[i64], strides: &[i64]) -> bool {
    let mut axes: Vec<(i64, i64)> =
        strides.iter().copied().zip(dims.iter().copied()).filter(|&(_, size)| size > 1).collect();
    axes.sort_unstable();
    axes.into_iter()
        .try_fold(1, |expected, (stride, size)| (stride == expected).then(|| expected * size))
        .is_some()
}
