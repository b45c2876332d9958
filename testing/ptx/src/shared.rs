//! A block's shared memory, which remembers who has touched each byte since the last barrier.

use crate::fault::Fault;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Access {
    Read,
    Write,
    Atomic,
}

/// One more than a thread's index, or one of the two values below.
type Users = u16;
const NOBODY: Users = 0;
const SEVERAL: Users = Users::MAX;

#[derive(Clone, Copy, Default, PartialEq)]
struct History {
    written: bool,
    /// The stretch between barriers that `users` speaks of.
    epoch: u32,
    /// One for each kind of access.
    users: [Users; 3],
}

pub struct SharedMemory {
    bytes: Vec<u8>,
    history: Vec<History>,
    epoch: u32,
    /// The epoch in which the block started.
    first_epoch: u32,
}

impl SharedMemory {
    pub fn new(size: usize) -> Self {
        let history = vec![History::default(); size];
        Self { bytes: vec![0; size], history, epoch: 0, first_epoch: 0 }
    }

    pub fn start_block(&mut self) {
        self.epoch += 1;
        self.first_epoch = self.epoch;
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
        let bytes = self.history.get_mut(range.clone()).ok_or(Fault::IllegalAddress(address))?;
        // The bytes of one access mostly have one history.
        for alike in bytes.chunk_by_mut(|a, b| a == b) {
            let mut history = alike[0];
            if history.epoch != self.epoch {
                let written = history.written && history.epoch >= self.first_epoch;
                history = History { written, epoch: self.epoch, users: [NOBODY; 3] };
            }
            history.record(thread as Users + 1, access).map_err(|problem| {
                let place = format!("shared memory at {address} by thread {thread}");
                Fault::Other(format!("{problem}: {access:?} of {place}"))
            })?;
            alike.fill(history);
        }
        Ok(&mut self.bytes[range])
    }
}

impl History {
    fn record(&mut self, user: Users, access: Access) -> Result<(), &'static str> {
        let by_others = self.users.map(|users| users != NOBODY && users != user);
        // Reads go with reads and atomics with atomics, but a write goes with nothing.
        let clashes =
            |kind: Access| by_others[kind as usize] && (kind != access || kind == Access::Write);
        if clashes(Access::Read) || clashes(Access::Write) || clashes(Access::Atomic) {
            return Err("race between barriers");
        }
        self.users[access as usize] = if by_others[access as usize] { SEVERAL } else { user };
        self.written |= access == Access::Write;
        if self.written { Ok(()) } else { Err("uninitialised value") }
    }
}
