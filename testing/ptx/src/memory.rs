//! Sends each load, store and atomic update to its address space.

use crate::fault::Fault;
use crate::instruction::{Place, Slot, Space};
use crate::shared::{Access, SharedMemory};
use crate::types::Type;

/// The global memory that a kernel sees. Accesses arrive with their alignment already checked.
pub trait GlobalMemory {
    /// Fills `into` from `address`.
    fn load(&mut self, address: u64, into: &mut [u8]) -> Result<(), Fault>;
    /// Writes `from` at `address`.
    fn store(&mut self, address: u64, from: &[u8]) -> Result<(), Fault>;
}

/// Where shared memory lies among generic addresses: above any address of the host's.
pub const SHARED_WINDOW: u64 = 0xFFFF << 48;

/// The widest access has 16 bytes. The rest lets every element move as a whole `u64`.
type Scratch = [u8; 24];

pub struct Memory<'a, G> {
    pub global: &'a mut G,
    pub shared: SharedMemory,
    pub parameters: Vec<u8>,
    /// The index in its block of the thread that is running.
    pub thread: usize,
}

impl<G: GlobalMemory> Memory<'_, G> {
    #[inline]
    pub fn load(&mut self, place: &Place, to: &[Slot], slots: &mut [u64]) -> Result<(), Fault> {
        let mut scratch = Scratch::default();
        self.read(place, slots, Access::Read, &mut scratch[..to.len() * place.ty.bytes()])?;
        for (index, &slot) in to.iter().enumerate() {
            slots[slot] = element(&scratch, place.ty, index);
        }
        Ok(())
    }

    #[inline]
    pub fn store(&mut self, place: &Place, from: &[Slot], slots: &[u64]) -> Result<(), Fault> {
        let (mut scratch, width) = (Scratch::default(), place.ty.bytes());
        for (index, &slot) in from.iter().enumerate() {
            scratch[index * width..][..8].copy_from_slice(&slots[slot].to_le_bytes());
        }
        self.write(place, slots, Access::Write, &scratch[..from.len() * width])
    }

    /// Returns the old value.
    pub fn update(
        &mut self,
        place: &Place,
        slots: &[u64],
        change: impl FnOnce(u64) -> u64,
    ) -> Result<u64, Fault> {
        let (mut scratch, width) = (Scratch::default(), place.ty.bytes());
        self.read(place, slots, Access::Atomic, &mut scratch[..width])?;
        let old = element(&scratch, place.ty, 0);
        self.write(place, slots, Access::Atomic, &change(old).to_le_bytes()[..width])?;
        Ok(old)
    }

    #[inline]
    fn read(
        &mut self,
        place: &Place,
        slots: &[u64],
        access: Access,
        into: &mut [u8],
    ) -> Result<(), Fault> {
        let from = match resolve(place, slots, into.len())? {
            (Space::Shared, at) => &*self.shared.touch(self.thread, access, at, into.len())?,
            (Space::Parameter, at) => {
                let rest = self.parameters.get(at as usize..).unwrap_or_default();
                rest.get(..into.len()).ok_or(Fault::IllegalAddress(at))?
            }
            (_, at) => return self.global.load(at, into),
        };
        into.copy_from_slice(from);
        Ok(())
    }

    #[inline]
    fn write(
        &mut self,
        place: &Place,
        slots: &[u64],
        access: Access,
        from: &[u8],
    ) -> Result<(), Fault> {
        let (space, at) = resolve(place, slots, from.len())?;
        if space != Space::Shared {
            return self.global.store(at, from);
        }
        self.shared.touch(self.thread, access, at, from.len())?.copy_from_slice(from);
        Ok(())
    }
}

#[inline]
fn element(scratch: &Scratch, ty: Type, index: usize) -> u64 {
    let mut word = [0; 8];
    word.copy_from_slice(&scratch[index * ty.bytes()..][..8]);
    ty.value(u64::from_le_bytes(word)) as u64
}

#[inline]
fn resolve(place: &Place, slots: &[u64], len: usize) -> Result<(Space, u64), Fault> {
    let address = slots[place.base].wrapping_add(place.offset);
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
