//! Puts the memory that a built-in factory found into a space, as its source asks.

use super::{ForeignBytes, default_client};
use crate::backend::{BackendKind, DeviceSync, Place};
use crate::buffer::{ForeignSource, RawBuffer};
use crate::error::{Result, ensure};
use crate::event::Event;
use crate::memory::{MemoryKind, MemorySpace};

/// Where an object says that its bytes are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Location {
    Host,
    /// Host memory that CUDA has pinned.
    PinnedHost,
    /// The memory of the CUDA device with this ordinal.
    Cuda(u32),
}

impl Location {
    /// Refuses a space whose memory is somewhere else.
    pub fn check_fits(self, space: &MemorySpace) -> Result {
        let place = match self {
            Location::Host | Location::PinnedHost => Place::Host,
            Location::Cuda(ordinal) => Place::Device(ordinal),
        };
        ensure!(
            space.place() == place,
            InvalidArgument,
            "the object is in {place}, but {space} is in {}",
            space.place()
        );
        Ok(())
    }
}

/// The space that the source names, if that fits `location`, or else a default client's.
pub fn space_for(source: &ForeignSource, location: Location) -> Result<MemorySpace> {
    if let Some(space) = &source.space {
        return location.check_fits(space).map(|()| space.clone());
    }
    let (backend, device, kind) = match location {
        Location::Host => (BackendKind::Cpu, 0, MemoryKind::Device),
        // Copies find out for themselves that it is pinned, so this needs no driver.
        Location::PinnedHost => (BackendKind::Cpu, 0, MemoryKind::PinnedHost),
        Location::Cuda(ordinal) => (BackendKind::Cuda, ordinal as i32, MemoryKind::Device),
    };
    Ok(default_client(backend)?.device(device)?.memory_space(kind).clone())
}

/// The event that succeeds when the work so far in the source's stream, if it has one, has ended.
pub fn stream_event(source: &ForeignSource, space: &MemorySpace) -> Result<Event> {
    space.check_usable()?;
    match source.stream {
        0 => Ok(Event::ready()),
        // SAFETY: the maker of the source vouches for the stream.
        stream => unsafe { space.backend().event_after(DeviceSync::Stream(stream)) },
    }
}

/// Wraps the bytes as the source asks. `let_go` ends the hold on the object, at the last release;
/// after an error it is dropped and not called.
///
/// # Safety
/// The bytes are in the space, and valid until `let_go` and the source's own release have run.
pub unsafe fn adopt(
    source: &ForeignSource,
    mut found: ForeignBytes,
    let_go: impl FnOnce() + Send + 'static,
) -> Result<RawBuffer> {
    let (written, release) = (stream_event(source, &found.space)?, source.releaser());
    found.access = source.access.unwrap_or(found.access);
    // SAFETY: as the caller promised, and as the maker of the source did for its fields.
    let (raw, owner) = unsafe { found.wrap(written) }?;
    owner.take_over(move || {
        let_go();
        release();
    });
    Ok(raw)
}
