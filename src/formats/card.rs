//! A card: what one process gives another, so that it can reach shared memory.
//!
//! It is `rawbufcd`, a version and a CRC-32 of the rest, each in 4 bytes, little-endian, and then a
//! JSON object.

use serde::{Deserialize, Serialize};

use super::safetensors::Entry;
use crate::backend::peer::Region;
use crate::error::{Result, ensure, error};
use crate::os::headroom;
use crate::shape::Shape;

const MAGIC: &[u8; 8] = b"rawbufcd";
const VERSION: u32 = 1;
const HEAD: usize = 16;
/// What parsing may take for each byte of text.
const PARSE_COST: usize = 16;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Card {
    /// NIXL's name for the owner, which is new in each of its lives.
    pub agent: String,
    /// Where the owner is, for messages.
    pub owner: String,
    /// What the stamp holds while the memory is shared.
    pub id: u64,
    pub stamp: Region,
    pub data: Region,
    pub is_writable: bool,
    /// NIXL's descriptions of the owner and of the regions.
    pub nixl: Vec<Vec<u8>>,
    /// What a snapshot holds.
    pub arrays: Option<Vec<Array>>,
}

/// A row-major array. An element of less than a byte takes one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Array {
    pub name: String,
    /// As XLA prints it.
    pub shape: String,
    pub offset: usize,
}

impl Array {
    /// A shape that cannot be read spoils only this entry.
    pub fn into_entry(self) -> Entry {
        let shape = self.shape.parse::<Shape>().and_then(|it| it.expect_array().cloned());
        Entry { name: self.name, shape, offset: self.offset }
    }
}

impl Card {
    pub fn to_bytes(&self) -> Vec<u8> {
        let text = serde_json::to_vec(self).expect("it has no map");
        [&MAGIC[..], &VERSION.to_le_bytes(), &crc32fast::hash(&text).to_le_bytes(), &text].concat()
    }

    pub fn parse(bytes: &[u8]) -> Result<Card> {
        ensure!(bytes.starts_with(MAGIC), InvalidArgument, "these bytes are not a card of rawbuf");
        ensure!(bytes.len() > HEAD, DataLoss, "the card is cut short");
        let word = |at: usize| u32::from_le_bytes([0, 1, 2, 3].map(|byte| bytes[at + byte]));
        let (version, text) = (word(8), &bytes[HEAD..]);
        ensure!(
            version == VERSION,
            Unimplemented,
            "the card has version {version}, and this release reads version {VERSION}"
        );
        ensure!(crc32fast::hash(text) == word(12), DataLoss, "the card is damaged or cut short");
        headroom::claim(text.len().saturating_mul(PARSE_COST))?;
        let card: Card = serde_json::from_slice(text)
            .map_err(|cause| error!(DataLoss, "the card is damaged: {cause}"))?;
        let fits = |it: Region| it.address.checked_add(it.len).is_some_and(|end| end as i64 >= 0);
        ensure!(fits(card.stamp) && fits(card.data), DataLoss, "the card's memory cannot exist");
        Ok(card)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// It was written by version 0.2, and must never change.
    const RELEASED: &[u8] = include_bytes!("../../tests/data/version_1.card");

    #[test]
    fn a_released_card_reads_and_no_damaged_one_does() {
        let card = Card::parse(RELEASED).unwrap();
        let array = Array { name: "w".into(), shape: "f32[2,3]{1,0}".into(), offset: 0 };
        assert_eq!(
            (card.data.len, card.is_writable, &card.arrays),
            (24, false, &Some(vec![array]))
        );
        assert_eq!(card.to_bytes(), RELEASED);
        for at in 0..RELEASED.len() {
            let mut flipped = RELEASED.to_vec();
            flipped[at] ^= 1 << (at % 8);
            assert!(Card::parse(&flipped).is_err() && Card::parse(&RELEASED[..at]).is_err());
        }
    }
}
