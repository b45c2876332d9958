//! A card that is accepted is written back the same, and none of its arrays reaches past its memory.
//!
//! A file stands in for the peer, so nothing connects to an address that the fuzzer has made up.

use std::sync::LazyLock;

use rawbuf::Code::{DataLoss, InvalidArgument, Unimplemented};
use rawbuf::internals::formats::card::Card;
use rawbuf::internals::formats::safetensors::Entry;
use rawbuf::{
    ArrayShape, Client, ClientOptions, FileOptions, Medium, MemorySpace, RawBuffer, Result, View,
    ViewCopy,
};

use crate::accepted;

const SHARED_BYTES: usize = 4096;

static CLIENT: LazyLock<Client> = LazyLock::new(|| Client::new(&ClientOptions::default()).unwrap());

static SHARED: LazyLock<Medium> = LazyLock::new(|| {
    let path = std::env::temp_dir().join(format!("rawbuf-fuzz-{}", std::process::id()));
    std::fs::write(&path, [1; SHARED_BYTES]).unwrap();
    let file = Medium::open_file(&path, FileOptions::default()).unwrap();
    std::fs::remove_file(&path).unwrap();
    file
});

/// The input is tried as it is, and again behind the right checksum, which a fuzzer cannot guess.
pub fn check(input: &[u8]) -> bool {
    let head = [*b"rawb", *b"ufcd", 2u32.to_le_bytes(), crc32fast::hash(input).to_le_bytes()];
    check_card(input) | check_card(&[head.as_flattened(), input].concat())
}

fn check_card(bytes: &[u8]) -> bool {
    let refusals = [DataLoss, InvalidArgument, Unimplemented];
    let Some(card) = accepted(Card::parse(bytes), &refusals) else { return false };
    assert_eq!(Card::parse(&card.to_bytes()).unwrap(), card);
    for array in card.arrays.into_iter().flatten() {
        let Entry { shape: Ok(shape), offset, .. } = array.into_entry() else { continue };
        let Ok(size @ 1..=SHARED_BYTES) = shape.host_size() else { continue };
        let Ok(source) = View::in_medium(&SHARED, &shape, offset, None) else { continue };
        let memory = CLIENT.devices()[0].default_memory();
        let pulled = pull(source, &shape, memory);
        let fits = offset <= SHARED_BYTES - size;
        assert_eq!(pulled.is_ok(), fits, "{shape} at {offset}: {pulled:?}");
    }
    true
}

fn pull(source: View, shape: &ArrayShape, memory: &MemorySpace) -> Result {
    let plain = ArrayShape::new(shape.element_type, &shape.dims);
    let raw = RawBuffer::allocate(memory, plain.device_size()?)?;
    let mut copy = ViewCopy::new(memory);
    copy.add(&[source], &[View::new(&raw, &plain)?])?;
    // SAFETY: nothing else uses the new buffer.
    unsafe { copy.start(&[]) }.0.wait()
}
