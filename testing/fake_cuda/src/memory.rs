//! Allocations and pools, and what an address refers to.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use crate::failure::{Outcome, broken, require};
use crate::order::{Place, Stamp, Users};
use crate::os::{DeviceAddresses, Pages};
use crate::races::{Access, Races};

/// What fresh memory holds. Device bytes are stored XORed with it, so untouched pages read as it.
pub const POISON: u8 = 0xd7;

pub enum Kind {
    Device,
    Pooled { pool: usize, allocated: Arc<Stamp>, freed: Option<Place> },
    Pinned,
    Registered { read_only: bool },
}

pub struct Allocation {
    pub kind: Kind,
    pub device: usize,
    /// For host memory, the host's addresses.
    pub range: Range<usize>,
    /// Where devices see the first byte.
    pub device_start: usize,
    /// Registered memory has none of ours.
    pub storage: Option<Pages>,
    pub users: Users,
}

impl Allocation {
    pub fn is_on_host(&self) -> bool {
        matches!(self.kind, Kind::Pinned | Kind::Registered { .. })
    }

    /// Checks that the operation at `place` may touch this.
    pub fn admit(&self, access: Access, place: &Place) -> Outcome {
        let start = self.range.start;
        match &self.kind {
            Kind::Registered { read_only: true } => {
                require!(access == Access::Read, "writes the read-only registration at {start:#x}")
            }
            Kind::Pooled { allocated, freed, .. } => {
                require!(
                    place.follows(allocated),
                    "uses pool memory at {start:#x} but is not ordered after its allocation"
                );
                require!(
                    freed.as_ref().is_none_or(|freed| freed.follows(&place.stamp)),
                    "uses pool memory at {start:#x} but is not ordered before its free"
                );
            }
            _ => {}
        }
        Ok(())
    }

    pub fn span(&self, offset: usize, len: usize) -> Span {
        let start = self.range.start;
        let stored_at = self.storage.as_ref().map_or(start, |pages| pages.0.start);
        let mask = if self.is_on_host() { 0 } else { POISON };
        Span { range: self.range.clone(), stored_at, mask, allocation: Some(start) }
            .part(offset, len)
    }
}

/// Bytes in one allocation, or in pageable memory.
#[derive(Clone)]
pub struct Span {
    pub range: Range<usize>,
    pub stored_at: usize,
    /// What the stored bytes are XORed with.
    pub mask: u8,
    pub allocation: Option<usize>,
}

impl Span {
    pub fn pageable(start: usize, len: usize) -> Span {
        Span { range: start..start + len, stored_at: start, mask: 0, allocation: None }
    }

    pub fn part(&self, offset: usize, len: usize) -> Span {
        let start = self.range.start + offset;
        Span { range: start..start + len, stored_at: self.stored_at + offset, ..*self }
    }

    pub fn is_on_host(&self) -> bool {
        self.mask == 0
    }

    /// # Safety
    /// Both spans are live, of one length, and apart.
    pub unsafe fn copy_from(&self, source: &Span) {
        let (len, mask) = (self.range.len(), self.mask ^ source.mask);
        // SAFETY: as the caller promised.
        let (from, to) = unsafe {
            let from = std::slice::from_raw_parts(source.stored_at as *const u8, len);
            (from, std::slice::from_raw_parts_mut(self.stored_at as *mut u8, len))
        };
        to.iter_mut().zip(from).for_each(|(to, from)| *to = from ^ mask);
    }

    /// # Safety
    /// The span is live.
    pub unsafe fn fill(&self, byte: u8) {
        // SAFETY: as the caller promised.
        unsafe { (self.stored_at as *mut u8).write_bytes(byte ^ self.mask, self.range.len()) };
    }
}

#[derive(Default)]
pub struct Pool {
    pub device: usize,
    pub threshold: usize,
    pub used: usize,
    /// Bytes whose free is queued. They can be allocated again, but not yet given back.
    pub freeing: usize,
    pub reserved: usize,
    pub destroyed: bool,
}

impl Pool {
    pub fn trim(&mut self, keep: usize) {
        self.reserved = self.reserved.min(keep.max(self.used + self.freeing));
    }

    /// The bytes that it takes from its device.
    pub fn footprint(&self) -> usize {
        if self.destroyed { self.used } else { self.reserved }
    }
}

#[derive(Default)]
pub struct Memory {
    pub addresses: DeviceAddresses,
    pub allocations: BTreeMap<usize, Allocation>,
    /// From the device address of host memory to its host address, where they differ.
    aliases: BTreeMap<usize, usize>,
    pub pools: BTreeMap<usize, Pool>,
    /// Pairs of a device and another whose memory it may use.
    pub peers: BTreeSet<(usize, usize)>,
    pub races: Races,
    unpooled_bytes: BTreeMap<usize, usize>,
    pub pinned_bytes: usize,
    /// What kernels have read and written of the host's memory, by [`Access`].
    pub host_bytes_of_kernels: [u64; 2],
}

impl Memory {
    pub fn device_bytes(&self, device: usize) -> usize {
        let pools = self.pools.values().filter(|pool| pool.device == device);
        self.unpooled_bytes.get(&device).unwrap_or(&0) + pools.map(Pool::footprint).sum::<usize>()
    }

    pub fn allocate_on_device(&mut self, kind: Kind, device: usize, len: usize) -> Outcome<usize> {
        let storage = Some(Pages::new(len)?);
        let start = self.addresses.take(len)?;
        let (range, users) = (start..start + len, Users::default());
        self.insert(Allocation { kind, device, range, device_start: start, storage, users });
        Ok(start)
    }

    /// A second address for host memory, aligned as the first is.
    pub fn new_alias(&mut self, range: &Range<usize>) -> Outcome<usize> {
        let offset = range.start % DeviceAddresses::ALIGNMENT;
        Ok(self.addresses.take(offset + range.len())? + offset)
    }

    pub fn insert(&mut self, allocation: Allocation) {
        if allocation.device_start != allocation.range.start {
            self.aliases.insert(allocation.device_start, allocation.range.start);
        }
        if let Some(tally) = self.tally(&allocation) {
            *tally += allocation.range.len();
        }
        self.allocations.insert(allocation.range.start, allocation);
    }

    pub fn remove(&mut self, start: usize) {
        let Some(allocation) = self.allocations.remove(&start) else { return };
        self.aliases.remove(&allocation.device_start);
        self.races.forget(&allocation.range);
        if let Some(tally) = self.tally(&allocation) {
            *tally -= allocation.range.len();
        }
        if let Kind::Pooled { pool, freed, .. } = allocation.kind {
            let pool = self.pools.get_mut(&pool).expect("a pool outlives its allocations");
            *(if freed.is_some() { &mut pool.freeing } else { &mut pool.used }) -=
                allocation.range.len();
        }
    }

    fn tally(&mut self, allocation: &Allocation) -> Option<&mut usize> {
        match allocation.kind {
            Kind::Device => Some(self.unpooled_bytes.entry(allocation.device).or_default()),
            Kind::Pinned => Some(&mut self.pinned_bytes),
            _ => None,
        }
    }

    /// The allocation that holds `address`, by either of its addresses, and the offset in it.
    pub fn find(&self, address: usize) -> Option<(&Allocation, usize)> {
        let holding = |(start, key): (&usize, &usize)| {
            let allocation = &self.allocations[key];
            (address - start < allocation.range.len()).then_some((allocation, address - start))
        };
        let direct = self.allocations.range(..=address).next_back().map(|(key, _)| (key, key));
        direct.and_then(holding).or_else(|| holding(self.aliases.range(..=address).next_back()?))
    }

    pub fn overlaps_any(&self, range: &Range<usize>) -> bool {
        let last = self.allocations.range(..range.end).next_back();
        last.is_some_and(|(_, allocation)| allocation.range.end > range.start)
    }

    pub fn add_user(&mut self, start: usize, stamp: &Arc<Stamp>) {
        self.allocations.get_mut(&start).expect("it was checked").users.add(stamp);
    }

    /// Resolves an address that may be of any kind, for the operation at `place`.
    pub fn any_span(
        &self,
        address: usize,
        len: usize,
        access: Access,
        place: &Place,
    ) -> Outcome<Span> {
        let Some((allocation, offset)) = self.find(address) else {
            return self.pageable_span(address, len);
        };
        require!(
            len <= allocation.range.len() - offset,
            "{len} bytes at {address:#x} run past the end of their allocation or registration"
        );
        allocation.admit(access, place)?;
        Ok(allocation.span(offset, len))
    }

    fn pageable_span(&self, address: usize, len: usize) -> Outcome<Span> {
        require!(
            address != 0 && address.checked_add(len).is_some() && !self.addresses.contains(address),
            "{address:#x} is in no live allocation"
        );
        require!(
            !self.overlaps_any(&(address..address + len)),
            "{len} bytes at {address:#x} are only partly registered"
        );
        Ok(Span::pageable(address, len))
    }

    /// The allocation that a device sees at `address`.
    pub fn seen_by_devices(&self, address: usize) -> Outcome<&Allocation> {
        let found =
            self.find(address).filter(|(found, offset)| found.device_start + offset == address);
        let unknown = || broken!("{address:#x} is no device address of a live allocation");
        Ok(found.ok_or_else(unknown)?.0)
    }

    pub fn require_reachable(&self, allocation: &Allocation, device: usize) -> Outcome {
        let (owner, start) = (allocation.device, allocation.range.start);
        match allocation.kind {
            Kind::Device => require!(
                owner == device || self.peers.contains(&(device, owner)),
                "device {device} has no peer access to {start:#x} on device {owner}"
            ),
            Kind::Pooled { .. } => require!(
                owner == device,
                "device {device} has no access to the pool of {start:#x} on device {owner}"
            ),
            _ => {}
        }
        Ok(())
    }
}
