//! Slots for send and receive.

use std::ffi::c_void;

use super::convert::*;
use super::header::*;
use crate::abi::error;
use crate::transfer::Channels;

/// Creates an empty set of channels. The caller owns `channels`.
pub extern "C" fn channels_create(
    channels: Option<&mut *mut rawbuf_channels>,
) -> *mut rawbuf_error {
    give(channels, "channels", || Ok(rawbuf_channels(Channels::default())))
}

/// Sets the callback that gets the bytes sent on `channel`. It can be set once, and runs on a
/// callback thread. The caller keeps `user_data` until the channels are destroyed and their
/// sends have ended.
pub unsafe extern "C" fn channels_on_send(
    channels: Option<&rawbuf_channels>,
    channel: i64,
    callback: rawbuf_send_callback,
    user_data: *mut c_void,
) -> *mut rawbuf_error {
    fenced(|| {
        let (callback, user_data) = (arg!(callback), UserData::new(user_data));
        // SAFETY: the callback is the caller's, and gives up the error that it returns.
        let send = move |bytes: &[u8]| unsafe {
            error::from_c(callback(bytes.as_ptr().cast(), bytes.len() as i64, user_data.get()))
        };
        arg!(channels).0.on_send(channel, send)
    })
}

/// Sets the callback that supplies the bytes received on `channel`. It can be set once, and
/// runs inside `channels_receive`. The caller keeps `user_data` until the channels are
/// destroyed.
pub unsafe extern "C" fn channels_on_receive(
    channels: Option<&rawbuf_channels>,
    channel: i64,
    callback: rawbuf_receive_callback,
    user_data: *mut c_void,
) -> *mut rawbuf_error {
    fenced(|| {
        let (callback, user_data) = (arg!(callback), UserData::new(user_data));
        // SAFETY: the callback is the caller's, and takes over the writer.
        let receive =
            move |writer| unsafe { callback(boxed(rawbuf_writer(writer)), user_data.get()) };
        arg!(channels).0.on_receive(channel, receive)
    })
}

/// Gives all of `src` to the channel's callback. The event settles with what that returns. The
/// caller owns `event`.
pub unsafe extern "C" fn channels_send(
    channels: Option<&rawbuf_channels>,
    channel: i64,
    src: Option<&rawbuf_raw>,
    after: *const *mut rawbuf_event,
    after_count: usize,
    event: *mut *mut rawbuf_event,
) -> *mut rawbuf_error {
    // SAFETY: the arguments follow the header's rules.
    unsafe {
        start(after, after_count, event, |after| {
            arg!(channels).0.send(channel, &arg!(src).0, after)
        })
    }
}

/// Asks the channel's callback to fill `dst`. The event succeeds when the last byte has
/// arrived. The caller owns `event`.
pub unsafe extern "C" fn channels_receive(
    channels: Option<&rawbuf_channels>,
    channel: i64,
    dst: Option<&rawbuf_raw>,
    after: *const *mut rawbuf_event,
    after_count: usize,
    event: *mut *mut rawbuf_event,
) -> *mut rawbuf_error {
    // SAFETY: the arguments follow the header's rules.
    unsafe {
        start(after, after_count, event, |after| {
            arg!(channels).0.receive(channel, &arg!(dst).0, after)
        })
    }
}

/// Appends a chunk to the receive's destination. A chunk that does not fit is refused, and the
/// receive fails too. The caller owns `event`.
pub unsafe extern "C" fn writer_add_chunk(
    writer: Option<&rawbuf_writer>,
    src: *const c_void,
    size: i64,
    event: Option<&mut *mut rawbuf_event>,
) -> *mut rawbuf_error {
    // SAFETY: the header keeps `src` valid until the event.
    give_event(event, || unsafe { arg!(writer).0.add_chunk(src.cast(), size as usize) })
}

/// The size of the destination.
pub extern "C" fn writer_total_bytes(writer: Option<&rawbuf_writer>) -> i64 {
    writer.map_or(0, |writer| writer.0.total_bytes() as i64)
}

/// The bytes added so far.
pub extern "C" fn writer_current_bytes(writer: Option<&rawbuf_writer>) -> i64 {
    writer.map_or(0, |writer| writer.0.current_bytes() as i64)
}
