//! Slots for holds on tracked buffers.

use super::convert::*;
use super::header::rawbuf_hold::{Donation, ExternalReference, Usage};
use super::header::rawbuf_hold_kind::*;
use super::header::*;
use crate::buffer::RawBuffer;
use crate::error::error;
use crate::event::Event;

impl rawbuf_hold {
    fn contents(&self) -> (&RawBuffer, &Event) {
        match self {
            Usage(hold) => (hold.raw(), hold.ready_event()),
            ExternalReference(hold) => (hold.raw(), hold.ready_event()),
            Donation(hold) => (hold.raw(), hold.ready_event()),
        }
    }
}

pub extern "C" fn buffer_hold(
    buffer: Option<&rawbuf_buffer>,
    kind: i32,
    hold: Option<&mut *mut rawbuf_hold>,
) -> *mut rawbuf_error {
    give(hold, "hold", || {
        let buffer = &arg!(buffer).0;
        match kind {
            _ if kind == RAWBUF_HOLD_USAGE as i32 => buffer.hold_usage().map(Usage),
            _ if kind == RAWBUF_HOLD_EXTERNAL_REFERENCE as i32 => {
                buffer.hold_external_reference().map(ExternalReference)
            }
            _ if kind == RAWBUF_HOLD_DONATION as i32 => buffer.hold_donation().map(Donation),
            _ => Err(error!(InvalidArgument, "unknown hold kind {kind}")),
        }
    })
}

pub extern "C" fn hold_raw(
    hold: Option<&rawbuf_hold>,
    raw: Option<&mut *mut rawbuf_raw>,
) -> *mut rawbuf_error {
    give(raw, "raw", || Ok(rawbuf_raw(arg!(hold).contents().0.clone())))
}

pub extern "C" fn hold_ready_event(
    hold: Option<&rawbuf_hold>,
    event: Option<&mut *mut rawbuf_event>,
) -> *mut rawbuf_error {
    give_event(event, || Ok(arg!(hold).contents().1.clone()))
}

pub extern "C" fn hold_commit(
    hold: Option<Box<rawbuf_hold>>,
    work: Option<&rawbuf_event>,
) -> *mut rawbuf_error {
    fenced(|| {
        match (*arg!(hold), work) {
            (Usage(hold), Some(work)) => hold.release_after(&work.get()),
            (Donation(hold), _) => hold.confirm(),
            (hold, _) => drop(hold),
        }
        Ok(())
    })
}
