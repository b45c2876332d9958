//! The pool, the limit on memory, and the limit on work in flight.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use super::checker::{check, check_every_schedule};
use super::primitives::switch;
use super::{Log, race};
use crate::error::Result;
use crate::event::InFlightLimit;
use crate::memory::allocator::Limited;
use crate::memory::pool::{Pool, PoolConfig, REGION_GRANULE as REGION};
use crate::memory::{ALIGNMENT, Allocator};

/// Ranges of addresses that must not overlap, by start.
#[derive(Default)]
struct Ledger(Mutex<BTreeMap<usize, usize>>);

impl Ledger {
    fn overlaps(&self, address: usize, size: usize) -> bool {
        let ranges = self.0.lock().unwrap();
        ranges.range(..address + size).next_back().is_some_and(|(start, len)| start + len > address)
    }

    fn add(&self, address: usize, size: usize) {
        assert!(!self.overlaps(address, size), "{address:#x} is handed out twice");
        self.0.lock().unwrap().insert(address, size);
    }

    fn remove(&self, address: usize, size: usize) {
        assert_eq!(self.0.lock().unwrap().remove(&address), Some(size));
    }

    fn bytes(&self) -> usize {
        self.0.lock().unwrap().values().sum()
    }
}

/// Addresses with no memory behind them. Like a system, it reuses them at once.
#[derive(Default)]
struct System {
    regions: Ledger,
    blocks: Ledger,
}

// SAFETY: nothing follows the addresses.
unsafe impl Allocator for Arc<System> {
    fn allocate(&self, size: usize, _: usize) -> Result<usize> {
        switch();
        let mut addresses = (1..).map(|index| index * REGION);
        let address = addresses.find(|&address| !self.regions.overlaps(address, size)).unwrap();
        self.regions.add(address, size);
        Ok(address)
    }

    unsafe fn free(&self, address: usize, size: usize) {
        switch();
        assert!(!self.blocks.overlaps(address, size), "{address:#x} is released while in use");
        self.regions.remove(address, size);
    }
}

impl System {
    /// Gives whether there was memory.
    fn use_block(&self, pool: &impl Allocator, size: usize) -> bool {
        let Ok(address) = pool.allocate(size, ALIGNMENT) else { return false };
        assert!(self.regions.overlaps(address + size - 1, 1), "{address:#x} is in no region");
        self.blocks.add(address, size);
        switch();
        self.blocks.remove(address, size);
        // SAFETY: it was allocated above.
        unsafe { pool.free(address, size) };
        true
    }

    #[track_caller]
    fn assert_balances(&self, pool: Pool, cache_bytes: usize) {
        let (stats, taken) = (pool.pool_stats().unwrap(), self.regions.bytes());
        assert_eq!((stats.reserved_bytes, stats.free_bytes), (taken, taken));
        assert!(taken <= cache_bytes);
        drop(pool);
        assert_eq!(self.regions.bytes(), 0);
    }
}

fn pool_of(source: impl Allocator + 'static, cache_bytes: usize) -> Pool {
    Pool::new(source, PoolConfig { threshold: 0, cache_bytes, limit: usize::MAX })
}

#[test]
fn a_region_is_never_evicted_under_a_block() {
    check_every_schedule(|| {
        let system = Arc::<System>::default();
        let pool = pool_of(system.clone(), 0);
        let small = || system.use_block(&pool, 256);
        assert_eq!(race(small, small), (true, true));
        system.assert_balances(pool, 0);
    });
}

#[test]
fn blocks_stay_apart_while_the_pool_grows_evicts_and_is_trimmed() {
    check(|| {
        let system = Arc::<System>::default();
        let pool = pool_of(system.clone(), 2 * REGION);
        let user = |sizes: [usize; 3]| assert!(sizes.iter().all(|&it| system.use_block(&pool, it)));
        let users = || race(|| user([256, 2 * REGION, 1000]), || user([REGION, 512, REGION + 1]));
        race(users, || (pool.trim(), user([300, 300, REGION]), pool.trim()));
        system.assert_balances(pool, 2 * REGION);
    });
}

#[test]
fn a_pool_under_a_limit_keeps_to_it_and_recovers() {
    check(|| {
        let system = Arc::<System>::default();
        let pool = pool_of(Limited::new(system.clone(), 2 * REGION), usize::MAX);
        let user = |size| {
            system.use_block(&pool, size);
            assert!(system.regions.bytes() <= 2 * REGION);
        };
        race(|| race(|| user(256), || user(REGION)), || user(2 * REGION));
        assert!(system.use_block(&pool, 2 * REGION));
        system.assert_balances(pool, 2 * REGION);
    });
}

#[test]
fn a_preallocated_pool_merges_into_one_block_again() {
    check(|| {
        let system = Arc::<System>::default();
        let pool = Pool::preallocated(system.clone(), REGION).unwrap();
        let user = |size| assert!(system.use_block(&pool, size));
        race(|| race(|| user(256), || user(1000)), || (user(5000), user(256)));
        assert_eq!(pool.pool_stats().unwrap().largest_free_block, REGION);
        system.assert_balances(pool, REGION);
    });
}

#[test]
fn work_in_flight_keeps_to_its_limit_and_all_of_it_starts() {
    check(|| {
        let (limit, log) = (InFlightLimit::new(1), Log::new());
        let submit = |number: u8| {
            let log = log.clone();
            limit.when_free(move |permit| {
                log.push(number);
                switch();
                log.push(number);
                drop(permit);
            });
        };
        race(|| race(|| submit(0), || submit(1)), || (submit(2), submit(3)));
        assert_eq!(log.entries().len(), 8);
        // The place must be free again.
        submit(4);
        let entries = log.entries();
        assert_eq!(entries.len(), 10);
        assert!(entries.chunks(2).all(|turn| turn[0] == turn[1]), "{entries:?}");
    });
}
