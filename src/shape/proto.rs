//! Writes a static array or a token as XLA's `ShapeProto`.

use super::{Layout, Shape};
use crate::error::{Result, ensure};

const TOKEN_NUMBER: i64 = 17;

impl Shape {
    /// The protocol buffer's bytes.
    pub(crate) fn to_proto(&self) -> Result<Vec<u8>> {
        let mut shape = Message::default();
        if *self == Shape::Token {
            shape.integer(2, TOKEN_NUMBER);
            return Ok(shape.0);
        }
        let array = self.expect_array()?;
        ensure!(!array.is_dynamic(), InvalidArgument, "{array} is dynamic");
        shape.integer(2, array.element_type.xla_number().into());
        shape.integers(3, &array.dims);
        shape.nested(5, layout_message(&array.layout));
        shape.integers(6, &vec![0; array.rank()]);
        Ok(shape.0)
    }
}

fn layout_message(layout: &Layout) -> Message {
    let mut message = Message::default();
    message.integers(1, &layout.minor_to_major);
    for entries in &layout.tiles {
        let mut tile = Message::default();
        tile.integers(1, entries);
        message.nested(6, tile);
    }
    message.integer(7, layout.element_bits);
    message.integer(8, layout.memory_space);
    message.integer(16, layout.tail_alignment);
    message
}

/// Fields by number. As in proto3, zeros and empty lists are left out.
#[derive(Default)]
struct Message(Vec<u8>);

impl Message {
    fn integer(&mut self, field: u64, value: i64) {
        if value != 0 {
            self.varint(field << 3);
            self.varint(value as u64);
        }
    }

    fn integers(&mut self, field: u64, values: &[i64]) {
        let mut packed = Message::default();
        values.iter().for_each(|&value| packed.varint(value as u64));
        if !values.is_empty() {
            self.nested(field, packed);
        }
    }

    fn nested(&mut self, field: u64, inner: Message) {
        self.varint(field << 3 | 2);
        self.varint(inner.0.len() as u64);
        self.0.extend(inner.0);
    }

    fn varint(&mut self, mut value: u64) {
        while value >= 0x80 {
            self.0.push(value as u8 | 0x80);
            value >>= 7;
        }
        self.0.push(value as u8);
    }
}
