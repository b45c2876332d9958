//! Finds a thread that reads global memory which another of its block writes, between two barriers.
//! Threads that run together would mostly hide that.

use crate::fault::Fault;
use crate::registers::Thread;

/// The bytes of the widest access.
pub const WIDEST: usize = 16;
/// Accesses further apart than this are not compared, which bounds the memory.
const MOST_KEPT: usize = 1 << 16;

pub struct Touch {
    pub start: u64,
    pub end: u64,
    pub thread: Thread,
}

#[derive(Default)]
pub struct GlobalRaces {
    pub reads: Vec<Touch>,
    pub writes: Vec<Touch>,
}

impl GlobalRaces {
    pub fn check_if_full(&mut self) -> Result<(), Fault> {
        if self.reads.len() + self.writes.len() > MOST_KEPT { self.check() } else { Ok(()) }
    }

    /// Compares the accesses so far, and forgets them.
    pub fn check(&mut self) -> Result<(), Fault> {
        let Self { reads, writes } = self;
        let low = writes.iter().map(|write| write.start).min().unwrap_or(0);
        let high = writes.iter().map(|write| write.end).max().unwrap_or(0);
        reads.retain(|read| read.start < high && low < read.end);
        if !reads.is_empty() {
            writes.sort_unstable_by_key(|write| write.start);
        }
        for Touch { start, end, thread } in reads.drain(..) {
            let first = writes.partition_point(|write| write.start + WIDEST as u64 <= start);
            let mut near = writes[first..].iter().take_while(|write| write.start < end);
            if near.any(|write| start < write.end && write.thread != thread) {
                let place = format!("global memory at {start:#x} by thread {thread}");
                return Err(Fault::Other(format!("race between barriers: Read of {place}")));
            }
        }
        writes.clear();
        Ok(())
    }
}
