//! A bounded pool that reuses memory, since fresh pages cost more than the copy that fills them.

use std::collections::{BTreeMap, HashMap};
use std::ops::RangeInclusive;

use super::free_list::{FreeList, Span};
use super::{ALIGNMENT, Allocator, PoolStats};
use crate::error::{Result, ensure, error};
use crate::os::sync::{Mutex, MutexGuard};

/// CUDA's alignment, which a block has unless rounding its size up to this would waste too much.
const GRANULE: usize = 256;
/// A huge page, which is also the unit in which a GPU's driver takes memory.
pub const REGION_GRANULE: usize = 2 << 20;
/// Rounding a block or a region up may add this part of its size, and room for more blocks this
/// part of all that is in use. Together they stay below a tenth.
const WASTE_DIVISOR: usize = 32;
/// The room that a new region may have for more blocks: at first, and at most.
const SPARE_BYTES: RangeInclusive<usize> = 4 << 20..=32 << 20;
/// Requests up to this size share regions of their own, so that they never pin a large one.
const SMALL_BYTES: usize = REGION_GRANULE / 2;
/// While the pool can grow, a request splits no block more than this many times its size, unless a
/// region made for it could be as large.
const MAX_SPLIT_RATIO: usize = 4;

#[derive(Clone, Copy)]
pub struct PoolConfig {
    /// Smaller requests go straight to the source.
    pub threshold: usize,
    /// The most bytes kept in regions that are wholly free.
    pub cache_bytes: usize,
    /// The most that the source hands out. Under a tight limit, regions are not rounded up.
    pub limit: usize,
}

/// Cuts regions from a source into blocks, and merges the blocks again as they are freed.
pub struct Pool {
    source: Box<dyn Allocator>,
    config: PoolConfig,
    /// Whether it has one region, for life.
    fixed: bool,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// The regions for small requests, then those for large ones.
    lists: [FreeList; 2],
    idle: IdleRegions,
    reserved: usize,
    peak_reserved: usize,
    used: usize,
}

/// The regions that are wholly free, oldest first.
#[derive(Default)]
struct IdleRegions {
    by_age: BTreeMap<u64, Span>,
    age_by_address: HashMap<usize, u64>,
    clock: u64,
    bytes: usize,
}

impl IdleRegions {
    fn insert(&mut self, region: Span) {
        self.clock += 1;
        self.by_age.insert(self.clock, region);
        self.age_by_address.insert(region.address, self.clock);
        self.bytes += region.size;
    }

    fn remove(&mut self, address: usize) -> Option<Span> {
        let region = self.by_age.remove(&self.age_by_address.remove(&address)?)?;
        self.bytes -= region.size;
        Some(region)
    }

    fn remove_oldest(&mut self) -> Option<Span> {
        self.remove(self.by_age.first_key_value()?.1.address)
    }
}

impl State {
    fn take(&mut self, list: usize, size: usize, largest: usize) -> Option<usize> {
        let alignment = if size.is_multiple_of(GRANULE) { GRANULE } else { ALIGNMENT };
        let (block, address) = self.lists[list].take(size, alignment, largest)?;
        self.idle.remove(block.address);
        self.used += size;
        Some(address)
    }

    fn locate(&mut self, address: usize) -> (&mut FreeList, Span) {
        let found = self
            .lists
            .iter_mut()
            .find_map(|list| list.region_of(address).map(|region| (list, region)));
        found.expect("the address came from this pool")
    }

    /// Removes the oldest idle regions until at most `keep` bytes of them are left.
    fn evict(&mut self, keep: usize) -> Vec<Span> {
        let mut evicted = Vec::new();
        while self.idle.bytes > keep
            && let Some(region) = self.idle.remove_oldest()
        {
            self.locate(region.address).0.remove_region(region);
            self.reserved -= region.size;
            evicted.push(region);
        }
        evicted
    }
}

impl Pool {
    pub fn new(source: impl Allocator + 'static, config: PoolConfig) -> Pool {
        Pool { source: Box::new(source), config, fixed: false, state: Mutex::default() }
    }

    /// A pool that takes `size` bytes, a multiple of [`REGION_GRANULE`], now and never any more.
    pub fn preallocated(source: impl Allocator + 'static, size: usize) -> Result<Pool> {
        let config = PoolConfig { threshold: 0, cache_bytes: usize::MAX, limit: size };
        let pool = Pool { source: Box::new(source), config, fixed: true, state: Mutex::default() };
        // SAFETY: the block was just allocated, and nobody has seen it.
        unsafe { pool.free(pool.grow(0, size, size)?, size) };
        Ok(pool)
    }

    fn allocate_block(&self, size: usize) -> Result<usize> {
        if self.fixed {
            return self.take_any(size).ok_or_else(|| {
                error!(ResourceExhausted, "the preallocated pool has no free block that large")
            });
        }
        let list = usize::from(size > SMALL_BYTES);
        let largest = size.saturating_mul(MAX_SPLIT_RATIO).max(size + SPARE_BYTES.end());
        let mut state = self.state.lock();
        if let Some(address) = state.take(list, size, largest) {
            return Ok(address);
        }
        let used = state.used;
        drop(state);
        let region_size = self.region_size(size, used);
        self.grow(list, size, region_size).or_else(|_| match self.take_any(size) {
            Some(address) => Ok(address),
            None => self.after_trim(|| self.grow_by_at_most(list, size, region_size)),
        })
    }

    /// The size of a new region for blocks of `size`: as few of them as fill whole huge pages well.
    /// If that takes too many, it is the best count that the spare room allows, and ends with the
    /// last block.
    fn region_size(&self, size: usize, used: usize) -> usize {
        let spare = (SPARE_BYTES.start() + used / WASTE_DIVISOR).min(*SPARE_BYTES.end());
        let padding = |filled: usize| filled.next_multiple_of(REGION_GRANULE) - filled;
        let mut best = size;
        for room in (size.next_multiple_of(REGION_GRANULE)..=size + spare).step_by(REGION_GRANULE) {
            let filled = room - room % size;
            if padding(filled) <= filled / WASTE_DIVISOR {
                // Where a limit holds only a few blocks, the padding could cost one of them.
                let may_pad = size <= self.config.limit / WASTE_DIVISOR;
                return if may_pad { filled + padding(filled) } else { filled };
            }
            if padding(filled) * (best / size) < padding(best) * (filled / size) {
                best = filled;
            }
        }
        best
    }

    /// Tries ever fewer blocks, down to one.
    fn grow_by_at_most(&self, list: usize, size: usize, mut region_size: usize) -> Result<usize> {
        loop {
            match self.grow(list, size, region_size) {
                Err(_) if region_size > size => {
                    region_size = (region_size / size / 2).max(1) * size
                }
                grown => return grown,
            }
        }
    }

    fn take_any(&self, size: usize) -> Option<usize> {
        let mut state = self.state.lock();
        (0..state.lists.len()).find_map(|list| state.take(list, size, usize::MAX))
    }

    fn after_trim(&self, retry: impl FnOnce() -> Result<usize>) -> Result<usize> {
        self.trim();
        retry()
    }

    /// The source may be slow, so it is called without the lock.
    fn grow(&self, list: usize, size: usize, region_size: usize) -> Result<usize> {
        let address = self.source.allocate(region_size, ALIGNMENT)?;
        let mut state = self.state.lock();
        state.lists[list].add_region(Span { address, size: region_size }, size);
        state.used += size;
        state.reserved += region_size;
        state.peak_reserved = state.peak_reserved.max(state.reserved);
        Ok(address)
    }

    /// Unlocks, and gives idle regions back to the source until at most `keep` bytes are left.
    fn release(&self, mut state: MutexGuard<'_, State>, keep: usize) -> usize {
        let regions = state.evict(keep);
        drop(state);
        for region in &regions {
            // SAFETY: an evicted region came whole from the source, and no block of it is in use.
            unsafe { self.source.free(region.address, region.size) };
        }
        regions.iter().map(|region| region.size).sum()
    }
}

// SAFETY: blocks are disjoint parts of the source's regions, and start at multiples of `ALIGNMENT`.
unsafe impl Allocator for Pool {
    fn allocate(&self, size: usize, alignment: usize) -> Result<usize> {
        if size < self.config.threshold {
            let direct = || self.source.allocate(size, alignment);
            return direct().or_else(|_| self.after_trim(direct));
        }
        ensure!(
            size <= isize::MAX as usize,
            ResourceExhausted,
            "{size} bytes exceed the address space"
        );
        self.allocate_block(block_size(size))
    }

    unsafe fn free(&self, address: usize, size: usize) {
        if size < self.config.threshold {
            // SAFETY: a request of this size went straight to the source.
            return unsafe { self.source.free(address, size) };
        }
        let block = Span { address, size: block_size(size) };
        let mut state = self.state.lock();
        state.used -= block.size;
        let (list, region) = state.locate(address);
        if list.give_back(block, region) {
            state.idle.insert(region);
        }
        self.release(state, self.config.cache_bytes);
    }

    fn trim(&self) -> usize {
        if self.fixed { 0 } else { self.release(self.state.lock(), 0) }
    }

    fn pool_stats(&self) -> Option<PoolStats> {
        let state = self.state.lock();
        Some(PoolStats {
            reserved_bytes: state.reserved,
            peak_reserved_bytes: state.peak_reserved,
            free_bytes: state.reserved - state.used,
            largest_free_block: state.lists.iter().map(FreeList::largest_block).max().unwrap_or(0),
        })
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.release(self.state.lock(), 0);
    }
}

fn block_size(size: usize) -> usize {
    let coarse = size.next_multiple_of(GRANULE);
    if coarse - size <= size / WASTE_DIVISOR { coarse } else { size.next_multiple_of(ALIGNMENT) }
}
