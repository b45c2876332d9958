//! Best-fit bookkeeping for regions of addresses. It never touches the memory itself.

use std::collections::{BTreeMap, BTreeSet};

/// A range of addresses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub address: usize,
    pub size: usize,
}

impl Span {
    fn end(self) -> usize {
        self.address + self.size
    }
}

/// The free blocks within some regions. Neighbours merge, but never across regions.
#[derive(Default)]
pub struct FreeList {
    regions: BTreeMap<usize, usize>,
    by_address: BTreeMap<usize, usize>,
    by_size: BTreeSet<(usize, usize)>,
}

impl FreeList {
    /// Adds a region, of which the first `used` bytes are taken already.
    pub fn add_region(&mut self, region: Span, used: usize) {
        self.regions.insert(region.address, region.size);
        self.insert(Span { address: region.address + used, size: region.size - used });
    }

    /// Forgets a region that is wholly free.
    pub fn remove_region(&mut self, region: Span) {
        self.regions.remove(&region.address);
        self.remove(region);
    }

    /// The region that holds `address`, if any does.
    pub fn region_of(&self, address: usize) -> Option<Span> {
        let (&start, &size) = self.regions.range(..=address).next_back()?;
        Some(Span { address: start, size }).filter(|region| address < region.end())
    }

    /// Takes `size` bytes at a multiple of `alignment` from a smallest block that has them, unless
    /// that block is larger than `largest`. Gives that block as it was, and the address.
    pub fn take(&mut self, size: usize, alignment: usize, largest: usize) -> Option<(Span, usize)> {
        let fit = |least| {
            let &(found, start) = self.by_size.range((least, 0)..).next()?;
            let (block, address) =
                (Span { address: start, size: found }, start.next_multiple_of(alignment));
            (found <= largest && address + size <= block.end()).then_some((block, address))
        };
        let (block, address) = fit(size).or_else(|| fit(size.saturating_add(alignment)))?;
        self.remove(block);
        self.insert(Span { address: block.address, size: address - block.address });
        self.insert(Span { address: address + size, size: block.end() - address - size });
        Some((block, address))
    }

    /// Takes back `block`, which lies in `region`, and tells whether the region is now wholly free.
    pub fn give_back(&mut self, mut block: Span, region: Span) -> bool {
        let before = self.by_address.range(region.address..block.address).next_back();
        let before = before.map(|(&address, &size)| Span { address, size });
        if let Some(before) = before.filter(|before| before.end() == block.address) {
            self.remove(before);
            block = Span { address: before.address, size: before.size + block.size };
        }
        if let Some(&size) =
            self.by_address.get(&block.end()).filter(|_| block.end() < region.end())
        {
            self.remove(Span { address: block.end(), size });
            block.size += size;
        }
        self.insert(block);
        block == region
    }

    pub fn largest_block(&self) -> usize {
        self.by_size.last().map_or(0, |&(size, _)| size)
    }

    fn insert(&mut self, block: Span) {
        if block.size > 0 {
            self.by_address.insert(block.address, block.size);
            self.by_size.insert((block.size, block.address));
        }
    }

    fn remove(&mut self, block: Span) {
        self.by_address.remove(&block.address);
        self.by_size.remove(&(block.size, block.address));
    }
}
