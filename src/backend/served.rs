//! Files whose bytes the caller fetches, as from a bucket. The library only asks for them.
//!
//! The caller's threads take requests from a queue, so no thread of ours runs the caller's code.
//! An answer is copied in, so a request can be given up at any moment.

use std::collections::{HashMap, VecDeque};
use std::ffi::{CStr, CString};
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use super::carrier::{Carrier, Flow, Span, pieces};
use super::work::{Completion, or_finish};
use crate::error::{Code, Error, Result, ensure, error};
use crate::event::{Event, Pending, Promise, callbacks};
use crate::os::fork::Origin;
use crate::os::lists;
use crate::os::sync::{Condvar, Deadline, Mutex, rank};

/// Bounds the memory that the caller needs for one answer.
const MOST_REQUESTED: usize = 2 << 20;
/// A gap of up to this many bytes is fetched too, which costs far less than another request.
const MOST_SKIPPED: usize = 32 << 10;

#[derive(Clone, Debug)]
pub enum Question {
    Read(Range<usize>),
    /// A file's size in digits, then a space and any text that changes with its contents.
    Describe,
    /// The names in a folder, each followed by a NUL.
    List,
}

/// The caller's end of the queue. Once it is dropped, all requests fail.
pub struct Server(Arc<Queue>);

/// The library's end, which each open file shares.
pub struct Asker(Arc<Queue>);

struct Queue {
    origin: Origin,
    state: Mutex<State, { rank::OBJECT }>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    waiting: VecDeque<Request>,
    taken: HashMap<u64, Request>,
    last_id: u64,
    /// `None` until there has been an asker.
    askers: Option<usize>,
    is_ended: bool,
}

struct Request {
    question: Question,
    path: CString,
    /// Is set when the copy that asks is cancelled.
    is_unwanted: Arc<AtomicBool>,
    /// `None` once it has been given up.
    reply: Option<Reply>,
}

type Reply = Box<dyn FnOnce(Result<&[u8]>) + Send>;

impl Default for Server {
    fn default() -> Server {
        let (state, changed) = Default::default();
        Server(Arc::new(Queue { origin: Origin::current(), state, changed }))
    }
}

impl Server {
    pub fn asker(&self) -> Result<Arc<Asker>> {
        self.0.origin.check()?;
        *self.0.state.lock().askers.get_or_insert(0) += 1;
        Ok(Arc::new(Asker(self.0.clone())))
    }

    /// The oldest request's number, question and path. The path stays in place until the answer.
    pub fn take(&self, timeout: Option<Duration>) -> Result<(u64, Question, *const CStr)> {
        let Queue { origin, state: lock, changed } = &*self.0;
        origin.check()?;
        callbacks::before_blocking();
        let (deadline, mut state) = (Deadline::after(timeout), lock.lock());
        state.taken.try_reserve(1)?;
        loop {
            if let Some(request) = state.waiting.pop_front() {
                state.last_id += 1;
                let (id, question) = (state.last_id, request.question.clone());
                let path = &state.taken.entry(id).or_insert(request).path;
                return Ok((id, question, path.as_c_str()));
            }
            ensure!(state.askers != Some(0), Cancelled, "all that the server served is closed");
            ensure!(!deadline.has_passed(), DeadlineExceeded, "there is no request");
            state = callbacks::wait(changed, lock, state, deadline);
        }
    }

    pub fn answer(&self, id: u64, answer: Result<&[u8]>) -> Result {
        self.0.origin.check()?;
        let request = self.0.state.lock().taken.remove(&id);
        let unknown = || error!(InvalidArgument, "no request {id} waits for an answer");
        request.ok_or_else(unknown)?.reply.into_iter().for_each(|reply| reply(answer.clone()));
        Ok(())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if self.0.origin.is_inherited() {
            // The parent may have been changing the queue.
            return std::mem::forget(self.0.clone());
        }
        self.0.state.lock().is_ended = true;
        self.0.give_up();
    }
}

impl Drop for Asker {
    fn drop(&mut self) {
        if !self.0.origin.is_inherited() {
            self.0.state.lock().askers.iter_mut().for_each(|count| *count -= 1);
            self.0.changed.notify_all();
        }
    }
}

impl Queue {
    fn ask(&self, request: Request) {
        let mut state = self.state.lock();
        let is_late = state.is_ended || request.is_unwanted.load(Relaxed);
        state.waiting.push_back(request);
        drop(state);
        if is_late { self.give_up() } else { self.changed.notify_one() }
    }

    /// Fails the requests that nobody wants, or that nobody will answer.
    fn give_up(&self) {
        let mut state = self.state.lock();
        let State { waiting, taken, is_ended, .. } = &mut *state;
        let requests = waiting.iter_mut().chain(taken.values_mut());
        let lost = requests.filter(|it| *is_ended || it.is_unwanted.load(Relaxed));
        let replies = Vec::from_iter(lost.filter_map(|it| it.reply.take()));
        waiting.retain(|it| it.reply.is_some());
        let cause = if *is_ended { "its server was destroyed" } else { "the copy was cancelled" };
        drop(state);
        replies.into_iter().for_each(|reply| reply(Err(Error::new(Code::Cancelled, cause))));
    }
}

/// A path of the server. As a carrier, it is the file that `description` was given for.
#[derive(Clone)]
pub struct Served {
    asker: Arc<Asker>,
    path: PathBuf,
    description: Vec<u8>,
    is_unwanted: Arc<AtomicBool>,
}

impl Served {
    pub fn new(asker: &Arc<Asker>, path: &Path) -> Served {
        let (description, is_unwanted) = Default::default();
        Served { asker: asker.clone(), path: path.into(), description, is_unwanted }
    }

    pub fn ask(&self, question: Question) -> Pending<Vec<u8>> {
        Pending::start(|kept| {
            self.request(question, move |answer| {
                kept.get_or_init(|| answer.to_vec());
                Ok(())
            })
        })
    }

    /// The file and its size, from the answer to [`Question::Describe`].
    pub fn described(self, description: Vec<u8>) -> Result<(Served, usize)> {
        let (text, path) = (String::from_utf8_lossy(&description), self.path.display());
        let size = text.split(' ').next().and_then(|it| it.parse::<u64>().ok());
        let size = size.filter(|&it| it <= i64::MAX as u64);
        let size = size.ok_or_else(|| error!(InvalidArgument, "{path}: {text:?} gives no size"))?;
        Ok((Served { description, ..self }, size as usize))
    }

    /// The event of `receive` having taken the answer.
    fn request(
        &self,
        question: Question,
        receive: impl FnOnce(&[u8]) -> Result + Send + 'static,
    ) -> Event {
        let (received, shown) = (Promise::internal(), self.path.display().to_string());
        let Ok(path) = CString::new(self.path.as_os_str().as_bytes()) else {
            return Event::failed(error!(InvalidArgument, "the path {shown:?} has a NUL in it"));
        };
        let (event, is_unwanted) = (received.event(), self.is_unwanted.clone());
        let reply: Reply = Box::new(move |answer| {
            received.set(answer.and_then(receive).map_err(|cause| cause.context(shown)));
        });
        self.asker.0.ask(Request { question, path, is_unwanted, reply: Some(reply) });
        event
    }

    /// # Safety
    /// The spans lie within `bytes`, and their host memory is valid until the event settles.
    unsafe fn read(&self, bytes: Range<usize>, spans: Vec<Span>) -> Event {
        let (start, wanted) = (bytes.start, bytes.len());
        self.request(Question::Read(bytes), move |answer| {
            let given = answer.len();
            ensure!(given == wanted, DataLoss, "{given} bytes came for the {wanted} at {start}");
            for Span { offset, host, len } in spans {
                // SAFETY: as the caller promised.
                unsafe { (host as *mut u8).copy_from(answer[offset - start..].as_ptr(), len) };
            }
            Ok(())
        })
    }
}

/// Joins spans that lie close together into requests.
fn merged(mut spans: Vec<Span>) -> Result<Vec<(Range<usize>, Vec<Span>)>> {
    spans.sort_unstable_by_key(|span| span.offset);
    let mut requests = Vec::<(Range<usize>, Vec<Span>)>::new();
    for span in spans.into_iter().flat_map(|span| pieces(span, MOST_REQUESTED)) {
        let end = span.offset + span.len;
        match requests.last_mut() {
            Some((bytes, spans))
                if (bytes.start..=bytes.end + MOST_SKIPPED).contains(&span.offset)
                    && end - bytes.start <= MOST_REQUESTED =>
            {
                bytes.end = bytes.end.max(end);
                lists::push(spans, span)?;
            }
            _ => lists::push(&mut requests, (span.offset..end, vec![span]))?,
        }
    }
    Ok(requests)
}

impl Carrier for Served {
    fn kind(&self) -> &'static str {
        "a server"
    }

    fn identity(&self) -> [u64; 2] {
        [Arc::as_ptr(&self.asker) as u64, crc32fast::hash(self.path.as_os_str().as_bytes()).into()]
    }

    fn for_one_copy(&self) -> Option<Arc<dyn Carrier>> {
        Some(Arc::new(Served { is_unwanted: Arc::default(), ..self.clone() }))
    }

    fn is_distant(&self) -> bool {
        true
    }

    fn check_unchanged(self: Arc<Self>) -> Event {
        let known = self.description.clone();
        self.request(Question::Describe, move |now| {
            ensure!(now == known, DataLoss, "it was replaced after it was opened: open it again");
            Ok(())
        })
    }

    fn hurry(&self) {
        self.is_unwanted.store(true, Relaxed);
        self.asker.0.give_up();
    }

    unsafe fn submit(self: Arc<Self>, _: Flow, spans: Vec<Span>, _: bool, done: Completion) {
        // SAFETY: as the caller promised, since `done` is finished after all these events.
        let read = |(bytes, spans)| unsafe { self.read(bytes, spans) };
        let requests = or_finish!(done, merged(spans)).into_iter().map(read);
        Event::join(&Vec::from_iter(requests)).then(|result| done.finish(result));
    }
}
