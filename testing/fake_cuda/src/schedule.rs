//! Decides when queued work runs. It runs on the thread of whichever call makes it due.

use std::sync::Condvar;

use cudarc::driver::sys::CUresult::CUDA_ERROR_NOT_READY;

use crate::driver::Driver;
use crate::failure::Outcome;
use crate::order::{Clock, Place, Point};
use crate::settings::Schedule;
use crate::streams::Operation;
use crate::work::Work;

/// Signals that work which could not run may be able to now, or has been dropped.
pub static UNBLOCKED: Condvar = Condvar::new();

impl Driver {
    pub fn submit(&mut self, place: Place, work: Work) {
        for start in work.allocations(&self.memory) {
            self.memory.add_user(start, &place.stamp);
        }
        self.streams.push(place, work);
        self.run_unasked();
    }

    /// Runs the work that the schedule does not leave until somebody waits for it.
    pub fn run_unasked(&mut self) {
        loop {
            let goes_on = match &mut self.settings.schedule {
                Schedule::Eager => true,
                Schedule::Late => false,
                Schedule::Random(random) => random.u8(..3) == 0,
            };
            if !goes_on || !self.run_any() {
                return;
            }
        }
    }

    /// Runs work until the target is reached, or a hold or a callback is in the way.
    pub fn run_until(&mut self, target: &Clock) -> bool {
        while let Some(point) = self.streams.pending(target) {
            let ran = match self.settings.schedule {
                Schedule::Random(_) => self.run_any(),
                _ => self.run_next_needed(point),
            };
            if !ran {
                return false;
            }
        }
        true
    }

    /// Answers a query. Pending work is refused once, and runs when it is asked for again.
    pub fn poll(&mut self, target: &Clock) -> Outcome {
        self.run_unasked();
        if let Some(point) = self.streams.pending(target) {
            let number =
                std::mem::replace(&mut self.streams.get(point.stream).refused, point.number);
            if self.streams.has_run(Point { number, ..point }) || !self.run_until(target) {
                self.count("not_ready");
                return Err(CUDA_ERROR_NOT_READY.into());
            }
        }
        self.require_not_lost()?;
        self.streams.observe(target);
        Ok(())
    }

    pub fn require_not_lost(&self) -> Outcome {
        self.lost.map_or(Ok(()), |code| Err(code.into()))
    }

    /// Makes an error sticky and drops all queued work, which can then touch nothing any more.
    pub fn lose(&mut self, code: u32) {
        self.lost = Some(code);
        for handle in self.streams.busy().collect::<Vec<_>>() {
            while self.streams.front(handle).is_some() {
                if let Work::Free(start) = self.streams.pop(handle).work {
                    self.memory.remove(start);
                }
            }
        }
        let everything = self.streams.end_of(|_| true);
        self.streams.observe(&everything);
        self.callbacks.clear();
        UNBLOCKED.notify_all();
    }

    fn can_run(&self, operation: &Operation) -> bool {
        !self.is_held
            && !matches!(operation.work, Work::Callback)
            && self.streams.pending(&operation.place.after).is_none()
    }

    fn run_any(&mut self) -> bool {
        let is_ready =
            |&handle: &usize| self.streams.front(handle).is_some_and(|front| self.can_run(front));
        let ready: Vec<usize> = self.streams.busy().filter(is_ready).collect();
        let chosen = match &mut self.settings.schedule {
            Schedule::Random(random) => random.choice(ready),
            _ => ready.first().copied(),
        };
        chosen.map(|handle| self.run_front(handle)).is_some()
    }

    /// Runs one operation that `point`, which is pending, cannot do without.
    fn run_next_needed(&mut self, mut point: Point) -> bool {
        loop {
            let front = self.streams.front(point.stream).expect("the point is pending");
            match self.streams.pending(&front.place.after) {
                Some(earlier) => point = earlier,
                None => return self.can_run(front).then(|| self.run_front(point.stream)).is_some(),
            }
        }
    }

    fn run_front(&mut self, handle: usize) {
        if self.memory.races.is_due_for_sweep() {
            self.memory.races.sweep(self.streams.oldest_queued());
        }
        let Operation { place, work } = self.streams.pop(handle);
        let violation = work.run(&place, &mut self.memory).unwrap_or_else(|failure| {
            self.lose(failure.code);
            failure.rule
        });
        if let Some(violation) = violation {
            self.report(violation);
        }
    }
}
