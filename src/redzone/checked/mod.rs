//! Runs a custom call on guarded copies of its buffers, and says what it did wrong.

mod repeats;

mod damage;

mod copies;

mod call;

mod reports;

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

pub use self::call::{Call, CheckOptions, Operand, device_for, operand_name};
use self::copies::GuardedCall;
pub use self::repeats::Invoke;
use self::repeats::{Repeats, report};
pub use self::reports::Reports;
use crate::error::Result;
use crate::memory::Side;

/// Checks the calls of one handler.
pub struct Checker {
    pub options: CheckOptions,
    /// The calls that have begun.
    pub calls: AtomicUsize,
    /// Those that needed repeats and had none, or whose results could not all be compared.
    pub partial: AtomicUsize,
}

/// A call that is being checked. The handler may end on another thread.
pub struct Check {
    checker: &'static Checker,
    copies: GuardedCall,
}

impl Checker {
    pub fn new(options: CheckOptions) -> Checker {
        Checker { options, calls: AtomicUsize::new(0), partial: AtomicUsize::new(0) }
    }

    /// Makes the copies, and gives the address that the handler gets for each operand.
    pub fn begin(&'static self, call: Call) -> Result<(Check, Vec<usize>)> {
        let mut copies =
            GuardedCall::allocate(call, &self.options, self.calls.fetch_add(1, Relaxed))?;
        let addresses = copies.arm(Side::Right, &[])?;
        Ok((Check { checker: self, copies }, addresses))
    }
}

impl Check {
    /// Reports what the handler, which has ended, did outside its results.
    pub fn find_damage(&mut self) -> Result {
        self.copies.end_run()?;
        let mut lines = damage::in_guards(&self.copies)?;
        lines.extend(damage::in_pages(&self.copies));
        if self.checker.options.modified_inputs {
            lines.extend(damage::in_arguments(&self.copies)?);
        }
        report(lines)
    }

    /// After a clean run, makes the checks that need `again`, and then writes the caller's results.
    /// There is no `again` for a call that may have side effects. A handler that `has_state` is
    /// repeated only for `unwritten_results`.
    pub fn finish(&mut self, again: Option<&mut Invoke<'_>>, has_state: bool) -> Result {
        let CheckOptions { unwritten_results, strict, stateful, .. } = self.checker.options;
        let finds_reads = strict && !has_state;
        let Some(again) = again.filter(|_| !stateful && (finds_reads || unwritten_results)) else {
            self.checker.partial.fetch_add((strict || unwritten_results).into(), Relaxed);
            let mut results = self.copies.pairs().filter(|(original, _)| original.is_result);
            return results.try_for_each(|(to, from)| {
                // SAFETY: the run has ended, and the call's results are ours until it returns.
                unsafe { from.buffer()?.copy_range(0, &to.bytes, 0, to.bytes.len(), &[]) }?.wait()
            });
        };
        let mut invoke = |addresses: &[usize]| again(addresses);
        let mut repeats = Repeats::new(&mut self.copies, &mut invoke)?;
        if unwritten_results {
            repeats.find_unwritten()?;
        }
        if strict && !(finds_reads && repeats.find_stray_reads()?) {
            self.checker.partial.fetch_add(1, Relaxed);
        }
        let first = repeats.first.bytes;
        let mut results = self.copies.call.originals.iter().zip(first);
        results.try_for_each(|(to, bytes)| to.bytes.write(0, &bytes))
    }
}
