//! What the core asks of whoever reaches a medium: bytes that have no address in this process.

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;

use super::work::Completion;
use crate::error::Result;
use crate::event::Event;
use crate::os::lists;

/// The most that one thread moves before it takes another part.
const PART_BYTES: usize = 8 << 20;
/// What a span costs besides its bytes, in bytes.
const CALL_COST: usize = 2 << 10;

/// Which way bytes go, as the medium's user sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Read,
    Write,
}

/// `len` bytes at `offset` in a medium, and at the address `host`.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    pub offset: usize,
    pub host: usize,
    pub len: usize,
}

/// Moves bytes between one medium and host memory.
pub trait Carrier: Any + Send + Sync {
    /// What a trace calls the place, such as "a file".
    fn kind(&self) -> &'static str;

    /// Equal for two carriers of the same bytes.
    fn identity(&self) -> [u64; 2];

    /// A carrier of the same bytes for one copy of arrays to read, if it keeps state for each copy.
    fn for_one_copy(&self) -> Option<Arc<dyn Carrier>> {
        None
    }

    /// Tells that carrier, before its copy starts, of so many bytes that it will read in `reach`.
    fn will_read(&self, _reach: Range<usize>, _bytes: usize) -> Result {
        Ok(())
    }

    /// Whether a request mostly waits, so that many should be under way at once.
    fn is_distant(&self) -> bool {
        false
    }

    /// Fails if the medium no longer has the bytes that it had when it was opened. A copy that reads
    /// it asks once before and once after, however many spans it has.
    fn check_unchanged(self: Arc<Self>) -> Event {
        Event::ready()
    }

    /// Says that a copy was cancelled, so that it should not go on waiting for a silent other side.
    fn hurry(&self) {}

    /// Where the bytes are, if they are this process's own memory after all.
    fn own_address(&self) -> Option<usize> {
        None
    }

    /// Starts the spans, in no fixed order, and moves no byte on this thread. It finishes `done`
    /// when no memory will be touched again. If they are `in_one_allocation`, the host memory
    /// between them is mapped too.
    ///
    /// # Safety
    /// The host memory is valid for its access until `done` is finished or dropped.
    unsafe fn submit(
        self: Arc<Self>,
        flow: Flow,
        spans: Vec<Span>,
        in_one_allocation: bool,
        done: Completion,
    );

    /// Finishes `done` once all that has been written would outlast a crash of the machine. By
    /// default a write has gone as far as it can when its event settles, as into a peer's memory.
    fn sync(self: Arc<Self>, done: Completion) {
        done.finish(Ok(()));
    }
}

/// At least one part, with the spans sorted by `order`.
pub fn into_parts(mut spans: Vec<Span>, order: impl Fn(&Span) -> usize) -> Result<Vec<Vec<Span>>> {
    spans.sort_unstable_by_key(order);
    let (mut parts, mut part, mut load) = (Vec::new(), Vec::new(), 0);
    for piece in spans.into_iter().flat_map(|span| pieces(span, PART_BYTES)) {
        if load >= PART_BYTES {
            lists::push(&mut parts, std::mem::take(&mut part))?;
            load = 0;
        }
        load += piece.len + CALL_COST;
        lists::push(&mut part, piece)?;
    }
    lists::push(&mut parts, part).map(|()| parts)
}

pub fn pieces(Span { offset, host, len }: Span, most: usize) -> impl Iterator<Item = Span> {
    let piece = move |at| Span { offset: offset + at, host: host + at, len: most.min(len - at) };
    (0..len).step_by(most).map(piece)
}
