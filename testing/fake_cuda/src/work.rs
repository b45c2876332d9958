//! What an operation does when its turn comes.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

use cudarc::driver::sys::CUresult::*;
use ptx_interpreter::{Fault, GlobalMemory, Module};

use crate::failure::{Failure, Outcome};
use crate::memory::{Memory, Span};
use crate::order::Place;
use crate::races::Access;

pub enum Work {
    /// An event's record, a wait or an allocation, which matter only for their order.
    Mark,
    Copy(Vec<Transfer>),
    Fill(Span, u8),
    Free(usize),
    Launch(Launch),
    /// Holds up its stream until the callback thread has run it.
    Callback,
}

pub struct Transfer {
    pub to: Span,
    pub from: Span,
    /// The bytes of a source that was read during the call.
    pub staged: Option<Vec<u8>>,
}

impl Transfer {
    /// # Safety
    /// The source is live.
    pub unsafe fn stage(&mut self) {
        let mut bytes = vec![0; self.from.range.len()];
        let copy = Span::pageable(bytes.as_mut_ptr() as usize, bytes.len());
        // SAFETY: as the caller promised, and the vector is new.
        unsafe { copy.copy_from(&self.from) };
        (self.from, self.staged) = (copy, Some(bytes));
    }
}

pub struct Launch {
    pub module: Arc<Module>,
    pub name: String,
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub parameters: Vec<Vec<u8>>,
}

impl Work {
    /// The allocations that it is known to use before it runs.
    pub fn allocations(&self, memory: &Memory) -> Vec<usize> {
        match self {
            Work::Copy(transfers) => {
                let ends = transfers.iter().flat_map(|each| [&each.to, &each.from]);
                ends.filter_map(|span| span.allocation).collect()
            }
            Work::Fill(span, _) => span.allocation.into_iter().collect(),
            Work::Launch(launch) => {
                let words = launch.parameters.iter().filter_map(|bytes| bytes[..].try_into().ok());
                let pointees = words.filter_map(|word| memory.find(usize::from_ne_bytes(word)));
                pointees.map(|(allocation, _)| allocation.range.start).collect()
            }
            _ => Vec::new(),
        }
    }

    /// Gives the first race that the work is in. Only a kernel can fail, which loses the context.
    pub fn run(self, place: &Place, memory: &mut Memory) -> Outcome<Option<String>> {
        let mut accesses = Vec::new();
        match self {
            Work::Mark | Work::Callback => {}
            Work::Free(start) => memory.remove(start),
            Work::Fill(span, byte) => {
                // SAFETY: nothing is released while queued work uses it.
                unsafe { span.fill(byte) };
                accesses.push((Access::Write, span.range));
            }
            Work::Copy(transfers) => {
                for Transfer { to, from, staged } in transfers {
                    // SAFETY: as above, and the program answers for its pageable memory.
                    unsafe { to.copy_from(&from) };
                    accesses.extend(staged.is_none().then_some((Access::Read, from.range)));
                    accesses.push((Access::Write, to.range));
                }
            }
            Work::Launch(launch) => accesses = launch.run(place, memory)?,
        }
        let races = accesses.iter().map(|(access, range)| memory.races.note(*access, range, place));
        Ok(races.fold(None, Option::or))
    }
}

impl Launch {
    fn run(&self, place: &Place, memory: &mut Memory) -> Outcome<Vec<(Access, Range<usize>)>> {
        let kernel = self.module.kernel(&self.name).expect("the function was found in the module");
        let mut view = KernelView { memory, place, touched: Default::default(), refusal: None };
        if let Err(fault) = kernel.run(self.grid, self.block, &self.parameters, &mut view) {
            let code = match fault {
                Fault::IllegalAddress(_) => CUDA_ERROR_ILLEGAL_ADDRESS,
                Fault::MisalignedAddress(_) => CUDA_ERROR_MISALIGNED_ADDRESS,
                Fault::Other(_) => CUDA_ERROR_LAUNCH_FAILED,
            };
            let cause = view.refusal.map(|rule| format!(": {rule}")).unwrap_or_default();
            let rule = format!("kernel {} of {}: {fault}{cause}", self.name, place.stamp);
            return Err(Failure { code: code as u32, rule: Some(rule) });
        }
        let mut accesses = Vec::new();
        for (access, mut touched) in [Access::Read, Access::Write].into_iter().zip(view.touched) {
            touched.merge();
            let is_on_host = |it: &&Range<usize>| {
                memory.find(it.start).is_some_and(|(found, _)| found.is_on_host())
            };
            let crossed: usize = touched.ranges.iter().filter(is_on_host).map(Range::len).sum();
            memory.host_bytes_of_kernels[access as usize] += crossed as u64;
            touched.allocations.iter().for_each(|&start| memory.add_user(start, &place.stamp));
            accesses.extend(touched.ranges.into_iter().map(|range| (access, range)));
        }
        Ok(accesses)
    }
}

/// What a kernel has read, or written.
#[derive(Default)]
struct Touched {
    allocations: BTreeSet<usize>,
    ranges: Vec<Range<usize>>,
    merged_len: usize,
    /// The last allocation, whole, and its device address: most accesses need no new checks.
    recent: Option<(usize, Span)>,
}

impl Touched {
    fn add(&mut self, range: Range<usize>) {
        // Neighbouring threads mostly touch neighbouring bytes.
        if let Some(last) = self.ranges.last_mut().filter(|last| last.end == range.start) {
            last.end = range.end;
            return;
        }
        self.ranges.push(range);
        if self.ranges.len() > 2 * self.merged_len + 4096 {
            self.merge();
        }
    }

    fn merge(&mut self) {
        self.ranges.sort_unstable_by_key(|range| range.start);
        self.ranges.dedup_by(|next, kept| {
            let joins = next.start <= kept.end;
            if joins {
                kept.end = kept.end.max(next.end);
            }
            joins
        });
        self.merged_len = self.ranges.len();
    }

    fn in_recent(&self, address: usize, len: usize) -> Option<Span> {
        let (device_start, whole) = self.recent.as_ref()?;
        let offset = address.checked_sub(*device_start)?;
        (len <= whole.range.len().checked_sub(offset)?).then(|| whole.part(offset, len))
    }
}

/// Memory as one launch sees it.
struct KernelView<'a> {
    memory: &'a Memory,
    place: &'a Place,
    /// By [`Access`].
    touched: [Touched; 2],
    refusal: Option<String>,
}

impl KernelView<'_> {
    #[inline(always)]
    fn touch(&mut self, address: u64, len: usize, access: Access) -> Result<Span, Fault> {
        let span = match self.touched[access as usize].in_recent(address as usize, len) {
            Some(span) => span,
            None => self.look_up(address as usize, len, access).map_err(|failure| {
                self.refusal = failure.rule;
                Fault::IllegalAddress(address)
            })?,
        };
        self.touched[access as usize].add(span.range.clone());
        Ok(span)
    }

    #[cold]
    fn look_up(&mut self, address: usize, len: usize, access: Access) -> Outcome<Span> {
        let allocation = self.memory.seen_by_devices(address)?;
        self.memory.require_reachable(allocation, self.place.device)?;
        let touched = &mut self.touched[access as usize];
        touched.allocations.insert(allocation.range.start);
        touched.recent =
            Some((allocation.device_start, allocation.span(0, allocation.range.len())));
        self.memory.any_span(address, len, access, self.place)
    }
}

impl GlobalMemory for KernelView<'_> {
    fn load(&mut self, address: u64, into: &mut [u8]) -> Result<(), Fault> {
        let span = self.touch(address, into.len(), Access::Read)?;
        // SAFETY: the span was just found in a live allocation.
        unsafe { Span::pageable(into.as_mut_ptr() as usize, into.len()).copy_from(&span) };
        Ok(())
    }

    fn store(&mut self, address: u64, from: &[u8]) -> Result<(), Fault> {
        let span = self.touch(address, from.len(), Access::Write)?;
        // SAFETY: as above.
        unsafe { span.copy_from(&Span::pageable(from.as_ptr() as usize, from.len())) };
        Ok(())
    }
}
