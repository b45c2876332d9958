//! What one run did outside its results, in words.

use super::call::Original;
use super::copies::{Guarded, GuardedCall};
use crate::error::Result;
use crate::guards::GuardBands;
use crate::host_ops::{self, Damage, Encoding, Scalar};
use crate::memory::{Side, Violation};
use crate::os::guard_pages::Fault;
use crate::os::symbols::{self, Location};
use crate::redzone::comparator::compare;

/// Damage that starts this close to a buffer is surely that buffer's.
const NEAR: i64 = 256;

/// One line for each damaged guard.
pub fn in_guards(copies: &GuardedCall) -> Result<Vec<String>> {
    let bands = copies.pairs().map(|(original, copy)| copy.bands(original)).collect();
    let violations = GuardBands::check(&copies.call.space, bands, &[]).wait(None)?.clone();
    let describe = |violation: &Violation| {
        let written = describe_write(&copies.call.originals[violation.index], violation);
        written + &neighbour_of(copies, violation).unwrap_or_default()
    };
    Ok(violations.iter().map(describe).collect())
}

/// Without guard pages, a write may have jumped or run from another buffer into this one's guard.
fn neighbour_of(copies: &GuardedCall, violation: &Violation) -> Option<String> {
    let copy = Some(&copies.all[violation.index]).filter(|copy| copy.pages.is_none())?;
    let width = copy.guard(violation.side, usize::MAX).len() as i64;
    let (edge, near, far) = match violation.side {
        Side::Left => (copy.address(), -violation.last, -violation.first),
        Side::Right => (copy.address() + copy.inside.len(), violation.first, violation.last + 1),
    };
    let address = edge.wrapping_add_signed(violation.first as isize);
    let others = copies.pairs().filter(|(_, other)| !std::ptr::eq(*other, copy));
    let (original, other) = others.min_by_key(|(_, other)| other.address().abs_diff(address))?;
    let (name, offset) = (original.label().name, address.wrapping_sub(other.address()) as isize);
    let place = format!("such as {name}, whose byte {offset} is there");
    (near > NEAR || far == width).then(|| format!("; it may have come from a neighbour, {place}"))
}

/// One line for each argument that changed.
pub fn in_arguments(copies: &GuardedCall) -> Result<Vec<String>> {
    let mut lines = Vec::new();
    for (original, copy) in copies.pairs().filter(|(original, _)| !original.is_result) {
        let shape = original.shape.clone().into();
        let found = compare(&copy.buffer()?, &original.bytes, &shape, None, &[])?;
        let (changed, all) = (found.mismatch_count, found.value_count);
        let is_sure = copy.pages.is_some() || copies.all.len() == 1;
        let doubt = if is_sure { "" } else { "; the write was to it, or far past a neighbour" };
        lines.extend(found.samples.first().map(|first| {
            let name = original.label().name;
            format!("{name}: input modified in {changed} of {all} values; {first}{doubt}")
        }));
    }
    Ok(lines)
}

/// For each buffer, a line for the first write to its guard pages, and one for the first read.
pub fn in_pages(copies: &GuardedCall) -> Vec<String> {
    let mut lines = Vec::new();
    for (original, copy) in copies.pairs() {
        let mut firsts = [None, None];
        let count = copy.pages.as_ref().map_or(0, |pages| pages.faults().count());
        let more = if count > 1 { "; other pages were touched too" } else { "" };
        for fault in copy.pages.iter().flat_map(|pages| pages.faults()) {
            let write = write_in(&fault, original, copy);
            firsts[usize::from(write.is_none())].get_or_insert_with(|| {
                let what = write.map_or_else(
                    || describe_read(original, fault.address.wrapping_sub(copy.address()) as i64),
                    |write| describe_write(original, &write),
                );
                what + &symbols::locate(fault.code).map(describe_code).unwrap_or_default() + more
            });
        }
        lines.extend(firsts.into_iter().flatten());
    }
    lines
}

fn write_in(fault: &Fault<'_>, original: &Original, copy: &Guarded) -> Option<Violation> {
    let at = fault.address % fault.page.len();
    let unseen = fault.is_write.then_some(Damage { first: at, last: at, count: 1 });
    let damage = host_ops::scan_words(fault.page, copy.pattern).or(unseen)?;
    let page = fault.page.as_ptr().addr().wrapping_sub(copy.address()) as i64;
    let mut violation =
        original.label().violation(copy.inside.len(), page, damage, copy.pattern[0]);
    violation.found = fault.page[damage.first..][..violation.found.len()].to_vec();
    Some(violation)
}

fn describe_code(Location { file, offset, function }: Location) -> String {
    let function = function.map(|name| format!("{name} at ")).unwrap_or_default();
    format!("; in {function}{}+{offset:#x}", file.display())
}

fn describe_write(original: &Original, violation: &Violation) -> String {
    let (scalar, found) = (Scalar::of(original.shape.element_type), &violation.found);
    let size = scalar.bits.div_ceil(8);
    // With gaps in the damage, what follows the first value may be the guard's own.
    let is_solid = violation.count as i64 == violation.last - violation.first + 1;
    let found = &found[..if is_solid { found.len() } else { size.min(found.len()) }];
    let is_whole = violation.first % size as i64 == 0 && found.len().is_multiple_of(size);
    let values: Vec<_> = match is_whole && scalar.bits >= 8 {
        true => (0..found.len() / size).map(|index| value_at(scalar, found, index)).collect(),
        false => found.iter().map(|byte| format!("{byte:#04x}")).collect(),
    };
    let more = if violation.last - violation.first < found.len() as i64 { "" } else { ", ..." };
    format!("{violation}; found {}{more}", values.join(", "))
}

/// `offset` counts from the buffer's first byte.
pub fn describe_read(original: &Original, offset: i64) -> String {
    let place = match offset < 0 {
        true => format!("left, at byte {} before the start", -offset),
        false => format!("right, at byte {} past the end", offset - original.bytes.len() as i64),
    };
    let element = (8 * offset).div_euclid(original.shape.element_bits() as i64);
    format!("{}: read on the {place} (element {element})", original.label().name)
}

pub fn value_at(scalar: Scalar, bytes: &[u8], index: usize) -> String {
    let code = scalar.load(bytes, index);
    match scalar.encoding {
        Encoding::Unsigned => code.to_string(),
        Encoding::Signed if scalar.bits == 64 => (code as i64).to_string(),
        Encoding::Signed => scalar.value(code).to_string(),
        Encoding::Float(_) if scalar.bits == 64 => format!("{:?}", scalar.value(code)),
        Encoding::Float(_) => format!("{:?}", scalar.value(code) as f32),
    }
}
