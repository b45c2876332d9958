//! Helpers that the Rust tests share.

#![allow(dead_code, reason = "each test program uses a part")]

use std::fmt::Debug;
use std::time::Duration;

use rawbuf::{Client, ClientOptions, Code, Event, MemorySpace, RawBuffer, Result};

/// Long enough for any loaded machine; reaching it means a hang.
pub const PATIENCE: Option<Duration> = Some(Duration::from_secs(60));

/// A client on the back end that `RAWBUF_BACKEND` names, and its first device's memory.
pub fn client() -> (Client, MemorySpace) {
    let mut options = ClientOptions::from_env().unwrap();
    options.device_count = 2;
    let client = Client::new(&options).unwrap();
    let memory = client.devices()[0].default_memory().clone();
    (client, memory)
}

pub fn wait(event: &Event) -> Result {
    event.wait_timeout(PATIENCE)
}

pub fn contents(raw: &RawBuffer) -> Vec<u8> {
    let mut bytes = vec![0; raw.len()];
    raw.read(0, &mut bytes).unwrap();
    bytes
}

pub fn random_bytes(rng: &mut fastrand::Rng, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    rng.fill(&mut bytes);
    bytes
}

#[track_caller]
pub fn assert_fails<T: Debug>(result: Result<T>, code: Code, fragment: &str) {
    let error = result.unwrap_err();
    assert!(error.code() == code && error.message().contains(fragment), "{error}");
}

/// Waits for what a thread of the library may do a moment after an event settles, such as a release.
pub fn eventually(condition: impl Fn() -> bool) -> bool {
    (0..100_000).any(|_| {
        let holds = condition();
        if !holds {
            std::thread::sleep(Duration::from_micros(200));
        }
        holds
    })
}
