//! Finds the files of a model, as Hugging Face's libraries and their cache lay them out.

use std::fs;
use std::path::{Path, PathBuf};

use crate::error::{Result, ensure, error};
use crate::os::files::from_io;

const USUAL_FILE: &str = "model.safetensors";
const USUAL_INDEX: &str = "model.safetensors.index.json";

pub enum Found {
    Index(PathBuf),
    Files(Vec<PathBuf>),
}

/// Links are not resolved: in the cache, an index's shards lie beside its link and not its bytes.
pub fn find(path: &Path) -> Result<Found> {
    if !path.is_dir() {
        let is_index = path.extension().is_some_and(|extension| extension == "json");
        return Ok(if is_index {
            Found::Index(path.into())
        } else {
            Found::Files(vec![path.into()])
        });
    }
    let folder = main_snapshot(path)?.unwrap_or_else(|| path.into());
    let names = names_in(&folder)?;
    let ending = |end| Vec::from_iter(names.iter().filter(|name| name.ends_with::<&str>(end)));
    let has = |name: &str| names.iter().any(|found| found == name);
    let (indexes, files) = (ending(".safetensors.index.json"), ending(".safetensors"));
    Ok(match (&indexes[..], &files[..]) {
        _ if has(USUAL_FILE) => Found::Files(vec![folder.join(USUAL_FILE)]),
        _ if has(USUAL_INDEX) => Found::Index(folder.join(USUAL_INDEX)),
        ([index], _) => Found::Index(folder.join(index)),
        ([a, b, ..], _) => {
            return Err(error!(InvalidArgument, "it has both {a} and {b}: name one"));
        }
        ([], []) => {
            let pickle = [".bin", ".pt", ".pth", ".ckpt"].into_iter().flat_map(ending).next();
            let hint = pickle.map(|name| format!(", and {name} is a pickle checkpoint"));
            return Err(error!(NotFound, "it has no safetensors file{}", hint.unwrap_or_default()));
        }
        ([], files) => {
            if let Some(shard) = files.iter().find_map(|it| missing_sibling(it, has)) {
                return Err(error!(NotFound, "the shard {shard} is missing"));
            }
            Found::Files(files.iter().map(|name| folder.join(name)).collect())
        }
    })
}

/// The folder of the main branch or of the only snapshot, if `path` is a whole repository of the cache.
fn main_snapshot(path: &Path) -> Result<Option<PathBuf>> {
    let (snapshots, main) = (path.join("snapshots"), path.join("refs/main"));
    if !snapshots.is_dir() || !path.join("blobs").is_dir() {
        return Ok(None);
    }
    let commits = names_in(&snapshots)?;
    if !main.is_file() {
        ensure!(
            commits.len() == 1,
            InvalidArgument,
            "it has no refs/main: name one of its snapshots"
        );
        return Ok(Some(snapshots.join(&commits[0])));
    }
    let text = fs::read_to_string(main).map_err(from_io)?;
    let commit = text.trim_start_matches('\u{feff}').trim();
    let is_there = commits.iter().any(|name| name == commit);
    ensure!(is_there, NotFound, "refs/main names {commit:?}, which is not among its snapshots");
    Ok(Some(snapshots.join(commit)))
}

/// Sorted, and without hidden files, such as those that macOS leaves.
fn names_in(folder: &Path) -> Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in fs::read_dir(folder).map_err(from_io)? {
        let name = entry.map_err(from_io)?.file_name().into_string();
        names.extend(name.ok().filter(|name| !name.starts_with('.')));
    }
    names.sort();
    Ok(names)
}

/// A shard that is lacking beside one such as `model-00001-of-00003.safetensors`.
fn missing_sibling(name: &str, has: impl Fn(&str) -> bool) -> Option<String> {
    let (start, rest) = name.rsplit_once("-of-")?;
    let (stem, number) = start.rsplit_once('-')?;
    let count: u32 = rest.split('.').next()?.parse().ok()?;
    let shard = |index: u32| format!("{stem}-{index:0width$}-of-{rest}", width = number.len());
    // A few models count from 0.
    let first = u32::from(!has(&shard(0)));
    (0..count).map(|index| shard(first + index)).find(|other| !has(other))
}
