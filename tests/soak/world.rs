//! What the threads share: for the whole run, and for one round.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use fastrand::Rng;
use rawbuf::{Buffer, Client, Code, Error, MemorySpace, Result};

use crate::common::{client_with, eventually};
use crate::peers::Peers;
use crate::raw_arrays::RawArray;
use crate::worker::Worker;

const POOL_CACHE_BYTES: usize = 8 << 20;
const RAW_ARRAYS: usize = 24;
/// Few, so that threads meet on them.
const TRACKED_BUFFERS: usize = 4;

/// The clients, which last, so that whatever they accumulate shows.
pub struct World {
    pub backend: &'static str,
    pub clients: [Client; 3],
    pub spaces: Vec<MemorySpace>,
    pub has_agents: bool,
    pub tally: Tally,
    /// Each callback, release function and allocation of ours holds a clone until it has ended.
    pub debts: Arc<()>,
}

#[derive(Debug, Default)]
pub struct Tally {
    pub operations: AtomicUsize,
    pub events: AtomicUsize,
    pub bytes_compared: AtomicUsize,
    pub broken_promises: AtomicUsize,
    pub failed_allocations: AtomicUsize,
    pub driver_faults: AtomicUsize,
    pub errors_from_the_driver: AtomicUsize,
    /// Calls on a buffer that another thread had just deleted, donated or referenced.
    pub lost_races: AtomicUsize,
    pub snapshots_pulled: AtomicUsize,
}

/// The numbers are CUDA's.
#[derive(Clone, Copy, PartialEq)]
pub enum DriverFault {
    /// One call runs out of memory.
    Passing = 2,
    /// An illegal address, after which every call fails.
    Lasting = 700,
}

type Errand = Box<dyn FnOnce() + Send>;

pub struct Round<'a> {
    pub world: &'a World,
    fault: Option<DriverFault>,
    pub raw_arrays: Vec<Mutex<Option<RawArray>>>,
    /// The lock covers only the swap of one buffer for another.
    pub tracked_buffers: Vec<Mutex<Option<Arc<Buffer>>>>,
    pub peers: Option<Peers>,
    errands: Mutex<VecDeque<Errand>>,
    seed: u64,
}

pub fn try_client(backend: &str, options: &[(&str, &str)]) -> Result<Client> {
    let cache = POOL_CACHE_BYTES.to_string();
    let common = [
        ("backend", backend),
        ("device_count", "2"),
        ("pool_cache_bytes", &cache),
        ("cuda_staging_bytes", "65536"),
        ("cuda_kernel_threshold", "64"),
    ];
    client_with(&[&common, options].concat())
}

impl World {
    pub fn new(backend: &'static str, has_agents: bool) -> World {
        let options: [&[_]; 3] = [
            &[],
            &[("memory_limit_bytes", "4194304"), ("max_inflight_computations", "2")],
            &[("allocator", "cuda_async"), ("redzone_bytes", "256")],
        ];
        let clients = options.map(|options| try_client(backend, options).unwrap());
        let spaces = clients.iter().flat_map(Client::spaces).cloned().collect();
        let (tally, debts) = Default::default();
        World { backend, clients, spaces, has_agents, tally, debts }
    }

    pub fn assert_all_given_back(&self) {
        let owed = || Arc::strong_count(&self.debts) - 1;
        assert!(eventually(|| owed() == 0), "{} callbacks or releases are owed", owed());
        for space in &self.spaces {
            let is_idle = || {
                let stats = space.stats();
                let pool = stats.pool.unwrap_or_default();
                stats.bytes_in_use == 0
                    && pool.free_bytes == pool.reserved_bytes
                    && pool.reserved_bytes <= POOL_CACHE_BYTES
            };
            assert!(eventually(is_idle), "{space} keeps memory: {:?}", space.stats());
        }
    }
}

impl Tally {
    /// A soak in which nothing fails, or everything, proves nothing.
    pub fn assert_all_happened(&self, has_driver: bool, has_agents: bool) {
        let Tally { bytes_compared, broken_promises, failed_allocations, lost_races, .. } = self;
        let counts = [bytes_compared, broken_promises, failed_allocations, lost_races];
        assert!(counts.iter().all(|count| count.load(Relaxed) > 0), "{self:?}");
        assert_eq!(self.errors_from_the_driver.load(Relaxed) > 0, has_driver, "{self:?}");
        assert_eq!(self.snapshots_pulled.load(Relaxed) > 0, has_agents, "{self:?}");
    }
}

impl<'a> Round<'a> {
    pub fn new(world: &'a World, fault: Option<DriverFault>, rng: &mut Rng) -> Round<'a> {
        Round {
            world,
            fault,
            raw_arrays: (0..RAW_ARRAYS).map(|_| Mutex::default()).collect(),
            tracked_buffers: (0..TRACKED_BUFFERS).map(|_| Mutex::default()).collect(),
            peers: world.has_agents.then(|| Peers::new().unwrap()),
            errands: Mutex::default(),
            seed: rng.u64(..),
        }
    }

    /// Leaves `errand` to whichever thread comes next. It must not wait for another errand.
    pub fn later(&self, errand: impl FnOnce() + Send + 'static) {
        self.errands.lock().unwrap().push_back(Box::new(errand));
    }

    /// Gives whether there was one.
    pub fn run_errand(&self) -> bool {
        let errand = self.errands.lock().unwrap().pop_front();
        errand.map(|errand| errand()).is_some()
    }

    /// Panics unless the error is one that this round brings about on purpose.
    pub fn excuse(&self, error: &Error) {
        let (tally, says) = (&self.world.tally, |text| error.message().contains(text));
        let count = match (error.code(), self.fault) {
            (_, Some(DriverFault::Passing)) if says("CUDA_ERROR_OUT_OF_MEMORY") => {
                &tally.errors_from_the_driver
            }
            (_, Some(DriverFault::Lasting)) if says("CUDA_ERROR_ILLEGAL_ADDRESS") => {
                &tally.errors_from_the_driver
            }
            (Code::ResourceExhausted, _) if says("pass the limit") || says("planted") => {
                &tally.failed_allocations
            }
            (Code::InvalidArgument, _) if says("deleted or donated") || says("external ref") => {
                &tally.lost_races
            }
            (Code::FailedPrecondition, _) if says("last refresh") => &tally.lost_races,
            _ => panic!("nothing explains {error}"),
        };
        count.fetch_add(1, Relaxed);
    }

    /// Compares all that is left with its model, and drops it.
    pub fn finish(self) {
        while self.run_errand() {}
        let mut worker = Worker::new(&self, Rng::with_seed(self.seed));
        for slot in &self.raw_arrays {
            let array = slot.lock().unwrap().take();
            worker.compare_and_drop(array).unwrap_or_else(|error| self.excuse(&error));
        }
        worker.run(0);
    }
}
