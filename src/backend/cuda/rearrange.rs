//! Has a kernel do the transpositions and casts of array copies.
//!
//! Where the device reaches both arrays, that is one pass. Otherwise the elements cross the bus end
//! to end, in the order of the far side and in the narrower of their two types.

use super::box_table::BoxTable;
use super::context::Stream;
use super::dma::{self, MANY_RANGES};
use super::engine::Engine;
use super::kernels::{Kernels, Pace};
use super::peer::Peer;
use super::pinned::Finder;
use super::pipeline::{Pipeline, TABLE_BYTES};
use super::steps::step_bytes;
use crate::backend::boxes::{Boxes, MOST_BOX_AXES, can_cast_on_device};
use crate::backend::{Address, ArrayCopy, CopyRange, Place, Work};
use crate::error::Result;
use crate::host_ops::{Block, Direction};
use crate::os::lists;

/// Array copies, by the way that they take.
#[derive(Default)]
pub struct Sorted {
    pub in_one_pass: Vec<Boxes>,
    /// Each with whether its host array is pinned.
    pub in_two_passes: Vec<(ArrayCopy, bool)>,
    /// Those that the host rearranges as it stages them.
    pub on_host: Vec<ArrayCopy>,
}

pub fn sort(engine: &Engine, finder: &mut Finder<'_>, arrays: Vec<ArrayCopy>) -> Result<Sorted> {
    let mut sorted = Sorted::default();
    for array in arrays {
        let is_on_host = array.host.place == Place::Host;
        if is_on_host && !(engine.kernels.is_ok() && suits_kernel(&array)) {
            lists::push(&mut sorted.on_host, array)?;
            continue;
        }
        match reach(engine, finder, &array)? {
            // A kernel would read it across the bus in short pieces.
            Some(_) if is_on_host && is_transposed_upload(&array) => {
                lists::push(&mut sorted.in_two_passes, (array, true))?
            }
            Some(offset) => array.blocks.iter().try_for_each(|block| {
                let mut boxes = Boxes::of_block(&array, block);
                boxes.map_host(offset);
                lists::push(&mut sorted.in_one_pass, boxes)
            })?,
            None if !is_on_host || is_wider_on_device(&array) || is_scattered(engine, &array) => {
                lists::push(&mut sorted.in_two_passes, (array, false))?
            }
            None => lists::push(&mut sorted.on_host, array)?,
        }
    }
    Ok(sorted)
}

fn suits_kernel(array: &ArrayCopy) -> bool {
    let fits = |block: &Block| block.axes.len() <= MOST_BOX_AXES && block.volume() > 0;
    array.element_bits >= 8
        && array.overwritten_bytes == 0
        && array.cast.is_none_or(can_cast_on_device)
        && !array.blocks.is_empty()
        && array.blocks.iter().all(fits)
}

fn is_wider_on_device(array: &ArrayCopy) -> bool {
    array.element_bits / 8 > array.host_element_size()
}

fn is_transposed_upload(array: &ArrayCopy) -> bool {
    let axes = || array.blocks[0].axes.iter();
    array.direction == Direction::ToDevice
        && axes().min_by_key(|it| it.device_stride)
            != axes().min_by_key(|it| it.host_stride.unsigned_abs())
}

/// Whether the device's side is many runs that are too short for DMA.
fn is_scattered(engine: &Engine, array: &ArrayCopy) -> bool {
    let [block] = &array.blocks[..] else { return false };
    let mut axes = block.axes.clone();
    axes.sort_by_key(|axis| axis.device_stride);
    let run =
        axes.iter().fold(1, |run, it| if it.device_stride == run { run * it.len } else { run });
    block.volume() / run >= MANY_RANGES
        && run * array.element_bits / 8 < engine.tuning.kernel_threshold
}

/// If a kernel can take the strided side as it is, what to add to its addresses.
fn reach(engine: &Engine, finder: &mut Finder<'_>, array: &ArrayCopy) -> Result<Option<usize>> {
    if array.host.place != Place::Host {
        return Ok((array.host.place == engine.place()).then_some(0));
    } else if array.host_element_size() > array.element_bits / 8 {
        return Ok(None);
    }
    let (span, is_upload) = (array.host_span(), array.direction == Direction::ToDevice);
    let mapping = finder.find(span.start, span.len())?;
    let mapping = mapping.filter(|it| span.end <= it.range.end && (is_upload || it.is_writable));
    Ok(mapping.map(|it| it.offset))
}

/// # Safety
/// The boxes stay valid until the job ends.
pub unsafe fn feed_boxes(pipeline: &mut Pipeline<'_>, all: &[Boxes]) -> Result {
    let mut table = BoxTable::default();
    let crosses_bus = all.iter().any(|it| it.places.contains(&Place::Host));
    for (index, boxes) in all.iter().enumerate() {
        table.push(boxes);
        if index + 1 == all.len() || table.size() + BoxTable::size_for(1, 1) > TABLE_BYTES {
            pipeline.acquire()?;
            let (address, table) = (pipeline.table_address()?, std::mem::take(&mut table));
            let pace = if crosses_bus && table.has_wide_words() { Pace::Bus } else { Pace::Memory };
            let kernels = pipeline.engine.kernels()?;
            // SAFETY: the table fits the slot, which is acquired. The caller vouches for the rest.
            unsafe {
                table.write_to(address);
                kernels.copy_boxes(pipeline.stream, address, table.tiles(), pace)?;
                pipeline.release(None)?;
            }
        }
    }
    Ok(())
}

/// # Safety
/// Both arrays stay valid until the job ends.
pub unsafe fn feed_in_two_passes(
    pipeline: &mut Pipeline<'_>,
    mut array: ArrayCopy,
    is_pinned: bool,
) -> Result {
    let element = array.host_element_size().min(array.element_bits / 8);
    let step = step_bytes(pipeline.slot_bytes, array.element_count() * element);
    let peer = match array.host.place {
        Place::Host => None,
        Place::Device(ordinal) => Some(pipeline.engine.peer(ordinal)?),
    };
    let mut blocks = std::mem::take(&mut array.blocks);
    while let Some(mut block) = blocks.pop() {
        block.axes.retain(|axis| axis.len > 1);
        block.axes.sort_by_key(|axis| axis.host_stride.unsigned_abs());
        while block.volume() * element > step {
            blocks.push(split_off_half(&mut block));
        }
        pipeline.acquire()?;
        let passes = Passes::new(pipeline, &array, &block, element)?;
        // SAFETY: the block lies in both arrays, and fits the slot, which is acquired.
        unsafe {
            match &peer {
                Some(peer) => passes.pull(pipeline, peer).inspect_err(|_| peer.stream.drain()),
                None if array.direction == Direction::ToDevice => {
                    passes.upload(pipeline, is_pinned)
                }
                None => passes.download(pipeline),
            }
        }?;
    }
    Ok(())
}

/// Cuts the last axis of a block that has none of length 1, and leaves the first half.
fn split_off_half(block: &mut Block) -> Block {
    let mut rest = block.clone();
    let (kept, moved) = block.axes.last_mut().zip(rest.axes.last_mut()).expect("it is not small");
    (kept.len, moved.len) = (kept.len / 2, kept.len.div_ceil(2));
    rest.host_offset += kept.len as isize * kept.host_stride;
    rest.device_offset += kept.len * kept.device_stride;
    block.axes.retain(|axis| axis.len > 1);
    rest
}

/// The halves of the copy of one block, which meet in dense memory.
struct Passes {
    /// Between the slot and the host or the peer.
    far: ArrayCopy,
    /// Between this device and the *middle*, where its kernel has the elements: on a full device, the slot again.
    near: ArrayCopy,
    bytes: usize,
}

/// Each method's `unsafe` is that of [`feed_in_two_passes`], and the slot is acquired.
impl Passes {
    fn new(
        pipeline: &mut Pipeline<'_>,
        array: &ArrayCopy,
        block: &Block,
        element: usize,
    ) -> Result<Passes> {
        let slot = pipeline.data()?;
        let middle = pipeline.scratch().unwrap_or(slot);
        let mut far = Block { device_offset: 0, ..block.clone() };
        let (mut near, mut count) = (Block { host_offset: 0, ..block.clone() }, 1);
        for (far, near) in far.axes.iter_mut().zip(&mut near.axes) {
            (far.device_stride, near.host_stride) = (count, (count * element) as isize);
            count *= far.len;
        }
        let casts_here = is_wider_on_device(array);
        let half = |block, casts: bool| {
            let cast = array.cast.filter(|_| casts);
            ArrayCopy { blocks: vec![block], cast, relayouts: None, ..*array }
        };
        let far = ArrayCopy { element_bits: 8 * element, device: slot, ..half(far, !casts_here) };
        let near = ArrayCopy { host: middle, ..half(near, casts_here) };
        Ok(Passes { far, near, bytes: count * element })
    }

    unsafe fn upload(self, pipeline: &mut Pipeline<'_>, is_pinned: bool) -> Result {
        let (slot, middle, kernels) = (self.far.device, self.near.host, pipeline.engine.kernels()?);
        let (far, near) = (&self.far.blocks[0], &self.near.blocks[0]);
        let is_dense = far.axes.iter().zip(&near.axes).all(|(a, b)| a.host_stride == b.host_stride);
        let as_it_is = (is_pinned && is_dense && self.far.cast.is_none() && middle != slot)
            .then(|| Place::Host.at(self.far.host.value.wrapping_add_signed(far.host_offset)));
        // SAFETY: as the caller promised.
        unsafe {
            if as_it_is.is_none() {
                pipeline.stage(Work::Arrays(vec![self.far]))?;
            }
            carry(pipeline.stream, as_it_is.unwrap_or(slot), middle, self.bytes)?;
            launch(kernels, pipeline.stream, pipeline.table_address()?, &self.near)?;
            pipeline.release(None)
        }
    }

    unsafe fn download(self, pipeline: &mut Pipeline<'_>) -> Result {
        let kernels = pipeline.engine.kernels()?;
        // SAFETY: as the caller promised.
        unsafe {
            launch(kernels, pipeline.stream, pipeline.table_address()?, &self.near)?;
            carry(pipeline.stream, self.near.host, self.far.device, self.bytes)?;
            pipeline.release(Some(Work::Arrays(vec![self.far])))
        }
    }

    /// No kernel reads a peer's memory, since peer access does not cover that of a driver's pool.
    unsafe fn pull(mut self, pipeline: &mut Pipeline<'_>, peer: &Peer) -> Result {
        let (slot, middle, table) = (self.far.device, self.near.host, pipeline.table_address()?);
        let theirs = (middle != slot).then(|| peer.scratch(pipeline.slot_bytes)).flatten();
        let packed = theirs.map_or(slot, |address| self.far.host.place.at(address));
        self.far.device = packed;
        // The last step must have taken its elements from the peer's scratch memory.
        let (stream, taken) = (pipeline.stream, pipeline.stream.record()?);
        // SAFETY: as the caller promised. Each half of the slot's table has room for one box.
        unsafe {
            peer.run_before(stream, |theirs| {
                theirs.follow(&taken)?;
                launch(peer.kernels()?, theirs, table + TABLE_BYTES / 2, &self.far)
            })?;
            if packed == slot {
                carry(stream, slot, middle, self.bytes)?;
            } else {
                peer.queue_direct(stream, CopyRange { src: packed, dst: middle, len: self.bytes })?;
            }
            launch(pipeline.engine.kernels()?, stream, table, &self.near)?;
            pipeline.release(None)
        }
    }
}

/// # Safety
/// As for [`dma::queue_one`].
unsafe fn carry(stream: &Stream, src: Address, dst: Address, len: usize) -> Result {
    if src != dst {
        // SAFETY: as the caller promised.
        unsafe { dma::queue_one(stream, &CopyRange { src, dst, len }) }?;
    }
    Ok(())
}

/// # Safety
/// The device reaches the array's one block, and `address` is room in a slot's table.
unsafe fn launch(kernels: &Kernels, stream: &Stream, address: usize, array: &ArrayCopy) -> Result {
    let mut table = BoxTable::default();
    table.push(&Boxes::of_block(array, &array.blocks[0]));
    // SAFETY: as the caller promised.
    unsafe {
        table.write_to(address);
        Ok(kernels.copy_boxes(stream, address, table.tiles(), Pace::Memory)?)
    }
}
