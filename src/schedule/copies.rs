//! A list of copies between any ends, sorted by who moves them.

use std::sync::Arc;

use smallvec::SmallVec;

use super::routes::Routes;
use super::{Held, Mover, schedule};
use crate::backend::{Address, CopyList, CopyRange, Place, Work};
use crate::error::{Result, error};
use crate::event::Event;
use crate::memory::{Endpoint, MemorySpace, RawBuffer};
use crate::os::lists;

#[derive(Default)]
pub struct Copies {
    groups: SmallVec<[Group; 1]>,
    pub routes: Routes,
    held: Held,
    /// How many entries the first group makes room for.
    pub expected: usize,
}

/// The copies of one mover.
#[derive(Default)]
struct Group {
    accelerator: Option<MemorySpace>,
    ranges: CopyList,
    /// Ends whose memory does not exist yet.
    unresolved: Vec<Unresolved>,
    /// The allocations of the last range's ends, if another range may be merged into it.
    last_allocations: Option<[usize; 2]>,
}

struct Unresolved {
    range: usize,
    is_source: bool,
    raw: RawBuffer,
    offset: usize,
}

impl Copies {
    /// Adds a copy of `len` bytes. If there is no memory for it, no copy is added.
    #[inline]
    pub fn push(&mut self, src: Endpoint<'_>, dst: Endpoint<'_>, len: usize) -> Result {
        for raw in [dst, src].into_iter().filter_map(Endpoint::raw) {
            self.held.insert(&raw.memory)?;
        }
        if src.is_medium() || dst.is_medium() {
            return self.routes.push(src, dst, len);
        }
        self.group_for(Mover::between(src, dst)).push(src, dst, len)
    }

    /// A quicker [`push`](Self::push), for a list whose entries all have the same two allocations
    /// as its first.
    #[inline]
    pub fn push_alike(&mut self, range: CopyRange) -> Result {
        self.groups[0].make_room().map(|()| self.groups[0].add(range, true))
    }

    /// Adds `count` more copies after the one just pushed, each `strides` further on at its two ends.
    pub fn repeat(
        &mut self,
        mover: Mover<'_>,
        mut range: CopyRange,
        count: usize,
        strides: [isize; 2],
    ) -> Result {
        let group = self.group_for(mover);
        for _ in 0..count {
            range.src.value = range.src.value.wrapping_add_signed(strides[0]);
            range.dst.value = range.dst.value.wrapping_add_signed(strides[1]);
            group.make_room()?;
            group.add(range, true);
        }
        Ok(())
    }

    /// Starts the copies once `after` has succeeded and all their memory exists.
    ///
    /// # Safety
    /// Each range lies in its allocation, or in host memory that stays valid until the event settles.
    pub unsafe fn submit(self, after: &[Event]) -> Event {
        let held = Arc::new(self.held);
        let submit = |Group { accelerator, ranges, unresolved, .. }| {
            let mover = accelerator.as_ref().map_or(Mover::Host, Mover::Accelerator);
            // SAFETY: as the caller promised.
            unsafe { schedule(mover, held.clone(), after, || Ok(resolve(ranges, unresolved))) }
        };
        let mut events: SmallVec<[Event; 1]> = self.groups.into_iter().map(submit).collect();
        if !self.routes.is_empty() {
            // SAFETY: as the caller promised.
            events.push(unsafe { self.routes.submit(held, after) });
        }
        Event::join(if events.is_empty() { after } else { &events })
    }

    #[inline]
    fn group_for(&mut self, mover: Mover<'_>) -> &mut Group {
        let found = self.groups.iter().position(|it| it.accelerator.as_ref() == mover.space());
        let index = found.unwrap_or_else(|| self.add_group(mover));
        &mut self.groups[index]
    }

    fn add_group(&mut self, mover: Mover<'_>) -> usize {
        let mut group = Group { accelerator: mover.space().cloned(), ..Group::default() };
        // Most lists have one group. Without the room, `push` grows the list or refuses.
        let _ = group.grow(std::mem::take(&mut self.expected));
        self.groups.push(group);
        self.groups.len() - 1
    }
}

impl Group {
    fn grow(&mut self, more: usize) -> Result {
        let full = |_| error!(ResourceExhausted, "no host memory for the entries of the batch");
        self.ranges.try_reserve_exact(more).map_err(full)
    }

    #[inline]
    fn push(&mut self, src: Endpoint<'_>, dst: Endpoint<'_>, len: usize) -> Result {
        self.make_room()?;
        let resolved = src.address().is_some() && dst.address().is_some();
        if !resolved {
            lists::reserve(&mut self.unresolved, 2)?;
        }
        let range = CopyRange { src: self.locate(src, true), dst: self.locate(dst, false), len };
        // Neighbours merge only within one allocation, which a driver requires of a copy.
        let id = |end: Endpoint<'_>| end.raw().map_or(0, |it| Arc::as_ptr(&it.memory) as usize);
        let allocations = resolved.then(|| [id(src), id(dst)]);
        let are_same = std::mem::replace(&mut self.last_allocations, allocations) == allocations;
        self.add(range, resolved && are_same);
        Ok(())
    }

    #[inline]
    fn make_room(&mut self) -> Result {
        let len = self.ranges.len();
        if len < self.ranges.capacity() { Ok(()) } else { self.grow(len) }
    }

    #[inline]
    fn add(&mut self, range: CopyRange, may_merge: bool) {
        match self.ranges.last_mut() {
            Some(last) if may_merge && last.is_followed_by(&range) => last.len += range.len,
            _ => self.ranges.push(range),
        }
    }

    /// The address of `end`, or a stand-in that [`resolve`] replaces.
    #[inline]
    fn locate(&mut self, end: Endpoint<'_>, is_source: bool) -> Address {
        end.address().unwrap_or_else(|| {
            if let Some(raw) = end.raw().cloned() {
                let (range, offset) = (self.ranges.len(), end.position);
                self.unresolved.push(Unresolved { range, is_source, raw, offset });
            }
            Place::Host.at(0)
        })
    }
}

fn resolve(mut ranges: CopyList, unresolved: Vec<Unresolved>) -> Work {
    for Unresolved { range, is_source, raw, offset } in unresolved {
        let address = if is_source { &mut ranges[range].src } else { &mut ranges[range].dst };
        *address = raw.allocated_address().plus(offset);
    }
    Work::Copy(ranges)
}
