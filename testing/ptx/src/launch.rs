//! Runs a grid, one block at a time. The threads that are at the same instruction run it together.

use std::collections::BTreeMap;

use crate::fault::Fault;
use crate::instruction::{BLOCK_ID, Instruction, Operation};
use crate::kernel::Kernel;
use crate::memory::{GlobalMemory, Memory};
use crate::registers::{Registers, Slot, Thread};
use crate::shared::{Access, SharedMemory};

const MAX_BLOCK_THREADS: u32 = 1024;

/// Threads, by the instruction that they run next.
type Groups = BTreeMap<usize, Vec<Thread>>;

fn join(groups: &mut Groups, next: usize, mut threads: Vec<Thread>) {
    let group = groups.entry(next).or_default();
    // Threads that are in order touch memory in order, which is quicker to check.
    if group.first().is_none_or(|&first| threads[0] < first) {
        std::mem::swap(group, &mut threads);
    }
    group.extend(threads);
}

struct Launch<'a> {
    code: &'a [Instruction],
    /// Blocks share these. A new thread's registers may hold anything.
    registers: &'a Registers,
    memory: Memory<'a>,
    ready: Groups,
    at_barriers: Groups,
}

impl Kernel {
    /// Runs the blocks of the grid one after another, until the end or the first fault.
    pub fn run(
        &self,
        grid: [u32; 3],
        block: [u32; 3],
        parameters: &[Vec<u8>],
        global: &mut dyn GlobalMemory,
    ) -> Result<(), Fault> {
        let threads = block.into_iter().fold(1, u32::saturating_mul);
        let limit = self.max_threads.unwrap_or(MAX_BLOCK_THREADS);
        if grid.contains(&0) || !(1..=limit).contains(&threads) {
            let shape = format!("grid {grid:?} and block {block:?}");
            return Err(Fault::Other(format!("{shape} must have 1 to {limit} threads to a block")));
        }
        let parameters = lay_out(self, parameters)?;
        let registers = &mut *self.registers.lock().expect("no launch has panicked");
        registers.reset(&self.initial_slots, threads as usize);
        let registers = &*registers;
        for (thread, thread_id) in points(block).enumerate() {
            for (slot, &value) in [thread_id, block, grid].as_flattened().iter().enumerate() {
                registers.row(slot)[thread].set(value.into());
            }
        }
        let shared = SharedMemory::new(self.shared_size);
        let memory = Memory { global, races: Default::default(), shared, parameters, registers };
        let (ready, at_barriers) = Default::default();
        let mut launch = Launch { code: &self.code, registers, memory, ready, at_barriers };
        points(grid).try_for_each(|block_id| launch.run_block(block_id, threads as usize))
    }
}

fn lay_out(kernel: &Kernel, parameters: &[Vec<u8>]) -> Result<Vec<u8>, Fault> {
    let (given, wanted) = (parameters.iter().map(Vec::len).collect(), &kernel.parameter_sizes);
    if Vec::<usize>::ne(&given, wanted) {
        return Err(Fault::Other(format!("parameters have sizes {given:?}, not {wanted:?}")));
    }
    let mut bytes = Vec::new();
    for (parameter, &offset) in parameters.iter().zip(&kernel.parameter_offsets) {
        bytes.resize(offset, 0);
        bytes.extend(parameter);
    }
    Ok(bytes)
}

fn points([nx, ny, nz]: [u32; 3]) -> impl Iterator<Item = [u32; 3]> {
    (0..nz).flat_map(move |z| (0..ny).flat_map(move |y| (0..nx).map(move |x| [x, y, z])))
}

impl Launch<'_> {
    fn run_block(&mut self, block_id: [u32; 3], threads: usize) -> Result<(), Fault> {
        let threads = Vec::from_iter(0..threads);
        for (slot, value) in (BLOCK_ID..).zip(block_id) {
            self.registers.fill(slot, &threads, value.into());
        }
        self.memory.shared.start_block();
        join(&mut self.ready, 0, threads);
        while !self.ready.is_empty() {
            // Those furthest behind go first, so that threads which parted meet again.
            while let Some((next, threads)) = self.ready.pop_first() {
                self.run_group(next, threads)?;
            }
            let mut groups = self.at_barriers.values();
            if let (Some(first), Some(other)) = (groups.next(), groups.next()) {
                let threads = format!("threads {} and {}", first[0], other[0]);
                return Err(Fault::Other(format!("{threads} wait at different barriers")));
            }
            self.memory.races.check()?;
            self.memory.shared.pass_barrier();
            std::mem::swap(&mut self.ready, &mut self.at_barriers);
        }
        Ok(())
    }

    /// Runs the threads until they branch, wait, end or catch up with others.
    fn run_group(&mut self, mut next: usize, mut threads: Vec<Thread>) -> Result<(), Fault> {
        let (registers, mut others) = (self.registers, self.ready.keys().next().copied());
        while others != Some(next) {
            let Some(Instruction { guard, operation }) = self.code.get(next) else { return Ok(()) };
            next += 1;
            if let Some((predicate, wanted)) = *guard {
                let row = registers.row(predicate);
                let skips = |thread: Thread| (row[thread].get() & 1 != 0) != wanted;
                if registers.disagreement(predicate, &threads) & 1 != 0 {
                    let mut skipping = threads.clone();
                    skipping.retain(|&thread| skips(thread));
                    threads.retain(|&thread| !skips(thread));
                    join(&mut self.ready, next, skipping);
                    others = Some(next);
                } else if skips(threads[0]) {
                    continue;
                }
            }
            match operation {
                Operation::Compute { function, to, from } => {
                    (function.apply)(registers, *to, from, &threads);
                }
                Operation::Unpack { part_bits, to, from } => {
                    threads.iter().for_each(|&it| self.unpack(*part_bits, to, *from, it));
                }
                Operation::Load { place, to } => self.memory.load_all(place, to, &threads)?,
                Operation::Store { place, from } => self.memory.store_all(place, from, &threads)?,
                Operation::Atomic { place, function, to, from } => {
                    for &thread in &threads {
                        self.memory.load(place, &from[..1], thread, Access::Atomic)?;
                        let old = registers.row(from[0])[thread].get();
                        (function.apply)(registers, from[0], from, &[thread]);
                        self.memory.store(place, &from[..1], thread, Access::Atomic)?;
                        registers.row(*to)[thread].set(old);
                    }
                }
                Operation::Branch(target) => {
                    next = *target;
                    break;
                }
                Operation::Barrier => {
                    join(&mut self.at_barriers, next, threads);
                    return Ok(());
                }
                Operation::Fence => {}
                Operation::Exit => return Ok(()),
                Operation::Trap => return Err(Fault::Other("the kernel trapped".into())),
            }
        }
        join(&mut self.ready, next, threads);
        Ok(())
    }

    fn unpack(&self, part_bits: u32, to: &[Slot], from: Slot, thread: Thread) {
        let whole = self.registers.row(from)[thread].get();
        for (index, &part) in (0..).zip(to) {
            self.registers.row(part)[thread].set(whole >> (index * part_bits));
        }
    }
}
