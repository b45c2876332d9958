//! Shape text prints and parses back, and a small valid shape holds its values on a device.

use std::sync::LazyLock;

use rawbuf::Code::{InvalidArgument, Unimplemented};
use rawbuf::{AllocatorKind, ArrayShape, Buffer, Client, ClientOptions, Literal, Shape};

use crate::{accepted, pasted};

/// The most bytes of an array that is really uploaded.
const SMALL: usize = 8192;

/// Its allocations have guard bands, which a download checks.
static CLIENT: LazyLock<Client> = LazyLock::new(|| {
    let mut options = ClientOptions::default();
    options.allocator.kind = AllocatorKind::Platform;
    options.redzone_bytes = 256;
    Client::new(&options).unwrap()
});

/// The input is the text.
pub fn check(input: &[u8]) -> bool {
    let text = String::from_utf8_lossy(input);
    let parsed = text.parse::<Shape>();
    assert_eq!(pasted(&text).parse::<Shape>().ok(), parsed.clone().ok());
    let Some(shape) = accepted(parsed, &[InvalidArgument]) else { return false };
    check_printing(&shape);
    if accepted(shape.validate(), &[InvalidArgument, Unimplemented]).is_some() {
        check_valid(&shape);
    }
    true
}

fn check_printing(shape: &Shape) {
    let printed = shape.to_string();
    let spaced = ["[", "]", "{", "}", ",", ":", ")"]
        .iter()
        .fold(printed.clone(), |text, mark| text.replace(mark, &format!(" \t{mark}\u{a0}\r\n")));
    for text in [printed, spaced] {
        assert_eq!(text.parse().as_ref(), Ok(shape), "{text}");
    }
}

fn check_valid(shape: &Shape) {
    shape.arrays().for_each(check_sizes);
    for convert in [Shape::to_device_shape, Shape::to_compact_shape, Shape::to_buffer_shape] {
        let converted = convert(shape).unwrap();
        assert_eq!(convert(&converted).as_ref(), Ok(&converted));
        assert_eq!(converted.to_host_shape(), shape.to_host_shape());
    }
    let is_small = |array: &ArrayShape| {
        array.host_size().unwrap() <= SMALL && array.device_size().unwrap() <= SMALL
    };
    if shape.nodes().count() <= 8 && shape.arrays().all(is_small) {
        check_upload(shape);
    }
}

fn check_sizes(array: &ArrayShape) {
    let count = array.dims.iter().fold(1_u128, |count, &size| count.saturating_mul(size as u128));
    assert_eq!(array.element_count().unwrap() as u128, count);
    assert_eq!(array.host_size().unwrap() as u128, count * array.element_type.host_bytes() as u128);
    let unpadded = (count * array.element_bits() as u128).div_ceil(8) as usize;
    let data = array.data_size().unwrap();
    assert!(if array.layout.tiles.is_empty() { data == unpadded } else { data >= unpadded });
    assert!(array.device_size().unwrap() >= data);
}

fn check_upload(shape: &Shape) {
    let mut rng = fastrand::Rng::with_seed(1);
    let values = |array: &ArrayShape| -> Vec<u8> {
        let mask = u8::MAX >> 8_usize.saturating_sub(array.element_type.bits());
        (0..array.host_size().unwrap()).map(|_| rng.u8(..) & mask).collect()
    };
    let arrays: Vec<Vec<u8>> = shape.arrays().map(values).collect();
    let literal = Literal::new(shape.to_host_shape(), arrays.clone()).unwrap();
    let uploaded = Buffer::upload(CLIENT.devices()[0].default_memory(), shape, literal);
    if let Some(buffer) = accepted(uploaded, &[InvalidArgument, Unimplemented]) {
        assert!(buffer.download().unwrap().arrays() == arrays, "{shape} lost values");
    }
}
