//! Slots for the guarded buffers of a kernel, and their initial values.

use super::convert::*;
use super::header::rawbuf_buffers_to_create::*;
use super::header::*;
use super::redzones::guard_options;
use crate::error::{Result, ensure, error};
use crate::formats::Signature;
use crate::redzone::{BuffersToCreate, InitialValues, KernelBufferOptions, KernelBuffers};
use crate::shape::Shape;

/// XLA's `InitializeBuffer`: fills the array at the start of `raw` with XLA's fixed sequence of
/// pseudo-random values. It starts at position `*cursor` of the sequence and advances
/// `*cursor`. A NULL `cursor` starts at 0. The caller owns `event`.
pub unsafe extern "C" fn raw_initialize(
    raw: Option<&rawbuf_raw>,
    shape: Option<&rawbuf_shape>,
    cursor: Option<&mut i64>,
    after: *const *mut rawbuf_event,
    after_count: usize,
    event: *mut *mut rawbuf_event,
) -> *mut rawbuf_error {
    let fill = |after: &[_]| {
        let mut values =
            InitialValues::at(unsigned(cursor.as_deref().copied().unwrap_or(0), "cursor")?);
        let filled = values.fill(&arg!(raw).0, &arg!(shape).shape, after)?;
        cursor.into_iter().for_each(|cursor| *cursor = values.cursor() as i64);
        Ok(filled)
    };
    // SAFETY: the arguments follow the header's rules.
    unsafe { start(after, after_count, event, fill) }
}

/// XLA's `RedzoneBuffers`: allocates guarded buffers for the members of the tuple `inputs` and
/// for `result`, and blocks until they are ready. With NULL `options`, it creates all outputs,
/// gives every buffer initial values, and uses guards of 8 MiB. The caller owns `buffers`.
pub unsafe extern "C" fn kernel_buffers_create(
    space: Option<&rawbuf_memory_space>,
    inputs: Option<&rawbuf_shape>,
    result: Option<&rawbuf_shape>,
    options: *const rawbuf_kernel_buffer_options,
    buffers: Option<&mut *mut rawbuf_kernel_buffers>,
) -> *mut rawbuf_error {
    give(buffers, "buffers", || {
        let (inputs, result) = (&arg!(inputs).shape, arg!(result).shape.try_clone()?);
        inputs.claim_copies(1)?;
        ensure!(
            matches!(inputs, Shape::Tuple(_)),
            InvalidArgument,
            "`inputs` must be a tuple, not {inputs}"
        );
        // SAFETY: the options are null or follow the header's rules.
        let options = kernel_options(unsafe { read_options(options, "options") }?)?;
        let signature = Signature { inputs: inputs.members().to_vec(), result };
        KernelBuffers::new(&arg!(space).get(), &signature, options).map(rawbuf_kernel_buffers)
    })
}

fn kernel_options(given: rawbuf_kernel_buffer_options) -> Result<KernelBufferOptions> {
    let create = match given.create {
        0 => BuffersToCreate::default(),
        mode if mode == RAWBUF_INPUTS as i32 => BuffersToCreate::Inputs,
        mode if mode == RAWBUF_INPUTS_AND_OUTPUTS as i32 => BuffersToCreate::InputsAndOutputs,
        mode if mode == RAWBUF_INPUTS_AND_OUTPUTS_BUT_SCRATCH as i32 => {
            BuffersToCreate::InputsAndOutputsButScratch
        }
        mode => return Err(error!(InvalidArgument, "unknown choice of buffers to create: {mode}")),
    };
    Ok(KernelBufferOptions {
        create,
        should_init_buffers: given.should_init_buffers != RAWBUF_OFF,
        should_check_correctness: given.should_check_correctness != RAWBUF_OFF,
        guards: guard_options(given.padding_bytes, given.pattern)?,
    })
}

/// How many inputs there are.
pub extern "C" fn kernel_buffers_input_count(buffers: Option<&rawbuf_kernel_buffers>) -> usize {
    buffers.map_or(0, |buffers| buffers.0.inputs.len())
}

/// How many outputs were created.
pub extern "C" fn kernel_buffers_output_count(buffers: Option<&rawbuf_kernel_buffers>) -> usize {
    buffers.map_or(0, |buffers| buffers.0.outputs.len())
}

pub extern "C" fn kernel_buffer<const IS_INPUT: bool>(
    buffers: Option<&rawbuf_kernel_buffers>,
    index: usize,
    raw: Option<&mut *mut rawbuf_raw>,
    shape: Option<&mut *mut rawbuf_shape>,
) -> *mut rawbuf_error {
    give(raw, "raw", || {
        let KernelBuffers { inputs, outputs, .. } = &arg!(buffers).0;
        let buffer = nth(if IS_INPUT { inputs } else { outputs }, index, "buffer")?;
        shape.into_iter().for_each(|shape| *shape = boxed(buffer.shape.clone().into()));
        Ok(buffer.raw.clone())
    })
}

/// Gives the shape of the only output, or a tuple of the shapes of all outputs. It fails if
/// only inputs were asked for. The caller owns `shape`.
pub extern "C" fn kernel_buffers_output_shape(
    buffers: Option<&rawbuf_kernel_buffers>,
    shape: Option<&mut *mut rawbuf_shape>,
) -> *mut rawbuf_error {
    give(shape, "shape", || {
        let shape = arg!(buffers).0.output_shape.as_ref();
        shape.ok_or_else(|| error!(FailedPrecondition, "only inputs were created"))?.try_clone()
    })
}

/// Like `redzones_check`. The buffers are called "input 0", "result 0" and so on. The caller
/// owns `report`.
pub unsafe extern "C" fn kernel_buffers_check(
    buffers: Option<&rawbuf_kernel_buffers>,
    after: *const *mut rawbuf_event,
    after_count: usize,
    report: Option<&mut *mut rawbuf_report>,
) -> *mut rawbuf_error {
    give(report, "report", || {
        // SAFETY: the list follows the header's rules.
        arg!(buffers).0.redzones.check(&unsafe { events(after, after_count) }?)
    })
}
