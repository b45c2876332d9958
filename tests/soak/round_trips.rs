//! Operations that one thread sees through from start to end, on devices that the others are using.

use rawbuf::internals::event::Promise;
use rawbuf::internals::memory::{Access, GuardOptions, Side};
use rawbuf::internals::redzone::RedzoneAllocator;
use rawbuf::internals::transfer::{HostArray, Region};
use rawbuf::{Buffer, Code, Literal, RawBuffer, Result, Shape};

use crate::common::{assert_fails, ordered, random_bytes};
use crate::worker::Worker;
use crate::world::try_client;

/// Each element type, its bytes on the host, and the bits of those that count.
const TYPES: [(&str, usize, u8); 4] =
    [("u4", 1, 0x0f), ("u8", 1, 0xff), ("bf16", 2, 0xff), ("u32", 4, 0xff)];
const LAYOUTS: [&str; 4] = ["{1,0}", "{0,1}", "{1,0:T(8,128)}", "{0,1:T(4,8)}"];

impl Worker<'_> {
    /// Uploads a matrix, overwrites one row, and reads all of it back.
    pub fn literal_in_a_layout(&mut self) -> Result {
        let (name, width, mask) = self.rng.choice(TYPES).unwrap();
        let longest = if self.rng.u8(..40) == 0 { 900 } else { 40 };
        let [rows, columns] = [(); 2].map(|()| self.rng.usize(1..longest));
        let text = format!("{name}[{rows},{columns}]");
        let device: Shape = format!("{text}{}", self.rng.choice(LAYOUTS).unwrap()).parse()?;
        let mut model = random_bytes(&mut self.rng, (rows + 1) * columns * width);
        model.iter_mut().for_each(|byte| *byte &= mask);
        let mut new_row = model.split_off(rows * columns * width);
        let literal = Literal::new(text.parse()?, vec![model.clone()])?;
        let buffer = Buffer::upload(self.any_space(), &device, literal)?;

        let row = self.rng.usize(..rows);
        model[row * new_row.len()..][..new_row.len()].copy_from_slice(&new_row);
        let region = Region { origin: &[row as i64, 0], extent: &[1, columns as i64] };
        // SAFETY: the row outlives the wait.
        let host = unsafe { HostArray::new(new_row.as_mut_ptr(), new_row.len()) };
        buffer.write_region(region, &host, &[])?.wait()?;
        self.round.assert_same(&buffer.download()?.arrays()[0], &model);
        Ok(())
    }

    pub fn overrun_a_guard(&mut self) -> Result {
        let (space, size, excess) = (self.any_space(), self.rng.usize(..5000), self.rng.usize(..3));
        let redzones = RedzoneAllocator::new(space, GuardOptions { width: 256, pattern: 0xff })?;
        let raw = redzones.allocate("out", size)?;
        let (data, len) = (raw.device_pointer().unwrap(), size + excess);
        // SAFETY: the excess lies in the guard, which the allocator keeps until after the wait.
        let too_long = unsafe { RawBuffer::constant(space, data, len, Access::ReadWrite) }?;
        ordered::fill(&too_long, 0, len, &[0], &[])?.wait()?;
        let violations = redzones.check(&[])?;
        let found = Vec::from_iter(violations.iter().map(|it| (it.side, it.first, it.count)));
        assert_eq!(found, Vec::from_iter((excess > 0).then_some((Side::Right, 0, excess))));
        Ok(())
    }

    /// The value that comes out may be another thread's.
    pub fn pass_through_a_feed(&mut self) -> Result {
        let feed = self.round.world.clients[0].devices()[0].infeed();
        let pushed = feed.push_buffer(&self.new_tracked()?, None)?;
        self.watch(pushed);
        let popped = feed.pop_buffer(None)?;
        self.round.assert_from_one_write(&popped.download()?.arrays()[0]);
        Ok(())
    }

    /// Another thread destroys a client that has one copy in flight, and one that never starts.
    pub fn abandon_a_client(&mut self) -> Result {
        let client = try_client(self.round.world.backend, &[])?;
        let (round, size, never) = (self.round, self.any_size(), Promise::new());
        let bytes = random_bytes(&mut self.rng, size);
        let raw = RawBuffer::allocate(client.devices()[0].default_memory(), size)?;
        let written = self.watch(ordered::write(&raw, 0, bytes.clone(), &[])?);
        let stuck = ordered::fill(&raw, 0, size, &[0], &[never.event()])?;
        round.later(|| drop(client));
        self.check_later(&stuck, move |result| {
            assert_fails(result, Code::Cancelled, "client was destroyed");
            never.set(Ok(()));
            let read = raw.read_async(0, size, &[written])?;
            read.wait(None).map(|found| round.assert_same(found, &bytes))
        });
        Ok(())
    }
}
