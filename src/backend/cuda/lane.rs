//! A lane: streams for one direction, a thread that feeds them, and a ring of pinned slots.

use std::sync::Arc;
use std::sync::mpsc::{self, Sender};

use super::allocation::Scratch;
use super::chains::Chains;
use super::context::{Context, Recorded, Stream};
use super::pinned::Pinned;
use crate::backend::Work;
use crate::error::{Result, ignore_panic};
use crate::event::callbacks;
use crate::event::runner::Crew;
use crate::os::sync::{Mutex, rank};

/// One slot is filled while another is in DMA, and a third absorbs the jitter.
pub const SLOTS: usize = 3;

pub struct Lane {
    /// For work that waits for nothing on the device.
    pub stream: Stream,
    /// For work that does, so that it never holds up the rest.
    pub chains: Chains,
    pub ring: Mutex<Ring, { rank::WORK }>,
    jobs: Sender<Box<dyn FnOnce() + Send>>,
}

/// Each part of its memory is allocated on first use, and then kept.
#[derive(Default)]
pub struct Ring {
    pub slots: [Slot; SLOTS],
    /// The slot that was acquired last.
    pub current: usize,
    pub data: Option<Pinned>,
    pub tables: Option<Pinned>,
    pub results: Option<Pinned>,
    pub scratch: Option<Scratch>,
}

#[derive(Default)]
pub struct Slot {
    /// The end of the device's use of the slot.
    pub busy: Option<Arc<Recorded>>,
    /// What the host must then take out of it.
    pub unload: Option<Work>,
}

impl Lane {
    /// Its thread ends when the lane is dropped.
    pub fn start(name: &str, context: &Arc<Context>, crew: Crew) -> Result<Lane> {
        let (jobs, queue) = mpsc::channel();
        let (chains, ring) = Default::default();
        let lane = Lane { stream: Stream::new(context)?, chains, ring, jobs };
        context.spawn(name, move || {
            crew.lead();
            for job in queue {
                ignore_panic(|| callbacks::forbid_during(job));
            }
        })?;
        Ok(lane)
    }

    /// Runs `job` on the lane's thread, where it may block.
    pub fn post(&self, job: impl FnOnce() + Send + 'static) {
        self.jobs.send(Box::new(job)).expect("the thread outlives the lane");
    }
}
