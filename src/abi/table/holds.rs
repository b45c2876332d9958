//! Slots for holds on tracked buffers.

use super::convert::*;
use super::header::rawbuf_hold_kind::*;
use super::header::*;
use crate::error::error;
use crate::event::Event;

pub extern "C" fn buffer_hold(
    buffer: Option<&rawbuf_buffer>,
    kind: i32,
    hold: Option<&mut *mut rawbuf_hold>,
) -> *mut rawbuf_error {
    give(hold, "hold", || {
        let buffer = &arg!(buffer).0;
        let hold = match kind {
            _ if kind == RAWBUF_HOLD_USAGE as i32 => buffer.hold_usage(),
            _ if kind == RAWBUF_HOLD_EXTERNAL_REFERENCE as i32 => buffer.hold_external_reference(),
            _ if kind == RAWBUF_HOLD_DONATION as i32 => buffer.hold_donation(),
            _ => Err(error!(InvalidArgument, "unknown hold kind {kind}")),
        };
        hold.map(rawbuf_hold)
    })
}

pub extern "C" fn hold_raw(
    hold: Option<&rawbuf_hold>,
    raw: Option<&mut *mut rawbuf_raw>,
) -> *mut rawbuf_error {
    give(raw, "raw", || Ok(rawbuf_raw(arg!(hold).0.raw().clone())))
}

pub extern "C" fn hold_ready_event(
    hold: Option<&rawbuf_hold>,
    event: Option<&mut *mut rawbuf_event>,
) -> *mut rawbuf_error {
    give_event(event, || Ok(arg!(hold).0.ready_event().clone()))
}

pub extern "C" fn hold_commit(
    hold: Option<Box<rawbuf_hold>>,
    work: Option<&rawbuf_event>,
) -> *mut rawbuf_error {
    fenced(|| {
        arg!(hold).0.commit(&work.map_or(Event::ready(), |work| (*work.get()).clone()));
        Ok(())
    })
}
