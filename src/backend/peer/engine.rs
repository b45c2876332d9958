//! One NIXL agent with its UCX back end, behind calls that free what they make.

use std::cell::{Cell, OnceCell};
use std::ffi::{CStr, CString, c_int};
use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::mem::ManuallyDrop;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::ptr::{self, null_mut};
use std::sync::mpsc;

use serde::{Deserialize, Serialize};

use super::confine::{self, Closing};
use super::queue::{PeerQueue, Queue};
use super::{replies, sockets};
use crate::backend::carrier::{Flow, Span};
use crate::error::{Result, ensure, error};
use crate::os::fork::PerProcess;
use crate::os::sync::{Mutex, rank};
use crate::os::{library, thread};
use crate::sys::nixl::{self, Api, Config, Handle};

const INSTALL: &str = "pip install --no-deps nixl-cu12==1.5.2";
/// How long NIXL's thread sleeps when nothing arrives. Without it, that thread spins.
const IDLE_SLEEP_US: u64 = 100_000;
/// UCX takes these as it is loaded.
const SIGNALS: [c_int; 5] = [libc::SIGHUP, libc::SIGILL, libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE];

/// With these, NIXL connects to a store or listens on a port of its own, and cannot be told not to.
const REFUSED: [&str; 3] =
    ["NIXL_ETCD_ENDPOINTS", "NIXL_TCPSTORE_ENDPOINT", "NIXL_TELEMETRY_EXPORTER"];
/// With these, it leaves files that others may read, or loads a UCX that we have not checked.
const REFUSED_FOR_ONE_USER: [&str; 2] = ["NIXL_TELEMETRY_DIR", "NIXL_PLUGIN_DIR"];

/// Held while an engine starts, so that none saves the handlers that another has yet to undo.
static STARTING: PerProcess<Mutex<(), { rank::DRIVER }>> = PerProcess::new();

/// Calls NIXL inside the caller's `unsafe` block, and gives any status that is no failure.
macro_rules! nixl {
    ($api:expr, $name:ident($($argument:expr),*)) => {
        match ($api.$name)($($argument),*) {
            status @ 0.. => Ok(status),
            status => Err(error!(Unavailable, "NIXL's {} gave {status}", stringify!($name))),
        }
    };
}

/// Like `nixl!`, for a call whose last argument, left out here, takes a handle that `$destroy` frees.
macro_rules! owned {
    ($api:expr, $create:ident($($argument:expr),*), $destroy:ident) => {{
        let mut handle = null_mut();
        nixl!($api, $create($($argument,)* &mut handle)).map(|_| Owned(handle, $api.$destroy))
    }};
}

/// Whom an engine can reach, and who can reach it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reach {
    /// Processes of the same user on this host, over shared memory.
    ThisUser,
    /// Anyone on the network of this interface.
    Network(String),
}

/// The library, and the reach of its engines.
#[derive(Clone)]
pub struct Network {
    api: Api,
    reach: Reach,
}

/// Memory that an engine has registered.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Region {
    pub address: usize,
    pub len: usize,
    /// NIXL's device number. For host memory it is new for each region, so that none overlap.
    pub key: u64,
    pub is_on_gpu: bool,
}

/// Once it is dropped, it touches no memory, and answers no peer.
pub struct Engine {
    api: Api,
    agent: ManuallyDrop<Owned>,
    pub name: String,
    keys: u64,
    /// Only an engine for one user has these. They must end after the agent.
    queue: Option<Queue>,
    peer: OnceCell<PeerQueue>,
    closing: Option<Closing>,
    /// Its drop ends the thread that keeps the queue moving.
    keeper: Option<mpsc::Sender<()>>,
}

/// A list of registered ranges.
pub struct Registration(Owned);

/// A transfer that has been posted, and the local memory that it has registered.
pub struct Request {
    handle: Cell<Handle>,
    local: Registration,
}

struct Owned(Handle, unsafe extern "C" fn(Handle) -> c_int);

// SAFETY: NIXL's objects belong to no thread.
unsafe impl Send for Owned {}

impl Drop for Owned {
    fn drop(&mut self) {
        // SAFETY: `owned!` paired the handle with the function that frees it.
        unsafe { self.1(self.0) };
    }
}

fn check_room() -> Result {
    /// An engine opens about ten, and UCX may abort if it cannot.
    const SPARE_DESCRIPTORS: usize = 32;
    let spare: io::Result<Vec<_>> = (0..SPARE_DESCRIPTORS).map(|_| File::open("/")).collect();
    let short = |cause| {
        error!(ResourceExhausted, "it needs {SPARE_DESCRIPTORS} free file descriptors: {cause}")
    };
    spare.map(drop).map_err(short)
}

impl Network {
    /// Opens the library. It starts nothing.
    pub fn new(reach: Reach, library: Option<&Path>) -> Result<Network> {
        if let Reach::Network(interface) = &reach {
            check_interface(interface)?;
        }
        check_settings(&reach)?;
        let path = library::named_by("RAWBUF_NIXL_LIBRARY")
            .or(library.map(Path::to_owned))
            .unwrap_or_else(|| PathBuf::from("libnixl_capi.so"));
        check_no_clash(&path)?;
        let missing = |cause| error!(Unavailable, "an agent needs NIXL ({cause}); run `{INSTALL}`");
        let lacks = |name| missing(format!("{} lacks {name}", path.display()));
        // SAFETY: the path names NIXL's library, which is never unloaded.
        let api = unsafe { Api::load(&library::open(&path).map_err(missing)?).map_err(lacks)? };
        Ok(Network { api, reach })
    }
}

/// UCX only warns of a name that it does not know, and prefers its variable to what it is told.
fn check_interface(interface: &str) -> Result {
    let rdma_device = interface.split_once(':').map(|(device, _)| ("infiniband", device));
    let (class, name) = rdma_device.unwrap_or(("net", interface));
    let is_plain = !name.is_empty() && !name.starts_with('.') && !interface.contains(['/', ',']);
    ensure!(
        is_plain && Path::new("/sys/class").join(class).join(name).exists(),
        InvalidArgument,
        "there is no interface {interface:?}: give one name, such as lo, eth0 or mlx5_0:1"
    );
    match std::env::var_os("UCX_NET_DEVICES") {
        Some(other) if other != interface => Err(error!(
            FailedPrecondition,
            "UCX_NET_DEVICES={other:?} would override the interface {interface}: unset it"
        )),
        _ => Ok(()),
    }
}

/// NIXL takes each setting from the environment, or else from the first of three files.
fn check_settings(reach: &Reach) -> Result {
    let in_home = std::env::var_os("HOME").map(|it| Path::new(&it).join(".nixl.cfg"));
    let named = std::env::var_os("NIXL_CONFIG_FILE").map(PathBuf::from);
    let file = named.or(in_home.filter(|it| it.exists())).unwrap_or_else(|| "/etc/nixl.cfg".into());
    let text = std::fs::read_to_string(&file).unwrap_or_default();
    let more = REFUSED_FOR_ONE_USER.iter().filter(|_| *reach == Reach::ThisUser);
    for name in REFUSED.iter().chain(more) {
        let why = "would make NIXL reach beyond what this agent is for";
        ensure!(std::env::var_os(name).is_none(), FailedPrecondition, "{name} {why}: unset it");
        let sets_it =
            |line: &str| line.split(['=', '#']).next().is_some_and(|it| it.contains(name));
        ensure!(
            !text.lines().any(sets_it),
            FailedPrecondition,
            "{name} in {} {why}: name a file without it in NIXL_CONFIG_FILE",
            file.display()
        );
    }
    Ok(())
}

/// The wheel's protobuf has symbols that are unique in a process, and crashes as it loads beside another.
fn check_no_clash(library: &Path) -> Result {
    match library::mapped_files().iter().find(|(_, path)| path.contains("/libprotobuf.so")) {
        Some((_, other)) if library.to_string_lossy().contains(".mesonpy.libs/") => Err(error!(
            Unavailable,
            "NIXL's wheel would crash beside {other}, which this process has loaded: give the path of a NIXL that was built with it"
        )),
        _ => Ok(()),
    }
}

/// A number that is not 0, and that no other process or call has.
pub fn unique() -> u64 {
    RandomState::new().hash_one((std::process::id(), std::time::Instant::now())).max(1)
}

impl Engine {
    /// Starts to listen, with a thread that answers peers.
    pub fn serving(network: &Network) -> Result<Engine> {
        let (network, (started, engine)) = (network.clone(), mpsc::channel());
        let name = match network.reach {
            Reach::ThisUser => confine::LOCAL_THREAD_NAME,
            Reach::Network(_) => sockets::THREAD_NAME,
        };
        thread::spawn(name, move || {
            let mut keeper = None;
            let engine = Engine::start(&network, true).and_then(|mut engine| {
                let (running, stop) = mpsc::channel();
                keeper = engine.queue.as_ref().map(|it| it.keeper(stop)).transpose()?;
                engine.keeper = keeper.is_some().then_some(running);
                Ok(engine)
            });
            drop(started.send(engine));
            keeper.into_iter().for_each(|keep| keep());
        })?;
        engine.recv().unwrap_or_else(|_| Err(error!(Internal, "the start of an agent panicked")))
    }

    /// Unless it `serves`, it moves bytes only while it is polled. NIXL's threads take the signal
    /// mask of this one, which must be ours.
    pub(super) fn start(network: &Network, serves: bool) -> Result<Engine> {
        let (api, name) = (network.api, format!("rawbuf-{:016x}", unique()));
        let config = Config {
            has_progress_thread: serves,
            sync: nixl::SYNC_STRICT,
            workers: 1,
            progress_delay_us: IDLE_SLEEP_US,
            ..Default::default()
        };
        let c_name = c_text(&name)?;
        // SAFETY: every pointer is to a live value of the type that the function takes.
        let start = || unsafe {
            check_settings(&network.reach)?;
            check_room()?;
            let agent =
                owned!(api, create_configured_agent(c_name.as_ptr(), &config), destroy_agent)?;
            // This loads UCX, which has yet to open a socket.
            let (ucx, mut kinds) = (c"UCX".as_ptr(), null_mut());
            let params = owned!(api, get_plugin_params(agent.0, ucx, &mut kinds), destroy_params)?;
            (api.destroy_mem_list)(kinds);
            replies::mend()?;
            // This frees only the handle: the back end is the agent's.
            let add_backend =
                || owned!(api, create_backend(agent.0, ucx, params.0), destroy_backend).map(drop);
            let queue = match &network.reach {
                Reach::ThisUser => Some(confine::confine(add_backend)?),
                Reach::Network(interface) => {
                    sockets::mend()?;
                    let devices = c_text(&format!("NET_DEVICES={interface}"))?;
                    nixl!(api, params_add(params.0, c"engine_config".as_ptr(), devices.as_ptr()))?;
                    add_backend().map(|()| None)?
                }
            };
            Ok((agent, queue))
        };
        let _alone = STARTING.get().lock();
        let started: Result<_> = library::keeping_handlers(SIGNALS, start);
        let place = match &network.reach {
            Reach::ThisUser => "shared memory, for which /dev/shm needs 16 MiB free",
            Reach::Network(interface) => interface,
        };
        let (agent, queue) =
            started.map_err(|it| it.context(format_args!("cannot start an agent on {place}")))?;
        Ok(Engine {
            api,
            agent: ManuallyDrop::new(agent),
            name,
            keys: 0,
            queue,
            peer: OnceCell::new(),
            closing: None,
            keeper: None,
        })
    }

    /// What a peer needs to connect.
    pub fn address(&self) -> Result<Vec<u8>> {
        self.describe(&self.list(false, 0, &[])?)
    }

    /// Registers memory until it is withdrawn or the engine ends, and gives what a peer needs to reach it.
    ///
    /// # Safety
    /// The memory stays valid for as long as peers can reach it.
    pub unsafe fn offer(
        &mut self,
        bytes: Range<usize>,
        gpu: Option<u32>,
    ) -> Result<(Region, Vec<u8>, Registration)> {
        let key = gpu.map_or_else(|| self.next_key(), u64::from);
        let region =
            Region { address: bytes.start, len: bytes.len(), key, is_on_gpu: gpu.is_some() };
        let registered = self.register(region.is_on_gpu, key, &[bytes])?;
        Ok((region, self.describe(&registered)?, registered))
    }

    /// Unpins the memory. It does not stop a peer that knows the address.
    pub fn withdraw(&self, registered: &Registration) {
        // SAFETY: the handles are live.
        unsafe { (self.api.deregister_mem)(self.agent.0, registered.0.0, null_mut()) };
    }

    /// Takes in what a peer's [`address`](Self::address) or [`offer`](Self::offer) gave.
    pub fn learn(&self, mut description: &[u8]) -> Result {
        if let Some(queue) = &self.queue {
            let mut parts = description.splitn(2, |&it| it == b'\n');
            let peer = queue.attach(parts.next().unwrap_or_default())?;
            self.peer.get_or_init(|| peer);
            description = parts.next().unwrap_or_default();
        }
        let (bytes, mut name) = (description.as_ptr().cast(), null_mut());
        // SAFETY: the bytes are live, and the name comes from `malloc`.
        self.sending(|| unsafe {
            nixl!(self.api, load_remote_md(self.agent.0, bytes, description.len(), &mut name))?;
            libc::free(name.cast());
            Ok(())
        })
    }

    /// Prepares to move spans, whose offsets count in `far`. `local` covers their host memory.
    pub fn prepare(
        &mut self,
        (peer, far): (&CStr, Region),
        flow: Flow,
        spans: &[Span],
        local: &[Range<usize>],
    ) -> Result<Request> {
        let (api, key) = (self.api, self.next_key());
        let side = |is_on_gpu, key, address: &dyn Fn(&Span) -> usize| -> Result<Owned> {
            // SAFETY: the calls only fill a list.
            unsafe {
                let list =
                    owned!(api, create_xfer_dlist(memory_type(is_on_gpu)), destroy_xfer_dlist)?;
                for span in spans {
                    nixl!(api, xfer_dlist_add_desc(list.0, address(span), span.len, key))?;
                }
                Ok(list)
            }
        };
        let ours = side(false, key, &|span| span.host)?;
        let theirs = side(far.is_on_gpu, far.key, &|span| far.address + span.offset)?;
        let (local, mut handle) = (self.register(false, key, local)?, null_mut());
        let (agent, peer) = (self.agent.0, peer.as_ptr());
        let verb = if flow == Flow::Read { nixl::READ } else { nixl::WRITE };
        // SAFETY: the handles are live, and nothing moves yet.
        unsafe {
            nixl!(
                api,
                create_xfer_req(agent, verb, ours.0, theirs.0, peer, &mut handle, null_mut())
            )?
        };
        Ok(Request { handle: Cell::new(handle), local })
    }

    /// Starts a request. Where the kernel copies between processes, that does all of it.
    ///
    /// # Safety
    /// Its host memory stays valid until it [has ended](Self::has_ended), or the engine is dropped.
    pub unsafe fn post(&self, request: &Request) -> Result {
        self.check_peer()?;
        let (agent, handle) = (self.agent.0, request.handle.get());
        // SAFETY: as the caller promised.
        self.sending(|| unsafe { nixl!(self.api, post_xfer_req(agent, handle, null_mut())) })
            .map(drop)
    }

    /// Drives a request on. After an error, only dropping the engine is sure to stop it.
    pub fn has_ended(&self, request: &Request) -> Result<bool> {
        let (agent, handle) = (self.agent.0, request.handle.get());
        // SAFETY: the handles are live.
        match self.sending(|| unsafe { nixl!(self.api, get_xfer_status(agent, handle)) })? {
            nixl::IN_PROGRESS => self.check_peer().map(|()| false),
            _ => Ok(true),
        }
    }

    /// Frees a request that has ended.
    pub fn release(&self, request: Request) {
        self.abandon(&request);
        self.withdraw(&request.local);
    }

    /// Frees a request's handle, which does not stop it.
    pub fn abandon(&self, request: &Request) {
        let handle = request.handle.replace(null_mut());
        // SAFETY: the handle is live or null, which NIXL refuses, and is not used again.
        self.sending(|| unsafe {
            (self.api.release_xfer_req)(self.agent.0, handle);
            (self.api.destroy_xfer_req)(handle);
        })
    }

    fn check_peer(&self) -> Result {
        self.peer.get().map_or(Ok(()), PeerQueue::check)
    }

    fn sending<T>(&self, call: impl FnOnce() -> T) -> T {
        let _held = self.peer.get().map(PeerQueue::lock);
        call()
    }

    fn next_key(&mut self) -> u64 {
        self.keys += 1;
        self.keys
    }

    fn list(&self, is_on_gpu: bool, key: u64, ranges: &[Range<usize>]) -> Result<Registration> {
        let api = &self.api;
        // SAFETY: the calls only fill a list.
        unsafe {
            let list = owned!(api, create_reg_dlist(memory_type(is_on_gpu)), destroy_reg_dlist)?;
            for it in ranges {
                nixl!(api, reg_dlist_add_desc(list.0, it.start, it.len(), key, ptr::null(), 0))?;
            }
            Ok(Registration(list))
        }
    }

    fn register(&self, is_on_gpu: bool, key: u64, ranges: &[Range<usize>]) -> Result<Registration> {
        let list = self.list(is_on_gpu, key, ranges)?;
        // SAFETY: the handles are live, and registering changes no byte.
        unsafe { nixl!(self.api, register_mem(self.agent.0, list.0.0, null_mut())) }.map(|_| list)
    }

    fn describe(&self, list: &Registration) -> Result<Vec<u8>> {
        let (api, agent, mut bytes, mut len) = (&self.api, self.agent.0, null_mut(), 0);
        // SAFETY: the handles are live, and on success `bytes` has `len` bytes from `malloc`.
        unsafe {
            nixl!(api, get_local_partial_md(agent, list.0.0, &mut bytes, &mut len, null_mut()))?;
            let mut description = self.queue.as_ref().map(Queue::label).unwrap_or_default();
            description.extend(std::slice::from_raw_parts(bytes.cast::<u8>(), len));
            libc::free(bytes);
            Ok(description)
        }
    }
}

impl Drop for Engine {
    /// The agent may send as it ends, so the lock lasts until `peer` is closed.
    fn drop(&mut self) {
        self.closing = self.keeper.is_some().then(Closing::begin);
        std::mem::forget(self.peer.get().map(PeerQueue::lock));
        replies::IS_ENDING.set(true);
        // SAFETY: the agent is not used again.
        unsafe { ManuallyDrop::drop(&mut self.agent) };
        replies::IS_ENDING.set(false);
    }
}

fn memory_type(is_on_gpu: bool) -> c_int {
    if is_on_gpu { nixl::VRAM } else { nixl::DRAM }
}

pub fn c_text(text: &str) -> Result<CString> {
    CString::new(text).map_err(|_| error!(InvalidArgument, "{text:?} holds a NUL"))
}
