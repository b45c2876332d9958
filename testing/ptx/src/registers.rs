//! The values of all threads of a block, and the functions that instructions apply to them.

use std::array;
use std::cell::Cell;
use std::iter::repeat_n;

/// An index into a thread's values: special registers, registers and constants.
///
/// A slot's bits above the width of its value mean nothing, so readers extend what they read.
pub type Slot = usize;

/// A thread's index in its block.
pub type Thread = usize;

/// Each slot has a row, with a value for each thread.
#[derive(Default)]
pub struct Registers {
    values: Vec<Cell<u64>>,
    threads: usize,
}

impl Registers {
    /// Starts a launch. The values of an earlier one are kept, because filling them all would take
    /// longer than a small kernel runs. So only the first thread is sure to find poison.
    pub fn reset(&mut self, initial_slots: &[u64], threads: usize) {
        if self.threads != threads {
            let rows = initial_slots.iter().flat_map(|&value| repeat_n(Cell::new(value), threads));
            *self = Self { values: rows.collect(), threads };
        }
        for (slot, &value) in initial_slots.iter().enumerate() {
            self.row(slot)[0].set(value);
        }
    }

    pub fn row(&self, slot: Slot) -> &[Cell<u64>] {
        &self.values[slot * self.threads..][..self.threads]
    }

    /// The bits of a slot on which the threads do not all agree.
    pub fn disagreement(&self, slot: Slot, threads: &[Thread]) -> u64 {
        let row = self.row(slot);
        let first = row[threads[0]].get();
        let add = |bits: u64, value: &Cell<u64>| bits | value.get() ^ first;
        if threads.len() == row.len() {
            row.iter().fold(0, add)
        } else {
            threads.iter().map(|&thread| &row[thread]).fold(0, add)
        }
    }

    pub fn fill(&self, slot: Slot, threads: &[Thread], value: u64) {
        let row = self.row(slot);
        if threads.len() == row.len() {
            row.iter().for_each(|cell| cell.set(value));
        } else {
            threads.iter().for_each(|&thread| row[thread].set(value));
        }
    }
}

/// Takes the slot of the result, those of the inputs, and the threads that run.
type Loop = dyn Fn(&Registers, Slot, &[Slot], &[Thread]) + Send + Sync;

/// What an arithmetic or logical instruction computes.
pub struct Function {
    pub inputs: usize,
    pub apply: Box<Loop>,
}

/// Compiles `compute` into a loop of its own, so that a thread pays for no call.
pub fn each<const N: usize>(compute: impl Fn([u64; N]) -> u64 + Send + Sync + 'static) -> Function {
    let apply = move |registers: &Registers, to: Slot, from: &[Slot], threads: &[Thread]| {
        let to = registers.row(to);
        let from: [_; N] = array::from_fn(|input| registers.row(from[input]));
        // The compiler can use vectors when all threads run.
        if threads.len() == to.len() {
            for at in 0..to.len() {
                to[at].set(compute(array::from_fn(|input| from[input][at].get())));
            }
        } else {
            for &at in threads {
                to[at].set(compute(array::from_fn(|input| from[input][at].get())));
            }
        }
    };
    Function { inputs: N, apply: Box::new(apply) }
}
