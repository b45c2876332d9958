//! Another device, as the source of copies.

use once_cell::sync::OnceCell;

use super::allocation::Scratch;
use super::context::{Context, Stream, device_at};
use super::driver::{DriverResult, cu};
use super::kernels::Kernels;
use crate::backend::CopyRange;
use crate::error::Result;
use crate::sys::cuda::CUresult;

/// Only one lane uses it.
pub struct Peer {
    /// Whether the two devices reach each other's memory. If not, bytes go through pinned memory.
    pub is_direct: bool,
    /// For the peer's share of a copy.
    pub stream: Stream,
    kernels: OnceCell<Kernels>,
    scratch: OnceCell<Scratch>,
}

impl Peer {
    /// Enables access from the current context, `here`, if the hardware has it.
    pub fn connect(here: &Context, ordinal: u32) -> DriverResult<Peer> {
        let peer = Context::retain(ordinal)?;
        // SAFETY: both contexts are live. Access stays on, as the host may rely on it.
        let enable = || match unsafe { cu!(cuCtxEnablePeerAccess(peer.raw(), 0)) } {
            Err(refused) => refused.is(CUresult::CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED),
            Ok(()) => true,
        };
        let is_direct = can_reach(here.ordinal, ordinal)? && enable();
        let _entered = peer.enter()?;
        let (kernels, scratch) = Default::default();
        Ok(Peer { is_direct, stream: Stream::new(&peer)?, kernels, scratch })
    }

    /// The peer's context is current.
    pub fn kernels(&self) -> DriverResult<&Kernels> {
        self.kernels.get_or_try_init(|| Kernels::load(self.stream.context()))
    }

    /// The address of `size` bytes of the peer's memory, if we reach it and it has room.
    pub fn scratch(&self, size: usize) -> Option<usize> {
        let allocate = || Scratch::new(self.stream.context(), size);
        self.is_direct.then(|| Some(self.scratch.get_or_try_init(allocate).ok()?.address))?
    }

    /// Makes `calls` on the peer's stream, and has later work in `ours` wait for them.
    pub fn run_before(&self, ours: &Stream, calls: impl FnOnce(&Stream) -> Result) -> Result {
        let entered = self.stream.context().enter()?;
        calls(&self.stream)?;
        let end = self.stream.record()?;
        drop(entered);
        Ok(ours.follow(&end)?)
    }

    /// Queues a copy from the peer's memory to that of the device of `ours`.
    ///
    /// # Safety
    /// The range stays valid until the stream has passed it.
    pub unsafe fn queue_direct(&self, ours: &Stream, range: CopyRange) -> DriverResult {
        let [src, dst] = [range.src, range.dst].map(|it| it.value as u64);
        let (here, there) = (ours.context().raw(), self.stream.context().raw());
        // SAFETY: as the caller promised.
        unsafe { cu!(cuMemcpyPeerAsync(dst, here, src, there, range.len, ours.raw())) }
    }
}

/// Whether the hardware lets one device use the memory of another.
pub fn can_reach(ordinal: u32, peer: u32) -> DriverResult<bool> {
    let (device, peer, mut can) = (device_at(ordinal)?, device_at(peer)?, 0);
    // SAFETY: both devices are the driver's.
    unsafe { cu!(cuDeviceCanAccessPeer(&mut can, device, peer)) }.map(|()| can != 0)
}
