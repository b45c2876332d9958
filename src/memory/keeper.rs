//! Bytes whose copies someone keeps in order, as a block pool does for its slots.

use std::any::Any;
use std::ops::Range;
use std::sync::Arc;

use crate::backend::joined;
use crate::event::Event;

/// What a copy does to the bytes of a range.
#[derive(Clone, Copy)]
pub enum Touch {
    Reads,
    Writes,
    /// It leaves gaps, as the write of a column does.
    WritesSome,
}

/// The ranges of a copy, for each kind of `Touch`.
pub type Touched = [Vec<Range<usize>>; 3];

pub trait Keeper: Any + Send + Sync {
    /// Takes note of a copy that waits for `after`. It must not block.
    fn admit(self: Arc<Self>, touched: Touched, after: &[Event]) -> Admission;
}

pub struct Admission {
    /// What the copy must also wait for.
    pub after: Vec<Event>,
    /// Takes the copy's event, and gives that for its caller.
    pub finish: Box<dyn FnOnce(Event) -> Event>,
}

/// The slots of `size` bytes that `ranges` touch, each with whether they fill it.
pub fn slots_in(ranges: Vec<Range<usize>>, size: usize) -> Vec<(usize, bool)> {
    let of = |it: Range<usize>| {
        let fills = move |slot| it.start <= slot * size && (slot + 1) * size <= it.end;
        (it.start / size..it.end.div_ceil(size)).map(move |slot| (slot, fills(slot)))
    };
    let mut slots = Vec::from_iter(joined(ranges, 1).into_iter().flat_map(of));
    slots.dedup();
    slots
}
