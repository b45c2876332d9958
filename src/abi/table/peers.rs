//! Slots for agents.

use std::ffi::{c_char, c_void};
use std::ptr::null_mut;
use std::time::Duration;

use super::convert::*;
use super::header::*;
use super::views::{host_space, view};
use crate::abi::fence;
use crate::error::ensure;
use crate::os::lists;
use crate::peers::{Agent, AgentOptions, Remote};

pub unsafe extern "C" fn agent_create<const IS_TRUSTED: bool>(
    interface_name: *const c_char,
    library: *const c_char,
    timeout_ms: i64,
    agent: Option<&mut *mut rawbuf_agent>,
) -> *mut rawbuf_error {
    // SAFETY: both are null or C strings.
    give(agent, "agent", || unsafe {
        let options = AgentOptions {
            interface: need(fence::text(interface_name)?, "interface_name")?.into_owned(),
            trusted_network: IS_TRUSTED,
            library: fence::path(library).map(Into::into),
            timeout: fence::timeout(timeout_ms).unwrap_or(Duration::MAX),
        };
        Agent::new(&options).map(rawbuf_agent)
    })
}

/// Stops answering peers, fails the agent's copies in flight, and releases all that it shares.
/// It blocks until that is done.
pub extern "C" fn agent_close(agent: Option<&rawbuf_agent>) {
    fence::quietly((), || agent.into_iter().for_each(|agent| agent.0.close()));
}

/// Lets peers read a buffer and, if it is mutable, write it. The agent keeps the memory until
/// `agent_unshare` or `agent_close`. The caller owns `card`.
pub extern "C" fn agent_share(
    agent: Option<&rawbuf_agent>,
    raw: Option<&rawbuf_raw>,
    card: Option<&mut *mut rawbuf_card>,
) -> *mut rawbuf_error {
    // SAFETY: the header leaves it to the caller to order copies.
    give(card, "card", || unsafe { arg!(agent).0.share(&arg!(raw).0) }.map(rawbuf_card))
}

/// Allocates a snapshot for `count` arrays with these names and shapes. Peers can read it once
/// `agent_refresh` has published the first version. The caller owns `card`.
pub unsafe extern "C" fn agent_share_arrays(
    agent: Option<&rawbuf_agent>,
    names: *const *const c_char,
    shapes: *const *const rawbuf_shape,
    count: usize,
    card: Option<&mut *mut rawbuf_card>,
) -> *mut rawbuf_error {
    // SAFETY: the arguments follow the header's rules.
    give(card, "card", || unsafe {
        let (names, shapes) =
            (fence::slice(names, count, "names")?, fence::slice(shapes, count, "shapes")?);
        let array = |(&name, shape): (_, &*const rawbuf_shape)| {
            let shape = need(shape.as_ref(), "shapes[i]")?.shape.expect_array()?.clone();
            Ok((need(fence::text(name)?, "names[i]")?.into_owned(), shape))
        };
        let arrays = lists::collect(names.iter().zip(shapes).map(array))?;
        arg!(agent).0.share_arrays(&host_space()?, &arrays).map(rawbuf_card)
    })
}

/// Publishes the next version of one of this agent's snapshots. It copies every array from
/// `views`, which are as the sources of `copy_views`. At most two versions are kept: if peers
/// hold both, the copy waits until one is released or its readers time out. The caller owns
/// `event`.
pub unsafe extern "C" fn agent_refresh(
    agent: Option<&rawbuf_agent>,
    card: *const c_void,
    card_size: usize,
    views: *const rawbuf_view,
    view_count: usize,
    after: *const *mut rawbuf_event,
    after_count: usize,
    event: *mut *mut rawbuf_event,
) -> *mut rawbuf_error {
    // SAFETY: the arguments follow the header's rules.
    unsafe {
        start(after, after_count, event, |after| {
            let (views, host) = (fence::slice(views, view_count, "views")?, host_space()?);
            let source = |(index, shards): (usize, &[rawbuf_view])| {
                ensure!(
                    shards[0].array == index,
                    InvalidArgument,
                    "the views are not in order of array, or array {index} has none"
                );
                lists::collect(shards.iter().map(|it| view(it, &host)))
            };
            let arrays = views.chunk_by(|a, b| a.array == b.array).enumerate();
            let sources = lists::collect(arrays.map(source))?;
            arg!(agent).0.refresh(fence::slice(card.cast(), card_size, "card")?, &sources, after)
        })
    }
}

/// Connects to the agent that made a card, and blocks until a complete version is available.
/// `medium` gets the shared bytes. `arrays`, unless it is NULL, gets a snapshot's arrays as a
/// checkpoint with "version" in its metadata, or NULL if the card is of a raw buffer. The
/// caller owns both handles, and holds the version until both are destroyed.
pub unsafe extern "C" fn agent_attach(
    agent: Option<&rawbuf_agent>,
    card: *const c_void,
    card_size: usize,
    timeout_ms: i64,
    medium: Option<&mut *mut rawbuf_medium>,
    arrays: Option<&mut *mut rawbuf_checkpoint>,
) -> *mut rawbuf_error {
    let medium = medium.map_or(null_mut(), std::ptr::from_mut);
    let arrays = arrays.map_or(null_mut(), std::ptr::from_mut);
    // SAFETY: the arguments follow the header's rules, and each list has one item.
    unsafe { agent_attach_all(agent, &card, &card_size, 1, 0, timeout_ms, None, medium, arrays) }
}

/// Like `agent_attach`, for `count` cards at the same version. It takes the newest version that
/// they all have, and waits until that is greater than `newer_than`. If `give_up` is not NULL
/// and settles first, the call fails with `RAWBUF_CANCELLED`. It puts `count` handles in
/// `media` and, unless that is NULL, in `arrays`. The caller owns them.
pub unsafe extern "C" fn agent_attach_all(
    agent: Option<&rawbuf_agent>,
    cards: *const *const c_void,
    card_sizes: *const usize,
    count: usize,
    newer_than: i64,
    timeout_ms: i64,
    give_up: Option<&rawbuf_event>,
    media: *mut *mut rawbuf_medium,
    arrays: *mut *mut rawbuf_checkpoint,
) -> *mut rawbuf_error {
    // SAFETY: the arguments follow the header's rules.
    fenced(|| unsafe {
        need(media.as_ref().map(drop), "the place for a medium")?;
        let sizes = fence::slice(card_sizes, count, "card_sizes")?;
        let cards = fence::slice(cards, count, "cards")?.iter().zip(sizes);
        let cards = lists::collect(cards.map(|(it, &size)| fence::slice(it.cast(), size, "card")))?;
        let newer_than = fence::unsigned(newer_than, "newer_than")? as u64;
        let (timeout, give_up) = (fence::timeout(timeout_ms), give_up.map(rawbuf_event::get));
        let all = arg!(agent).0.attach_all(&cards, newer_than, timeout, give_up.as_deref())?;
        let handles = |Remote { memory, arrays }| {
            Ok((rawbuf_medium(memory), arrays.map(rawbuf_checkpoint::new).transpose()?))
        };
        for (index, (medium, found)) in
            lists::collect(all.into_iter().map(handles))?.into_iter().enumerate()
        {
            media.add(index).write(boxed(medium));
            if !arrays.is_null() {
                arrays.add(index).write(found.map_or(null_mut(), boxed));
            }
        }
        Ok(())
    })
}

/// Gives the newest version of one of this agent's cards, which is its number of successful
/// refreshes.
pub unsafe extern "C" fn agent_version(
    agent: Option<&rawbuf_agent>,
    card: *const c_void,
    card_size: usize,
    version: Option<&mut i64>,
) -> *mut rawbuf_error {
    // SAFETY: the arguments follow the header's rules.
    answer(version, "version", || unsafe {
        Ok(arg!(agent).0.version(fence::slice(card.cast(), card_size, "card")?)? as i64)
    })
}

/// Fails the card's pending refresh with `RAWBUF_CANCELLED`, unless it has begun to copy.
pub unsafe extern "C" fn agent_cancel_refresh(
    agent: Option<&rawbuf_agent>,
    card: *const c_void,
    card_size: usize,
) -> *mut rawbuf_error {
    // SAFETY: the arguments follow the header's rules.
    fenced(|| unsafe {
        arg!(agent).0.cancel_refresh(fence::slice(card.cast(), card_size, "card")?)
    })
}

/// Stops sharing one of this agent's cards. All later use of the card is refused, and its
/// memory is released once peers' copies in flight have ended.
pub unsafe extern "C" fn agent_unshare(
    agent: Option<&rawbuf_agent>,
    card: *const c_void,
    card_size: usize,
) -> *mut rawbuf_error {
    // SAFETY: the arguments follow the header's rules.
    fenced(|| arg!(agent).0.unshare(unsafe { fence::slice(card.cast(), card_size, "card") }?))
}

/// The bytes to send to peers, borrowed from the card.
pub extern "C" fn card_data(card: Option<&rawbuf_card>) -> *const c_void {
    card.map_or(std::ptr::null(), |card| card.0.as_ptr().cast())
}

/// The number of those bytes.
pub extern "C" fn card_size(card: Option<&rawbuf_card>) -> usize {
    card.map_or(0, |card| card.0.len())
}
