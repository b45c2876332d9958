//! Drives seeded random operations against a model of plain byte arrays.
//!
//! Operations form one chain of events that starts at an unset promise, so they really queue, and
//! handles are dropped, deleted and donated under them. The model runs each at once.

use std::ops::Range;

use fastrand::Rng;
use rawbuf::internals::event::Promise;
use rawbuf::{Batch, Buffer, Client, Code, Error, Event, MemorySpace, RawBuffer};

use crate::common::{
    assert_fails, client, contents, eventually, ordered, random_bytes, upload_bytes, wait,
};

const SEEDS: u64 = 60;
const STEPS: usize = 300;

/// Bytes of one of the model's arrays.
#[derive(Clone)]
struct View {
    array: usize,
    range: Range<usize>,
}

struct Machine {
    rng: Rng,
    spaces: Vec<MemorySpace>,
    arrays: Vec<Vec<u8>>,
    /// Each buffer, and its array unless it is deleted or donated.
    buffers: Vec<(Buffer, Option<usize>)>,
    raws: Vec<(RawBuffer, View)>,
    /// Holds up the chain, whose end is `last`.
    gate: Promise,
    last: Event,
    /// Work that was put behind a failure, and must have moved nothing.
    doomed: Vec<Event>,
}

impl Machine {
    fn new(client: &Client, seed: u64) -> Machine {
        let (spaces, gate) = (client.spaces().cloned().collect(), Promise::new());
        let (rng, last) = (Rng::with_seed(seed), gate.event());
        let (arrays, buffers, raws, doomed) = Default::default();
        let mut machine = Machine { rng, spaces, arrays, buffers, raws, gate, last, doomed };
        machine.upload();
        machine.alias(0);
        machine
    }

    fn step(&mut self) {
        let buffer = self.rng.usize(..self.buffers.len());
        match self.rng.u8(..24) {
            0 | 1 => self.upload(),
            2..=4 => self.alias(buffer),
            5 | 6 => self.slice(),
            7..=9 => self.write(),
            10..=13 => self.copy(),
            14 | 15 => self.batch(),
            16 => self.fill(),
            17 => self.delete(buffer),
            18 => self.donate(buffer),
            19 => self.fail(),
            20 => self.refuse(),
            21 | 22 if self.raws.len() > 1 => {
                drop(self.raws.swap_remove(self.rng.usize(..self.raws.len())))
            }
            _ => self.settle_and_compare(),
        }
    }

    fn upload(&mut self) {
        // A few are large enough for the work runner.
        let limit = if self.rng.u8(..25) == 0 { 3 << 20 } else { 300 };
        let len = self.rng.usize(..limit);
        let bytes = random_bytes(&mut self.rng, len);
        let buffer = upload_bytes(self.rng.choice(&self.spaces).unwrap(), bytes.clone()).unwrap();
        self.last = Event::join([&self.last, &buffer.ready_event()]);
        self.buffers.push((buffer, Some(self.arrays.len())));
        self.arrays.push(bytes);
    }

    fn alias(&mut self, index: usize) {
        match (self.buffers[index].0.raw_alias(&[]), self.buffers[index].1) {
            (raw, Some(array)) => {
                self.raws.push((raw.unwrap(), View { array, range: 0..self.arrays[array].len() }))
            }
            (refused, None) => assert_fails(refused, Code::InvalidArgument, "deleted or donated"),
        }
    }

    fn slice(&mut self) {
        let (raw, offset, view) = self.pick(usize::MAX);
        self.raws.push((raw.slice(offset, view.range.len()).unwrap(), view));
    }

    fn write(&mut self) {
        let (raw, offset, view) = self.pick(usize::MAX);
        let bytes = random_bytes(&mut self.rng, view.range.len());
        self.arrays[view.array][view.range].copy_from_slice(&bytes);
        self.last = ordered::write(&raw, offset, bytes, &self.after()).unwrap();
    }

    fn fill(&mut self) {
        let ((raw, offset, view), byte) = (self.pick(usize::MAX), self.rng.u8(..));
        self.last = ordered::fill(&raw, offset, view.range.len(), &[byte], &self.after()).unwrap();
        self.arrays[view.array][view.range].fill(byte);
    }

    fn copy(&mut self) {
        let [(src, from, read), (dst, to, written)] = self.pick_pair();
        self.last = ordered::copy(&src, from, &dst, to, read.range.len(), &self.after()).unwrap();
        self.model_copy(read, written);
    }

    fn batch(&mut self) {
        let clash = |a: &View, b: &View| {
            a.array == b.array && a.range.start < b.range.end && b.range.start < a.range.end
        };
        let (mut batch, mut entries) = (Batch::new(), Vec::<(View, View)>::new());
        for _ in 0..self.rng.usize(..20) {
            let [(src, from, read), (dst, to, written)] = self.pick_pair();
            // Entries that touch each other's writes have no defined result.
            let clashes =
                |(r, w): &(View, View)| clash(w, &read) || clash(w, &written) || clash(r, &written);
            if !entries.iter().any(clashes) {
                batch.push(src.at(from), dst.at(to), read.range.len()).unwrap();
                entries.push((read, written));
            }
        }
        self.last = ordered::submit(batch, &self.after());
        entries.into_iter().for_each(|(read, written)| self.model_copy(read, written));
    }

    fn delete(&mut self, index: usize) {
        self.buffers[index].0.delete();
        self.buffers[index].1 = None;
    }

    fn donate(&mut self, index: usize) {
        match (self.buffers[index].0.donate_after(&self.last), self.buffers[index].1.take()) {
            (heir, Some(array)) => self.buffers.push((heir.unwrap(), Some(array))),
            (refused, None) => assert_fails(refused, Code::InvalidArgument, "deleted or donated"),
        }
    }

    fn fail(&mut self) {
        let [(src, from, read), (dst, to, _)] = self.pick_pair();
        let promise = Promise::new();
        let after = [self.last.clone(), promise.event()];
        self.doomed.push(ordered::copy(&src, from, &dst, to, read.range.len(), &after).unwrap());
        promise.set(Err(Error::new(Code::DataLoss, "planted")));
    }

    fn refuse(&mut self) {
        let (raw, offset, _) = self.pick(usize::MAX);
        let one_too_many = vec![0; raw.len() - offset + 1];
        let refused = ordered::write(&raw, offset, one_too_many, &[]);
        assert_fails(refused, Code::InvalidArgument, "invalid offset");
    }

    fn settle_and_compare(&mut self) {
        std::mem::take(&mut self.gate).set(Ok(()));
        wait(&self.last).unwrap();
        for event in self.doomed.drain(..) {
            assert_fails(wait(&event), Code::DataLoss, "planted");
        }
        for (raw, view) in &self.raws {
            let expected = &self.arrays[view.array][view.range.clone()];
            assert!(contents(raw) == expected, "{raw:?} differs");
        }
        for (buffer, array) in &self.buffers {
            assert_eq!(buffer.is_deleted(), array.is_none());
            if let Some(array) = *array {
                let found = buffer.download().unwrap();
                assert!(found.arrays()[0] == self.arrays[array], "{buffer:?} differs");
            }
        }
        self.last = self.gate.event();
    }

    fn after(&self) -> [Event; 1] {
        [self.last.clone()]
    }

    fn model_copy(&mut self, read: View, written: View) {
        let bytes = self.arrays[read.array][read.range].to_vec();
        self.arrays[written.array][written.range].copy_from_slice(&bytes);
    }

    /// A raw buffer, an offset in it, and the model's view of at most `longest` bytes from there.
    fn pick(&mut self, longest: usize) -> (RawBuffer, usize, View) {
        let (raw, view) = self.rng.choice(&self.raws).unwrap().clone();
        let len = self.rng.usize(..=raw.len().min(longest));
        let offset = self.rng.usize(..=raw.len() - len);
        let start = view.range.start + offset;
        (raw, offset, View { array: view.array, range: start..start + len })
    }

    /// Two ranges of one length, which may overlap.
    fn pick_pair(&mut self) -> [(RawBuffer, usize, View); 2] {
        let mut src = self.pick(usize::MAX);
        let dst = self.pick(src.2.range.len());
        src.2.range.end = src.2.range.start + dst.2.range.len();
        [src, dst]
    }
}

#[test]
fn operations_match_a_model_of_byte_arrays() {
    let (client, _) = client();
    for seed in 0..SEEDS {
        println!("seed {seed}");
        let mut machine = Machine::new(&client, seed);
        (0..STEPS).for_each(|_| machine.step());
        machine.settle_and_compare();
    }
    for space in client.spaces() {
        assert!(space.stats().allocation_count > 0);
        let is_empty = || space.stats().bytes_in_use == 0;
        assert!(eventually(is_empty), "{space} leaked: {:?}", space.stats());
    }
}
