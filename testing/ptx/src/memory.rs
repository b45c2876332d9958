//! Sends each load, store and atomic update to its address space.

use crate::fault::Fault;
use crate::instruction::{Place, Space};
use crate::races::{GlobalRaces, Touch, WIDEST};
use crate::registers::{Registers, Slot, Thread};
use crate::shared::{Access, SharedMemory};

/// The global memory that a kernel sees. Accesses arrive with their alignment already checked.
pub trait GlobalMemory {
    /// Fills `into` from `address`.
    fn load(&mut self, address: u64, into: &mut [u8]) -> Result<(), Fault>;
    /// Writes `from` at `address`.
    fn store(&mut self, address: u64, from: &[u8]) -> Result<(), Fault>;
}

/// Where shared memory lies among generic addresses: above any address of the host's.
pub const SHARED_WINDOW: u64 = 0xFFFF << 48;

/// The room past the widest access lets every element move as a whole `u64`.
type Scratch = [u8; WIDEST + 8];

pub struct Memory<'a> {
    pub global: &'a mut dyn GlobalMemory,
    pub races: GlobalRaces,
    pub shared: SharedMemory,
    pub parameters: Vec<u8>,
    pub registers: &'a Registers,
}

impl Memory<'_> {
    pub fn load_all(
        &mut self,
        place: &Place,
        to: &[Slot],
        threads: &[Thread],
    ) -> Result<(), Fault> {
        // Two readers of one address race with all that any number of them would.
        let is_one_address = self.registers.disagreement(place.base, threads) == 0;
        for &thread in threads.iter().take(if is_one_address { 2 } else { threads.len() }) {
            self.load(place, to, thread, Access::Read)?;
        }
        for &slot in to.iter().filter(|_| is_one_address) {
            self.registers.fill(slot, threads, self.registers.row(slot)[threads[0]].get());
        }
        self.races.check_if_full()
    }

    pub fn store_all(&mut self, place: &Place, from: &[Slot], all: &[Thread]) -> Result<(), Fault> {
        all.iter().try_for_each(|&thread| self.store(place, from, thread, Access::Write))?;
        self.races.check_if_full()
    }

    #[inline]
    pub fn load(
        &mut self,
        place: &Place,
        to: &[Slot],
        thread: Thread,
        access: Access,
    ) -> Result<(), Fault> {
        let (mut scratch, width) = (Scratch::default(), place.ty.bytes());
        let len = to.len() * width;
        let into = &mut scratch[..len];
        match resolve(place, self.registers.row(place.base)[thread].get(), len)? {
            (Space::Shared, at) => {
                into.copy_from_slice(self.shared.touch(thread, access, at, len)?)
            }
            (Space::Parameter, at) => {
                let rest = self.parameters.get(at as usize..).unwrap_or_default();
                into.copy_from_slice(rest.get(..len).ok_or(Fault::IllegalAddress(at))?);
            }
            (_, start) => {
                self.global.load(start, into)?;
                if access == Access::Read {
                    self.races.reads.push(Touch { start, end: start + len as u64, thread });
                }
            }
        }
        for (index, &slot) in to.iter().enumerate() {
            let word = scratch[index * width..].first_chunk().expect("the scratch has room");
            self.registers.row(slot)[thread].set(place.ty.extend(u64::from_le_bytes(*word)));
        }
        Ok(())
    }

    #[inline]
    pub fn store(
        &mut self,
        place: &Place,
        from: &[Slot],
        thread: Thread,
        access: Access,
    ) -> Result<(), Fault> {
        let (mut scratch, width) = (Scratch::default(), place.ty.bytes());
        for (index, &slot) in from.iter().enumerate() {
            let value = self.registers.row(slot)[thread].get();
            scratch[index * width..][..8].copy_from_slice(&value.to_le_bytes());
        }
        let len = from.len() * width;
        let bytes = &scratch[..len];
        match resolve(place, self.registers.row(place.base)[thread].get(), len)? {
            (Space::Shared, at) => {
                self.shared.touch(thread, access, at, len)?.copy_from_slice(bytes)
            }
            (_, start) => {
                self.global.store(start, bytes)?;
                if access == Access::Write {
                    self.races.writes.push(Touch { start, end: start + len as u64, thread });
                }
            }
        }
        Ok(())
    }
}

fn resolve(place: &Place, base: u64, len: usize) -> Result<(Space, u64), Fault> {
    let address = base.wrapping_add(place.offset);
    let (space, address) = match place.space {
        // Shared addresses live in 32-bit registers.
        Space::Shared => (Space::Shared, address & 0xFFFF_FFFF),
        Space::Generic if address >> 32 == SHARED_WINDOW >> 32 => {
            (Space::Shared, address - SHARED_WINDOW)
        }
        space => (space, address),
    };
    if address & (len as u64 - 1) != 0 {
        return Err(Fault::MisalignedAddress(address));
    }
    Ok((space, address))
}
