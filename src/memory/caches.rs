//! Knows every pool, so that memory which is only cached never keeps other work from running.

// Not `os::sync`'s, which a model checker replaces: this one outlives each run of a model.
use std::sync::{Arc, Mutex, PoisonError, Weak};

use super::Allocator;
use crate::os::fork::PerProcess;
use crate::os::{headroom, lists};

static POOLS: PerProcess<Mutex<Vec<Weak<dyn Allocator>>>> = PerProcess::new();

/// Shares `pool`, which from now on is trimmed when the heap runs out.
pub fn register(pool: impl Allocator + 'static) -> Arc<dyn Allocator> {
    let pool: Arc<dyn Allocator> = Arc::new(pool);
    let mut pools = POOLS.get().lock().unwrap_or_else(PoisonError::into_inner);
    lists::push_pruning_unclaimed(&mut pools, Arc::downgrade(&pool), |it| it.strong_count() > 0);
    headroom::on_shortage(trim_all);
    pool
}

/// A trim may block, so it runs without the lock.
fn trim_all() {
    let pools = POOLS.get().lock().unwrap_or_else(PoisonError::into_inner).clone();
    for pool in pools.iter().filter_map(Weak::upgrade) {
        pool.trim();
    }
}
