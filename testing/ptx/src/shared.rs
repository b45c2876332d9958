//! A block's shared memory, which remembers who has touched each byte since the last barrier.

use crate::fault::Fault;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Access {
    Read,
    Write,
    Atomic,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Users {
    #[default]
    Nobody,
    One(usize),
    Several,
}

#[derive(Clone, Copy, Default)]
struct History {
    written: bool,
    /// The stretch between barriers that `users` speaks of.
    epoch: u64,
    /// One for each kind of access.
    users: [Users; 3],
}

pub struct SharedMemory {
    bytes: Vec<u8>,
    history: Vec<History>,
    epoch: u64,
}

impl SharedMemory {
    pub fn new(size: usize) -> Self {
        Self { bytes: vec![0; size], history: vec![History::default(); size], epoch: 0 }
    }

    pub fn start_block(&mut self) {
        self.history.fill(History::default());
    }

    pub fn pass_barrier(&mut self) {
        self.epoch += 1;
    }

    /// Checks and records an access, and returns its bytes.
    pub fn touch(
        &mut self,
        thread: usize,
        access: Access,
        address: u64,
        len: usize,
    ) -> Result<&mut [u8], Fault> {
        let range = address as usize..(address as usize).saturating_add(len);
        for history in self.history.get_mut(range.clone()).ok_or(Fault::IllegalAddress(address))? {
            history.record(self.epoch, thread, access).map_err(|problem| {
                let place = format!("shared memory at {address} by thread {thread}");
                Fault::Other(format!("{problem}: {access:?} of {place}"))
            })?;
        }
        Ok(&mut self.bytes[range])
    }
}

impl History {
    fn record(&mut self, epoch: u64, thread: usize, access: Access) -> Result<(), &'static str> {
        if self.epoch != epoch {
            *self = Self { written: self.written, epoch, ..Self::default() };
        }
        let by_others = |kind: Access| {
            ![Users::Nobody, Users::One(thread)].contains(&self.users[kind as usize])
        };
        // Reads go with reads and atomics with atomics, but a write goes with nothing.
        let clashes = |kind| by_others(kind) && (kind != access || kind == Access::Write);
        if [Access::Read, Access::Write, Access::Atomic].into_iter().any(clashes) {
            return Err("race between barriers");
        }
        let users = if by_others(access) { Users::Several } else { Users::One(thread) };
        self.users[access as usize] = users;
        self.written |= access == Access::Write;
        if self.written { Ok(()) } else { Err("uninitialised value") }
    }
}
