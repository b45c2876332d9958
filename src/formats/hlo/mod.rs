//! Reads signatures from HLO text. It looks only at names and shapes, in a few linear passes.

mod lookup;
mod outline;
mod tokens;

use std::collections::{BTreeMap, HashMap};

use crate::error::{Code, Error, Result, ensure};
use crate::os::{headroom, lists};
use crate::shape::{MAX_LEAVES, Shape};
use outline::{Computation, Instruction};
use tokens::{Span, Tokens};

/// The most bytes of HLO text.
pub const MAX_HLO_TEXT: usize = 256 << 20;

/// The operands and result of an instruction, or the parameters and result of a computation.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Signature {
    /// The inputs, in order.
    pub inputs: Vec<Shape>,
    /// The result.
    pub result: Shape,
}

impl Signature {
    /// Reads HLO text as JAX prints it, before or after compilation.
    ///
    /// It gives the parameters and result of the entry computation or of the computation called
    /// `name`, or the operands and result of the instruction called `name`. Where a name is used
    /// twice, `computation/instruction` and `computation/` say which is meant.
    pub fn from_hlo(text: &str, name: Option<&str>) -> Result<Signature> {
        check_hlo_size(text.len())?;
        // For the tables of names. An input takes at least two bytes of text.
        headroom::claim_each(MAX_LEAVES.min(text.len() / 2), 256)?;
        let text = Span::new(text);
        let choice = name.map_or_else(|| lookup::entry(text), |name| lookup::named(text, name))?;
        let (inputs, result) = match choice.instruction {
            Some(instruction) => (operands(choice.computation, instruction)?, instruction.shape),
            None => (parameters(choice.computation)?, root(choice.computation)?),
        };
        Ok(Signature { inputs: parse_inputs(&inputs)?, result: parse(result)? })
    }
}

pub(crate) fn check_hlo_size(size: usize) -> Result {
    ensure!(
        size <= MAX_HLO_TEXT,
        InvalidArgument,
        "the HLO text has {size} bytes, which is past the limit of {} MiB",
        MAX_HLO_TEXT >> 20
    );
    Ok(())
}

/// The parameters' shapes by number, which is seldom the order of the text.
fn parameters(computation: Computation<'_>) -> Result<Vec<Span<'_>>> {
    let mut shapes = BTreeMap::new();
    computation.each_instruction(|instruction| {
        if !instruction.opcode.is("parameter") {
            return Ok(());
        }
        let token = Tokens::new(instruction.operands).take()?;
        let number: usize = token.text().parse().map_err(|_| token.is_not("a parameter number"))?;
        if shapes.insert(number, instruction.shape).is_some() {
            return Err(damaged(computation, token, &format!("has parameter({number}) twice")));
        }
        check_input_leaves(shapes.len(), token)
    })?;
    match (0..shapes.len()).find(|number| !shapes.contains_key(number)) {
        Some(gap) => {
            Err(damaged(computation, computation.name, &format!("lacks parameter({gap})")))
        }
        None => Ok(shapes.into_values().collect()),
    }
}

fn root(computation: Computation<'_>) -> Result<Span<'_>> {
    // As in XLA, the last instruction is the root unless another is marked.
    let mut root: Option<Instruction> = None;
    computation.each_instruction(|instruction| {
        if !root.is_some_and(|root| root.is_root) {
            root = Some(instruction);
        } else if instruction.is_root {
            return Err(damaged(computation, instruction.name, "has a second ROOT"));
        }
        Ok(())
    })?;
    let shape = root.map(|root| root.shape);
    shape.ok_or_else(|| damaged(computation, computation.name, "has no instructions"))
}

fn operands<'a>(computation: Computation<'a>, user: Instruction<'a>) -> Result<Vec<Span<'a>>> {
    let mut names = Vec::new();
    user.each_operand(|name| {
        names.push(name);
        check_input_leaves(names.len(), name)
    })?;
    let mut shapes: HashMap<_, _> = names.iter().map(|name| (name.name(), None)).collect();
    computation.each_instruction(|instruction| {
        let name = instruction.name;
        match shapes.get_mut(name.name()).and_then(|shape| shape.replace(instruction.shape)) {
            Some(_) => Err(damaged(computation, name, &format!("defines {} twice", name.name()))),
            None => Ok(()),
        }
    })?;
    let shape_of = |name: Span| {
        let missing = || damaged(computation, name, &format!("lacks the operand {}", name.name()));
        shapes[name.name()].ok_or_else(missing)
    };
    names.into_iter().map(shape_of).collect()
}

/// An operand can repeat, so the limits apply to the sum as it grows.
fn parse_inputs(texts: &[Span]) -> Result<Vec<Shape>> {
    let (mut leaves, mut bytes) = (0, 0);
    let parse_input = |&text: &Span| {
        let shape = parse(text)?;
        leaves += count_leaves(&shape);
        check_input_leaves(leaves, text)?;
        bytes += text.text().len();
        check_hlo_size(bytes).map_err(|cause| cause.context("with its operands written out"))?;
        Ok(shape)
    };
    lists::collect(texts.iter().map(parse_input))
}

fn count_leaves(shape: &Shape) -> usize {
    shape.members().iter().map(count_leaves).sum::<usize>().max(1)
}

fn check_input_leaves(count: usize, at: Span) -> Result {
    if count > MAX_LEAVES {
        return Err(at.fault(format_args!("the inputs are past the limit of {MAX_LEAVES} leaves")));
    }
    Ok(())
}

fn parse(shape: Span) -> Result<Shape> {
    shape.text().parse().map_err(|cause: Error| match cause.code() {
        Code::ResourceExhausted => cause,
        _ => shape.fault(cause.message()),
    })
}

fn damaged(computation: Computation, at: Span, cause: &str) -> Error {
    at.fault(format_args!(
        "the computation {} {cause}; pass the text as JAX prints it, with nothing left out",
        computation.name.name()
    ))
}
