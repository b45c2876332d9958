//! The process-wide registry of factories that make raw aliases.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use arc_swap::ArcSwapOption;
use rpds::RedBlackTreeMap;

use super::factory_calls::{self, Call};
use super::{ForeignSource, RawBuffer};
use crate::error::{Result, ensure, error};
use crate::os::sync::AtomicBool;

/// Makes a raw alias of a source. `None` declines, and the next factory is asked; any other
/// answer, even an error, is final. It runs with no lock held, on any thread.
///
/// The library applies the source's read-only access and its release callback to the answer.
pub trait Factory: Fn(&ForeignSource) -> Option<Result<RawBuffer>> + Send + Sync + 'static {}
impl<F: Fn(&ForeignSource) -> Option<Result<RawBuffer>> + Send + Sync + 'static> Factory for F {}

/// Names one registration. It is never 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FactoryId(pub u64);

struct Entry {
    id: FactoryId,
    factory: Box<dyn Factory>,
    removed: AtomicBool,
}

/// By id. Each version shares all but a few nodes with the one before.
// The standard library's `Arc`, unlike the default one, is understood by ThreadSanitizer.
type Entries = RedBlackTreeMap<u64, Arc<Entry>, archery::ArcK>;

/// Lock-free, because a forked child must keep the factories but cannot inherit a lock.
static ENTRIES: ArcSwapOption<Entries> = ArcSwapOption::const_empty();

/// Adds a factory after those registered so far.
pub fn register_factory(factory: impl Factory) -> FactoryId {
    static NEXT_ID: AtomicU64 = AtomicU64::new(1);
    let id = FactoryId(NEXT_ID.fetch_add(1, Ordering::Relaxed));
    let entry = Arc::new(Entry { id, factory: Box::new(factory), removed: AtomicBool::new(false) });
    ENTRIES.rcu(|entries| Some(Arc::new(or_empty(entries).insert(id.0, entry.clone()))));
    id
}

/// Removes a factory, and waits for the calls to it that other threads have under way.
///
/// If one of those is itself waiting for this thread, as when two factories remove each other, the
/// factory is removed all the same, but the result is `ABORTED` and calls are still under way.
pub fn unregister_factory(id: FactoryId) -> Result {
    let before = or_empty(&ENTRIES.rcu(|entries| Some(Arc::new(or_empty(entries).remove(&id.0)))));
    let entry = before.get(&id.0).ok_or_else(|| error!(NotFound, "no factory has the id {}", id.0));
    entry?.removed.store(true, Ordering::Relaxed);
    factory_calls::wait_for_others(id.0)
}

/// A factory that comes with the library.
pub(crate) type BuiltInFactory = fn(&ForeignSource) -> Option<Result<RawBuffer>>;

/// Does for a registered factory's answer what its source asks, as a built-in factory does itself.
type Finish = fn(&ForeignSource, RawBuffer) -> Result<RawBuffer>;

/// The first answer of the registered factories, and then of those that are built in. Registered
/// ones come first so that users can handle any kind in their own way.
pub(crate) fn ask_factories(
    source: &ForeignSource,
    built_in: &[BuiltInFactory],
    finish: Finish,
) -> Result<RawBuffer> {
    let shown = source.with_hidden_release();
    let answer =
        or_empty(&ENTRIES.load_full()).values().find_map(|entry| entry.call(&shown, finish));
    if let Some(answer) = answer.or_else(|| built_in.iter().find_map(|next| source.offer_to(next)))
    {
        return answer;
    }
    ensure!(
        !source.object.is_null(),
        InvalidArgument,
        "cannot create a raw alias of a null buffer."
    );
    let (version, kind) = (env!("CARGO_PKG_VERSION"), source.kind);
    Err(error!(Unimplemented, "no factory of rawbuf {version} can alias an object of kind {kind}"))
}

fn or_empty(entries: &Option<Arc<Entries>>) -> Entries {
    entries.as_deref().cloned().unwrap_or_default()
}

impl Entry {
    fn call(&self, source: &ForeignSource, finish: Finish) -> Option<Result<RawBuffer>> {
        let _call = Call::start(self.id.0);
        // `Call::start` and a removal take the same lock. So either the removal waits for this call,
        // or this call sees that the factory is removed.
        if self.removed.load(Ordering::Relaxed) {
            return None;
        }
        source.offer_to(|source| Some((self.factory)(source)?.and_then(|raw| finish(source, raw))))
    }
}
