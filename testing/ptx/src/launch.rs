//! Runs a grid: each thread of a block in turn, up to its next barrier or its end.

use crate::fault::Fault;
use crate::instruction::{Instruction, Operation};
use crate::kernel::Kernel;
use crate::memory::{GlobalMemory, Memory};
use crate::shared::SharedMemory;

const MAX_BLOCK_THREADS: u32 = 1024;

struct Thread {
    index: usize,
    next: usize,
    slots: Vec<u64>,
}

struct Launch<'a, G> {
    kernel: &'a Kernel,
    grid: [u32; 3],
    block: [u32; 3],
    memory: Memory<'a, G>,
    /// The slots of threads that have ended. A new thread's registers may hold anything.
    spare_slots: Vec<Vec<u64>>,
}

impl Kernel {
    /// Runs the blocks of the grid one after another, until the end or the first fault.
    pub fn run(
        &self,
        grid: [u32; 3],
        block: [u32; 3],
        parameters: &[Vec<u8>],
        global: &mut impl GlobalMemory,
    ) -> Result<(), Fault> {
        let threads = block.into_iter().fold(1, u32::saturating_mul);
        let limit = self.max_threads.unwrap_or(MAX_BLOCK_THREADS);
        if grid.contains(&0) || !(1..=limit).contains(&threads) {
            let shape = format!("grid {grid:?} and block {block:?}");
            return Err(Fault::Other(format!("{shape} must have 1 to {limit} threads to a block")));
        }
        let parameters = lay_out(self, parameters)?;
        let shared = SharedMemory::new(self.shared_size);
        let memory = Memory { global, shared, parameters, thread: 0 };
        let mut launch = Launch { kernel: self, grid, block, memory, spare_slots: Vec::new() };
        points(grid).try_for_each(|block_id| launch.run_block(block_id))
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

impl<G: GlobalMemory> Launch<'_, G> {
    fn run_block(&mut self, block_id: [u32; 3]) -> Result<(), Fault> {
        self.memory.shared.start_block();
        let mut waiting = Vec::new();
        for (index, thread_id) in points(self.block).enumerate() {
            let spare = self.spare_slots.pop();
            let mut slots = spare.unwrap_or_else(|| self.kernel.initial_slots.clone());
            let special = [thread_id, self.block, block_id, self.grid];
            for (slot, &value) in slots.iter_mut().zip(special.as_flattened()) {
                *slot = value.into();
            }
            self.resume(Thread { index, next: 0, slots }, &mut waiting)?;
        }
        while let Some(first) = waiting.first() {
            if let Some(other) = waiting.iter().find(|other| other.next != first.next) {
                let threads = format!("threads {} and {}", first.index, other.index);
                return Err(Fault::Other(format!("{threads} wait at different barriers")));
            }
            self.memory.shared.pass_barrier();
            for thread in std::mem::take(&mut waiting) {
                self.resume(thread, &mut waiting)?;
            }
        }
        Ok(())
    }

    fn resume(&mut self, mut thread: Thread, waiting: &mut Vec<Thread>) -> Result<(), Fault> {
        self.memory.thread = thread.index;
        match execute(&self.kernel.code, thread.next, &mut thread.slots, &mut self.memory)? {
            Some(next) => waiting.push(Thread { next, ..thread }),
            None => self.spare_slots.push(thread.slots),
        }
        Ok(())
    }
}

/// Returns where to go on after a barrier, or nothing if the thread has ended.
fn execute(
    code: &[Instruction],
    mut next: usize,
    slots: &mut [u64],
    memory: &mut Memory<impl GlobalMemory>,
) -> Result<Option<usize>, Fault> {
    while let Some(Instruction { guard, operation }) = code.get(next) {
        next += 1;
        if guard.is_some_and(|(predicate, wanted)| (slots[predicate] & 1 != 0) != wanted) {
            continue;
        }
        match operation {
            &Operation::Compute { function, to, from: [a, b, c, d] } => {
                slots[to] = function(slots[a], slots[b], slots[c], slots[d]);
            }
            Operation::Convert { conversion, to, from } => {
                slots[*to] = conversion.apply(slots[*from]);
            }
            Operation::Pack { part_bits, to, from } => {
                let mask = (1 << part_bits) - 1;
                slots[*to] =
                    from.iter().rfold(0, |all, &part| all << part_bits | slots[part] & mask);
            }
            Operation::Unpack { part_bits, to, from } => {
                let whole = slots[*from];
                (0..).zip(to).for_each(|(index, &part)| slots[part] = whole >> (index * part_bits));
            }
            Operation::Load { place, to } => memory.load(place, to, slots)?,
            Operation::Store { place, from } => memory.store(place, from, slots)?,
            Operation::Atomic { place, function, to, from: [b, c] } => {
                let change = |old| function(old, slots[*b], slots[*c], 0);
                slots[*to] = memory.update(place, slots, change)?;
            }
            Operation::Branch(target) => next = *target,
            Operation::Barrier => return Ok(Some(next)),
            Operation::Fence => {}
            Operation::Exit => break,
            Operation::Trap => return Err(Fault::Other("the kernel trapped".into())),
        }
    }
    Ok(None)
}
