//! Plans the moves of the first block of a cache's shards. Any other block differs by an offset.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::pool::BlockPool;
use super::shard::{Array, Shard};
use crate::backend::{MOST_BOX_AXES, Place, StreamStep};
use crate::error::{Result, ensure};
use crate::os::lists;
use crate::transfer::{Form, Move, Runs};

pub struct BlockPlan {
    pub(super) parts: Vec<ShardPlan>,
    /// Those that an offload reads, and those that a restore writes.
    pub(super) shards: [Arc<[Shard]>; 2],
    /// If it is for one layer: for each shape of array that an offload reads, those shards in all layers.
    pub(super) layers: Vec<Arc<[Shard]>>,
    /// The blocks that all the arrays have.
    pub(super) block_count: i64,
    /// An accelerator, if any shard is on one.
    pub(super) place: Place,
}

pub struct Described<'a> {
    /// Its array's number in the pool.
    pub number: usize,
    pub form: &'a Form,
    pub may_read: bool,
    /// The one index along the first axis that moves, in a cache that is stacked over layers.
    pub layer: Option<i64>,
}

pub(super) struct ShardPlan {
    pub shard: Shard,
    /// Its number among the forms that were planned.
    pub end: usize,
    /// The bytes from one block to the next.
    pub stride: i64,
    /// Offloads read one of each set of replicas.
    pub is_read: bool,
    pub to_slot: Move,
    pub from_slot: Move,
    pub staged: Option<Staged>,
    pub in_stream: Option<InStream>,
}

/// The moves of an offload, if each is a box that a kernel can take. A restore reverses them.
pub(super) struct InStream {
    pub direct: Runs,
    pub gather: Runs,
    pub send: Runs,
}

/// On an accelerator, the moves by way of memory there that holds a share without gaps.
pub(super) struct Staged {
    pub gather: Move,
    pub send: Move,
    pub scatter: Move,
}

impl BlockPlan {
    pub fn new<'a>(
        pool: &BlockPool,
        forms: impl Iterator<Item = Described<'a>>,
    ) -> Result<BlockPlan> {
        let (mut shards, mut parts) = ([BTreeSet::new(), BTreeSet::new()], Vec::new());
        let (mut block_count, mut place) = (i64::MAX, Place::Host);
        for (end, Described { number, form, may_read, layer }) in forms.enumerate() {
            let mut shape = form.shape.clone();
            shape.layout.element_bits = shape.element_bits() as i64;
            let mut shard = pool.0.shard(number, &shape, &form.origin)?;
            let array = &pool.0.arrays[number];
            if let Some(layer) = layer {
                let whole = &array.shape;
                let fits = array.axis != 0 && (0..whole.dims[0]).contains(&layer);
                ensure!(fits, InvalidArgument, "{whole} has no layer {layer}");
                let has_it = shard.range(0).contains(&layer);
                shard = shard.with(0, if has_it { layer..layer + 1 } else { 0..0 });
            }
            block_count = block_count.min(array.shape.dims[array.axis]);
            if shard.bounds.volume() > 0 {
                let is_read = may_read && shards[0].insert(shard.clone());
                shards[1].insert(shard.clone());
                place = form.place.filter(|&it| it != Place::Host).unwrap_or(place);
                let part = ShardPlan::new(array, form, shard, end, is_read)
                    .map_err(|it| it.context(format_args!("array {number}")))?;
                lists::push(&mut parts, part)?;
            }
        }
        let shards = shards.map(Arc::from_iter);
        Ok(BlockPlan { parts, shards, layers: Vec::new(), block_count, place })
    }

    /// Makes it the plan of one layer, as [`BlockTable::for_layer`](super::BlockTable::for_layer) says.
    ///
    /// Devices run ahead of each other, so each refills only its own shards of the other layers.
    pub fn for_layer(mut self, pool: &BlockPool, is_stacked: bool) -> BlockPlan {
        let arrays = &pool.0.arrays;
        let read = Vec::from_iter(self.shards[0].chunk_by(|a, b| a.array == b.array));
        let mut by_shape = BTreeMap::<usize, BTreeSet<Shard>>::new();
        for (number, array) in arrays.iter().enumerate() {
            let Some(first) = read.iter().find(|it| arrays[it[0].array].is_like(array)) else {
                continue;
            };
            let own = read.iter().find(|it| it[0].array == number).unwrap_or(first);
            by_shape.entry(first[0].array).or_default().extend(own.iter().map(|it| {
                let shard = Shard { array: number, bounds: it.bounds.clone() };
                if is_stacked && array.axis > 0 {
                    shard.with(0, 0..array.shape.dims[0])
                } else {
                    shard
                }
            }));
        }
        self.layers = by_shape.into_values().map(Arc::from_iter).collect();
        self
    }

    /// Whether a step in a stream can move this many blocks.
    pub fn suits_stream(&self, count: usize) -> bool {
        // A shard's blocks may come from a slot or from a prefetch, or be filled.
        3 * self.parts.len() <= StreamStep::MOST_FORMS
            && count.saturating_mul(self.parts.len()) <= StreamStep::MOST_BOXES
            && self.parts.iter().all(|part| part.in_stream.is_some())
    }

    /// The most staging memory that such a step's offload can use.
    pub fn staged_bytes(&self, pool: &BlockPool, count: usize) -> usize {
        let bytes = self.parts.iter().map(|part| count * pool.0.share_bytes(&part.shard));
        bytes.map(|it| it.next_multiple_of(StreamStep::STAGING_ALIGNMENT)).sum()
    }
}

impl ShardPlan {
    fn new(array: &Array, cache: &Form, shard: Shard, end: usize, is_read: bool) -> Result<Self> {
        ensure!(cache.shape.layout.tiles.is_empty(), Unimplemented, "{} has tiles", cache.shape);
        ensure!(cache.place.is_some(), InvalidArgument, "{} is not in memory", cache.shape);
        ensure!(
            !cache.is_strided_on_device(),
            InvalidArgument,
            "a cache with strides needs host memory"
        );
        let block = &array.first_block(&shard.bounds);
        let bits = cache.bits_from(&block.origin).map_or(0, |(_, strides)| strides[array.axis]);
        if bits % 8 != 0 && shard.bounds.extent[array.axis] > 1 {
            return Err(array.not_in_whole_bytes(&shard.bounds));
        }
        let (slot, plan) =
            (&array.in_slot(block)?, |src: &Form, dst: &Form| array.plan(src, dst, block));
        let stage = |place| -> Result<Staged> {
            let dense = &array.dense(block, place)?;
            Ok(Staged {
                gather: plan(cache, dense)?,
                send: plan(dense, slot)?,
                scatter: plan(dense, cache)?,
            })
        };
        let in_stream = |place| {
            let dense = &array.dense(block, place).ok()?;
            let runs = |src, dst| {
                Runs::between(src, dst, block).filter(|it| it.loops.len() <= MOST_BOX_AXES)
            };
            Some(InStream {
                direct: runs(cache, slot)?,
                gather: runs(cache, dense)?,
                send: runs(dense, slot)?,
            })
        };
        let device = cache.place.filter(|&it| it != Place::Host);
        let (staged, in_stream) = (device.map(stage).transpose()?, device.and_then(in_stream));
        let (to_slot, from_slot) = (plan(cache, slot)?, plan(slot, cache)?);
        let stride = bits / 8;
        Ok(ShardPlan { shard, end, stride, is_read, to_slot, from_slot, staged, in_stream })
    }
}
