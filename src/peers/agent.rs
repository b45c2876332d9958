//! An agent: what this process shares, and its links to those whose cards it has attached.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Weak};
use std::time::Duration;

use super::attach::{self, Patience, Remote};
use super::snapshot::{POLL, Snapshots};
use crate::backend::Place;
use crate::backend::peer::{
    Board, Engine, Lease, Link, Mark, Network, Reach, Region, Registration, ShareStamp, Target,
};
use crate::blocks::BlockPool;
use crate::buffer::RawBuffer;
use crate::error::{Result, ensure, error, ignore_panic};
use crate::event::Event;
use crate::formats::card::{Card, NOTE_BYTES, Owner};
use crate::memory::MemorySpace;
use crate::os::fork::{Origin, PerProcess};
use crate::os::sync::{Deadline, Mutex, rank};
use crate::os::{env, leak, lists, thread};
use crate::shape::ArrayShape;
use crate::transfer::View;

/// Links that nothing uses are kept for the next attach, up to this many in all.
const MOST_LINKS: usize = 16;
/// How long a closing agent waits for its peers to hear that it holds nothing.
const FAREWELL: Duration = Duration::from_millis(200);

/// The arguments of [`Agent::new`]. Start from the default.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct AgentOptions {
    /// The one interface to listen and connect on, such as `eth0` or `mlx5_0:1`. Any but the
    /// default, `lo`, needs `trusted_network`.
    pub interface: String,
    /// Turns on TCP and RDMA. Whoever can reach the interface can then read and write the whole
    /// process. Without it the agent opens no port, and reaches only this user's processes on this host.
    pub trusted_network: bool,
    /// Private, because loading a library runs its code.
    pub(crate) library: Option<PathBuf>,
    /// How long a peer may keep copies waiting before they fail, and how long an idle one keeps
    /// its version of our arrays. The default is a minute.
    pub timeout: Duration,
}

impl AgentOptions {
    /// Names NIXL's `libnixl_capi.so`, unless `RAWBUF_NIXL_LIBRARY` does. By default the loader looks for it.
    ///
    /// # Safety
    /// The file is that library. [`Agent::new`] loads it and runs its code.
    pub unsafe fn set_library(&mut self, path: PathBuf) {
        self.library = Some(path);
    }
}

impl Default for AgentOptions {
    fn default() -> AgentOptions {
        let timeout = Duration::from_secs(60);
        AgentOptions { interface: "lo".into(), trusted_network: false, library: None, timeout }
    }
}

/// This process's place among its peers. Dropping it closes it, and so does the process's exit.
pub struct Agent {
    state: Arc<OpenState>,
    owner: Owner,
    timeout: Duration,
    origin: Origin,
}

/// `None` once the agent is closed.
type OpenState = Mutex<Option<State>, { rank::WORK }>;

/// The agents to close as the process exits, while NIXL's static objects still exist.
static AGENTS: PerProcess<Mutex<Vec<Weak<OpenState>>>> = PerProcess::new();
static HAS_EXIT_HANDLER: AtomicBool = AtomicBool::new(false);
static IS_EXITING: AtomicBool = AtomicBool::new(false);

struct State {
    network: Network,
    /// It answers peers, and is declared first so that it ends before their memory does.
    engine: Engine,
    board: Board,
    /// A card that has no share yet.
    blank: Card,
    shares: HashMap<u64, Share>,
    links: HashMap<String, Arc<Link>>,
    /// Those that peers still know of, each with the event of its release.
    leases: Vec<(Weak<Lease>, Event)>,
}

struct Share {
    card: Vec<u8>,
    stamp: Arc<ShareStamp>,
    memory: RawBuffer,
    snapshots: Option<Arc<Snapshots>>,
    registrations: Vec<Registration>,
}

impl Agent {
    /// Starts to answer peers. Without NIXL, it fails with `UNAVAILABLE`.
    pub fn new(options: &AgentOptions) -> Result<Agent> {
        ensure!(!options.timeout.is_zero(), InvalidArgument, "the timeout cannot be 0");
        ensure!(!IS_EXITING.load(SeqCst), FailedPrecondition, "the process is exiting");
        let name = env::clean(&options.interface);
        ensure!(
            options.trusted_network || name == "lo",
            InvalidArgument,
            "on the interface {name:?}, whoever can reach the agent could read and write the whole process, with no authentication: if you trust that network, say so with trusted_network (in C, agent_create_trusted)"
        );
        let owner = this_process(options.trusted_network.then(|| name.to_owned()));
        let reach = owner.interface.clone().map_or(Reach::ThisUser, Reach::Network);
        let network = Network::new(reach.clone(), options.library.as_deref())?;
        let (board, mut engine) = (Board::new()?, Engine::serving(&network)?);
        tracing::info!("the agent {} has started, and reaches {reach:?}", engine.name);
        // SAFETY: `close` says how long the board is kept.
        let (region, description, _) = unsafe { engine.offer(board.bytes(), None) }?;
        let blank = Card {
            agent: engine.name.clone(),
            owner: owner.clone(),
            board: region,
            stamp: 0,
            id: 0,
            data: Region::default(),
            is_writable: false,
            pool: None,
            nixl: vec![engine.address()?, description],
            arrays: None,
        };
        let (shares, links, leases) = Default::default();
        let state = State { network, engine, board, blank, shares, links, leases };
        let state = Arc::new(Mutex::new(Some(state)));
        close_at_exit(&state);
        Ok(Agent { state, owner, timeout: options.timeout, origin: Origin::current() })
    }

    /// Gives a card, with which peers read the buffer and, if it is mutable, write it. Nothing orders
    /// their copies against ours. The agent keeps the buffer until it is unshared.
    ///
    /// # Safety
    /// While the buffer is shared, no copy of a peer [races](crate#data-races) with other work on it.
    pub unsafe fn share(&self, raw: &RawBuffer) -> Result<Vec<u8>> {
        raw.check_read(0, raw.len())?;
        ensure!(raw.address().is_some(), FailedPrecondition, "the buffer has no memory yet");
        // Peers that write a whole pool's slots mark them too.
        let pool = BlockPool::behind(raw);
        let pool = pool.filter(|(_, [slots, size])| slots * size == raw.len() && raw.is_mutable());
        let (raw, pool) = pool.as_ref().map_or((raw, None), |(memory, pool)| (memory, Some(*pool)));
        let is_same = |it: &&Share| {
            let key = |raw: &RawBuffer| (raw.address(), raw.len(), raw.is_mutable());
            key(&it.memory) == key(raw) && it.stamp.is_shared()
        };
        self.with_state(|state| match state.shares.values().find(is_same) {
            Some(share) => Ok(share.card.clone()),
            None => {
                let stamp = state.board.new_stamp()?;
                stamp.set(0, Mark::new(1, Mark::WHOLE));
                state.share(raw.clone(), Arc::new(stamp), None, pool)
            }
        })
    }

    /// Makes room for named arrays in `space`, which is in host memory, and gives a card with which
    /// peers read them. They wait for the first [`refresh`](Self::refresh).
    pub fn share_arrays(
        &self,
        space: &MemorySpace,
        arrays: &[(String, ArrayShape)],
    ) -> Result<Vec<u8>> {
        let stamp = Arc::new(self.with_state(|state| state.board.new_stamp())?);
        let snapshots = Arc::new(Snapshots::new(space, arrays, stamp.clone(), self.timeout)?);
        let memory = snapshots.first.clone().read_only();
        self.with_state(|state| state.share(memory, stamp, Some(snapshots.clone()), None))
    }

    /// Once `after` has succeeded, copies one sharded view into each array of a card of this agent, as
    /// the next version. If peers hold two versions, it first waits until one is dropped or idle.
    ///
    /// # Safety
    /// Nothing writes the sources until the event settles.
    pub unsafe fn refresh(
        &self,
        card: &[u8],
        sources: &[Vec<View>],
        after: &[Event],
    ) -> Result<Event> {
        let (snapshots, state) = (self.snapshots(card)?, self.state.clone());
        let id = snapshots.stamp.id;
        snapshots.refresh(sources, after, move |second| {
            let unshared = || error!(Cancelled, "the card has been unshared");
            let mut state = state.lock();
            let State { engine, shares, .. } = state.as_mut().ok_or_else(unshared)?;
            let offered = shares.get_mut(&id).ok_or_else(unshared)?.offer(engine, second)?;
            let note = serde_json::to_vec(&offered).expect("it has no map");
            ensure!(note.len() <= NOTE_BYTES, Internal, "NIXL's description is too long");
            Ok(note)
        })
    }

    /// Fails the card's refresh with `CANCELLED`, unless that has begun to copy.
    pub fn cancel_refresh(&self, card: &[u8]) -> Result {
        self.snapshots(card).map(|it| it.is_cancelled.store(true, SeqCst))
    }

    /// How many refreshes of a card of this agent have succeeded.
    pub fn version(&self, card: &[u8]) -> Result<u64> {
        self.snapshots(card).map(|it| it.version())
    }

    /// Refuses all later use of a card of this agent, and lets go of its memory once peers' copies in
    /// flight have ended. If one outlasts the timeout, the addresses stay until the agent is closed.
    pub fn unshare(&self, card: &[u8]) -> Result {
        let (stamp, snapshots) = self.find(card)?;
        stamp.withdraw();
        let (state, deadline) = (self.state.clone(), Deadline::after(Some(self.timeout)));
        let free = move || {
            let mut locked = state.lock();
            let Some(open) = locked.as_mut() else { return true };
            if stamp.is_being_copied() {
                return false;
            }
            let share = open.shares.remove(&stamp.id);
            share.iter().flat_map(|it| &it.registrations).for_each(|it| open.engine.withdraw(it));
            drop(locked);
            true
        };
        if free() {
            return Ok(());
        }
        snapshots.inspect(|it| it.clear());
        thread::spawn("rawbuf-unshare", move || {
            while !free() && !deadline.has_passed() {
                std::thread::sleep(10 * POLL);
            }
        })
    }

    /// Connects to a card's owner, and waits for a whole version, or until `timeout`.
    pub fn attach(&self, card: &[u8], timeout: Option<Duration>) -> Result<Remote> {
        Ok(self.attach_all(&[card], 0, timeout, None)?.remove(0))
    }

    /// Attaches the same version of each card: the newest, once that is later than `newer_than`. The
    /// wait ends with `CANCELLED` if `give_up` settles.
    pub fn attach_all(
        &self,
        cards: &[&[u8]],
        newer_than: u64,
        timeout: Option<Duration>,
        give_up: Option<&Event>,
    ) -> Result<Vec<Remote>> {
        let patience = Patience { deadline: Deadline::after(timeout), give_up };
        let cards = lists::collect(cards.iter().map(|it| Card::parse(it)))?;
        ensure!(
            cards.iter().all(|it| it.arrays.is_some()) || (cards.len(), newer_than) == (1, 0),
            InvalidArgument,
            "a buffer has no versions, so its card is attached alone, and without newer_than"
        );
        let peers = lists::collect(cards.into_iter().map(|card| {
            let lease = self.lease(&card, &patience).map_err(|it| it.context(&card.owner))?;
            Ok((card, lease))
        }))?;
        let (version, snapshots) = attach::agree(&peers, newer_than, &patience)?;
        lists::collect(peers.into_iter().zip(snapshots).map(|(peer, snapshot)| {
            let is_here = peer.0.owner == self.owner;
            attach::open(peer, (version, snapshot), is_here, &patience)
        }))
    }

    /// Stops answering, fails its copies in flight with `CANCELLED`, and lets go of what it shares.
    pub fn close(&self) {
        if !self.origin.is_inherited() {
            close(&self.state);
        }
    }

    fn lease(&self, card: &Card, patience: &Patience<'_>) -> Result<Arc<Lease>> {
        let (ours, theirs) = (&self.owner, &card.owner);
        check_reach(ours, theirs)?;
        let link = self.with_state(|state| state.link_to(card.agent.clone(), self.timeout))?;
        patience.wait(&link.learn(card.nixl.clone()))?;
        let is_visible = !ours.pid_namespace.is_empty()
            && (&ours.boot, &ours.pid_namespace) == (&theirs.boot, &theirs.pid_namespace);
        let process = if is_visible { ours.pid.into() } else { 0 };
        let target = Target { link, board: card.board, stamp: card.stamp, id: card.id, process };
        let lease = Arc::new(Lease::take(target, &|event| patience.wait(event))?);
        self.with_state(|state| {
            state.leases.retain(|(_, released)| !released.is_done());
            lists::push(&mut state.leases, (Arc::downgrade(&lease), lease.released.clone()))
        })?;
        Ok(lease)
    }

    fn find(&self, card: &[u8]) -> Result<(Arc<ShareStamp>, Option<Arc<Snapshots>>)> {
        let id = Card::parse(card)?.id;
        self.with_state(|state| match state.shares.get(&id) {
            Some(it) if it.stamp.is_shared() => Ok((it.stamp.clone(), it.snapshots.clone())),
            _ => Err(error!(InvalidArgument, "the card is another agent's, or has been unshared")),
        })
    }

    fn snapshots(&self, card: &[u8]) -> Result<Arc<Snapshots>> {
        self.find(card)?.1.ok_or_else(|| error!(InvalidArgument, "the card is not for arrays"))
    }

    fn with_state<T>(&self, work: impl FnOnce(&mut State) -> Result<T>) -> Result<T> {
        self.origin.check()?;
        let mut state = self.state.lock();
        work(state.as_mut().ok_or_else(|| error!(FailedPrecondition, "the agent is closed"))?)
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        self.close();
        if self.origin.is_inherited() {
            // Its sockets and threads are the parent's.
            std::mem::forget(self.state.clone());
        }
    }
}

/// Peers in shared memory reach ours only through our engine, so its end frees everything. One on
/// a network may be on this host and copy through the kernel, so what it is copying stays for good.
fn close(state: &OpenState) {
    let Some(State { engine, board, blank, mut shares, links, leases, .. }) = state.lock().take()
    else {
        return;
    };
    leases.iter().filter_map(|(lease, _)| lease.upgrade()).for_each(|lease| lease.release());
    drop(Event::join(leases.iter().map(|(_, released)| released)).wait_timeout(Some(FAREWELL)));
    let stopped = Vec::from_iter(links.values().map(|link| link.stop()));
    for share in shares.values_mut() {
        share.stamp.withdraw();
        share.registrations.clear();
    }
    drop(engine);
    if blank.owner.interface.is_some() {
        shares.into_values().filter(|it| it.stamp.is_being_copied()).for_each(leak::keep_for_ever);
        board.abandon();
    }
    stopped.iter().for_each(|ended| drop(ended.wait()));
}

/// Exit handlers run in reverse order, so this comes after NIXL has been loaded and started.
fn close_at_exit(state: &Arc<OpenState>) {
    extern "C" fn close_all() {
        IS_EXITING.store(true, SeqCst);
        let all = std::mem::take(&mut *AGENTS.get().lock());
        ignore_panic(|| all.iter().filter_map(Weak::upgrade).for_each(|it| close(&it)));
    }
    if !HAS_EXIT_HANDLER.swap(true, SeqCst) {
        // SAFETY: the function is ours, and the library is never unloaded.
        unsafe { libc::atexit(close_all) };
    }
    let mut all = AGENTS.get().lock();
    all.retain(|it| it.strong_count() > 0);
    all.push(Arc::downgrade(state));
}

impl Share {
    /// Lets peers reach memory that this share keeps, and gives what they need for that.
    fn offer(&mut self, engine: &mut Engine, memory: &RawBuffer) -> Result<(Region, Vec<u8>)> {
        let (address, len) = (memory.allocated_address(), memory.len());
        let gpu = if let Place::Device(ordinal) = address.place { Some(ordinal) } else { None };
        // SAFETY: `unshare` and `close` say how long the memory is kept.
        let (region, description, registered) =
            unsafe { engine.offer(address.value..address.value + len, gpu) }
                .map_err(|cause| cause.context(format_args!("cannot share {}", address.place)))?;
        self.registrations.push(registered);
        Ok((region, description))
    }
}

impl State {
    fn share(
        &mut self,
        memory: RawBuffer,
        stamp: Arc<ShareStamp>,
        snapshots: Option<Arc<Snapshots>>,
        pool: Option<[usize; 2]>,
    ) -> Result<Vec<u8>> {
        let mut card = Card {
            pool,
            stamp: stamp.index,
            id: stamp.id,
            is_writable: memory.is_mutable(),
            arrays: snapshots.as_ref().map(|it| it.arrays.clone()),
            ..self.blank.clone()
        };
        let mut share =
            Share { card: vec![], stamp, memory: memory.clone(), snapshots, registrations: vec![] };
        if !memory.is_empty() {
            let (region, description) = share.offer(&mut self.engine, &memory)?;
            card.data = region;
            card.nixl.push(description);
        }
        share.card = card.to_bytes();
        Ok(self.shares.entry(card.id).or_insert(share).card.clone())
    }

    fn link_to(&mut self, peer: String, patience: Duration) -> Result<Arc<Link>> {
        let has_room = self.links.len() < MOST_LINKS;
        self.links.retain(|_, link| !link.has_ended() && (has_room || Arc::strong_count(link) > 1));
        if let Some(link) = self.links.get(&peer) {
            return Ok(link.clone());
        }
        let link = Arc::new(Link::start(&self.network, &peer, patience)?);
        self.links.insert(peer, link.clone());
        Ok(link)
    }
}

fn this_process(interface: Option<String>) -> Owner {
    let read = |name| {
        let text = std::fs::read_to_string(format!("/proc/sys/kernel/{name}"));
        text.unwrap_or_default().trim().to_owned()
    };
    let pid_namespace = std::fs::read_link("/proc/self/ns/pid").unwrap_or_default();
    Owner {
        release: env!("CARGO_PKG_VERSION").into(),
        interface,
        host: read("hostname"),
        boot: read("random/boot_id"),
        // SAFETY: it has no precondition.
        user: unsafe { libc::geteuid() },
        pid: std::process::id(),
        pid_namespace: pid_namespace.display().to_string(),
    }
}

/// Says why two agents cannot meet, before anything connects.
fn check_reach(ours: &Owner, theirs: &Owner) -> Result {
    let is_loopback = |it: &Owner| it.interface.as_deref().is_none_or(|name| name == "lo");
    let cause = match (&ours.interface, &theirs.interface) {
        (None, Some(_)) => "its agent is on a network, so ours needs trusted_network too",
        (Some(_), None) => "its agent is for one user on one host, but ours has trusted_network",
        _ if ours.boot != theirs.boot && (is_loopback(ours) || is_loopback(theirs)) => {
            "it is on another host, so both agents need trusted_network and an interface other than lo"
        }
        (None, None) if ours.user != theirs.user => {
            "it belongs to another user, so both agents need trusted_network"
        }
        _ => return Ok(()),
    };
    Err(error!(FailedPrecondition, "{cause}"))
}
