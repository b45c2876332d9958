//! Streams for work that waits on the device. A stream runs in order, so work may share one only
//! with work that waits for no more than it does itself.

use std::sync::{Arc, Weak};

use parking_lot::{Mutex, MutexGuard};

use super::context::{Context, Recorded, Stream};
use super::driver::DriverResult;

/// For each lane. Work that finds none of them fit waits on the host.
const CHAINS: usize = 32;

/// Its locks are only ever tried, so they have no rank.
#[derive(Default)]
pub struct Chains([Mutex<Chain>; CHAINS]);

/// A stream, and what its last work waits for. The watcher keeps each point until it is reached, so
/// one that is gone holds nothing up.
#[derive(Default)]
pub struct Chain {
    /// Made on first use.
    stream: Option<Stream>,
    awaited: Vec<Weak<Recorded>>,
    end: Weak<Recorded>,
}

impl Chains {
    /// A chain in which work would wait for nothing but `marks`.
    pub fn find(&self, marks: &[Arc<Recorded>]) -> Option<MutexGuard<'_, Chain>> {
        let is_covered = |point: &Weak<Recorded>| {
            point.strong_count() == 0
                || marks.iter().any(|mark| Arc::as_ptr(mark) == point.as_ptr())
        };
        // Longer lists are not compared, which would take quadratic time.
        let all_covered = |points: &[_]| points.len() <= CHAINS && points.iter().all(is_covered);
        let mut free = self.0.iter().filter_map(Mutex::try_lock);
        free.find(|chain| is_covered(&chain.end) || all_covered(&chain.awaited))
    }
}

impl Chain {
    /// Queues `work` behind `marks`. Gives the stream's number, and the point at which the work ends.
    pub fn append(
        &mut self,
        context: &Arc<Context>,
        marks: &[Arc<Recorded>],
        work: impl FnOnce(&Stream) -> DriverResult,
    ) -> DriverResult<(usize, Arc<Recorded>)> {
        let _entered = context.enter()?;
        let stream = self.stream.take().map_or_else(|| Stream::new(context), Ok)?;
        let stream = self.stream.insert(stream);
        marks.iter().try_for_each(|mark| stream.follow(mark))?;
        work(stream)?;
        let end = stream.record()?;
        self.awaited = marks.iter().map(Arc::downgrade).collect();
        self.end = Arc::downgrade(&end);
        Ok((stream.raw() as usize, end))
    }

    /// Starts anew after a failure, and gives the stream, in which some calls may have gone through.
    pub fn abandon(&mut self) -> Option<Stream> {
        std::mem::take(self).stream
    }
}
