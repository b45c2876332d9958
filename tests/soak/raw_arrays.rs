//! Operations on shared raw buffers, each with a model of its bytes.
//!
//! A thread locks an array only to queue work behind its last event and to update the model, so the
//! work of many threads is in flight on it at once.

use std::ops::Range;
use std::sync::MutexGuard;
use std::sync::atomic::Ordering::Relaxed;

use rawbuf::internals::event::Promise;
use rawbuf::{Batch, Code, Error, Event, RawBuffer, Result};

use crate::common::{assert_fails, ordered, random_bytes};
use crate::worker::Worker;

pub struct RawArray {
    raw: RawBuffer,
    model: Vec<u8>,
    /// Ends all work on it so far. If it fails, so does all later work, and the array is replaced.
    last: Event,
}

impl RawArray {
    fn len(&self) -> usize {
        self.model.len()
    }

    fn after(&self) -> [Event; 1] {
        [self.last.clone()]
    }
}

impl<'a> Worker<'a> {
    pub fn replace_array(&mut self) -> Result {
        let slot = self.rng.choice(&self.round.raw_arrays).unwrap();
        let fresh = self.new_array()?;
        let old = slot.lock().unwrap().replace(fresh);
        // Its last handle goes while the work on it is still queued.
        self.compare_and_drop(old)
    }

    pub fn compare_and_drop(&mut self, array: Option<RawArray>) -> Result {
        let Some(mut array) = array else { return Ok(()) };
        let all = 0..array.len();
        self.compare_later(&mut array, all)
    }

    pub fn write(&mut self) -> Result {
        self.with_array(|this, array| {
            let range = this.any_range(array.len());
            let bytes = random_bytes(&mut this.rng, range.len());
            array.last =
                this.watch(ordered::write(&array.raw, range.start, bytes.clone(), &array.after())?);
            array.model[range].copy_from_slice(&bytes);
            Ok(())
        })
    }

    pub fn fill(&mut self) -> Result {
        self.with_array(|this, array| {
            let (range, byte) = (this.any_range(array.len()), this.rng.u8(..));
            array.last = this.watch(ordered::fill(
                &array.raw,
                range.start,
                range.len(),
                &[byte],
                &array.after(),
            )?);
            array.model[range].fill(byte);
            Ok(())
        })
    }

    pub fn copy_within(&mut self) -> Result {
        self.with_array(|this, array| {
            let from = this.any_range(array.len());
            let to = this.rng.usize(..=array.len() - from.len());
            let slice = array.raw.slice(from.start, from.len())?;
            array.last =
                this.watch(ordered::copy(&slice, 0, &array.raw, to, from.len(), &array.after())?);
            array.model.copy_within(from, to);
            Ok(())
        })
    }

    pub fn copy_between(&mut self) -> Result {
        self.with_two_arrays(|this, src, dst, after| {
            let len = this.any_range(src.len().min(dst.len())).len();
            let [from, to] = [src.len(), dst.len()].map(|all| this.rng.usize(..=all - len));
            let copied = ordered::copy(&src.raw, from, &dst.raw, to, len, after)?;
            dst.model[to..][..len].copy_from_slice(&src.model[from..][..len]);
            Ok(copied)
        })
    }

    pub fn batch(&mut self) -> Result {
        self.with_two_arrays(|this, src, dst, after| {
            let (mut batch, count) = (Batch::new(), this.rng.usize(1..20));
            // Each entry writes in a share of its own.
            let share = src.len().min(dst.len()) / count;
            for index in 0..count {
                let within = this.any_range(share);
                let (to, len) = (index * share + within.start, within.len());
                let from = this.rng.usize(..=src.len() - len);
                batch.push(src.raw.at(from), dst.raw.at(to), len).unwrap();
                dst.model[to..][..len].copy_from_slice(&src.model[from..][..len]);
            }
            Ok(ordered::submit(batch, after))
        })
    }

    pub fn read(&mut self) -> Result {
        self.with_array(|this, array| {
            let range = this.any_range(array.len());
            this.compare_later(array, range)
        })
    }

    /// Makes later work wait for a chain of promises, which another thread sets off.
    pub fn hold_up(&mut self) -> Result {
        let mut end = self.gate();
        for _ in 0..self.rng.usize(..40) {
            let link = Promise::new();
            let before = std::mem::replace(&mut end, link.event());
            link.follow(&before);
        }
        self.with_array(|this, array| {
            array.last = this.watch(Event::join([&array.last, &end]));
            Ok(())
        })
    }

    /// The model stays as it is, so a later read would show any byte that moved.
    pub fn copy_behind_broken_promise(&mut self) -> Result {
        self.with_array(|this, array| {
            let (promise, range) = (Promise::new(), this.any_range(array.len()));
            let bytes = random_bytes(&mut this.rng, range.len());
            let after = [promise.event(), array.last.clone()];
            let doomed = ordered::write(&array.raw, range.start, bytes, &after)?;
            let (code, text) = if this.rng.bool() {
                this.round.later(|| promise.set(Err(Error::new(Code::DataLoss, "planted"))));
                (Code::DataLoss, "planted")
            } else {
                this.round.later(|| drop(promise));
                (Code::Cancelled, "dropped")
            };
            this.round.world.tally.broken_promises.fetch_add(1, Relaxed);
            this.check_later(&doomed, move |result| {
                assert_fails(result, code, text);
                Ok(())
            });
            Ok(())
        })
    }

    /// Makes later work wait for a callback, and for work on callback threads that blocks.
    pub fn wait_in_callback(&mut self) -> Result {
        self.with_array(|this, array| {
            let (promise, gate, debt) =
                (Promise::new(), this.gate(), this.round.world.debts.clone());
            let before = std::mem::replace(&mut array.last, this.watch(promise.event()));
            // The callback may run inline, with the array locked, so it leaves the waits to others.
            let callback = move |result: Result| {
                let nested = Event::spawn(move || Event::spawn(move || gate.wait())?.wait());
                promise.follow(&Event::join([&nested.unwrap(), &settled(result)]));
                drop(debt);
            };
            before.on_done(callback)
        })
    }

    fn compare_later(&mut self, array: &mut RawArray, range: Range<usize>) -> Result {
        let expected = array.model[range.clone()].to_vec();
        array.last = self.expect_later(&array.raw, range.start, expected, &array.after())?;
        Ok(())
    }

    fn new_array(&mut self) -> Result<RawArray> {
        let size = self.any_size();
        let model = random_bytes(&mut self.rng, size);
        let (raw, written) = self.raw_holding(model.clone())?;
        Ok(RawArray { raw, model, last: self.watch(written) })
    }

    fn any_range(&mut self, len: usize) -> Range<usize> {
        let size = self.rng.usize(..=len);
        let start = self.rng.usize(..=len - size);
        start..start + size
    }

    /// The slot, with an array in it that has not been seen to fail.
    fn lock(&mut self, index: usize) -> Result<MutexGuard<'a, Option<RawArray>>> {
        let mut slot = self.round.raw_arrays[index].lock().unwrap();
        if slot.as_ref().is_none_or(|array| array.last.error().is_some()) {
            *slot = Some(self.new_array()?);
        }
        Ok(slot)
    }

    fn with_array(&mut self, work: impl FnOnce(&mut Self, &mut RawArray) -> Result) -> Result {
        let index = self.rng.usize(..self.round.raw_arrays.len());
        let mut slot = self.lock(index)?;
        work(self, slot.as_mut().unwrap())
    }

    /// `copy` gets a source, a destination and the events to wait for.
    fn with_two_arrays(
        &mut self,
        copy: impl FnOnce(&mut Self, &RawArray, &mut RawArray, &[Event]) -> Result<Event>,
    ) -> Result {
        let high = self.rng.usize(1..self.round.raw_arrays.len());
        let low = self.rng.usize(..high);
        let mut slots = [self.lock(low)?, self.lock(high)?];
        self.rng.shuffle(&mut slots);
        let [src, dst] = slots.each_mut().map(|slot| slot.as_mut().unwrap());
        let after = [src.last.clone(), dst.last.clone()];
        let copied = copy(self, src, dst, &after)?;
        src.last = self.watch(copied.clone());
        dst.last = copied;
        Ok(())
    }
}

fn settled(result: Result) -> Event {
    result.map_or_else(Event::failed, |()| Event::ready())
}
