//! Many copies with one event.

use std::collections::HashMap;
use std::sync::Arc;

use smallvec::SmallVec;

use super::RawBuffer;
use crate::backend::{Address, CopyList, CopyRange, Place, Work};
use crate::error::{Result, ensure, error};
use crate::event::{Event, Scope};
use crate::memory::{Memory, MemorySpace, checked_after, schedule_within};
use crate::os::headroom;

/// The most entries that a batch may have.
pub const MAX_BATCH_ENTRIES: usize = 1 << 24;

/// One end of a copy: a position in a raw buffer, or a host pointer.
#[derive(Clone, Copy, Debug)]
pub struct Endpoint<'a> {
    buffer: Option<&'a RawBuffer>,
    /// The offset in the buffer, or else the host address.
    position: usize,
}

impl RawBuffer {
    /// The end of a copy that starts `offset` bytes into this buffer.
    #[inline]
    pub fn at(&self, offset: usize) -> Endpoint<'_> {
        Endpoint { buffer: Some(self), position: offset }
    }
}

impl Endpoint<'_> {
    /// The end of a copy that starts at `pointer`, which may be null for no bytes.
    ///
    /// # Safety
    /// Each copy's bytes stay valid, for reading at a source and writing at a destination, until
    /// its event settles.
    #[inline]
    pub unsafe fn host(pointer: *mut u8) -> Endpoint<'static> {
        Endpoint { buffer: None, position: pointer as usize }
    }

    #[inline]
    pub(crate) fn check_read(self, len: usize) -> Result {
        self.buffer.map_or_else(|| self.check_host(len), |raw| raw.check_read(self.position, len))
    }

    #[inline]
    pub(super) fn check_write(self, len: usize) -> Result {
        self.buffer.map_or_else(|| self.check_host(len), |raw| raw.check_write(self.position, len))
    }

    #[inline]
    fn check_host(self, len: usize) -> Result {
        let (address, size) = (self.position, len as i64);
        ensure!(
            size >= 0 && address.checked_add(len).is_some(),
            InvalidArgument,
            "invalid size {size}"
        );
        ensure!(
            address != 0 || len == 0,
            InvalidArgument,
            "the host pointer to {len} bytes is null"
        );
        Ok(())
    }

    /// The address, if the memory exists.
    #[inline]
    pub(super) fn address(self) -> Option<Address> {
        match self.buffer {
            Some(raw) => Some(raw.address()?.plus(self.position)),
            None => Some(Address { place: Place::Host, value: self.position }),
        }
    }

    /// This end's memory, if it is in guard mode and `dst` is a host pointer.
    #[inline]
    pub(super) fn guarded_read_back(&self, dst: Endpoint<'_>) -> Option<&Arc<Memory>> {
        let memory = &self.buffer.filter(|_| dst.buffer.is_none())?.memory;
        memory.space.guard_mode().map(|_| memory)
    }

    /// The same for all ends in one block of memory, and 0 for a host pointer.
    #[inline]
    fn memory_id(self) -> usize {
        self.buffer.map_or(0, |raw| Arc::as_ptr(&raw.memory) as usize)
    }

    /// The space, if the host cannot reach its memory by itself.
    fn accelerator(&self) -> Option<&MemorySpace> {
        self.buffer.map(RawBuffer::space).filter(|space| space.place() != Place::Host)
    }
}

/// A list of copies, host or device on either side, that gives one event.
///
/// Each entry is checked as it is added, and no byte moves before [`submit`](Self::submit). The
/// entries run in no fixed order: where one writes bytes that another touches, those bytes alone
/// are unspecified.
#[derive(Default)]
pub struct Batch {
    /// The entries, by the device that carries them out.
    groups: SmallVec<[Group; 1]>,
    memories: Memories,
    /// The memory in guard mode that is read back to the host, and so is checked.
    read_back: Memories,
    len: usize,
    expected: usize,
}

struct Group {
    space: Option<MemorySpace>,
    ranges: CopyList,
    /// Ends whose memory does not exist yet, and whose address so far is only an offset.
    unresolved: Vec<Unresolved>,
    /// The memories of the last range's ends, if another range may be merged into it.
    last_memories: Option<[usize; 2]>,
}

struct Unresolved {
    range: usize,
    is_source: bool,
    buffer: RawBuffer,
}

/// The memory that a batch touches, each block once.
#[derive(Default)]
struct Memories {
    few: SmallVec<[Arc<Memory>; 2]>,
    rest: Option<HashMap<usize, Arc<Memory>>>,
}

impl Memories {
    /// Beyond this many, a search is slower than a hash.
    const FEW: usize = 8;

    /// Makes sure that the next two inserts need no memory to speak of.
    #[inline]
    fn make_room(&mut self) -> Result {
        if self.few.len() + 2 > Self::FEW {
            let rest = self.rest.get_or_insert_default();
            if rest.len() + 2 > rest.capacity() {
                headroom::claim_each(rest.len(), 64)?;
                rest.try_reserve(2)?;
            }
        }
        Ok(())
    }

    #[inline]
    fn insert(&mut self, memory: &Arc<Memory>) {
        if self.few.iter().any(|known| Arc::ptr_eq(known, memory)) {
            return;
        }
        if self.few.len() < Self::FEW {
            return self.few.push(memory.clone());
        }
        let rest = self.rest.get_or_insert_default();
        rest.entry(Arc::as_ptr(memory) as usize).or_insert_with(|| memory.clone());
    }

    fn iter(&self) -> impl Iterator<Item = &Arc<Memory>> {
        self.few.iter().chain(self.rest.iter().flat_map(HashMap::values))
    }
}

impl Batch {
    /// An empty batch.
    pub fn new() -> Batch {
        Batch::default()
    }

    /// An empty batch that expects `len` entries, unless they are past the limit.
    pub fn with_capacity(len: usize) -> Result<Batch> {
        Self::check_len(len)?;
        Ok(Batch { expected: len, ..Batch::default() })
    }

    #[inline]
    pub(crate) fn check_len(len: usize) -> Result {
        ensure!(
            len <= MAX_BATCH_ENTRIES,
            InvalidArgument,
            "{len} entries are past the batch limit of {MAX_BATCH_ENTRIES}"
        );
        Ok(())
    }

    /// Adds a copy of `len` bytes. If it is refused, the batch stays as it was.
    #[inline]
    pub fn push(&mut self, src: Endpoint<'_>, dst: Endpoint<'_>, len: usize) -> Result {
        Self::check_len(self.len + 1)?;
        let entry = self.len;
        src.check_read(len)
            .map_err(|cause| cause.context(format_args!("the source of entry {entry}")))?;
        dst.check_write(len)
            .map_err(|cause| cause.context(format_args!("the destination of entry {entry}")))?;

        self.memories.make_room()?;
        self.read_back.make_room()?;
        self.group_for(dst.accelerator().or(src.accelerator()))?.push(src, dst, len)?;
        for raw in [src.buffer, dst.buffer].into_iter().flatten() {
            self.memories.insert(&raw.memory);
        }
        src.guarded_read_back(dst).into_iter().for_each(|memory| self.read_back.insert(memory));
        self.len += 1;
        Ok(())
    }

    /// A batch of copies between two buffers, each a source offset, a destination offset and a size.
    pub(crate) fn between(
        src: &RawBuffer,
        dst: &RawBuffer,
        entries: impl ExactSizeIterator<Item = [usize; 3]>,
    ) -> Result<Batch> {
        let mut batch = Batch::with_capacity(entries.len())?;
        let starts = src.address().zip(dst.address());
        for [from, to, len] in entries {
            // The first entry has done the checks and the bookkeeping that all of them share.
            match (batch.groups.first_mut(), starts) {
                (Some(group), Some(starts))
                    if src.has_range(from, len) && dst.has_range(to, len) =>
                {
                    group.make_room()?;
                    group.add(
                        CopyRange { src: starts.0.plus(from), dst: starts.1.plus(to), len },
                        true,
                    );
                    batch.len += 1;
                }
                _ => batch.push(src.at(from), dst.at(to), len)?,
            }
        }
        Ok(batch)
    }

    /// Starts the copies once `after` has succeeded and all their memory exists.
    pub fn submit(mut self, after: &[Event]) -> Event {
        let many = self.memories.rest.as_ref().map_or(0, HashMap::len);
        if let Err(error) = headroom::claim_each(many, 256) {
            return Event::failed(error);
        }
        let read_back: Vec<_> = std::mem::take(&mut self.read_back).iter().cloned().collect();
        checked_after(self.start(after), read_back)
    }

    fn start(self, after: &[Event]) -> Event {
        let Batch { groups, memories, .. } = self;
        let memories = Arc::new(memories);
        // The end of any client whose memory is involved cancels a wait for the caller.
        let scopes = memories.iter().map(|memory| &**memory.space.scope());
        let bounded = (after.iter().any(Event::awaits_outsider))
            .then(|| Scope::bound_by_any(scopes, Event::join(after)));
        let after = bounded.as_ref().map_or(after, std::slice::from_ref);
        let waits = || after.iter().chain(memories.iter().map(|memory| &memory.allocated));
        if groups.is_empty() {
            return Event::join(waits());
        }
        let submit = |group: Group| {
            let Group { space, ranges, unresolved, .. } = group;
            let build = move |_: &_| Ok(Work::Copy(resolve(ranges, &unresolved)));
            // A copy on the host has no space, and counts for the first device that has a limit.
            let limit = match &space {
                Some(space) => space.in_flight(),
                None => memories.iter().find_map(|memory| memory.space.in_flight()),
            };
            // SAFETY: every range was checked and lies in `memories` or in vouched-for host memory.
            unsafe {
                schedule_within(limit.cloned(), space.as_ref(), waits(), memories.clone(), build)
            }
        };
        Event::join(&groups.into_iter().map(submit).collect::<SmallVec<[Event; 1]>>())
    }

    #[inline]
    fn group_for(&mut self, space: Option<&MemorySpace>) -> Result<&mut Group> {
        let found = self.groups.iter().position(|group| group.space.as_ref() == space);
        let index = found.map_or_else(|| self.add_group(space), Ok)?;
        Ok(&mut self.groups[index])
    }

    fn add_group(&mut self, space: Option<&MemorySpace>) -> Result<usize> {
        headroom::claim(headroom::OPERATION)?;
        let mut group = Group {
            space: space.cloned(),
            ranges: CopyList::new(),
            unresolved: Vec::new(),
            last_memories: None,
        };
        // Most batches have one group. Without the room, `push` grows the list or refuses.
        let _ = group.grow(std::mem::take(&mut self.expected));
        self.groups.push(group);
        Ok(self.groups.len() - 1)
    }
}

impl Group {
    fn grow(&mut self, more: usize) -> Result {
        headroom::claim_each(self.ranges.len() + more, size_of::<CopyRange>())?;
        let full = |_| error!(ResourceExhausted, "no host memory for the entries of the batch");
        self.ranges.try_reserve_exact(more).map_err(full)
    }

    #[inline]
    fn push(&mut self, src: Endpoint<'_>, dst: Endpoint<'_>, len: usize) -> Result {
        self.make_room()?;
        if src.address().is_none() || dst.address().is_none() {
            headroom::reserve(&mut self.unresolved, 2)?;
        }
        let range = CopyRange { src: self.locate(src, true), dst: self.locate(dst, false), len };
        // Only here is it known that neighbours lie in one allocation, which a driver requires.
        let resolved = self.unresolved.last().is_none_or(|end| end.range < self.ranges.len());
        let memories = resolved.then(|| [src.memory_id(), dst.memory_id()]);
        let same_memories = std::mem::replace(&mut self.last_memories, memories) == memories;
        self.add(range, resolved && same_memories);
        Ok(())
    }

    #[inline]
    fn make_room(&mut self) -> Result {
        if self.ranges.len() < self.ranges.capacity() {
            Ok(())
        } else {
            self.grow(self.ranges.len())
        }
    }

    #[inline]
    fn add(&mut self, range: CopyRange, may_merge: bool) {
        match self.ranges.last_mut() {
            Some(last) if may_merge && last.is_followed_by(&range) => last.len += range.len,
            _ => self.ranges.push(range),
        }
    }

    #[inline]
    fn locate(&mut self, end: Endpoint<'_>, is_source: bool) -> Address {
        end.address().unwrap_or_else(|| {
            let range = self.ranges.len();
            self.unresolved.extend(end.buffer.map(|raw| Unresolved {
                range,
                is_source,
                buffer: raw.clone(),
            }));
            Address { place: Place::Host, value: end.position }
        })
    }
}

fn resolve(mut ranges: CopyList, unresolved: &[Unresolved]) -> CopyList {
    for end in unresolved {
        let range = &mut ranges[end.range];
        let address = if end.is_source { &mut range.src } else { &mut range.dst };
        *address = end.buffer.allocated_address().plus(address.value);
    }
    ranges
}
