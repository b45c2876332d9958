//! Marks the slots of a peer's block pool as we write them, so that it knows which hold a block.

use std::sync::Arc;
use std::sync::atomic::AtomicU8;

use crate::buffer::{Batch, Endpoint};
use crate::error::{Result, ensure};
use crate::event::Event;
use crate::formats::pool_file::{EMPTY, WHOLE};
use crate::memory::{Admission, Keeper, Medium, Touched, slots_in};

/// These are atomic only so that they lie in writable pages, which every transport can register.
static MARKS: [AtomicU8; 2] = [AtomicU8::new(EMPTY), AtomicU8::new(WHOLE)];

struct RemotePool {
    /// The slots, and then the marks.
    memory: Medium,
    marks_at: usize,
    slot_bytes: usize,
}

/// The slots alone.
pub fn slots_of(memory: Medium, [slots, slot_bytes]: [usize; 2]) -> Result<Medium> {
    let marks_at = slots.saturating_mul(slot_bytes);
    ensure!(
        marks_at.checked_add(slots) == Some(memory.len()),
        DataLoss,
        "the card's pool does not fit its memory"
    );
    Ok(memory
        .kept_by(Arc::new(RemotePool { memory: memory.clone(), marks_at, slot_bytes }), marks_at))
}

impl RemotePool {
    fn mark(&self, slots: &[usize], mark: &'static AtomicU8, after: &[Event]) -> Event {
        let mut batch = Batch::new();
        // SAFETY: the byte is static, and is only read.
        let mark = unsafe { Endpoint::host(mark.as_ptr()) };
        let listed =
            slots.iter().try_for_each(|it| batch.push(mark, self.memory.at(self.marks_at + it), 1));
        // SAFETY: likewise, and the destination is in another process.
        let marked = unsafe { batch.submit(after) };
        marked.chain(|result| result.and(listed).map(|()| Event::ready()))
    }
}

impl Keeper for RemotePool {
    fn admit(self: Arc<Self>, [_, written, _]: Touched, after: &[Event]) -> Admission {
        let filled = slots_in(written, self.slot_bytes).into_iter().filter(|it| it.1);
        let slots = Vec::from_iter(filled.map(|it| it.0));
        if slots.is_empty() {
            return Admission { after: Vec::new(), finish: Box::new(|copied| copied) };
        }
        let emptied = self.mark(&slots, &MARKS[0], after);
        Admission {
            after: vec![emptied],
            finish: Box::new(move |copied| self.mark(&slots, &MARKS[1], &[copied])),
        }
    }
}
