//! Runs a custom call on guarded copies of its buffers, and says what it did wrong.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use super::{RedzoneAllocator, Tolerance, compare};
use crate::backend::{BackendKind, DeviceSync, device_of};
use crate::buffer::RawBuffer;
use crate::error::{Code, Error, Result, ensure, error};
use crate::memory::{Access, GuardOptions, MemorySpace};
use crate::os::leak::keep_for_ever;
use crate::shape::ArrayShape;

/// Calls take these guard patterns in turn. They are rare in data, unlike 0x00 and 0xFF.
const PATTERNS: std::ops::Range<usize> = 0xA1..0xBE;
/// The search for unwritten bytes reads this many at a time.
const READ_BYTES: usize = 1 << 20;

/// What a checked call looks for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CheckOptions {
    /// The least number of guard bytes on each side of each buffer.
    pub width: usize,
    /// Report an argument that changed, unless it is also a result.
    pub modified_inputs: bool,
    /// Report result bytes that were never written.
    pub unwritten_results: bool,
}

impl Default for CheckOptions {
    /// The guards are narrow because every call fills and scans them.
    fn default() -> CheckOptions {
        CheckOptions { width: 64 << 10, modified_inputs: false, unwritten_results: false }
    }
}

/// One argument or result, where the caller has it.
pub struct Operand {
    /// Such as "result 0".
    pub name: String,
    pub is_result: bool,
    pub shape: ArrayShape,
    pub address: *mut u8,
}

/// One call's buffers, and where it runs.
pub struct Call<'a> {
    pub operands: &'a [Operand],
    pub space: MemorySpace,
    /// The CUDA stream in which the handler queues its work. The CPU ignores it.
    pub stream: usize,
}

/// How one run of the handler ended.
pub enum Outcome {
    Succeeded,
    Failed,
    /// It gave a future, and may still be using its buffers.
    Pending,
}

/// Runs the handler with one address for each operand.
pub type Invoke<'a> = dyn FnMut(&[*mut u8]) -> Outcome + 'a;

/// Checks the calls of one handler.
pub struct Checker {
    pub options: CheckOptions,
    calls: AtomicUsize,
    gave_future: AtomicBool,
}

/// The caller's bytes behind one operand, or behind several that are aliased.
struct Original {
    name: String,
    shape: ArrayShape,
    bytes: RawBuffer,
    is_argument: bool,
    is_result: bool,
}

/// A guarded copy of each original, for one run of the handler.
struct Copies {
    allocator: RedzoneAllocator,
    buffers: Vec<RawBuffer>,
    pattern: u8,
}

/// A call whose aliased operands have been merged.
struct Prepared<'a> {
    call: &'a Call<'a>,
    options: CheckOptions,
    originals: Vec<Original>,
    /// For each operand, the position of its original.
    positions: Vec<usize>,
}

/// The device of the buffers. On CUDA, a call without any bytes does not tell.
pub fn device_for(operands: &[Operand], backend: BackendKind) -> Result<Option<i32>> {
    if backend == BackendKind::Cpu {
        return Ok(Some(0));
    }
    let mut device = None;
    for Operand { name, address, .. } in operands.iter().filter(|it| !it.shape.dims.contains(&0)) {
        let found = device_of(*address as usize).map_err(|cause| cause.context(name))? as i32;
        let first = *device.get_or_insert(found);
        ensure!(found == first, Unimplemented, "{name} is on GPU {found}, and others on {first}");
    }
    Ok(device)
}

impl Checker {
    pub fn new(options: CheckOptions) -> Checker {
        Checker { options, calls: AtomicUsize::new(0), gave_future: AtomicBool::new(false) }
    }

    /// Blocks until the call has ended. The caller's results are written only if it was clean.
    ///
    /// # Safety
    /// The operands lie in the call's space, and they and its stream stay valid until this returns.
    pub unsafe fn run(&self, call: &Call, invoke: &mut Invoke) -> Result {
        // A handler that returns a future leaks its copies, so it is not run again.
        if self.gave_future.load(Ordering::Relaxed) {
            return Err(future_error());
        }
        // SAFETY: as the caller promised.
        let prepared = unsafe { Prepared::new(call, self.options) }?;
        let turn = self.calls.fetch_add(1, Ordering::Relaxed);
        let pattern = (PATTERNS.start + turn % PATTERNS.len()) as u8;

        let copies = self.run_on_copies(&prepared, pattern, invoke)?;
        let mut faults = prepared.stray_writes(&copies)?;
        if faults.is_empty() && !prepared.unwritten(&[&copies])?.is_empty() {
            // The handler may have written the very value that we filled in. A second run, with the
            // complement as its fill, tells the two apart.
            let again = self.run_on_copies(&prepared, !pattern, invoke)?;
            faults = prepared.stray_writes(&again)?;
            faults.extend(prepared.unwritten(&[&copies, &again])?);
        }
        if !faults.is_empty() {
            return Err(Error::new(Code::DataLoss, faults.join("\n")));
        }
        let mut pairs = prepared.originals.iter().zip(&copies.buffers);
        pairs.try_for_each(|(to, from)| if to.is_result { copy(from, &to.bytes) } else { Ok(()) })
    }

    fn run_on_copies(&self, call: &Prepared, pattern: u8, invoke: &mut Invoke) -> Result<Copies> {
        call.wait_for_stream()?;
        let copies = call.make_copies(pattern)?;
        let address = |&at: &usize| copies.buffers[at].device_pointer().unwrap_or_default();
        match invoke(&call.positions.iter().map(address).collect::<Vec<_>>()) {
            Outcome::Succeeded => call.wait_for_stream().map(|()| copies),
            // Work that it queued before it failed still uses the copies.
            Outcome::Failed => call.wait_for_stream().and(Err(error!(Aborted, "it failed"))),
            Outcome::Pending => {
                self.gave_future.store(true, Ordering::Relaxed);
                // Nothing tells us when the handler is done with them.
                keep_for_ever(copies);
                Err(future_error())
            }
        }
    }
}

impl<'a> Prepared<'a> {
    /// # Safety
    /// As for [`Checker::run`], while the value exists.
    unsafe fn new(call: &'a Call, options: CheckOptions) -> Result<Prepared<'a>> {
        let (mut originals, mut positions) = (Vec::<Original>::new(), Vec::new());
        let mut by_range = HashMap::new();
        for Operand { name, is_result, shape, address } in call.operands {
            let size = shape.data_size()?;
            // Empty buffers have one address by chance, not because they are aliased.
            let position = match size {
                0 => originals.len(),
                _ => *by_range.entry((*address, size)).or_insert(originals.len()),
            };
            positions.push(position);
            if let Some(shared) = originals.get_mut(position) {
                shared.name += &format!(" and {name}");
                shared.is_argument |= !is_result;
                shared.is_result |= is_result;
                continue;
            }
            // SAFETY: as the caller promised. Only results are written.
            let bytes =
                unsafe { RawBuffer::constant(&call.space, *address, size, Access::ReadWrite) }
                    .map_err(|cause| cause.context(name))?;
            let (name, shape, is_result) = (name.clone(), shape.clone(), *is_result);
            originals.push(Original { name, shape, bytes, is_argument: !is_result, is_result });
        }
        Ok(Prepared { call, options, originals, positions })
    }

    fn wait_for_stream(&self) -> Result {
        let Call { space, stream, .. } = self.call;
        // SAFETY: the caller of `new` vouched for the stream.
        unsafe { space.backend().event_after(DeviceSync::Stream(*stream)) }?.wait()
    }

    fn make_copies(&self, pattern: u8) -> Result<Copies> {
        let guards = GuardOptions { width: self.options.width, pattern };
        let allocator = RedzoneAllocator::new(&self.call.space, guards)?;
        let make = |(at, original): (usize, &Original)| {
            let (shape, own) = (original.shape.clone().into(), pattern ^ (at % 64) as u8);
            let buffer = allocator.allocate_with_pattern(&original.name, &shape, own)?;
            if self.must_be_written(original) {
                buffer.fill(0, buffer.len(), &original.fill(pattern), &[])?.wait()?;
            } else {
                copy(&original.bytes, &buffer)?;
            }
            Ok(buffer)
        };
        let buffers = self.originals.iter().enumerate().map(make).collect::<Result<_>>()?;
        Ok(Copies { allocator, buffers, pattern })
    }

    fn must_be_written(&self, original: &Original) -> bool {
        self.options.unwritten_results && !original.is_argument
    }

    /// One line for each damaged guard and each modified input.
    fn stray_writes(&self, copies: &Copies) -> Result<Vec<String>> {
        let report = copies.allocator.check(&[])?;
        let mut faults: Vec<_> = report.violations.iter().map(ToString::to_string).collect();
        for (original, buffer) in self.originals.iter().zip(&copies.buffers) {
            if self.options.modified_inputs && !original.is_result {
                faults.extend(original.modification_in(buffer)?);
            }
        }
        Ok(faults)
    }

    /// One line for each result that has a part which kept its fill in all of the runs.
    fn unwritten(&self, runs: &[&Copies]) -> Result<Vec<String>> {
        let mut faults = Vec::new();
        for (at, original) in self.originals.iter().enumerate() {
            if self.must_be_written(original) {
                let copies: Vec<_> =
                    runs.iter().map(|run| (&run.buffers[at], original.fill(run.pattern))).collect();
                faults.extend(original.unwritten_in(&copies)?);
            }
        }
        Ok(faults)
    }
}

impl Original {
    fn label(&self) -> String {
        format!("{} ({})", self.name, self.shape.to_string_without_layout())
    }

    /// The bytes of one element, or of one word of a wider one, before the handler has written it.
    /// They differ from each other so that real data seldom holds them all.
    fn fill(&self, pattern: u8) -> Vec<u8> {
        let size = self.shape.element_type.host_bytes();
        [0x5A, 0x3C, 0x71, 0x4E].iter().take(size).map(|mask| mask ^ pattern).collect()
    }

    fn modification_in(&self, copy: &RawBuffer) -> Result<Option<String>> {
        let found = compare(copy, &self.bytes, &self.shape.clone().into(), Tolerance::Exact, &[])?;
        let (changed, all) = (found.mismatch_count, found.value_count);
        Ok(found.samples.first().map(|first| {
            format!("{}: input modified in {changed} of {all} values; {first}", self.label())
        }))
    }

    /// Describes the words in which every copy still has its fill.
    fn unwritten_in(&self, copies: &[(&RawBuffer, Vec<u8>)]) -> Result<Option<String>> {
        let (size, word) = (self.bytes.len(), copies[0].1.len());
        let (mut count, mut first, mut last) = (0, size, 0);
        for start in (0..size).step_by(READ_BYTES) {
            let mut bytes = vec![0; READ_BYTES.min(size - start)];
            let mut kept: Vec<usize> = (0..bytes.len()).step_by(word).collect();
            for (copy, fill) in copies {
                copy.read(start, &mut bytes)?;
                kept.retain(|&at| bytes[at..].starts_with(fill));
            }
            count += kept.len() * word;
            first = kept.first().map_or(first, |at| first.min(start + at));
            last = kept.last().map_or(last, |at| start + at + word - 1);
        }
        let (label, element) = (self.label(), first * 8 / self.shape.element_bits());
        Ok(match count {
            0 => None,
            1 => {
                Some(format!("{label}: 1 byte never written, at byte {first} (element {element})"))
            }
            _ => Some(format!(
                "{label}: {count} bytes never written, at bytes {first}..{last} (element {element})"
            )),
        })
    }
}

fn copy(from: &RawBuffer, to: &RawBuffer) -> Result {
    from.copy_range(0, to, 0, from.len(), &[])?.wait()
}

fn future_error() -> Error {
    error!(
        Unimplemented,
        "the handler returned a future, and cannot be checked because XLA's FFI has no way to wait \
         for one: check a version of it that finishes before it returns"
    )
}
