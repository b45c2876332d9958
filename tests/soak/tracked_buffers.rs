//! Operations on shared tracked buffers, where only the library orders the threads' work.
//!
//! Every write gives all bytes one value, so a read that finds two has overlapped a write.

use std::sync::{Arc, Mutex};

use rawbuf::internals::transfer::HostArray;
use rawbuf::{Buffer, Code, Event, Result};

use crate::common::{assert_fails, ordered, upload_bytes};
use crate::worker::Worker;
use crate::world::Round;

type Slot = Mutex<Option<Arc<Buffer>>>;

/// Fresh memory is all zeros, or on the fake driver all `0xd7`, which must not pass for a write.
const VALUES: std::ops::Range<u8> = 1..0xd7;

impl Round<'_> {
    #[track_caller]
    pub fn assert_from_one_write(&self, found: &[u8]) {
        assert!(VALUES.contains(&found[0]), "nobody wrote {}", found[0]);
        self.assert_same(found, &vec![found[0]; found.len()]);
    }
}

impl<'a> Worker<'a> {
    pub fn overwrite_tracked(&mut self) -> Result {
        let (_, buffer) = self.any_tracked()?;
        let mut bytes = vec![self.rng.u8(VALUES); buffer.device_size()];
        // SAFETY: the check owns the bytes until the write has ended.
        let host = unsafe { HostArray::new(bytes.as_mut_ptr(), bytes.len()) };
        let after = Vec::from_iter(self.rng.bool().then(|| self.gate()));
        let written = buffer.write_literal(&buffer.shape().to_host_shape(), &[host], &after)?;
        self.check_later(&written, move |result| {
            drop(bytes);
            result
        });
        Ok(())
    }

    pub fn read_tracked(&mut self) -> Result {
        let (_, mut buffer) = self.any_tracked()?;
        if self.rng.bool() {
            buffer = Arc::new(buffer.copy_to_space(self.any_space())?);
        }
        self.round.assert_from_one_write(&buffer.download()?.arrays()[0]);
        Ok(())
    }

    pub fn read_under_usage_hold(&mut self) -> Result {
        let (round, hold) = (self.round, self.any_tracked()?.1.hold_usage()?);
        let after = [hold.ready_event().clone(), self.gate()];
        let read = hold.raw().read_async(0, hold.raw().len(), &after)?;
        hold.commit(read.event());
        self.check_later(&read.event().clone(), move |_| {
            read.wait(None).map(|found| round.assert_from_one_write(found))
        });
        Ok(())
    }

    /// Writes in two steps, and then gives the memory back or hands it to a new buffer.
    pub fn write_under_donation_hold(&mut self) -> Result {
        let (slot, buffer) = self.any_tracked()?;
        let hold = buffer.hold_donation()?;
        let (raw, value) = (hold.raw().clone(), [self.rng.u8(VALUES)]);
        let half = raw.len() / 2;
        let first = ordered::fill(&raw, 0, half, &value, &[hold.ready_event().clone()])?;
        let written = self.watch(ordered::fill(&raw, half, raw.len() - half, &value, &[first])?);
        if self.rng.bool() && written.wait().is_ok() {
            return Ok(());
        }
        hold.commit(&Event::ready());
        publish(slot, Buffer::over(&raw, buffer.shape(), &[written])?);
        Ok(())
    }

    pub fn donate(&mut self) -> Result {
        let (slot, buffer) = self.any_tracked()?;
        let heir = buffer.donate_after(&self.gate())?;
        assert!(buffer.is_deleted());
        self.watch(heir.idle_event());
        publish(slot, heir);
        Ok(())
    }

    pub fn take_external_reference(&mut self) -> Result {
        let (_, buffer) = self.any_tracked()?;
        let reference = buffer.hold_external_reference()?;
        assert_fails(buffer.donate_after(&Event::ready()), Code::InvalidArgument, "donate");
        self.round.later(|| drop(reference));
        Ok(())
    }

    pub fn delete(&mut self) -> Result {
        let (_, buffer) = self.any_tracked()?;
        self.watch(buffer.idle_event());
        buffer.delete();
        assert!(buffer.is_deleted());
        Ok(())
    }

    /// A buffer whose bytes all have one value.
    pub fn new_tracked(&mut self) -> Result<Buffer> {
        let len = self.any_size() + 1;
        let bytes = vec![self.rng.u8(VALUES); len];
        upload_bytes(self.any_space(), bytes)
    }

    /// Now and then it leaves one that is deleted or has failed, to be used all the same.
    fn any_tracked(&mut self) -> Result<(&'a Slot, Arc<Buffer>)> {
        let slot = self.rng.choice(&self.round.tracked_buffers).unwrap();
        let found = slot.lock().unwrap().clone();
        let is_kept = self.rng.u8(..4) == 0;
        match found.filter(|buffer| is_kept || buffer.ready_event().error().is_none()) {
            Some(buffer) => Ok((slot, buffer)),
            None => Ok((slot, publish(slot, self.new_tracked()?))),
        }
    }
}

fn publish(slot: &Slot, buffer: Buffer) -> Arc<Buffer> {
    let buffer = Arc::new(buffer);
    let _dropped_without_the_lock = slot.lock().unwrap().replace(buffer.clone());
    buffer
}
