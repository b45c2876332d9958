//! Host memory for the blocks of a cache.

use std::any::Any;
use std::path::Path;
use std::sync::Arc;

use super::contents::{Boxes, Contents};
use super::file;
use super::order::{Manner, Order, Use};
use super::shard::{Array, Shard};
use crate::backend::{Place, StreamMover};
use crate::buffer::RawBuffer;
use crate::client::Device;
use crate::error::{Code, Error, Result, ensure, error};
use crate::event::{Event, Promise};
use crate::formats::pool_file::{BLOCK_UNIT, header};
use crate::memory::{Admission, Endpoint, Keeper, MemoryKind, MemorySpace, Touched, slots_in};
use crate::os::lists;
use crate::shape::{ArrayShape, Dims};
use crate::transfer::{Bounds, Round};

/// Offsets are counted in bits.
const MAX_POOL_BYTES: usize = 1 << 56;
/// What steps in a stream keep of each accelerator. The library that owns the stream has the rest.
const STREAM_STAGING_BYTES: usize = 64 << 20;

/// Slots in host memory, each for one block of every array of a cache. Clones share them.
///
/// All work on one slot runs in the order of its calls, and the pool knows which slots hold a block.
#[derive(Clone)]
pub struct BlockPool(pub(super) Arc<Pool>);

pub(super) struct Pool {
    pub arrays: Vec<Array>,
    pub slots: usize,
    pub slot_bytes: usize,
    /// The slots, and then their marks.
    memory: RawBuffer,
    pub buffer: RawBuffer,
    /// All of each array.
    all: Boxes,
    pub order: Order,
}

impl BlockPool {
    /// A pool for whole arrays of these shapes and block axes, in memory that `device` can reach.
    ///
    /// With a `path`, the memory is that file, which is created if it is missing or empty, and must
    /// otherwise have been made for the same blocks and slots. A new slot holds no block.
    pub fn new(
        device: &Device,
        arrays: &[(ArrayShape, usize)],
        slots: usize,
        path: Option<&Path>,
    ) -> Result<BlockPool> {
        BlockPool::with_names(device, arrays, &[], slots, path)
    }

    /// The same, with a name for each array. A file that has other names is refused.
    pub fn with_names(
        device: &Device,
        arrays: &[(ArrayShape, usize)],
        names: &[String],
        slots: usize,
        path: Option<&Path>,
    ) -> Result<BlockPool> {
        let shapes =
            lists::collect(arrays.iter().map(|(it, axis)| Ok((it.clone().packed(), *axis))))?;
        let mut slot_bytes = 0usize;
        let arrays = lists::collect(shapes.iter().enumerate().map(|(number, (shape, axis))| {
            check(shape, *axis).map_err(|cause| cause.context(format_args!("array {number}")))?;
            let array = Array { shape: shape.clone(), axis: *axis, offset: slot_bytes };
            let bytes = array.block_bytes(&shape.dims).min(MAX_POOL_BYTES);
            slot_bytes = slot_bytes.saturating_add(bytes.next_multiple_of(BLOCK_UNIT));
            Ok(array)
        }))?;
        ensure!(slots > 0, InvalidArgument, "a pool cannot have 0 slots");
        let size = slot_bytes.saturating_mul(slots);
        let total = size.saturating_add(slots);
        ensure!(
            total < MAX_POOL_BYTES,
            ResourceExhausted,
            "no memory holds {slots} slots of {slot_bytes} bytes"
        );
        let memory = match path {
            Some(path) => file::map(device, path, &header(&shapes, slots), [size, slots], names)
                .map_err(|cause| cause.context(format_args!("the pool {}", path.display()))),
            None => RawBuffer::allocate_zeroed(device.memory_space(MemoryKind::PinnedHost), total),
        }?;
        let whole = |(array, it): (usize, &Array)| {
            let (origin, extent) = (Dims::from_elem(0, it.shape.rank()), it.shape.dims.clone());
            Shard { array, bounds: Bounds { origin, extent } }
        };
        let all: Boxes =
            arrays.iter().enumerate().map(whole).filter(|it| it.bounds.volume() > 0).collect();
        let axes = arrays.iter().map(|it| it.axis).collect();
        let order = Order::new(Contents::new(memory.slice(size, slots)?, all.clone(), axes));
        let buffer = memory.slice(0, size)?;
        Ok(BlockPool(Arc::new(Pool { arrays, slots, slot_bytes, memory, buffer, all, order })))
    }

    /// All the slots, end to end. Copies through it take their turn among the pool's other work, and
    /// one that fills a slot makes it hold a block.
    pub(crate) fn buffer(&self) -> Result<RawBuffer> {
        let (alias, memory) = RawBuffer::delayed(self.0.buffer.space(), self.0.buffer.len())?;
        let _ = alias.memory.keeper.set(self.0.clone());
        memory.share(self.0.buffer.clone()).map(|()| alias)
    }

    /// For a pool's buffer: its memory with the marks after the slots, its slots, and the size of one.
    pub(crate) fn behind(raw: &RawBuffer) -> Option<(RawBuffer, [usize; 2])> {
        let pool: &Pool = (&**raw.at(0).keeper()?.0 as &dyn Any).downcast_ref()?;
        Some((pool.memory.clone(), [pool.slots, pool.slot_bytes]))
    }

    /// Whether each slot holds these shards of a block, or with none, all of it. A shard is as in
    /// [`prefetch`](Self::prefetch). Work that has started counts as done.
    pub fn holds(
        &self,
        shards: &[(usize, &ArrayShape, &[i64])],
        slots: &[i64],
    ) -> Result<Vec<bool>> {
        let wanted = if shards.is_empty() { self.0.all.clone() } else { self.0.shards(shards)? };
        Ok(self.0.order.holds(&self.0.slots(slots)?, &wanted))
    }

    /// Makes the slots hold no block.
    pub fn discard(&self, slots: &[i64]) -> Result {
        self.0.slots(slots).map(|slots| drop(self.0.order.discard(&slots)))
    }

    /// The size of a slot.
    pub fn slot_bytes(&self) -> usize {
        self.0.slot_bytes
    }

    /// Settles when the offloads that have started so far have reached their slots. It fails if one
    /// of them does, or has since the last call.
    pub fn landed(&self) -> Result<Event> {
        self.check_usable().map(|()| self.0.order.writes())
    }

    pub(crate) fn check_usable(&self) -> Result {
        self.0.buffer.space().check_usable()
    }

    /// Fails, once, if a step in a stream has been refused.
    pub(crate) fn check(&self) -> Result {
        self.check_usable().and_then(|()| self.0.order.take_refusal())
    }

    pub(crate) fn refuse(&self, error: Error) {
        self.0.order.refuse(error);
    }

    /// Whether work is under way that a step in a stream might have to wait for on the host.
    pub(crate) fn has_other_work(&self, is_offload: bool) -> bool {
        self.0.order.has_other_work(is_offload)
    }

    /// What steps in the streams of an accelerator need, if it reaches the slots.
    pub(crate) fn stream_mover(&self, space: &MemorySpace) -> Result<Option<Arc<dyn StreamMover>>> {
        let (start, size) = (self.0.buffer.allocated_address().value, self.0.buffer.len());
        space.backend().stream_mover(start..start + size, size.min(STREAM_STAGING_BYTES))
    }

    /// Copies `slots` to an accelerator's `space` now, so that the next restore of each finds it
    /// there. A shard is its array's number, its shape and its origin.
    ///
    /// It replaces the last prefetch to that accelerator, and takes the first slots that fit 256 MiB
    /// and the memory that is free.
    /// An offload to a slot discards it. For host memory it does nothing.
    pub fn prefetch(
        &self,
        space: &MemorySpace,
        shards: &[(usize, &ArrayShape, &[i64])],
        slots: &[i64],
        after: &[Event],
    ) -> Result<Event> {
        let pool = &*self.0;
        let (mut slots, shards) = (pool.slots(slots)?, pool.shards(shards)?);
        let (place, bytes) = (space.place(), pool.bytes_of(&shards));
        if place == Place::Host || bytes == 0 {
            return Ok(Event::join(after));
        }
        slots.truncate(pool.order.make_room(place) / bytes);
        // Another library may have taken most of the accelerator.
        let staging = loop {
            if slots.is_empty() {
                return Ok(Event::join(after));
            }
            match RawBuffer::allocate(space, slots.len() * bytes) {
                Err(full) if full.code() == Code::ResourceExhausted => {
                    slots.truncate(slots.len() / 2)
                }
                allocated => break allocated?,
            }
        };
        let arrived = Promise::internal();
        let (mut round, mut used, mut shares) = (Round::default(), 0, Vec::new());
        for shard in shards.iter().filter(|shard| shard.bounds.volume() > 0) {
            let array = &pool.arrays[shard.array];
            let block = array.first_block(&shard.bounds);
            let way = array.plan(&array.in_slot(&block)?, &array.dense(&block, place)?, &block)?;
            for &slot in &slots {
                let share = staging.slice(used, array.block_bytes(&block.extent))?;
                round.push(&way, [pool.block_in(slot, array), share.at(0)])?;
                used += share.len();
                lists::push(&mut shares, (slot, shard, share))?;
            }
        }
        for (slot, shard, share) in shares {
            pool.order.remember(slot, shard, (share, arrived.event()));
        }
        let ((reads, writes, refills), manner) = (Default::default(), Manner::Prefetch);
        let work = Use { slots, shards, reads, writes, refills, is_offload: false, manner, place };
        let turn = pool.order.enter(work, 0)?;
        let copied = round.start(&[after, &turn.after].concat());
        // The caller gets the event that a restore looks at, which settles just after the copy's.
        let ended = turn.end_with(&arrived.event());
        arrived.follow(&copied);
        Ok(ended)
    }
}

fn check(shape: &ArrayShape, axis: usize) -> Result {
    shape.validate()?;
    ensure!(!shape.is_dynamic(), InvalidArgument, "a cache cannot have the dynamic shape {shape}");
    ensure!(axis < shape.rank(), InvalidArgument, "{shape} has no axis {axis}");
    Ok(())
}

impl Keeper for Pool {
    fn admit(self: Arc<Self>, touched: Touched, _: &[Event]) -> Admission {
        let [read, mut written, partly] = touched.map(|it| slots_in(it, self.slot_bytes));
        written.extend(partly.into_iter().map(|(slot, _)| (slot, false)));
        let what = |is_filled| if is_filled { self.all.clone() } else { Boxes::default() };
        let work = Use {
            slots: read.iter().chain(&written).map(|it| it.0).collect(),
            shards: self.all.clone(),
            reads: Vec::new(),
            writes: written.iter().map(|&(slot, is_filled)| (slot, what(is_filled))).collect(),
            refills: Vec::new(),
            is_offload: false,
            manner: Manner::Ordered,
            place: Place::Host,
        };
        let turn = self.order.enter(work, 0).expect("only a restore can be refused");
        Admission { after: turn.after.clone(), finish: Box::new(|copied| turn.end_with(&copied)) }
    }
}

impl Pool {
    fn slots(&self, slots: &[i64]) -> Result<Vec<usize>> {
        self.buffer.space().check_usable()?;
        lists::collect(slots.iter().map(|&slot| self.slot(slot)))
    }

    fn shards(&self, shards: &[(usize, &ArrayShape, &[i64])]) -> Result<Boxes> {
        let shards = shards.iter().map(|&(array, shape, origin)| self.shard(array, shape, origin));
        let mut shards = lists::collect(shards)?;
        shards.sort();
        Ok(shards.into())
    }

    pub fn shard(&self, array: usize, shape: &ArrayShape, origin: &[i64]) -> Result<Shard> {
        shape.validate()?;
        let count = self.arrays.len();
        let whole = self.arrays.get(array);
        let whole =
            whole.ok_or_else(|| error!(InvalidArgument, "the pool has only {count} arrays"));
        let bounds = whole.and_then(|it| it.bounds_of(&shape.clone().packed(), origin));
        Ok(Shard { array, bounds: bounds.map_err(|it| it.context(format_args!("array {array}")))? })
    }

    pub fn slot(&self, slot: i64) -> Result<usize> {
        let found = usize::try_from(slot).ok().filter(|&slot| slot < self.slots);
        let count = self.slots;
        found.ok_or_else(|| error!(InvalidArgument, "slot {slot} is not among the {count} slots"))
    }

    /// Where an array's block starts in a slot.
    pub fn block_in(&self, slot: usize, array: &Array) -> Endpoint<'_> {
        self.buffer.at(slot * self.slot_bytes + array.offset)
    }

    /// The bytes of a shard's share of one block.
    pub fn share_bytes(&self, shard: &Shard) -> usize {
        self.arrays[shard.array].block_bytes(&shard.bounds.extent)
    }

    pub fn bytes_of(&self, shards: &[Shard]) -> usize {
        shards.iter().map(|it| self.share_bytes(it)).sum()
    }
}
