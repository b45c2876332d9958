//! Turns the statements of an entry into instructions.

use crate::instruction::{Instruction, Operation, Place, Space};
use crate::kernel::Kernel;
use crate::memory::SHARED_WINDOW;
use crate::registers::{Function, Slot, each};
use crate::scope::Scope;
use crate::syntax::{self, Entry, Statement};
use crate::types::{Kind, Type};
use crate::{convert, float, integer};

/// Caching and ordering mean nothing where one thread runs at a time.
const MEMORY_HINTS: [&str; 16] = [
    "nc", "ca", "cg", "cs", "cv", "lu", "wb", "wt", "volatile", "relaxed", "acquire", "release",
    "acq_rel", "cta", "gpu", "sys",
];

pub fn kernel(entry: &Entry) -> Result<Kernel, String> {
    let mut scope = Scope::new();
    let (mut parameter_sizes, mut parameter_offsets, mut end) = (Vec::new(), Vec::new(), 0);
    for text in syntax::operands(entry.parameters) {
        let variable = syntax::variable(text).ok_or_else(|| format!("bad parameter `{text}`"))?;
        parameter_offsets.push(scope.declare_variable(&variable, &mut end));
        parameter_sizes.push(variable.size);
    }

    let (mut texts, mut shared_size) = (Vec::new(), 0);
    for statement in syntax::statements(entry.body) {
        match statement {
            Statement::Label(name) => _ = scope.labels.insert(name.into(), texts.len()),
            Statement::Directive(text) => declare(text, &mut scope, &mut shared_size)
                .ok_or_else(|| format!("unsupported directive `{text}`"))?,
            Statement::Instruction(text) => texts.push(text),
        }
    }
    let decode = |text| instruction(text, &mut scope).map_err(|why| format!("{why} in `{text}`"));
    Ok(Kernel {
        code: texts.into_iter().map(decode).collect::<Result<_, _>>()?,
        initial_slots: scope.initial_slots,
        registers: Default::default(),
        parameter_sizes,
        parameter_offsets,
        shared_size,
        max_threads: max_threads(entry.directives)?,
    })
}

fn max_threads(directives: &str) -> Result<Option<u32>, String> {
    let Some(sides) = directives.split('.').find_map(|text| text.strip_prefix("maxntid")) else {
        return Ok(None);
    };
    let product = sides.split(',').map(|side| side.trim().parse::<u32>()).product::<Result<_, _>>();
    product.map(Some).map_err(|why| format!("bad .maxntid: {why}"))
}

fn declare(text: &str, scope: &mut Scope, shared_size: &mut usize) -> Option<()> {
    match syntax::first_word(text) {
        (".reg", rest) => scope.declare_registers(syntax::first_word(rest).1)?,
        (".shared", _) => _ = scope.declare_variable(&syntax::variable(text)?, shared_size),
        (".pragma", _) => {}
        _ => return None,
    }
    Some(())
}

fn instruction(text: &str, scope: &mut Scope) -> Result<Instruction, String> {
    let (guard, text) = match text.strip_prefix('@').map(syntax::first_word) {
        Some((predicate, rest)) => {
            let slot = scope.source(predicate.trim_start_matches('!'))?;
            (Some((slot, !predicate.starts_with('!'))), rest)
        }
        None => (None, text),
    };
    let (opcode, operands) = syntax::first_word(text);
    let opcode: Vec<&str> = opcode.split('.').collect();
    Ok(Instruction { guard, operation: operation(&opcode, &syntax::operands(operands), scope)? })
}

fn unknown() -> String {
    "unknown instruction".into()
}

fn operation(opcode: &[&str], operands: &[&str], scope: &mut Scope) -> Result<Operation, String> {
    Ok(match (opcode, operands) {
        (["bra"] | ["bra", "uni"], [label]) => {
            Operation::Branch(*scope.labels.get(*label).ok_or("unknown label")?)
        }
        (["bar" | "barrier", "sync"] | ["barrier", "sync", "aligned"], ["0"]) => Operation::Barrier,
        (["membar" | "fence", ..], []) => Operation::Fence,
        (["ret" | "exit"], []) => Operation::Exit,
        (["trap"], []) => Operation::Trap,
        (["cvt", form @ ..], [to, inputs @ ..]) => {
            compute(convert::function(form), to, inputs, scope)?
        }
        (["mov", ty], [to, from]) if to.starts_with('{') || from.starts_with('{') => {
            vector_move(Type::named(ty).ok_or_else(unknown)?, to, from, scope)?
        }
        ([name @ ("ld" | "st" | "atom" | "red"), modifiers @ .., ty], _) => {
            access(name, modifiers, Type::named(ty).ok_or_else(unknown)?, operands, scope)?
        }
        ([form @ .., ty], [to, inputs @ ..]) => {
            compute(Type::named(ty).and_then(|ty| function(form, ty)), to, inputs, scope)?
        }
        _ => return Err(unknown()),
    })
}

fn function(form: &[&str], ty: Type) -> Option<Function> {
    Some(match form {
        ["mov"] | ["cvta", "global"] | ["cvta", "to", "global"] => each(|[a]| a),
        ["cvta", "shared"] => each(|[a]| a.wrapping_add(SHARED_WINDOW)),
        ["cvta", "to", "shared"] => each(|[a]| a.wrapping_sub(SHARED_WINDOW)),
        ["selp"] => each(|[a, b, c]| if c & 1 != 0 { a } else { b }),
        _ if ty.kind == Kind::Float => float::function(form, ty)?,
        _ => integer::function(form, ty)?,
    })
}

fn compute(
    function: Option<Function>,
    to: &str,
    inputs: &[&str],
    scope: &mut Scope,
) -> Result<Operation, String> {
    let function = function.filter(|it| it.inputs == inputs.len()).ok_or_else(unknown)?;
    Ok(Operation::Compute { function, to: scope.destination(to)?, from: sources(inputs, scope)? })
}

fn sources(operands: &[&str], scope: &mut Scope) -> Result<Box<[Slot]>, String> {
    operands.iter().map(|operand| scope.source(operand)).collect()
}

fn destinations(vector: &str, scope: &Scope) -> Result<Box<[Slot]>, String> {
    syntax::elements(vector).iter().map(|element| scope.destination(element)).collect()
}

fn vector_move(ty: Type, to: &str, from: &str, scope: &mut Scope) -> Result<Operation, String> {
    let (parts, from) = (destinations(to, scope)?, syntax::elements(from));
    let part_bits = ty.bits / parts.len().max(from.len()).max(1) as u32;
    let pack = move |all: u64, part: &u64| all << part_bits | part & ((1 << part_bits) - 1);
    let function = match (parts.len(), from.len()) {
        (1, 2) => Some(each(move |parts: [u64; 2]| parts.iter().rfold(0, pack))),
        (1, 4) => Some(each(move |parts: [u64; 4]| parts.iter().rfold(0, pack))),
        (2 | 4, 1) => {
            return Ok(Operation::Unpack { part_bits, to: parts, from: scope.source(from[0])? });
        }
        _ => None,
    };
    compute(function, to, &from, scope)
}

fn access(
    name: &str,
    modifiers: &[&str],
    ty: Type,
    operands: &[&str],
    scope: &mut Scope,
) -> Result<Operation, String> {
    let (mut space, mut width, mut rest) = (Space::Generic, 1, Vec::new());
    for &modifier in modifiers {
        match modifier {
            "global" => space = Space::Global,
            "shared" => space = Space::Shared,
            "param" if name == "ld" => space = Space::Parameter,
            "v2" => width = 2,
            "v4" if ty.bits < 64 => width = 4,
            _ if MEMORY_HINTS.contains(&modifier) => {}
            _ => rest.push(modifier),
        }
    }
    let fits = |vector| syntax::elements(vector).len() == width;
    match (name, &rest[..], operands) {
        ("ld", [], [to, address]) if fits(to) => {
            let place = place(address, space, ty, scope)?;
            Ok(Operation::Load { place, to: destinations(to, scope)? })
        }
        ("st", [], [address, from]) if fits(from) => {
            let place = place(address, space, ty, scope)?;
            Ok(Operation::Store { place, from: sources(&syntax::elements(from), scope)? })
        }
        ("atom", [update], [to, address, inputs @ ..]) if fits(to) => {
            atomic(update, place(address, space, ty, scope)?, to, inputs, scope)
        }
        ("red", [update], [address, inputs @ ..]) if width == 1 => {
            atomic(update, place(address, space, ty, scope)?, "_", inputs, scope)
        }
        _ => Err(unknown()),
    }
}

fn place(address: &str, space: Space, ty: Type, scope: &mut Scope) -> Result<Place, String> {
    let inside = address.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
    let inside = inside.ok_or("bad address")?;
    let (base, offset) = inside.split_once('+').unwrap_or((inside, "0"));
    let offset = syntax::literal(offset.trim()).ok_or("bad offset")?;
    Ok(Place { space, base: scope.source(base.trim())?, offset, ty })
}

fn atomic(
    update: &str,
    place: Place,
    to: &str,
    inputs: &[&str],
    scope: &mut Scope,
) -> Result<Operation, String> {
    // The first input of the function is the value in memory, which is loaded into `_`.
    let from = sources(&[&["_"], inputs].concat(), scope)?;
    let function = function(&[update], place.ty).filter(|it| it.inputs == from.len());
    let (function, to) = (function.ok_or_else(unknown)?, scope.destination(to)?);
    Ok(Operation::Atomic { place, function, to, from })
}
