//! The back ends, each behind one trait, and how a client opens them.
//!
//! The core checks ranges, shapes and lifetimes; a back end trusts it and stays thin. Device
//! addresses are not host pointers, and work is queued and ends later.

mod cuda;

mod served;
mod tally;

mod cpu;
mod file;
pub(crate) mod peer;

mod carrier;
mod interface;

mod stream_step;

mod boxes;
mod settings;
mod work;

mod window;

use std::sync::Arc;

pub(crate) use boxes::{Boxes, Change, MOST_BOX_AXES, can_cast_on_device};
pub(crate) use carrier::{Carrier, Flow, Span};
pub(crate) use cpu::{copy_now, fill_now};
pub(crate) use cuda::device_of;
pub(crate) use file::FileCarrier;
pub(crate) use interface::{Backend, Supply};
pub use interface::{DeviceSync, Hardware};
pub(crate) use served::{Asker, Question, Served, Server};
pub use settings::{BackendKind, CudaTuning};
pub(crate) use stream_step::{Decision, StreamMover, StreamStep};
pub(crate) use tally::{Summed, Tally};
pub(crate) use window::joined;
pub use work::Place;
pub(crate) use work::{
    Address, ArrayCopy, ArrayPair, Completion, CopyList, CopyRange, FillRange, Guard, Work,
    in_order, or_finish,
};

use crate::error::{Result, ensure};

/// Opens every local device of a back end. Only the CPU heeds `device_count`.
pub(crate) fn open(
    kind: BackendKind,
    device_count: usize,
    tuning: CudaTuning,
) -> Result<Vec<Arc<dyn Backend>>> {
    match kind {
        BackendKind::Cpu => Ok(vec![host(); device_count]),
        BackendKind::Cuda => cuda::open(tuning),
    }
}

/// Confirms, where a driver can tell, that `size` bytes at another library's `address` are in `place`.
pub(crate) fn check_address(place: Place, address: usize, size: usize) -> Result {
    if place != Place::Host && size > 0 {
        let found = Place::Device(device_of(address)?);
        ensure!(
            found == place,
            InvalidArgument,
            "the address {address:#x} is in {found}, not in {place}"
        );
    }
    Ok(())
}

/// Whether `place` is an accelerator that can transpose and cast by itself.
pub(crate) fn has_kernels(place: Place) -> bool {
    matches!(place, Place::Device(ordinal) if cuda::has_driver() && cuda::runs_kernels(ordinal))
}

/// Whether these are two accelerators, and the first can copy from the second without the host.
pub(crate) fn are_peers(near: Place, far: Place) -> bool {
    let (Place::Device(near), Place::Device(far)) = (near, far) else { return false };
    near != far && cuda::has_driver() && cuda::can_reach(near, far).unwrap_or(false)
}

/// The back end that works on host memory, whichever device that memory belongs to.
pub(crate) fn host() -> Arc<dyn Backend> {
    Arc::new(cpu::Cpu)
}
