//! The thread that moves bytes to and from one peer.
//!
//! NIXL cannot cancel a request, but destroying its agent stops them all. So each peer has an engine
//! of its own, and after any failure that engine ends before a waiter is told.

use std::collections::VecDeque;
use std::ffi::CString;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use super::engine::{Engine, Network, Region, Request, c_text};
use crate::backend::carrier::{Flow, Span};
use crate::backend::window::joined;
use crate::error::{Error, Result, catch_panic, error};
use crate::event::{Event, Promise, callbacks};
use crate::os::sync::OnceLock;
use crate::os::thread;

/// How many parts are with NIXL at once.
const WINDOW: usize = 4;
/// NIXL moves bytes only while it is polled, so polling pauses only after this long with no part ended.
const SPIN: Duration = Duration::from_millis(5);
/// After that, each pause is this fraction of the time so far.
const PAUSE_DIVISOR: u32 = 64;
const LONGEST_PAUSE: Duration = Duration::from_millis(2);
/// How long a peer may be silent once a copy from it has been cancelled.
const HURRIED_PATIENCE: Duration = Duration::from_millis(400);
/// Memory between two spans that are less than this apart is mapped too.
const PAGE: usize = 4096;

pub struct Link {
    orders: Sender<(Order, Promise)>,
    /// Why the link has ended. It is set before the receiver of orders is dropped.
    failure: Arc<OnceLock<Error>>,
    /// Settles once the engine has ended.
    ended: Event,
}

enum Order {
    Learn(Vec<Vec<u8>>),
    Move(Movement),
    Hurry,
    Stop,
}

/// One part of a copy: spans whose offsets count in `far`.
pub struct Movement {
    pub far: Region,
    pub flow: Flow,
    pub spans: Vec<Span>,
    pub in_one_allocation: bool,
}

/// Words that a link moves. Clones share them.
#[derive(Clone)]
pub struct Words<const N: usize>(Arc<[AtomicU64; N]>);

impl<const N: usize> Words<N> {
    pub fn new(values: [u64; N]) -> Self {
        Words(Arc::new(values.map(AtomicU64::new)))
    }

    pub fn get(&self) -> [u64; N] {
        self.0.each_ref().map(|it| it.load(SeqCst))
    }
}

impl Link {
    /// The link ends if the peer lets `patience` pass with no part ended.
    pub fn start(network: &Network, peer: &str, patience: Duration) -> Result<Link> {
        let ((orders, incoming), ended) = (mpsc::channel(), Promise::internal());
        let link = Link { orders, failure: Arc::new(OnceLock::new()), ended: ended.event() };
        let (network, peer, failure) = (network.clone(), c_text(peer)?, link.failure.clone());
        thread::spawn("rawbuf-peer", move || {
            let (waiting, posted) = Default::default();
            let mut server = Server { peer, patience, is_hurried: false, waiting, posted };
            callbacks::forbid_during(|| {
                let cause = server.serve(&network, &incoming);
                tracing::info!("the link to {:?} has ended: {cause}", server.peer);
                let _ = failure.set(cause);
                drop((server, incoming, ended));
            })
        })?;
        Ok(link)
    }

    /// Takes in descriptions from a card.
    pub fn learn(&self, descriptions: Vec<Vec<u8>>) -> Event {
        self.order(Order::Learn(descriptions))
    }

    /// # Safety
    /// The host memory is valid for its access until the event settles.
    pub unsafe fn carry(&self, movement: Movement) -> Event {
        self.order(Order::Move(movement))
    }

    /// Writes a few words at `offset`, or reads over them. They are there once the event has succeeded.
    pub fn exchange<const N: usize>(
        &self,
        flow: Flow,
        far: Region,
        offset: usize,
        words: Words<N>,
    ) -> Event {
        let host = words.0.as_ptr().expose_provenance();
        let spans = vec![Span { offset, host, len: size_of::<[u64; N]>() }];
        // SAFETY: the continuation keeps the memory, all of which is atomic.
        let moved = unsafe { self.carry(Movement { far, flow, spans, in_one_allocation: true }) };
        moved.then(move |_| drop(words));
        moved
    }

    /// Ends the link if the peer is silent now, which is the only way to stop what is in flight.
    pub fn hurry(&self) {
        self.order(Order::Hurry);
    }

    pub fn has_ended(&self) -> bool {
        self.failure.get().is_some()
    }

    /// Fails all that is in flight. The event settles, in either way, once nothing listens.
    pub fn stop(&self) -> Event {
        self.order(Order::Stop);
        self.ended.clone()
    }

    /// An order fails by the drop of its promise, and is then given the link's failure.
    fn order(&self, order: Order) -> Event {
        let (done, failure) = (Promise::internal(), self.failure.clone());
        let event = done.event().chain(move |result| match result {
            Ok(()) => Ok(Event::ready()),
            Err(own) => Err(failure.get().cloned().unwrap_or(own)),
        });
        let _ = self.orders.send((order, done));
        event
    }
}

struct Server {
    peer: CString,
    patience: Duration,
    is_hurried: bool,
    /// Small parts, and then large ones. The words of a board must not wait for all other copies.
    waiting: [VecDeque<(Movement, Promise)>; 2],
    posted: VecDeque<(Request, Promise)>,
}

impl Server {
    /// Gives why it has ended. By then the engine is gone, and no promise has been dropped.
    fn serve(&mut self, network: &Network, incoming: &Receiver<(Order, Promise)>) -> Error {
        let mut engine = match Engine::start(network, false) {
            Ok(engine) => engine,
            Err(error) => return error,
        };
        let Err(cause) = catch_panic(|| self.run(&mut engine, incoming));
        self.posted.iter().for_each(|(request, _)| engine.abandon(request));
        cause
    }

    fn run(
        &mut self,
        engine: &mut Engine,
        incoming: &Receiver<(Order, Promise)>,
    ) -> Result<std::convert::Infallible> {
        let mut last_change = Instant::now();
        loop {
            if self.posted.is_empty() && self.waiting.iter().all(VecDeque::is_empty) {
                self.take(engine, incoming.recv().map_err(|_| closed())?)?;
                (last_change, self.is_hurried) = (Instant::now(), false);
            }
            incoming.try_iter().try_for_each(|order| self.take(engine, order))?;
            if self.advance(engine).map_err(lost)? {
                (last_change, self.is_hurried) = (Instant::now(), false);
            }
            match last_change.elapsed() {
                idle if idle < SPIN => std::thread::yield_now(),
                idle if self.is_hurried && idle > HURRIED_PATIENCE => {
                    let cause = "it gave no answer, and a wait for it was cancelled: attach again";
                    return Err(error!(Unavailable, "{cause}"));
                }
                idle if idle > self.patience => {
                    return Err(error!(Unavailable, "it gave no answer for {:?}", self.patience));
                }
                idle => std::thread::sleep((idle / PAUSE_DIVISOR).min(LONGEST_PAUSE)),
            }
        }
    }

    fn take(&mut self, engine: &Engine, (order, done): (Order, Promise)) -> Result {
        match order {
            Order::Stop => return Err(closed()),
            Order::Hurry => self.is_hurried = true,
            Order::Learn(all) => {
                done.set(all.iter().try_for_each(|it| engine.learn(it)).map_err(lost))
            }
            Order::Move(part) => {
                let is_small = matches!(part.spans[..], [only] if only.len <= PAGE);
                self.waiting[usize::from(!is_small)].push_back((part, done))
            }
        }
        Ok(())
    }

    /// Posts one part, and retires those that have ended. It tells whether any has.
    fn advance(&mut self, engine: &mut Engine) -> Result<bool> {
        let queue = &mut self.waiting[usize::from(self.waiting[0].is_empty())];
        if let Some((part, _)) = queue.front().filter(|_| self.posted.len() < WINDOW) {
            let request =
                engine.prepare((&self.peer, part.far), part.flow, &part.spans, &part.local())?;
            let (_, done) = queue.pop_front().expect("it was just seen");
            self.posted.push_back((request, done));
            // SAFETY: the promise is kept until the request or the engine has ended.
            unsafe { engine.post(&self.posted[self.posted.len() - 1].0) }?;
        }
        let before = self.posted.len();
        while self.posted.front().map_or(Ok(false), |(request, _)| engine.has_ended(request))? {
            let (request, done) = self.posted.pop_front().expect("it was just seen");
            engine.release(request);
            done.set(Ok(()));
        }
        Ok(self.posted.len() < before)
    }
}

impl Movement {
    /// A few disjoint ranges of mapped memory that cover the spans.
    fn local(&self) -> Vec<Range<usize>> {
        let reach = if self.in_one_allocation { usize::MAX } else { PAGE };
        joined(self.spans.iter().map(|it| it.host..it.host + it.len).collect(), reach)
    }
}

pub fn closed() -> Error {
    error!(Cancelled, "the agent that attached it has been closed")
}

fn lost(cause: Error) -> Error {
    error!(
        Unavailable,
        "it has ended, has closed its agent, or cannot be reached; after a restart it has new cards ({})",
        cause.message()
    )
}
