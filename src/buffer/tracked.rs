//! The tracked buffer: memory with a shape, which orders the work on it.

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use once_cell::race::OnceBox;
use smallvec::{SmallVec, smallvec};

use super::storage::{Nodes, Storage, all_settled, allocate_nodes};
use super::{Batch, RawBuffer};
use crate::error::{Error, Result, error};
use crate::event::{Event, Promise};
use crate::memory::MemorySpace;
use crate::os::lists;
use crate::os::sync::{AtomicBool, Mutex, MutexGuard, rank};
use crate::shape::Shape;

/// Memory with a shape, a definition event and usage events: PJRT's buffer.
///
/// Operations wait for the definition and record a use. None of them blocks. Dropping the buffer
/// deletes it.
pub struct Buffer {
    shape: Shape,
    device_size: usize,
    /// Kept from the first use, so that finding a member does not walk those before it.
    member_positions: OnceBox<Vec<Vec<usize>>>,
    pub(super) shared: Arc<Shared>,
}

/// The part of a buffer that its holds share, since they may outlive it.
pub(super) struct Shared {
    pub space: MemorySpace,
    state: Mutex<State, { rank::OBJECT }>,
    /// Mirrors the state, so that the getter takes no lock and answers after a fork.
    gone: AtomicBool,
}

pub(super) struct State {
    /// `None` once deleted or donated, and while a donation hold has it.
    pub storage: Option<Storage>,
    pub deleted: bool,
    pub external_references: usize,
}

impl Shared {
    pub fn lock(&self) -> Result<MutexGuard<'_, State>> {
        self.space.scope().origin.check().map(|()| self.state.lock())
    }

    /// Like [`lock`](Self::lock), for new work rather than a release.
    pub fn lock_usable(&self) -> Result<MutexGuard<'_, State>> {
        self.space.check_usable().map(|()| self.state.lock())
    }

    /// Swaps the storage, and keeps `gone` in step.
    pub fn replace(&self, state: &mut State, storage: Option<Storage>) -> Option<Storage> {
        self.gone.store(storage.is_none(), Ordering::Release);
        std::mem::replace(&mut state.storage, storage)
    }
}

impl State {
    pub fn live(&mut self) -> Result<&mut Storage> {
        self.storage
            .as_mut()
            .ok_or_else(|| error!(InvalidArgument, "the buffer has been deleted or donated"))
    }
}

/// Making buffers.
impl Buffer {
    /// Allocates a buffer with unspecified contents. Its shape is [`Shape::to_buffer_shape`].
    #[cfg_attr(feature = "internals", visibility::make(pub))]
    pub(crate) fn allocate(space: &MemorySpace, shape: &Shape) -> Result<Buffer> {
        Buffer::allocate_defined_by(space, shape, |_, _| Ok(Event::ready()))
    }

    /// Allocates a buffer whose contents are valid once the work that `define` starts has succeeded.
    pub(crate) fn allocate_defined_by(
        space: &MemorySpace,
        shape: &Shape,
        define: impl FnOnce(&Shape, &Nodes) -> Result<Event>,
    ) -> Result<Buffer> {
        let shape = shape.to_buffer_shape()?;
        let (nodes, tables) = allocate_nodes(space, &shape)?;
        let defined = space.scope().run(|| define(&shape, &nodes))?;
        Ok(Buffer::assemble(shape, nodes, Event::join([&defined, &tables])))
    }

    /// A buffer over the start of `raw`, whose contents are valid once `definition` has succeeded.
    /// The shape is anything but a tuple.
    #[cfg_attr(feature = "internals", visibility::make(pub))]
    pub(crate) fn over(raw: &RawBuffer, shape: &Shape, definition: &[Event]) -> Result<Buffer> {
        let shape = shape.to_buffer_shape()?;
        let node = single_node(raw, &shape)?;
        let defined = Event::join(definition.iter().chain([raw.allocation_event()]));
        Ok(Buffer::assemble(shape, [node].into(), defined))
    }

    /// A buffer that has no memory, and whose every use fails with `error`.
    pub(crate) fn failed(space: &MemorySpace, shape: &Shape, error: Error) -> Result<Buffer> {
        let shape = shape.to_buffer_shape()?;
        let failed_node = |node: &Shape| {
            let (raw, memory) = RawBuffer::delayed(space, node.device_size()?)?;
            memory.fail(error.clone());
            Ok(raw)
        };
        let nodes = lists::collect(shape.nodes().map(failed_node))?.into();
        Ok(Buffer::assemble(shape, nodes, Event::failed(error)))
    }

    pub(super) fn assemble(shape: Shape, nodes: Nodes, definition: Event) -> Buffer {
        let (space, device_size) = (nodes[0].space().clone(), nodes[0].len());
        let definition = space.cancellable(definition, &nodes);
        let storage = Some(Storage::new(nodes, definition));
        let state = Mutex::new(State { storage, deleted: false, external_references: 0 });
        let shared = Arc::new(Shared { space, state, gone: AtomicBool::new(false) });
        Buffer { shape, device_size, member_positions: OnceBox::new(), shared }
    }
}

/// The part of `raw` that holds `shape`, which is in buffer form.
pub(super) fn single_node(raw: &RawBuffer, shape: &Shape) -> Result<RawBuffer> {
    shape.check_one_node()?;
    raw.holding(shape, shape.device_size()?)
}

impl Buffer {
    /// The shape, with the layout that the bytes have on the device.
    pub fn shape(&self) -> &Shape {
        &self.shape
    }

    /// The memory space that the buffer is in.
    pub fn space(&self) -> &MemorySpace {
        &self.shared.space
    }

    /// The size in bytes. For a tuple, that of its index table.
    #[cfg_attr(feature = "internals", visibility::make(pub))]
    pub(crate) fn device_size(&self) -> usize {
        self.device_size
    }

    /// Whether the buffer has been deleted or donated, or a donation hold is open.
    #[cfg_attr(feature = "internals", visibility::make(pub))]
    pub(crate) fn is_deleted(&self) -> bool {
        self.shared.gone.load(Ordering::Acquire)
    }

    /// The event that succeeds when the contents are valid. It has failed if the buffer is deleted.
    pub fn ready_event(&self) -> Event {
        self.with_storage(|storage| storage.definition.clone()).unwrap_or_else(Event::failed)
    }

    /// The event that settles, with the definition's result, once all work so far has ended.
    #[cfg_attr(feature = "internals", visibility::make(pub))]
    pub(crate) fn idle_event(&self) -> Event {
        match self.with_storage(|storage| (storage.events(), storage.nodes.clone())) {
            Ok((events, nodes)) => {
                let idle = all_settled(&events);
                let _ = self.with_storage(|storage| storage.merge_uses(&events, &idle));
                self.space().cancellable(idle, &nodes)
            }
            Err(error) => Event::failed(error),
        }
    }

    /// A raw alias of the buffer, or of the tuple member that `path` leads to.
    ///
    /// It neither waits for the definition nor records a use, and it outlives deletion.
    pub fn raw_alias(&self, path: &[usize]) -> Result<RawBuffer> {
        let (mut node, mut position) = (&self.shape, 0);
        for &index in path {
            node = node.member(index)?;
            let table = self.member_positions.get_or_init(|| self.shape.member_positions().into());
            position = table[position][index];
        }
        self.with_storage(|storage| storage.nodes[position].clone())
    }

    /// Lets go of the memory, which is freed once all work and all aliases are done with it.
    #[cfg_attr(feature = "internals", visibility::make(pub))]
    pub(crate) fn delete(&self) {
        let storage = self.shared.lock().ok().and_then(|mut state| {
            state.deleted = true;
            self.shared.replace(&mut state, None)
        });
        storage.into_iter().for_each(Storage::retire);
    }

    /// Copies `size` device bytes at `offset` to `dst`, once the contents are valid.
    ///
    /// # Safety
    /// The bytes at `dst` stay writable, and are not otherwise used, until the event settles.
    #[cfg_attr(feature = "internals", visibility::make(pub))]
    pub(crate) unsafe fn read_raw_to(
        &self,
        offset: usize,
        dst: *mut u8,
        size: usize,
        after: &[Event],
    ) -> Result<Event> {
        // SAFETY: as the caller promised.
        self.read_with(after, |nodes, after| unsafe { nodes[0].read_to(offset, dst, size, after) })
    }

    /// A copy of the buffer in any memory space of any client.
    #[cfg_attr(feature = "internals", visibility::make(pub))]
    pub(crate) fn copy_to_space(&self, space: &MemorySpace) -> Result<Buffer> {
        Buffer::allocate_defined_by(space, &self.shape, |shape, copies| {
            self.read_with(&[], |nodes, after| {
                let mut batch = Batch::new();
                for (node, (src, dst)) in shape.nodes().zip(nodes.iter().zip(copies.iter())) {
                    // Index tables hold addresses, so the copy has its own.
                    if !matches!(node, Shape::Tuple(_)) {
                        batch.push(src.at(0), dst.at(0), dst.len())?;
                    }
                }
                // SAFETY: the copy is new, and the read is recorded as a use of the source.
                Ok(unsafe { batch.submit(after) })
            })
        })
    }

    /// Waits for the blocking reads and writes of all aliases, and makes later ones wait for `ended`.
    pub(crate) fn take_turn(&self, ended: &Event) -> Result {
        let nodes = self.with_storage(|storage| storage.nodes.clone())?;
        nodes.iter().for_each(|node| node.take_turn(ended.clone()));
        Ok(())
    }

    /// Starts work that reads the nodes, and records it as a use. `start` gets the events to wait for.
    pub(crate) fn read_with(
        &self,
        after: &[Event],
        start: impl FnOnce(&Nodes, &[Event]) -> Result<Event>,
    ) -> Result<Event> {
        let in_use = Promise::internal();
        let stand_in = in_use.event();
        let hold = self.hold_until(in_use)?;
        let waits = self.waits(hold.ready_event(), after, hold.nodes());
        let work = self.space().scope().run(|| start(hold.nodes(), &waits))?;
        hold.commit(&work);
        let _ = self.with_storage(|storage| storage.replace_stand_in(&stand_in, &work));
        Ok(work)
    }

    /// Starts work that writes the nodes, after all work so far, and makes it the definition.
    ///
    /// `plan` may refuse, and then nothing has changed. What it returns starts the work.
    pub(crate) fn write_with<Start: FnOnce(&[Event]) -> Event>(
        &self,
        after: &[Event],
        plan: impl FnOnce(&Nodes) -> Result<Start>,
    ) -> Result<Event> {
        let nodes = self.with_storage(|storage| storage.nodes.clone())?;
        let start = self.space().scope().run(|| plan(&nodes))?;
        let defined = Promise::internal();
        let stand_in = defined.event();
        let earlier = self.with_storage(|storage| storage.redefine(defined.event()))?;
        let work = start(&self.waits(&all_settled(&earlier), after, &nodes));
        defined.follow(&work);
        let _ = self.with_storage(|storage| storage.replace_stand_in(&stand_in, &work));
        Ok(work)
    }

    /// `first` and `after` as a short list, since each array of a tuple waits for all of it. The
    /// end of the client ends the wait, even for a shape that has no array to schedule.
    fn waits(&self, first: &Event, after: &[Event], nodes: &Nodes) -> SmallVec<[Event; 2]> {
        /// Up to this many stay apart, so that a device can wait for them itself.
        const FEW: usize = 8;
        let all = || [first].into_iter().chain(after);
        if after.len() <= FEW && !all().any(Event::awaits_outsider) {
            return all().cloned().collect();
        }
        smallvec![self.space().cancellable(Event::join(all()), nodes)]
    }

    /// `access` runs under the buffer's lock, so it must not settle an event or release memory.
    pub(super) fn with_storage<T>(&self, access: impl FnOnce(&mut Storage) -> T) -> Result<T> {
        self.shared.lock_usable()?.live().map(access)
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        self.delete();
    }
}

impl fmt::Debug for Buffer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Buffer({} in {})", self.shape, self.space())
    }
}
