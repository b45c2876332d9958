//! The calls that are unsafe only because nothing orders their work against other work on the same
//! bytes. Each test does that itself, with events or by waiting.

use rawbuf::{Batch, Event, RawBuffer, Result, ViewCopy};

pub fn write(raw: &RawBuffer, at: usize, bytes: Vec<u8>, after: &[Event]) -> Result<Event> {
    // SAFETY: the test orders its work on these bytes.
    unsafe { raw.write_async(at, bytes, after) }
}

pub fn fill(raw: &RawBuffer, at: usize, len: usize, with: &[u8], after: &[Event]) -> Result<Event> {
    // SAFETY: as above.
    unsafe { raw.fill(at, len, with, after) }
}

pub fn copy(
    src: &RawBuffer,
    from: usize,
    dst: &RawBuffer,
    to: usize,
    len: usize,
    after: &[Event],
) -> Result<Event> {
    // SAFETY: as above.
    unsafe { src.copy_range(from, dst, to, len, after) }
}

pub fn submit(batch: Batch, after: &[Event]) -> Event {
    // SAFETY: as above.
    unsafe { batch.submit(after) }
}

pub fn start(copy: ViewCopy, after: &[Event]) -> Event {
    // SAFETY: as above.
    unsafe { copy.start(after) }.0
}
