//! Every seed passes its check, and is accepted, so that fuzzing starts behind the first refusal.

use std::fs;
use std::path::Path;

fn replay(target: &str, check: fn(&[u8]) -> bool) {
    let seeds = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("seeds").join(target));
    let paths: Vec<_> = seeds.unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(!paths.is_empty());
    for path in paths {
        assert!(check(&fs::read(&path).unwrap()), "{} is refused", path.display());
    }
}

#[test]
fn client_options() {
    replay("client_options", rawbuf_fuzz::client_options::check);
}

#[test]
fn hlo_text() {
    replay("hlo_text", rawbuf_fuzz::hlo_text::check);
}

#[test]
fn relayout() {
    replay("relayout", rawbuf_fuzz::relayout::check);
}

#[test]
fn safetensors() {
    replay("safetensors", rawbuf_fuzz::safetensors::check);
}

#[test]
fn shape_text() {
    replay("shape_text", rawbuf_fuzz::shape_text::check);
}

#[test]
fn topology() {
    replay("topology", rawbuf_fuzz::topology::check);
}
