//! Helpers that the Rust tests share.

#![allow(dead_code, reason = "each test program uses a part")]

pub mod ordered;

use std::fmt::Debug;
use std::time::Duration;

use rawbuf::internals::client::OptionValue;
use rawbuf::{
    Buffer, Client, ClientOptions, Code, ElementType, Event, Literal, MemoryKind, MemorySpace,
    RawBuffer, Result, Shape,
};

pub const MIB: usize = 1 << 20;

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

pub fn client_with(options: &[(&str, &str)]) -> Result<Client> {
    let pairs = options.iter().map(|&(name, value)| (name, OptionValue::Text(value)));
    Client::new(&ClientOptions::from_pairs(&Vec::from_iter(pairs))?)
}

/// The first device's memory.
pub fn memory(client: &Client) -> &MemorySpace {
    client.devices()[0].default_memory()
}

pub fn space(client: &Client, device: usize, kind: MemoryKind) -> &MemorySpace {
    client.devices()[device].memory_space(kind)
}

#[track_caller]
pub fn allocate(space: &MemorySpace, size: usize) -> RawBuffer {
    RawBuffer::allocate(space, size).unwrap()
}

/// In one of the first device's spaces.
#[track_caller]
pub fn allocate_in(client: &Client, kind: MemoryKind, size: usize) -> RawBuffer {
    allocate(space(client, 0, kind), size)
}

pub fn holding(space: &MemorySpace, bytes: &[u8]) -> Result<RawBuffer> {
    let raw = RawBuffer::allocate(space, bytes.len())?;
    raw.write(0, bytes).map(|()| raw)
}

pub fn vector(len: usize) -> Shape {
    Shape::array(ElementType::U8, &[len as i64])
}

pub fn upload_bytes(space: &MemorySpace, bytes: Vec<u8>) -> Result<Buffer> {
    let shape = vector(bytes.len());
    Buffer::upload(space, &shape, Literal::new(shape.clone(), vec![bytes])?)
}

pub fn wait(event: &Event) -> Result {
    event.wait_timeout(PATIENCE)
}

/// Expects the work to start, and waits for it to succeed.
#[track_caller]
pub fn finish(started: Result<Event>) {
    wait(&started.unwrap()).unwrap();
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
    for _ in 0..100_000 {
        if condition() {
            return true;
        }
        std::thread::sleep(Duration::from_micros(200));
    }
    false
}
