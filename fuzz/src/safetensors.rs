//! A header that is accepted agrees with the `safetensors` crate, and an index stays in its folder.

use std::path::Path;

use ::safetensors::SafeTensors;
use rawbuf::Code::{self, DataLoss, InvalidArgument};
use rawbuf::internals::formats::safetensors::{Header, Index};

use crate::{accepted, pasted};

const REFUSALS: &[Code] = &[DataLoss, InvalidArgument];

/// The input is tried as a file and as an index. Its first line is also tried as a header, with the
/// rest as data, so that a mutation need not mend the length.
pub fn check(input: &[u8]) -> bool {
    let end = input.iter().position(|&byte| byte == b'\n').unwrap_or(input.len());
    let file = [&(end as u64).to_le_bytes(), &input[..end], input.get(end + 1..).unwrap_or(&[])];
    check_file(input) | check_file(&file.concat()) | check_index(input)
}

fn check_file(file: &[u8]) -> bool {
    let size = Header::size(&file[..file.len().min(32)], file.len());
    let header = size.and_then(|size| Header::parse(&file[..size], file.len()));
    let Some(header) = accepted(header, REFUSALS) else { return false };
    // The crate refuses a whole file for one unknown type, or for metadata that is not text.
    let theirs = SafeTensors::deserialize(file).ok();
    for entry in &header.tensors {
        let Ok(shape) = &entry.shape else { continue };
        let bytes = &file[entry.offset..][..shape.host_size().unwrap()];
        if let Some(tensor) = theirs.as_ref().map(|all| all.tensor(&entry.name).unwrap()) {
            assert_eq!(tensor.data(), bytes);
            assert!(tensor.shape().iter().map(|&size| size as i64).eq(shape.dims.iter().copied()));
        }
    }
    true
}

fn check_index(text: &[u8]) -> bool {
    let Some(index) = accepted(Index::parse(text), REFUSALS) else { return false };
    for (_, file) in &index.files {
        assert!(Path::new("/folder").join(file).starts_with("/folder"), "{file}");
        assert!(file.split('/').all(|part| part != ".."), "{file}");
    }
    if let Ok(text) = str::from_utf8(text) {
        let again = Index::parse(pasted(text.trim_start_matches('\u{feff}')).as_bytes());
        assert_eq!(again.unwrap().files, index.files);
    }
    true
}
