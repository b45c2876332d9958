//! Slots for block pools and their tables.

use std::ffi::c_char;
use std::mem::MaybeUninit;
use std::ptr::null;

use super::convert::*;
use super::header::*;
use super::views::{host_space, view};
use crate::abi::fence;
use crate::blocks::{BlockPool, BlockTable};
use crate::error::Result;
use crate::interop::xla_blocks::BlockCalls;
use crate::interop::xla_handler;
use crate::os::lists;
use crate::shape::{ArrayShape, MAX_RANK};
use crate::transfer::View;

static ZEROS: [i64; MAX_RANK] = [0; MAX_RANK];

/// Makes a pool of `slots` slots in host memory that `device` can reach. The cache consists of
/// `count` arrays, and `shapes[i]` is the whole, unsharded shape of array `i`. Block `n` is
/// index `n` along axis `axes[i]` of every array, and a slot holds one block.
///
/// If `path` is not NULL, the pool is kept in that file. A missing or empty file is
/// initialised. Any other must have been made for the same block shapes and number of slots. A
/// `key` other than 0 is the number by which `blocks_handler` finds the pool. The caller owns
/// `pool`.
pub unsafe extern "C" fn block_pool_create(
    device: Option<&rawbuf_device>,
    shapes: *const *const rawbuf_shape,
    axes: *const usize,
    count: usize,
    slots: i64,
    path: *const c_char,
    key: u64,
    pool: Option<&mut *mut rawbuf_block_pool>,
) -> *mut rawbuf_error {
    // SAFETY: the arguments follow the header's rules.
    unsafe { block_pool_create_named(device, shapes, axes, null(), count, slots, path, key, pool) }
}

/// Like `block_pool_create`, with a name for each array, unless `names` is NULL. The pool's
/// file records the names, and a file that was made with other names is refused. The caller
/// owns `pool`.
pub unsafe extern "C" fn block_pool_create_named(
    device: Option<&rawbuf_device>,
    shapes: *const *const rawbuf_shape,
    axes: *const usize,
    names: *const *const c_char,
    count: usize,
    slots: i64,
    path: *const c_char,
    key: u64,
    pool: Option<&mut *mut rawbuf_block_pool>,
) -> *mut rawbuf_error {
    // SAFETY: the arguments follow the header's rules.
    give(pool, "pool", || unsafe {
        let (shapes, axes) =
            (fence::slice(shapes, count, "shapes")?, fence::slice(axes, count, "axes")?);
        let arrays = lists::collect(shapes.iter().zip(axes).map(|(shape, &axis)| {
            Ok((need(shape.as_ref(), "shapes[i]")?.shape.expect_array()?.clone(), axis))
        }))?;
        let names = fence::slice(names, if names.is_null() { 0 } else { count }, "names")?;
        let names = lists::collect(
            names.iter().map(|&it| Ok(need(fence::text(it)?, "names[i]")?.to_string())),
        )?;
        let slots = fence::unsigned(slots, "slots")?;
        let pool =
            BlockPool::with_names(&arg!(device).device, &arrays, &names, slots, fence::path(path))?;
        let calls = BlockCalls::new(&pool);
        if key != 0 {
            xla_handler::publish_pool(key, &calls)?;
        }
        Ok(rawbuf_block_pool { pool, calls, key })
    })
}

impl Drop for rawbuf_block_pool {
    fn drop(&mut self) {
        xla_handler::withdraw(self.key, None);
    }
}

/// Gives a raw buffer over all the slots, end to end. Copies through it run in call order with
/// the pool's other work. A copy that fills a whole slot marks it as holding a block. The
/// caller owns `raw`.
pub extern "C" fn block_pool_buffer(
    pool: Option<&rawbuf_block_pool>,
    raw: Option<&mut *mut rawbuf_raw>,
) -> *mut rawbuf_error {
    give(raw, "raw", || arg!(pool).pool.buffer())
}

/// The size of a slot in bytes.
pub extern "C" fn block_pool_slot_bytes(pool: Option<&rawbuf_block_pool>) -> i64 {
    pool.map_or(0, |it| it.pool.slot_bytes() as i64)
}

/// Gives an event that settles when all offloads started so far have reached their slots. It
/// fails if one of them fails, or if one has failed since the last call. The caller owns
/// `event`.
pub extern "C" fn block_pool_landed(
    pool: Option<&rawbuf_block_pool>,
    event: Option<&mut *mut rawbuf_event>,
) -> *mut rawbuf_error {
    give_event(event, || arg!(pool).pool.landed())
}

/// Copies `slots` ahead of time to `space`, on an accelerator, where the next restore of each
/// slot finds it. `views` say which shards to copy; only their `array`, `shape` and `origin`
/// are used. It replaces the previous prefetch to that accelerator, and takes only the first
/// slots that fit in 256 MiB. If `space` is host memory, it does nothing. The caller owns
/// `event`.
pub unsafe extern "C" fn block_pool_prefetch(
    pool: Option<&rawbuf_block_pool>,
    space: Option<&rawbuf_memory_space>,
    views: *const rawbuf_view,
    view_count: usize,
    slots: *const i64,
    count: usize,
    after: *const *mut rawbuf_event,
    after_count: usize,
    event: *mut *mut rawbuf_event,
) -> *mut rawbuf_error {
    // SAFETY: the arguments follow the header's rules.
    unsafe {
        start(after, after_count, event, |after| {
            let shards = shards_of(views, view_count)?;
            let slots = fence::slice(slots, count, "slots")?;
            arg!(pool).pool.prefetch(&arg!(space).get(), &shards, slots, after)
        })
    }
}

/// Makes a block table, which records where a cache's shards are. Each view is a shard of one
/// of the pool's arrays, and may not be tiled. Arrays may be left out. Host memory in a view is
/// borrowed until the table is destroyed and its work has ended. The caller owns `table`.
pub unsafe extern "C" fn block_table_create(
    pool: Option<&rawbuf_block_pool>,
    views: *const rawbuf_view,
    view_count: usize,
    table: Option<&mut *mut rawbuf_block_table>,
) -> *mut rawbuf_error {
    give(table, "table", || {
        // SAFETY: the arguments follow the header's rules.
        let views = unsafe { numbered_views(views, view_count) }?;
        BlockTable::new(&arg!(pool).pool, &views).map(rawbuf_block_table)
    })
}

/// Like `block_table_create`, for one layer of a cache. Its offload to a slot that has all the
/// layers begins another block, so the slot then lacks the others until they are written again.
/// They are the arrays of the same shapes, which must be sharded alike, and if `is_stacked` also
/// the other indices of their first axes. The caller owns `table`.
pub unsafe extern "C" fn block_table_create_layer(
    pool: Option<&rawbuf_block_pool>,
    views: *const rawbuf_view,
    view_count: usize,
    is_stacked: bool,
    table: Option<&mut *mut rawbuf_block_table>,
) -> *mut rawbuf_error {
    give(table, "table", || {
        // SAFETY: the arguments follow the header's rules.
        let views = unsafe { numbered_views(views, view_count) }?;
        BlockTable::for_layer(&arg!(pool).pool, &views, is_stacked).map(rawbuf_block_table)
    })
}

/// Each view, with the number of its array.
///
/// # Safety
/// The views follow the header's rules.
unsafe fn numbered_views(views: *const rawbuf_view, count: usize) -> Result<Vec<(usize, View)>> {
    // SAFETY: as the caller promised.
    unsafe {
        let (views, host) = (fence::slice(views, count, "views")?, &host_space()?);
        lists::collect(views.iter().map(|it| Ok((it.array, view(it, host)?))))
    }
}

pub unsafe extern "C" fn block_table_move<const IS_OFFLOAD: bool>(
    table: Option<&rawbuf_block_table>,
    blocks: *const i64,
    slots: *const i64,
    count: usize,
    after: *const *mut rawbuf_event,
    after_count: usize,
    event: *mut *mut rawbuf_event,
) -> *mut rawbuf_error {
    let work = if IS_OFFLOAD { BlockTable::offload } else { BlockTable::restore };
    // SAFETY: the arguments follow the header's rules.
    unsafe {
        start(after, after_count, event, |after| {
            let blocks = fence::slice(blocks, count, "blocks")?;
            work(&arg!(table).0, blocks, fence::slice(slots, count, "slots")?, after)
        })
    }
}

/// Sets `held[i]` to whether `slots[i]` holds a block. If there are `views`, it asks only about
/// those shards of the block, and uses only their `array`, `shape` and `origin`. Work that has
/// started counts as done.
pub unsafe extern "C" fn block_pool_holds(
    pool: Option<&rawbuf_block_pool>,
    views: *const rawbuf_view,
    view_count: usize,
    slots: *const i64,
    count: usize,
    held: *mut bool,
) -> *mut rawbuf_error {
    // SAFETY: the arguments follow the header's rules.
    fenced(|| unsafe {
        let (shards, slots) = (shards_of(views, view_count)?, fence::slice(slots, count, "slots")?);
        fence::slice(held.cast::<MaybeUninit<bool>>(), count, "held")?;
        let found = arg!(pool).pool.holds(&shards, slots)?;
        found.into_iter().enumerate().for_each(|(index, it)| held.add(index).write(it));
        Ok(())
    })
}

/// Marks the slots as holding no block, so that a restore from them is refused.
pub unsafe extern "C" fn block_pool_discard(
    pool: Option<&rawbuf_block_pool>,
    slots: *const i64,
    count: usize,
) -> *mut rawbuf_error {
    // SAFETY: the list has `count` slots.
    fenced(|| arg!(pool).pool.discard(unsafe { fence::slice(slots, count, "slots") }?))
}

/// Gets what `blocks_handler` needs to queue calls with an outline on the GPU of `space`: its
/// kernels, a few MiB of pinned memory and, if there is room, up to 64 MiB of that space.
pub extern "C" fn block_pool_prepare(
    pool: Option<&rawbuf_block_pool>,
    space: Option<&rawbuf_memory_space>,
) -> *mut rawbuf_error {
    fenced(|| arg!(pool).calls.prepare(&arg!(space).get()).map(drop))
}

/// Gives the error of a queued call that was refused, once, unless `block_pool_landed` has.
pub extern "C" fn block_pool_check(pool: Option<&rawbuf_block_pool>) -> *mut rawbuf_error {
    fenced(|| arg!(pool).pool.check())
}

/// The array, the shape and the origin of each view.
///
/// # Safety
/// The views follow the header's rules.
unsafe fn shards_of<'a>(
    views: *const rawbuf_view,
    count: usize,
) -> Result<Vec<(usize, &'a ArrayShape, &'a [i64])>> {
    // SAFETY: as the caller promised.
    unsafe {
        lists::collect(fence::slice(views, count, "views")?.iter().map(|it| {
            let shape = need(it.shape.as_ref(), "views[i].shape")?.shape.expect_array()?;
            let origin = if it.origin.is_null() { ZEROS.as_ptr() } else { it.origin };
            Ok((it.array, shape, fence::dims(origin, shape.rank(), "origin")?))
        }))
    }
}
