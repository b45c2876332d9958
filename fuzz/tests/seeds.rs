//! Every seed passes its check, and is accepted, so that fuzzing starts behind the first refusal.

use std::fs;
use std::path::{Path, PathBuf};

fn entries(folder: &Path) -> Vec<PathBuf> {
    let paths = Vec::from_iter(fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()));
    assert!(!paths.is_empty());
    paths
}

#[test]
fn every_seed_is_accepted() {
    for folder in entries(&Path::new(env!("CARGO_MANIFEST_DIR")).join("seeds")) {
        let check = rawbuf_fuzz::target(folder.file_name().unwrap().to_str().unwrap());
        for path in entries(&folder) {
            assert!(check(&fs::read(&path).unwrap()), "{} is refused", path.display());
        }
    }
}
