//! Feeds copies through a lane: long lists, pageable memory, overlapping ranges and peers.
//!
//! Every function here is unsafe for one reason: its ranges must stay valid until the job ends.

use super::dma::{self, Dma, MANY_RANGES};
use super::driver::DriverResult;
use super::engine::Route;
use super::peer::Peer;
use super::pipeline::{Pipeline, TABLE_ENTRIES};
use super::routing::RouteCopies;
use super::steps::step_bytes;
use crate::backend::{Address, CopyList, CopyRange, Place, Work};
use crate::error::Result;

/// The kernel's widest word, which needs both ends equally aligned.
const WORD: usize = 16;

pub unsafe fn feed(pipeline: &mut Pipeline<'_>, route: Route, copies: RouteCopies) -> Result {
    // SAFETY: the caller vouches for the ranges.
    unsafe {
        for direct in copies.direct.chunks(TABLE_ENTRIES) {
            pipeline.acquire()?;
            dma::queue_all(pipeline, direct)?;
            pipeline.release(None)?;
        }
        match route {
            _ if copies.indirect.is_empty() => Ok(()),
            Route::OnDevice => feed_on_device(pipeline, &copies.indirect),
            _ => feed_pageable(pipeline, route, copies.indirect),
        }
    }
}

unsafe fn feed_pageable(
    pipeline: &mut Pipeline<'_>,
    route: Route,
    mut ranges: Vec<CopyRange>,
) -> Result {
    let step = match ranges.len() {
        // Each step of a long list is a launch, and fewer of those are worth more than overlap.
        MANY_RANGES.. => pipeline.slot_bytes,
        _ => step_bytes(pipeline.slot_bytes, ranges.iter().map(|range| range.len).sum()),
    };
    let mut rest = ranges.as_mut_slice();
    while !rest.is_empty() {
        pipeline.acquire()?;
        let (on_host, on_device) = pack(&mut rest, route, pipeline.data()?, step);
        // SAFETY: each piece lies in one of the caller's ranges and in the slot, which is acquired.
        unsafe {
            let mut on_host = Some(Work::Copy(on_host));
            if let Some(load) = on_host.take_if(|_| route == Route::Upload) {
                pipeline.stage(load)?;
            }
            dma::queue_all(pipeline, &on_device)?;
            pipeline.release(on_host)?;
        }
    }
    Ok(())
}

/// Takes from `ranges` what fits `size` bytes at `slot`, as the host's copies and the device's.
fn pack(
    ranges: &mut &mut [CopyRange],
    route: Route,
    slot: Address,
    size: usize,
) -> (CopyList, Vec<Dma>) {
    let (mut on_host, mut on_device, mut used) = (CopyList::new(), Vec::new(), 0usize);
    while let Some(range) = ranges.first_mut().filter(|_| on_device.len() < TABLE_ENTRIES) {
        let device = if route == Route::Upload { range.dst } else { range.src };
        used += device.value.wrapping_sub(slot.value + used) % WORD;
        if used >= size {
            break;
        }
        let (first, second) = through(range.take_front(size - used), slot.plus(used));
        let (host_half, device_half) =
            if route == Route::Upload { (first, second) } else { (second, first) };
        on_host.push(host_half);
        on_device.push(Dma::new(device_half));
        used += host_half.len;
        if range.len == 0 {
            ranges.split_off_first_mut();
        }
    }
    (on_host, on_device)
}

/// The two halves of a copy that goes by way of `middle`.
fn through(range: CopyRange, middle: Address) -> (CopyRange, CopyRange) {
    (CopyRange { dst: middle, ..range }, CopyRange { src: middle, ..range })
}

unsafe fn feed_on_device(pipeline: &mut Pipeline<'_>, ranges: &[CopyRange]) -> Result {
    // SAFETY: the caller vouches for the ranges.
    unsafe {
        for &range in ranges {
            let Place::Device(source) = range.src.place else {
                unreachable!("both ends are on devices")
            };
            if source == pipeline.engine.context.ordinal {
                queue_overlapping(pipeline, range)?;
                continue;
            }
            let peer = pipeline.engine.peer(source)?;
            if peer.is_direct {
                peer.queue_direct(pipeline.stream, range)?;
            } else {
                feed_from_peer(pipeline, &peer, range).inspect_err(|_| peer.stream.drain())?;
            }
        }
        pipeline.acquire()?;
        pipeline.release(None)
    }
}

/// Copies piece by piece, starting at the end that the destination does not cover.
unsafe fn queue_overlapping(pipeline: &mut Pipeline<'_>, mut range: CopyRange) -> DriverResult {
    let distance = range.src.value.abs_diff(range.dst.value);
    let step = distance.max(pipeline.slot_bytes);
    while range.len > 0 && distance > 0 {
        let piece = if range.dst.value < range.src.value {
            range.take_front(step)
        } else {
            range.take_back(step)
        };
        // SAFETY: the piece lies in the caller's range, and fits the scratch memory if it overlaps.
        unsafe {
            if piece.overlaps_itself() {
                let (out, back) = through(piece, pipeline.scratch()?);
                dma::queue_one(pipeline.stream, &out)?;
                dma::queue_one(pipeline.stream, &back)?;
            } else {
                dma::queue_one(pipeline.stream, &piece)?;
            }
        }
    }
    Ok(())
}

unsafe fn feed_from_peer(pipeline: &mut Pipeline<'_>, peer: &Peer, mut range: CopyRange) -> Result {
    let step = step_bytes(pipeline.slot_bytes, range.len);
    while range.len > 0 {
        pipeline.acquire()?;
        let (out, back) = through(range.take_front(step), pipeline.data()?);
        // SAFETY: the piece lies in the caller's range and fits the slot, which every device reaches.
        unsafe {
            peer.run_before(pipeline.stream, |theirs| Ok(dma::queue_one(theirs, &out)?))?;
            dma::queue_one(pipeline.stream, &back)?;
            pipeline.release(None)?;
        }
    }
    Ok(())
}
