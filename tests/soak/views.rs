//! Whole jobs in small: sharded views with a cast, a file, and a pool of blocks.

use std::slice;

use rawbuf::MemoryKind::UnpinnedHost;
use rawbuf::{
    ArrayShape, Batch, BlockPool, BlockTable, ElementType, FileMode, FileOptions, Medium,
    RawBuffer, Result, View, ViewCopy,
};

use crate::common::{ordered, random_bytes, space};
use crate::worker::Worker;

impl Worker<'_> {
    /// Saves a matrix of bytes, and loads it as f32 into two shards of columns.
    pub fn load_from_a_file(&mut self) -> Result {
        let longest = if self.rng.u8(..20) == 0 { 900 } else { 40 };
        let [rows, half] = [(); 2].map(|()| self.rng.usize(1..longest));
        let bytes = random_bytes(&mut self.rng, rows * half * 2);
        let (file, mut batch) = (unnamed_file(self.rng.u64(..))?, Batch::new());
        let raw = RawBuffer::allocate(self.any_space(), bytes.len())?;
        let written = self.watch(ordered::write(&raw, 0, bytes.clone(), &[self.gate()])?);
        batch.push(raw.at(0), file.at(0), bytes.len())?;
        let saved = self.watch(ordered::submit(batch, &[written]));

        let shape = |kind, columns: usize| ArrayShape::new(kind, &[rows as i64, columns as i64]);
        let stored = View::in_medium(&file, &shape(ElementType::U8, half * 2), 0, None)?;
        let (mut shards, mut views) = (Vec::new(), Vec::new());
        for side in 0..2 {
            shards.push(RawBuffer::allocate(self.any_space(), rows * half * 4)?);
            let view = View::new(&shards[side], &shape(ElementType::F32, half))?;
            views.push(view.at(&[0, (side * half) as i64])?);
        }
        let mut copy = ViewCopy::new(space(&self.round.world.clients[0], 0, UnpinnedHost));
        copy.add(&[stored], &views)?;
        let loaded = self.watch(ordered::start(copy, &[saved]));

        let side = self.rng.usize(..2);
        let own = bytes.chunks(half).skip(side).step_by(2).flatten();
        let expected = Vec::from_iter(own.flat_map(|&byte| f32::from(byte).to_le_bytes()));
        self.expect_later(&shards[side], 0, expected, &[loaded]).map(drop)
    }

    /// Offloads one block of a cache, and restores it over another.
    pub fn pass_through_a_pool(&mut self) -> Result {
        let (device, size) = (&self.round.world.clients[0].devices()[0], self.any_size() / 4 + 1);
        let shape = ArrayShape::new(ElementType::U8, &[4, size as i64]);
        let mut model = random_bytes(&mut self.rng, 4 * size);
        let cache = RawBuffer::allocate(device.default_memory(), model.len())?;
        let written = self.watch(ordered::write(&cache, 0, model.clone(), &[self.gate()])?);
        let pool = BlockPool::new(device, &[(shape.clone(), 0)], 2, None)?;
        let table = BlockTable::new(&pool, &[(0, View::new(&cache, &shape)?)])?;
        let [from, to] = [(); 2].map(|()| self.rng.usize(..4));
        // SAFETY: the test orders its work on these bytes.
        let offloaded = self.watch(unsafe { table.offload(&[from as i64], &[1], &[written]) }?);
        // SAFETY: the test orders its work on these bytes.
        let restored = unsafe { table.restore(&[to as i64], &[1], slice::from_ref(&offloaded)) };
        // An offload that has already failed leaves its slot empty.
        let restored = self.watch(restored.or_else(|refusal| offloaded.wait().and(Err(refusal)))?);
        model.copy_within(from * size..(from + 1) * size, to * size);
        self.expect_later(&cache, 0, model, &[restored]).map(drop)
    }
}

fn unnamed_file(number: u64) -> Result<Medium> {
    let path = std::env::temp_dir().join(format!("rawbuf-soak-{}-{number}", std::process::id()));
    let mut options = FileOptions::default();
    options.mode = FileMode::CreateNew;
    Medium::open_file(&path, options).inspect(|_| std::fs::remove_file(&path).unwrap())
}
