//! Everything that one device needs to do work. It starts on first use.

use std::collections::HashMap;
use std::sync::Arc;

use super::context::{Context, Recorded, Stream};
use super::driver::DriverResult;
use super::kernels::{Kernels, lacks_compiler};
use super::lane::Lane;
use super::peer::Peer;
use super::watcher::{Watcher, is_soon_reached};
use crate::backend::{Completion, CudaTuning, Place};
use crate::error::Result;
use crate::event::runner::Crew;
use crate::event::{Event, Progress};
use crate::os::cpus::Cpus;
use crate::os::sync::{Mutex, rank};

/// Directions run side by side, because each has its own copy engine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Route {
    Upload,
    Download,
    OnDevice,
}

pub struct Engine {
    pub context: Arc<Context>,
    pub tuning: CudaTuning,
    /// An error if the driver cannot compile PTX. Copies then do without.
    pub kernels: DriverResult<Kernels>,
    pub watcher: Watcher,
    /// Idle streams that stand between a caller's event and ours.
    pub relays: Mutex<Vec<Stream>>,
    lanes: [Lane; 3],
    peers: Mutex<HashMap<u32, Arc<Peer>>, { rank::DRIVER }>,
}

impl Engine {
    pub fn start(ordinal: u32, tuning: CudaTuning) -> Result<Arc<Engine>> {
        let context = Context::retain(ordinal)?;
        let _entered = context.enter()?;
        let kernels = match Kernels::load(&context) {
            Err(failure) if !lacks_compiler(failure) => return Err(failure.into()),
            kernels => kernels,
        };
        let (number, extra) = (ordinal as usize, tuning.staging_threads);
        let crew = Crew { number, extra, cpus: Cpus::near(&context.bus_id()?) };
        let lane = |name| Lane::start(name, &context, crew);
        Ok(Arc::new(Engine {
            lanes: [lane("rawbuf-upload")?, lane("rawbuf-download")?, lane("rawbuf-device")?],
            watcher: Watcher::start(&context)?,
            context: context.clone(),
            tuning,
            kernels,
            relays: Mutex::default(),
            peers: Mutex::default(),
        }))
    }

    pub fn place(&self) -> Place {
        Place::Device(self.context.ordinal)
    }

    pub fn kernels(&self) -> DriverResult<&Kernels> {
        self.kernels.as_ref().map_err(|&failure| failure)
    }

    pub fn lane(&self, route: Route) -> &Lane {
        &self.lanes[route as usize]
    }

    pub fn peer(&self, ordinal: u32) -> DriverResult<Arc<Peer>> {
        let mut peers = self.peers.lock();
        let connect = || Peer::connect(&self.context, ordinal).map(Arc::new);
        let peer = peers.get(&ordinal).cloned().map_or_else(connect, Ok)?;
        Ok(peers.entry(ordinal).or_insert(peer).clone())
    }

    /// Finishes `done` at `recorded`, and until then lets later work wait for it on the device.
    pub fn finish_at(&self, queue: usize, recorded: Arc<Recorded>, done: Completion) {
        let event = done.event();
        // The watcher's pauses make a short copy late, so whoever sees the end first finishes it.
        let done = Arc::new(Mutex::<_>::new(Some(done)));
        let finish = move |result| {
            let taken = done.lock().take();
            taken.into_iter().for_each(|done| done.finish(Result::clone(&result)));
        };
        let (point, finish_early) = (Arc::downgrade(&recorded), finish.clone());
        let watch = Arc::new(move |deadline| {
            if point.upgrade().is_some_and(|point| is_soon_reached(&point, deadline)) {
                finish_early(Ok(()));
            }
        });
        event.set_progress(Progress::Queued(recorded.clone(), Arc::downgrade(&watch) as _));
        self.watcher.watch(queue, recorded, move |result| {
            drop(watch);
            finish(result);
        });
    }
}

/// The point in a stream at which the pending `event` ends, if all its work is queued.
pub fn mark_of(event: &Event) -> Option<Arc<Recorded>> {
    event.mark()?.downcast().ok()
}
