//! Another device, as the source of copies.

use std::sync::Arc;

use super::context::{Context, Stream};
use super::driver::{DriverResult, cu};
use crate::sys::cuda::CUresult;

pub enum Peer {
    /// The two devices reach each other's memory.
    Direct(Arc<Context>),
    /// Bytes go through pinned host memory; this stream of the peer's brings them there.
    Staged(Stream),
}

impl Peer {
    /// Enables access from the current context, `here`, if the hardware has it.
    pub fn connect(here: &Context, ordinal: u32) -> DriverResult<Peer> {
        let (peer, mut reachable) = (Context::retain(ordinal)?, 0);
        // SAFETY: both devices and the context are live. Access stays on, as the host may rely on it.
        let enabled = unsafe {
            cu!(cuDeviceCanAccessPeer(&mut reachable, here.device, peer.device))?;
            (reachable != 0).then(|| cu!(cuCtxEnablePeerAccess(peer.raw(), 0)))
        };
        match enabled {
            Some(Ok(())) => Ok(Peer::Direct(peer)),
            Some(Err(refused)) if refused.is(CUresult::CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED) => {
                Ok(Peer::Direct(peer))
            }
            _ => {
                let _entered = peer.enter()?;
                Stream::new(&peer).map(Peer::Staged)
            }
        }
    }
}
