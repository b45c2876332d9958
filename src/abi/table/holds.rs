//! Slots for holds on tracked buffers.

use super::convert::*;
use super::header::rawbuf_hold_kind::*;
use super::header::*;
use crate::error::error;
use crate::event::Event;

/// Takes a hold of a `rawbuf_hold_kind`. Fails if the buffer is deleted or donated. The caller
/// owns `hold`.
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

/// A raw alias of the held memory. The caller owns `raw`.
pub extern "C" fn hold_raw(
    hold: Option<&rawbuf_hold>,
    raw: Option<&mut *mut rawbuf_raw>,
) -> *mut rawbuf_error {
    give(raw, "raw", || Ok(rawbuf_raw(arg!(hold).0.raw().clone())))
}

/// Gives the event to wait for before touching the held memory. It covers the definition event
/// and, for a donation, all usage events. The caller owns `event`.
pub extern "C" fn hold_ready_event(
    hold: Option<&rawbuf_hold>,
    event: Option<&mut *mut rawbuf_event>,
) -> *mut rawbuf_error {
    give_event(event, || Ok(arg!(hold).0.ready_event().clone()))
}

/// Ends a hold once the work that needed it has started. A usage hold then lasts until `work`
/// settles, or ends now if `work` is NULL. A donation becomes final. Consumes the hold.
pub extern "C" fn hold_commit(
    hold: Option<Box<rawbuf_hold>>,
    work: Option<&rawbuf_event>,
) -> *mut rawbuf_error {
    fenced(|| {
        arg!(hold).0.commit(&work.map_or(Event::ready(), |work| (*work.get()).clone()));
        Ok(())
    })
}
