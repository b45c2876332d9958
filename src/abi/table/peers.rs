//! Slots for agents.

use std::ffi::{c_char, c_void};
use std::time::Duration;

use super::convert::*;
use super::header::*;
use super::views::{host_space, view};
use crate::abi::fence;
use crate::error::{Result, ensure};
use crate::os::lists;
use crate::peers::{Agent, AgentOptions, Remote};

pub unsafe extern "C" fn agent_create(
    interface_name: *const c_char,
    library: *const c_char,
    timeout_ms: i64,
    agent: Option<&mut *mut rawbuf_agent>,
) -> *mut rawbuf_error {
    // SAFETY: both are null or C strings.
    give(agent, "agent", || unsafe {
        let options = AgentOptions {
            interface: need(fence::text(interface_name)?, "interface_name")?.into_owned(),
            library: fence::path(library).map(Into::into),
            timeout: fence::timeout(timeout_ms).unwrap_or(Duration::MAX),
        };
        Agent::new(&options).map(rawbuf_agent)
    })
}

pub extern "C" fn agent_close(agent: Option<&rawbuf_agent>) {
    fence::quietly((), || agent.into_iter().for_each(|agent| agent.0.close()));
}

pub extern "C" fn agent_share(
    agent: Option<&rawbuf_agent>,
    raw: Option<&rawbuf_raw>,
    card: Option<&mut *mut rawbuf_card>,
) -> *mut rawbuf_error {
    give(card, "card", || arg!(agent).0.share(&arg!(raw).0).map(rawbuf_card))
}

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
                lists::collect(shards.iter().map(|it| view(it, &host, None)))
            };
            let arrays = views.chunk_by(|a, b| a.array == b.array).enumerate();
            let sources = lists::collect(arrays.map(source))?;
            arg!(agent).0.refresh(fence::slice(card.cast(), card_size, "card")?, &sources, after)
        })
    }
}

pub unsafe extern "C" fn agent_attach(
    agent: Option<&rawbuf_agent>,
    card: *const c_void,
    card_size: usize,
    timeout_ms: i64,
    medium: Option<&mut *mut rawbuf_medium>,
    arrays: Option<&mut *mut rawbuf_checkpoint>,
) -> *mut rawbuf_error {
    give(medium, "medium", || -> Result<_> {
        // SAFETY: the arguments follow the header's rules.
        let card = unsafe { fence::slice(card.cast(), card_size, "card") }?;
        let Remote { memory, arrays: found } =
            arg!(agent).0.attach(card, fence::timeout(timeout_ms))?;
        if let Some(arrays) = arrays {
            *arrays =
                found.map(rawbuf_checkpoint::new).transpose()?.map_or(std::ptr::null_mut(), boxed);
        }
        Ok(rawbuf_medium(memory))
    })
}

pub extern "C" fn card_data(card: Option<&rawbuf_card>) -> *const c_void {
    card.map_or(std::ptr::null(), |card| card.0.as_ptr().cast())
}

pub extern "C" fn card_size(card: Option<&rawbuf_card>) -> usize {
    card.map_or(0, |card| card.0.len())
}
