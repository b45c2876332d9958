//! Two agents on loopback, which are new in each round: one shares, and the other reads and writes.

use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;

use rawbuf::{
    Agent, AgentOptions, ArrayShape, Batch, Client, ElementType, Event, Medium, MemorySpace,
    RawBuffer, Result, View, ViewCopy,
};

use crate::common::{PATIENCE, holding, ordered, random_bytes};
use crate::worker::Worker;
use crate::world::try_client;

const NIXL: &str =
    concat!(env!("CARGO_MANIFEST_DIR"), "/target/nixl/.nixl_cu12.mesonpy.libs/libnixl_capi.so");
const SLOTS: usize = 16;
const SLOT_BYTES: usize = 300_000;
const SNAPSHOT_BYTES: usize = 100_000;

pub struct Peers {
    owner: Agent,
    reader: Agent,
    slots: Medium,
    free_slots: Mutex<Vec<usize>>,
    /// Every byte of one version is the same.
    snapshot_card: Vec<u8>,
    space: MemorySpace,
    _client: Client,
}

fn snapshot_shape() -> ArrayShape {
    ArrayShape::new(ElementType::U8, &[SNAPSHOT_BYTES as i64])
}

impl Peers {
    pub fn new() -> Result<Peers> {
        let mut options = AgentOptions::default();
        // SAFETY: the path names NIXL.
        unsafe { options.set_library(NIXL.into()) };
        let (owner, reader) = (Agent::new(&options)?, Agent::new(&options)?);
        let client = try_client("cpu", &[])?;
        let space = client.devices()[0].default_memory().clone();
        let slots = RawBuffer::allocate(&space, SLOTS * SLOT_BYTES)?;
        let peers = Peers {
            // SAFETY: the test orders its work on these bytes.
            slots: reader.attach(&unsafe { owner.share(&slots) }?, PATIENCE)?.memory,
            free_slots: Mutex::new((0..SLOTS).collect()),
            snapshot_card: owner.share_arrays(&space, &[("w".into(), snapshot_shape())])?,
            owner,
            reader,
            space,
            _client: client,
        };
        peers.refresh(0, &[])?.wait().map(|()| peers)
    }

    fn refresh(&self, value: u8, after: &[Event]) -> Result<Event> {
        let raw = holding(&self.space, &vec![value; SNAPSHOT_BYTES])?;
        let views = [vec![View::new(&raw, &snapshot_shape())?]];
        // SAFETY: the test orders its work on these bytes.
        unsafe { self.owner.refresh(&self.snapshot_card, &views, after) }
    }
}

impl Worker<'_> {
    /// Writes to a slot of the peer from one memory space, and reads it back into another.
    pub fn pass_through_a_peer(&mut self) -> Result {
        let Some(peers) = &self.round.peers else { return Ok(()) };
        let size = self.any_size().min(SLOT_BYTES);
        let bytes = random_bytes(&mut self.rng, size);
        let [src, dst] = [(); 2].map(|()| RawBuffer::allocate(self.any_space(), size));
        let (src, dst) = (src?, dst?);
        let written = self.watch(ordered::write(&src, 0, bytes.clone(), &[self.gate()])?);
        let Some(slot) = peers.free_slots.lock().unwrap().pop() else { return Ok(()) };
        let (mut push, mut pull) = (Batch::new(), Batch::new());
        push.push(src.at(0), peers.slots.at(slot * SLOT_BYTES), size)?;
        pull.push(peers.slots.at(slot * SLOT_BYTES), dst.at(0), size)?;
        let pulled = ordered::submit(pull, &[ordered::submit(push, &[written])]);
        self.check_later(&pulled, move |result| {
            peers.free_slots.lock().unwrap().push(slot);
            result
        });
        self.expect_later(&dst, 0, bytes, &[pulled]).map(drop)
    }

    pub fn refresh_a_snapshot(&mut self) -> Result {
        let Some(peers) = &self.round.peers else { return Ok(()) };
        peers.refresh(self.rng.u8(..), &[self.gate()]).map(|refreshed| drop(self.watch(refreshed)))
    }

    /// It gets one whole version, however often other threads refresh.
    pub fn pull_a_snapshot(&mut self) -> Result {
        let Some(peers) = &self.round.peers else { return Ok(()) };
        let arrays = peers.reader.attach(&peers.snapshot_card, PATIENCE)?.arrays.unwrap();
        let raw = RawBuffer::allocate(self.any_space(), SNAPSHOT_BYTES)?;
        let mut copy = ViewCopy::new(&peers.space);
        copy.add(&[arrays.get("w").unwrap().view()?], &[View::new(&raw, &snapshot_shape())?])?;
        let pulled = self.watch(ordered::start(copy, &[]));
        let (round, read) = (self.round, raw.read_async(0, SNAPSHOT_BYTES, &[pulled])?);
        self.check_later(&read.event().clone(), move |_| {
            let found = read.wait(None)?;
            round.assert_same(found, &vec![found[0]; SNAPSHOT_BYTES]);
            round.world.tally.snapshots_pulled.fetch_add(1, Relaxed);
            Ok(())
        });
        Ok(())
    }
}
