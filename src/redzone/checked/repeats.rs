//! Runs a call again with other bytes round its buffers and in its results, to see what it reads.
//!
//! A difference proves nothing alone, since a handler may be random. It counts only if the results
//! then follow the change through many runs in an irregular order, all at the same addresses.

use super::call::Original;
use super::copies::{Area, Change, GuardedCall};
use super::damage::{self, describe_read, value_at};
use crate::error::{Code, Error, Result};
use crate::host_ops::{Encoding, Scalar};
use crate::memory::Side;
use crate::os::lists;

/// A fair coin follows a change this often once in four billion calls.
const CONFIRMING_RUNS: u32 = 32;

/// Runs the handler with one address for each operand, and says whether it succeeded.
pub type Invoke<'a> = dyn FnMut(&[usize]) -> Result<bool> + 'a;

/// What one run gave.
pub struct Outputs {
    /// For each original, its bytes if it is a result.
    pub bytes: Vec<Vec<u8>>,
    /// What each started as, unless that was the caller's bytes.
    fills: Vec<Option<Vec<u8>>>,
    has_succeeded: bool,
}

pub struct Repeats<'a> {
    copies: &'a mut GuardedCall,
    invoke: &'a mut Invoke<'a>,
    pub first: Outputs,
    /// The results that matter, and have not differed between equal runs.
    steady: Vec<usize>,
}

/// The error for these findings, if there are any.
pub fn report(lines: Vec<String>) -> Result {
    if lines.is_empty() { Ok(()) } else { Err(Error::new(Code::DataLoss, lines.join("\n"))) }
}

impl<'a> Repeats<'a> {
    /// After a first run that was clean.
    pub fn new(copies: &'a mut GuardedCall, invoke: &'a mut Invoke<'a>) -> Result<Repeats<'a>> {
        let originals = copies.call.originals.iter().enumerate();
        let steady =
            originals.filter(|(_, it)| it.is_result && !it.is_exempt).map(|it| it.0).collect();
        Ok(Repeats { first: Outputs::read(copies, &[], true)?, copies, invoke, steady })
    }

    fn run(&mut self, against: Side, changes: &[Change]) -> Result<Outputs> {
        let has_succeeded = (self.invoke)(&self.copies.arm(against, changes)?)?;
        self.copies.end_run()?;
        let mut faults = damage::in_pages(self.copies);
        let has_index = self.copies.call.originals.iter().any(|it| it.as_index(0).is_some());
        if has_index && !faults.is_empty() {
            let hint = "this was in a repeat, so an index may have come from outside its buffer";
            faults.push(hint.into());
        }
        report(faults)?;
        if changes.iter().all(|change| !matches!(change.area, Area::Guard(..))) {
            report(damage::in_guards(self.copies)?)?;
        }
        Outputs::read(self.copies, changes, has_succeeded)
    }

    fn original(&self, at: usize) -> &Original {
        &self.copies.call.originals[at]
    }

    /// Reports the parts of results that keep their fill. The handler may have written that very
    /// value, so a second run, with the complement as its fill, tells the two apart.
    pub fn find_unwritten(&mut self) -> Result {
        let complement = |&at: &usize| {
            let fill = self.first.fills[at].as_ref()?.iter().map(|byte| !byte).collect();
            self.first.unwritten(at).next().map(|_| Change { at, area: Area::Contents, fill })
        };
        let changes: Vec<_> = self.steady.iter().filter_map(complement).collect();
        if changes.is_empty() {
            return Ok(());
        }
        let again = self.run(Side::Right, &changes)?;
        let describe = |Change { at, fill, .. }: &Change| {
            let mut kept =
                self.first.unwritten(*at).filter(|&it| again.bytes[*at][it..].starts_with(fill));
            let first = kept.next()?;
            let (count, last) = kept.fold((1, first), |(count, _), it| (count + 1, it));
            let (count, last) = (count * fill.len(), last + fill.len() - 1);
            let (name, shape) = (self.original(*at).label().name, &self.original(*at).shape);
            let element = first * 8 / shape.element_bits();
            Some(match count {
                1 => format!("{name}: 1 byte never written, at byte {first} (element {element})"),
                _ => format!(
                    "{name}: {count} bytes never written, at bytes {first}..{last} (element {element})"
                ),
            })
        };
        report(changes.iter().filter_map(describe).collect())
    }

    /// Reports reads outside the buffers, and of results that are not yet written. Says whether
    /// every result could be compared.
    pub fn find_stray_reads(&mut self) -> Result<bool> {
        let count = self.steady.len();
        for (kind, against) in [Side::Left, Side::Right, Side::Right].into_iter().enumerate() {
            let changes = self.all_changes(kind);
            let varied = self.run(against, &changes)?;
            if self.effect(&varied).is_some() && self.follows(&changes)? {
                report(self.blame(&changes)?)?;
            }
        }
        Ok(self.steady.len() == count)
    }

    /// Sums show a NaN, and comparisons one of the two huge values. A mask or a count shows zero.
    /// An index must stay within reach of the guard pages.
    fn all_changes(&self, kind: usize) -> Vec<Change> {
        let mut changes = Vec::new();
        for (at, (original, copy)) in self.copies.pairs().enumerate() {
            let is_float =
                matches!(Scalar::of(original.shape.element_type).encoding, Encoding::Float(_));
            let byte = [if is_float { 0xFF } else { 0 }, 0x7B, 0xFB][kind];
            let fill = original.as_index([0, 0x7B7B, -0x3D3D][kind]).unwrap_or(vec![byte]);
            let areas =
                [Area::Guards].into_iter().chain(copy.fill.as_ref().map(|_| Area::Contents));
            changes.extend(areas.map(|area| Change { at, area, fill: fill.clone() }));
        }
        changes
    }

    /// Whether the changes, and nothing else, make a difference.
    fn follows(&mut self, changes: &[Change]) -> Result<bool> {
        let varied = self.run(Side::Right, changes)?;
        // The Thue-Morse sequence, which no counter or clock keeps step with.
        for is_varied in (0..CONFIRMING_RUNS).map(|run| run.count_ones() % 2 == 1) {
            if self.effect(&varied).is_none() {
                return Ok(false);
            }
            let again = self.run(Side::Right, if is_varied { changes } else { &[] })?;
            let expected = if is_varied { &varied } else { &self.first };
            if again.has_succeeded != expected.has_succeeded {
                return Ok(false);
            }
            self.steady.retain(|&at| again.bytes[at] == expected.bytes[at]);
        }
        Ok(self.effect(&varied).is_some())
    }

    /// One line for each change that makes a difference by itself.
    fn blame(&mut self, changes: &[Change]) -> Result<Vec<String>> {
        let mut lines = Vec::new();
        let split = |change: &Change| {
            let sides = [Side::Left, Side::Right].map(|side| Area::Guard(side, usize::MAX));
            let areas = if change.area == Area::Guards { &sides[..] } else { &[change.area] };
            Vec::from_iter(areas.iter().map(|&area| Change { area, ..change.clone() }))
        };
        for change in changes.iter().flat_map(split) {
            let Some(effect) = self.effect_of(std::slice::from_ref(&change))? else { continue };
            let name = self.original(change.at).label().name;
            let cause = match change.area {
                Area::Guard(side, _) => {
                    let offset = self.nearest_read(&change, side)?;
                    describe_read(self.original(change.at), offset)
                }
                _ => format!("{name}: its initial contents are read"),
            };
            lines.push(format!("{cause}; {effect}"));
        }
        if let Some(effect) = self.effect_of(changes)?.filter(|_| lines.is_empty()) {
            lines.push(format!(
                "bytes outside several buffers, or not yet written, are read; {effect}"
            ));
        }
        Ok(lines)
    }

    /// The offset from the buffer's start of the nearest element of a guard that matters.
    fn nearest_read(&mut self, change: &Change, side: Side) -> Result<i64> {
        let original = self.original(change.at);
        let (size, unit) = (original.bytes.len(), original.shape.element_type.host_bytes());
        let width = self.copies.all[change.at].guard(side, usize::MAX).len();
        let (mut harmless, mut enough) = (0, width.div_ceil(unit));
        while harmless + 1 < enough {
            let middle = harmless.midpoint(enough);
            let nearer = Change { area: Area::Guard(side, middle * unit), ..change.clone() };
            *if self.effect_of(&[nearer])?.is_some() { &mut enough } else { &mut harmless } =
                middle;
        }
        Ok(if side == Side::Left {
            -((enough * unit) as i64)
        } else {
            (size + harmless * unit) as i64
        })
    }

    fn effect_of(&mut self, changes: &[Change]) -> Result<Option<String>> {
        self.run(Side::Right, changes).map(|varied| self.effect(&varied))
    }

    /// The first difference of `varied` from the first run, in words.
    fn effect(&self, varied: &Outputs) -> Option<String> {
        if !varied.has_succeeded {
            return Some("with other bytes there, the handler fails".to_owned());
        }
        self.steady.iter().find_map(|&at| {
            let original = self.original(at);
            let (scalar, bits) =
                (Scalar::of(original.shape.element_type), original.shape.element_bits());
            let bit = self.first.first_difference(varied, at, bits < 8)?;
            let [old, new] =
                [&self.first, varied].map(|it| value_at(scalar, &it.bytes[at], bit / scalar.bits));
            let (name, element) = (original.label().name, bit / bits);
            Some(format!("element {element} of {name} is {old}, and with other bytes there, {new}"))
        })
    }
}

impl Outputs {
    fn read(copies: &GuardedCall, changes: &[Change], has_succeeded: bool) -> Result<Outputs> {
        let read = copies.pairs().map(|(original, copy)| {
            let (mut bytes, len) =
                (Vec::new(), if original.is_result { copy.inside.len() } else { 0 });
            lists::reserve(&mut bytes, len)?;
            bytes.resize(len, 0);
            copy.buffer()?.read(0, &mut bytes).map(|()| bytes)
        });
        let mut fills: Vec<_> = copies.all.iter().map(|copy| copy.fill.clone()).collect();
        for change in changes.iter().filter(|change| change.area == Area::Contents) {
            fills[change.at] = Some(change.fill.clone());
        }
        Ok(Outputs { bytes: read.collect::<Result<_>>()?, fills, has_succeeded })
    }

    /// The offsets of the words that still hold the fill.
    fn unwritten(&self, at: usize) -> impl Iterator<Item = usize> {
        self.fills[at].iter().flat_map(move |fill| {
            let words = self.bytes[at].chunks(fill.len()).enumerate();
            words.filter(move |(_, word)| word == fill).map(|(index, _)| index * fill.len())
        })
    }

    /// The first bit that differs, other than in what kept its fill both times.
    fn first_difference(&self, other: &Outputs, at: usize, is_packed: bool) -> Option<usize> {
        let (ours, theirs) = (&self.bytes[at], &other.bytes[at]);
        let written = |outputs: &Outputs, index: usize| match &outputs.fills[at] {
            Some(fill) => outputs.bytes[at][index] ^ fill[index % fill.len()],
            None => 0xFF,
        };
        let differing =
            (0..if ours == theirs { 0 } else { ours.len() }).filter(|&it| ours[it] != theirs[it]);
        { differing }.find_map(|index| {
            let written = written(self, index) | written(other, index);
            let mask = if is_packed || written == 0 { written } else { 0xFF };
            let bits = (ours[index] ^ theirs[index]) & mask;
            (bits != 0).then(|| 8 * index + bits.trailing_zeros() as usize)
        })
    }
}
