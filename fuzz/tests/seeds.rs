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

macro_rules! replay {
    ($($target:ident),*) => {$(
        #[test]
        fn $target() {
            replay(stringify!($target), rawbuf_fuzz::$target::check);
        }
    )*};
}

replay!(card, client_options, hlo_text, relayout, safetensors, shape_text, topology);
