//! XLA's `RedzoneBuffers`: guarded, initialised inputs and outputs for trying out a kernel.

use super::{InitialValues, RedzoneAllocator};
use crate::buffer::RawBuffer;
use crate::error::{Result, ensure};
use crate::event::Event;
use crate::formats::Signature;
use crate::memory::{GuardOptions, MemorySpace};
use crate::os::lists;
use crate::shape::Shape;

/// Which buffers to create.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum BuffersToCreate {
    /// The inputs alone.
    Inputs = 0,
    /// The inputs, and the result or each member of a tuple result.
    #[default]
    InputsAndOutputs = 1,
    /// The same without the last member of a tuple result, which is scratch memory.
    InputsAndOutputsButScratch = 2,
}

/// How to create the buffers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct KernelBufferOptions {
    /// Which buffers to create.
    pub create: BuffersToCreate,
    /// Whether inputs and then outputs get XLA's [`InitialValues`].
    pub should_init_buffers: bool,
    /// Whether there are guards. Without, only the bytes that round a buffer up to 4 are guarded.
    pub should_check_correctness: bool,
    /// The guards. Those of the outputs have the pattern XOR 0x5A.
    pub guards: GuardOptions,
}

/// One input or output.
#[derive(Clone, Debug)]
pub struct KernelBuffer {
    /// Its shape, with sub-byte types packed.
    pub shape: Shape,
    /// Its bytes.
    pub raw: RawBuffer,
}

/// The guarded buffers of one kernel. Reports call them `input 0 (f32[2])` and `result 0 (f32[2])`.
pub struct KernelBuffers {
    /// One for each input.
    pub inputs: Vec<KernelBuffer>,
    /// One for each output that was asked for.
    pub outputs: Vec<KernelBuffer>,
    /// The one output's shape, or else a tuple of all. `None` if only inputs were asked for.
    pub output_shape: Option<Shape>,
    /// Checks all of the guards.
    pub redzones: RedzoneAllocator,
}

/// Outputs have a pattern of their own. XLA's 0xFF is a NaN, which arithmetic on a CPU passes on
/// unchanged, so a kernel that overruns an input and an output would seem to damage nothing.
const OUTPUT_PATTERN_MASK: u8 = 0x5A;

impl KernelBuffers {
    /// Allocates the buffers, and blocks until their guards and values are in place.
    pub fn new(
        space: &MemorySpace,
        signature: &Signature,
        options: KernelBufferOptions,
    ) -> Result<KernelBuffers> {
        let in_buffer_form =
            |shapes: &[Shape]| lists::collect(shapes.iter().map(Shape::to_buffer_shape));
        let inputs = in_buffer_form(&signature.inputs)?;
        let outputs = in_buffer_form(outputs(&signature.result, options.create))?;
        for shape in inputs.iter().chain(&outputs) {
            ensure!(
                !matches!(shape, Shape::Tuple(_)),
                Unimplemented,
                "an input or an output is the tuple {shape}; give its members instead"
            );
        }
        let output_shape =
            (options.create != BuffersToCreate::Inputs).then(|| match outputs.as_slice() {
                [only] => only.clone(),
                all => Shape::Tuple(all.to_vec()),
            });

        let width = if options.should_check_correctness { options.guards.width } else { 0 };
        let redzones = RedzoneAllocator::new(space, GuardOptions { width, ..options.guards })?;
        let allocate = |role: &str, shapes: Vec<Shape>, pattern| -> Result<Vec<KernelBuffer>> {
            let one = |(index, shape)| {
                let raw =
                    redzones.allocate_with_pattern(&format!("{role} {index}"), &shape, pattern)?;
                Ok(KernelBuffer { raw, shape })
            };
            lists::collect(shapes.into_iter().enumerate().map(one))
        };
        let inputs = allocate("input", inputs, options.guards.pattern)?;
        let outputs = allocate("result", outputs, options.guards.pattern ^ OUTPUT_PATTERN_MASK)?;
        if options.should_init_buffers {
            initialize(inputs.iter().chain(&outputs))?;
        }
        Ok(KernelBuffers { inputs, outputs, output_shape, redzones })
    }
}

fn outputs(result: &Shape, create: BuffersToCreate) -> &[Shape] {
    match (create, result) {
        (BuffersToCreate::Inputs, _) => &[],
        (BuffersToCreate::InputsAndOutputs, Shape::Tuple(members)) => members,
        (BuffersToCreate::InputsAndOutputsButScratch, Shape::Tuple(members)) => {
            &members[..members.len().saturating_sub(1)]
        }
        _ => std::slice::from_ref(result),
    }
}

/// Dynamic arrays get the sizes of their bounds.
fn initialize<'a>(buffers: impl Iterator<Item = &'a KernelBuffer>) -> Result {
    let (mut values, mut events) = (InitialValues::default(), Vec::new());
    for KernelBuffer { shape, raw } in buffers {
        let Some(array) = shape.as_array() else { continue };
        lists::push(&mut events, values.fill(raw, shape, &[])?)?;
        if array.is_dynamic() {
            lists::push(&mut events, raw.write_bounds(array)?)?;
        }
    }
    Event::join(&events).wait()
}
