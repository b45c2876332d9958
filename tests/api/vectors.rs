//! Device bytes and shape text against what jaxlib recorded in `tests/data/vectors.json`.

use std::process::Command;

use rawbuf::internals::host_ops::SimdLevel;
use rawbuf::internals::transfer::HostArray;
use rawbuf::{ArrayShape, Buffer, Code, ElementType, Layout, Literal, Shape};
use serde_json::Value;

use crate::common::{allocate, assert_fails, client, contents, finish, wait};

fn vectors(section: &str) -> Vec<Value> {
    let all: Value = serde_json::from_str(include_str!("../data/vectors.json")).unwrap();
    let vectors = all[section].as_array().unwrap().clone();
    assert!(!vectors.is_empty());
    vectors
}

fn hex(value: &Value) -> Vec<u8> {
    let text = value.as_str().unwrap();
    let byte = |at: usize| u8::from_str_radix(&text[at..at + 2], 16).unwrap();
    (0..text.len()).step_by(2).map(byte).collect()
}

fn numbers(value: &Value) -> Vec<i64> {
    value.as_array().unwrap().iter().map(|number| number.as_i64().unwrap()).collect()
}

/// The vector's row-major host shape and its device shape.
fn shapes(vector: &Value) -> (Shape, Shape) {
    let element_type = ElementType::from_name(vector["dtype"].as_str().unwrap()).unwrap();
    let host = ArrayShape::new(element_type, &numbers(&vector["dims"]));
    let device = host.clone().with_layout(Layout::new(&numbers(&vector["minor_to_major"])));
    (host.into(), device.into())
}

#[test]
fn arrays_have_jaxlibs_device_bytes() {
    let (_client, memory) = client();
    for vector in vectors("arrays") {
        let (host, device) = shapes(&vector);
        // Dirty memory shows any bit that the upload leaves unwritten.
        let buffer = Buffer::allocate(&memory, &device).unwrap();
        let raw = buffer.raw_alias(&[]).unwrap();
        raw.write(0, &vec![0xFF; raw.len()]).unwrap();

        let strided = vector.get("strided_source");
        let mut storage = hex(strided.map_or(&vector["host_hex"], |source| &source["storage_hex"]));
        // SAFETY: the storage outlives the wait.
        let mut array = unsafe { HostArray::new(storage.as_mut_ptr(), storage.len()) };
        if let Some(source) = strided {
            let offset = source["first_element_offset"].as_u64().unwrap() as usize;
            array = array.with_offset(offset).with_strides(&numbers(&source["byte_strides"]));
        }
        finish(buffer.write_literal(&host, &[array], &[]));

        assert_eq!(contents(&raw), hex(&vector["device_hex"]), "{vector}");
        assert_eq!(buffer.download().unwrap().arrays(), [hex(&vector["readback_hex"])], "{vector}");
    }
}

/// The level is fixed for a process, so each runs in its own.
#[test]
fn arrays_have_the_same_bytes_at_each_simd_level() {
    for level in SimdLevel::supported() {
        let mut child = Command::new(std::env::current_exe().unwrap());
        child
            .args(["--exact", "vectors::arrays_have_jaxlibs_device_bytes"])
            .env("RAWBUF_SIMD", level.name());
        let report = String::from_utf8(child.output().unwrap().stdout).unwrap();
        assert!(report.contains("ok. 1 passed"), "at {}: {report}", level.name());
    }
}

#[test]
fn dynamic_arrays_are_written_as_jaxlib_writes_them() {
    let (_client, memory) = client();
    for vector in vectors("dynamic") {
        let (shape, logical) = dynamic_shapes(&vector);
        let data = hex(&vector["data_hex"]);
        let literal = Literal::new(logical, vec![data.clone()]).unwrap();
        let buffer = Buffer::upload(&memory, &shape, literal).unwrap();
        wait(&buffer.ready_event()).unwrap();

        let bytes = contents(&buffer.raw_alias(&[]).unwrap());
        assert_eq!(bytes.len(), vector["total_bytes"], "{vector}");
        assert_eq!(bytes[..data.len()], data, "{vector}");
        assert_eq!(bytes[metadata_offset(&vector)..], hex(&vector["metadata_hex"]), "{vector}");
    }
}

#[test]
fn dynamic_arrays_that_jaxlib_wrote_are_read() {
    let (_client, memory) = client();
    for vector in vectors("dynamic") {
        let (shape, logical) = dynamic_shapes(&vector);
        let data = hex(&vector["data_hex"]);
        let raw = allocate(&memory, shape.device_size().unwrap());
        raw.write(0, &data).unwrap();
        raw.write(metadata_offset(&vector), &hex(&vector["metadata_hex"])).unwrap();

        assert_eq!(raw.read_logical_shape(&shape, &[]).unwrap().wait(None).unwrap(), &logical);
        assert_eq!(contents(&raw.without_dynamic_metadata(&logical).unwrap()), data);
        let literal = Buffer::over(&raw, &shape, &[]).unwrap().download().unwrap();
        assert_eq!(literal, Literal::new(logical, vec![data]).unwrap());
    }
}

/// The vector's bounded shape, and its shape at run time.
fn dynamic_shapes(vector: &Value) -> (Shape, Shape) {
    let shape: Shape = vector["shape"].as_str().unwrap().parse().unwrap();
    let logical = shape.as_array().unwrap().with_static_dims(&numbers(&vector["runtime_dims"]));
    (shape, logical.into())
}

fn metadata_offset(vector: &Value) -> usize {
    vector["metadata_offset"].as_u64().unwrap() as usize
}

#[test]
fn shape_text_parses_and_prints_as_in_jaxlib() {
    for vector in vectors("shapes") {
        let parsed = vector["text"].as_str().unwrap().parse::<Shape>();
        match vector["prints_as"].as_str() {
            Some(printed) => {
                let shape = parsed.unwrap();
                assert_eq!(shape.to_string(), printed);
                assert_eq!(printed.parse::<Shape>().unwrap(), shape);
            }
            None => assert_fails(parsed, Code::InvalidArgument, "column"),
        }
    }
}
