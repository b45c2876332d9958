//! Copies and fills.

use std::ffi::{c_int, c_uchar, c_uint, c_void};
use std::ops::Range;

use cudarc::driver::sys::{CUcontext, CUdeviceptr, CUstream};

use super::{array, require_flags};
use crate::call::Call;
use crate::failure::{Outcome, require};
use crate::memory::{Kind, Span};
use crate::order::Place;
use crate::races::Access;
use crate::streams::Role;
use crate::work::{Transfer, Work};

/// cuda.h's `CUmemcpyAttributes`, which is newer than the declarations that we take from `cudarc`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct CopyAttributes {
    /// 1 for in stream order, 2 for during the call, 3 for at any time.
    pub source_order: c_int,
    /// Two `CUmemLocation`s, which matter only for managed memory.
    pub location_hints: [c_int; 4],
    /// 1 asks for overlap with kernels.
    pub flags: c_uint,
}

/// One end of a copy, with what the function says of it.
#[derive(Clone, Copy)]
enum End {
    Host(*const c_void),
    Device(CUdeviceptr),
    InContext(CUdeviceptr, CUcontext),
    Inferred(CUdeviceptr),
}

use End::*;

export!(
    #[class(InContext)]
    fn cuMemcpyHtoDAsync_v2(
        call: &mut Call,
        to: CUdeviceptr,
        from: *const c_void,
        len: usize,
        stream: CUstream,
    ) -> Outcome {
        copy(call, Device(to), Host(from), len, stream)
    }

    #[class(InContext)]
    fn cuMemcpyDtoHAsync_v2(
        call: &mut Call,
        to: *mut c_void,
        from: CUdeviceptr,
        len: usize,
        stream: CUstream,
    ) -> Outcome {
        copy(call, Host(to), Device(from), len, stream)
    }

    #[class(InContext)]
    fn cuMemcpyDtoDAsync_v2(
        call: &mut Call,
        to: CUdeviceptr,
        from: CUdeviceptr,
        len: usize,
        stream: CUstream,
    ) -> Outcome {
        copy(call, Device(to), Device(from), len, stream)
    }

    #[class(InContext)]
    fn cuMemcpyPeerAsync(
        call: &mut Call,
        to: CUdeviceptr,
        to_context: CUcontext,
        from: CUdeviceptr,
        from_context: CUcontext,
        len: usize,
        stream: CUstream,
    ) -> Outcome {
        copy(call, InContext(to, to_context), InContext(from, from_context), len, stream)
    }

    #[class(InContext, newer)]
    fn cuMemcpyBatchAsync(
        call: &mut Call,
        to: *mut CUdeviceptr,
        from: *mut CUdeviceptr,
        lens: *mut usize,
        count: usize,
        attributes: *mut CopyAttributes,
        firsts: *mut usize,
        attribute_count: usize,
        failed: *mut usize,
        stream: CUstream,
    ) -> Outcome {
        let mut index = usize::MAX;
        let runs = (array(attributes, attribute_count)?, array(firsts, attribute_count)?);
        let copies = (array(to, count)?, array(from, count)?, array(lens, count)?);
        batch(call, copies, runs, stream, &mut index).inspect_err(|_| {
            if let Some(failed) = failed.as_mut() {
                *failed = index;
            }
        })
    }

    #[class(InContext, newer)]
    fn cuMemcpyBatchAsync_v2(
        call: &mut Call,
        to: *mut CUdeviceptr,
        from: *mut CUdeviceptr,
        lens: *mut usize,
        count: usize,
        attributes: *mut CopyAttributes,
        firsts: *mut usize,
        attribute_count: usize,
        stream: CUstream,
    ) -> Outcome {
        let runs = (array(attributes, attribute_count)?, array(firsts, attribute_count)?);
        let copies = (array(to, count)?, array(from, count)?, array(lens, count)?);
        batch(call, copies, runs, stream, &mut 0)
    }

    #[class(InContext)]
    fn cuMemsetD8Async(
        call: &mut Call,
        to: CUdeviceptr,
        byte: c_uchar,
        len: usize,
        stream: CUstream,
    ) -> Outcome {
        let (to, place) = (to as usize, call.place_in(stream)?);
        if len > 0 {
            call.memory.require_reachable(call.memory.seen_by_devices(to)?, place.device)?;
            let span = call.memory.any_span(to, len, Access::Write, &place)?;
            call.submit(place, Work::Fill(span, byte));
        }
        Ok(())
    }
);

fn resolve(call: &Call, end: End, len: usize, access: Access, place: &Place) -> Outcome<Span> {
    let memory = &call.memory;
    let address = match end {
        Host(address) => address as usize,
        Device(address) | InContext(address, _) | Inferred(address) => address as usize,
    };
    match end {
        Host(_) => require!(
            !memory.addresses.contains(address),
            "the host end, {address:#x}, is a device address"
        ),
        InContext(_, context) => require!(
            memory.seen_by_devices(address)?.device == call.context(context)?,
            "{address:#x} is not in the context given for it"
        ),
        Device(_) => drop(memory.seen_by_devices(address)?),
        Inferred(_) => {}
    }
    // Without peer access the driver copies through the host, but for a pool only in a peer copy.
    let pooled =
        memory.find(address).filter(|(found, _)| matches!(found.kind, Kind::Pooled { .. }));
    if let Some((allocation, _)) = pooled.filter(|_| !matches!(end, InContext(..))) {
        memory.require_reachable(allocation, place.device)?;
    }
    memory.any_span(address, len, access, place)
}

/// Checks one copy. One of no bytes is nothing to do.
fn transfer(
    call: &mut Call,
    to: End,
    from: End,
    len: usize,
    place: &Place,
) -> Outcome<Option<Transfer>> {
    if len == 0 {
        return Ok(None);
    }
    let to = resolve(call, to, len, Access::Write, place)?;
    let from = resolve(call, from, len, Access::Read, place)?;
    let distance = to.range.start.abs_diff(from.range.start);
    require!(distance >= len, "the source and the destination overlap");
    let transfer = Transfer { to, from, staged: None };
    if transfer.to.is_on_host() {
        *call.calls.entry("downloaded_bytes").or_default() += len as u64;
    } else if transfer.from.is_on_host() {
        *call.calls.entry("uploaded_bytes").or_default() += len as u64;
    }
    if is_pageable(&transfer) {
        call.count("pageable_copies");
    }
    Ok(Some(transfer))
}

fn is_pageable(transfer: &Transfer) -> bool {
    transfer.to.allocation.is_none() || transfer.from.allocation.is_none()
}

fn copy(call: &mut Call, to: End, from: End, len: usize, stream: CUstream) -> Outcome {
    let place = call.place_in(stream)?;
    let transfers = transfer(call, to, from, len, &place)?.into_iter().collect();
    queue(call, place, transfers);
    Ok(())
}

fn queue(call: &mut Call, place: Place, transfers: Vec<Transfer>) {
    let blocks = transfers.iter().any(|each| {
        (each.to.is_on_host() && each.from.is_on_host())
            || (call.settings.pageable_blocks && is_pageable(each))
    });
    let end = place.end();
    call.submit(place, Work::Copy(transfers));
    if blocks {
        call.block_until(&end);
    }
}

/// Keeps the index of the copy that it is checking in `index`.
unsafe fn batch(
    call: &mut Call,
    (to, from, lens): (&[CUdeviceptr], &[CUdeviceptr], &[usize]),
    (attributes, firsts): (&[CopyAttributes], &[usize]),
    stream: CUstream,
    index: &mut usize,
) -> Outcome {
    const STREAM_ORDER: c_int = 1;
    let place = call.place_in(stream)?;
    let role = call.streams.get(place.stamp.point.stream).role;
    require!(role != Role::Legacy, "a batch cannot use the legacy stream");
    require!(
        firsts[0] == 0 && firsts.iter().chain([&lens.len()]).is_sorted_by(|a, b| a < b),
        "the attribute indices must start at 0, rise, and stay below the count"
    );
    let mut transfers = Vec::with_capacity(lens.len());
    for at in 0..lens.len() {
        *index = at;
        let CopyAttributes { source_order, flags, .. } =
            attributes[firsts.partition_point(|&first| first <= at) - 1];
        require!((1..=3).contains(&source_order), "{source_order} is no srcAccessOrder");
        require_flags(flags, 1)?;
        // Unlike a plain copy, a batch does not translate the host's address of registered memory.
        for address in [to[at], from[at]].map(|address| address as usize) {
            call.memory.find(address).map(|_| call.memory.seen_by_devices(address)).transpose()?;
        }
        let checked = transfer(call, Inferred(to[at]), Inferred(from[at]), lens[at], &place)?;
        let Some(mut transfer) = checked else { continue };
        // The other orders let the driver read the source at once, ahead of the stream.
        if source_order != STREAM_ORDER {
            transfer.stage();
        }
        transfers.push(transfer);
    }
    require_independent(&transfers)?;
    queue(call, place, transfers);
    Ok(())
}

/// cuda.h leaves a batch undefined if one of its copies writes what another touches.
fn require_independent(transfers: &[Transfer]) -> Outcome {
    let mut written: Vec<_> = transfers.iter().map(|each| &each.to.range).collect();
    written.sort_by_key(|range| range.start);
    let is_written = |read: &Range<usize>| {
        let next = written.partition_point(|range| range.end <= read.start);
        written.get(next).is_some_and(|range| range.start < read.end)
    };
    require!(
        written.is_sorted_by(|a, b| a.end <= b.start)
            && !transfers.iter().any(|each| is_written(&each.from.range)),
        "the copies of the batch depend on each other"
    );
    Ok(())
}
