//! Finds the files of a model, as Hugging Face's libraries and their cache lay them out.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use super::names::{Name, Role, index_of, mark_of, split_number};
use super::store::Store;
use crate::error::{Error, Result, ensure, error};
use crate::formats::safetensors::{Index, weights_in_config};
use crate::os::files::from_io;

const CONFIG: &str = "config.json";
/// What transformers, diffusers and PEFT call a model. The first that a folder has counts.
const USUAL_STEMS: [&str; 3] = ["model", "diffusion_pytorch_model", "adapter_model"];

pub enum Found {
    Index(PathBuf, Index),
    Files(Vec<PathBuf>),
}

/// Links are not resolved: in the cache, an index's shards lie beside its link and not its bytes.
pub fn find(store: &Store, path: &Path) -> Result<Found> {
    let in_folder = |cause: Error| cause.context(path.display());
    let folder = main_snapshot(path).map_err(in_folder)?.unwrap_or_else(|| path.into());
    let Some(files) = store.names_in(&folder, &usual_names())? else { return named(store, path) };
    let config = folder.join(CONFIG);
    if files.iter().any(|it| it == CONFIG)
        && (config.is_file() || matches!(store, Store::Server(_)))
        && let Some(weights) = store.read(&config, weights_in_config)?
    {
        let weights = [folder.join(weights)];
        let (config, shown) = (config.display(), weights[0].display());
        ensure!(
            store.has(&weights)?[0],
            NotFound,
            "{config}: its transformers_weights {shown} is missing"
        );
        return named(store, &weights[0]);
    }
    let mut names = candidates(&files);
    if names.is_empty() {
        return Err(in_folder(no_safetensors(&files)));
    }
    // Those libraries look for a single file or an index, and pass over files of other stems.
    let is_there =
        |stem| names.iter().any(|it| it.has_stem(stem) && !matches!(it.role, Role::Shard { .. }));
    if let Some(stem) = USUAL_STEMS.into_iter().find(|&stem| is_there(stem)) {
        // Shards of a stem that would count first are a rival, though they lack an index.
        let rivals = || USUAL_STEMS.into_iter().take_while(|&it| it != stem);
        names.retain(|name| name.has_stem(stem) || rivals().any(|it| name.has_stem(it)));
    }
    choose(store, &folder, names)
}

/// What to look for in a folder that cannot be listed.
fn usual_names() -> Vec<String> {
    let files = USUAL_STEMS.map(|stem| format!("{stem}.safetensors"));
    let names = files.into_iter().flat_map(|file| [index_of(&file), mark_of(&file), file]);
    names.chain([CONFIG.into()]).collect()
}

/// Leaves out hidden files, such as those that macOS leaves, and what a save has not finished with.
fn candidates(files: &[String]) -> Vec<Name<'_>> {
    let is_marked = |file: &&String| files.binary_search(&mark_of(file)).is_ok();
    let outranked = Vec::from_iter(files.iter().filter(is_marked).map(|it| index_of(it)));
    let shown = files.iter().filter(|it| !it.starts_with('.') && !outranked.contains(it));
    let (shards, others): (Vec<_>, Vec<_>) =
        shown.filter_map(|file| Name::parse(file)).partition(Name::is_of_one_save);
    if others.is_empty() { shards } else { others }
}

fn named(store: &Store, file: &Path) -> Result<Found> {
    Ok(if file.extension().is_some_and(|extension| extension == "json") {
        Found::Index(file.into(), store.read(file, Index::parse)?)
    } else {
        Found::Files(vec![file.into()])
    })
}

fn no_safetensors(files: &[String]) -> Error {
    let ending = |end| files.iter().find(|file| file.ends_with::<&str>(end));
    let pickle = [".bin", ".pt", ".pth", ".ckpt"].into_iter().find_map(ending);
    let hint = pickle.map(|name| format!(", and {name} is a pickle checkpoint"));
    error!(NotFound, "it has no safetensors file{}", hint.unwrap_or_default())
}

/// The one model that `names` make up, leaving variants aside where the full model is there.
fn choose(store: &Store, folder: &Path, mut names: Vec<Name<'_>>) -> Result<Found> {
    let models = BTreeSet::from_iter(names.iter().map(|name| &name.model));
    let is_full = |name: &&Name<'_>| !models.iter().any(|model| name.is_variant_of(model));
    let full = Vec::from_iter(names.iter().filter(is_full));
    let Some(&first) = full.iter().find(|name| name.role == Role::Index) else {
        check_unindexed(&full).map_err(|cause| cause.context(folder.display()))?;
        return Ok(Found::Files(full.iter().map(|name| folder.join(name.file)).collect()));
    };
    let (file, path) = (first.file, folder.join(first.file));
    let index = store.read(&path, Index::parse)?;
    let listed = BTreeSet::from_iter(index.files.iter().map(|(_, shard)| Path::new(shard)));
    let listed = BTreeSet::from_iter(listed.into_iter().map(|shard| folder.join(shard)));
    // A later save deletes the shards and leaves their index, as does a download of one variant.
    if names.iter().any(|name| name.role != Role::Index)
        && !store.has(&Vec::from_iter(listed.iter().cloned()))?.contains(&true)
    {
        names.retain(|name| name.file != file);
        return choose(store, folder, names);
    }
    // The index also rules out shards that an earlier save left.
    let is_settled = |name: &Name<'_>| match name.role {
        Role::Shard { .. } if name.model == first.model => true,
        _ => name.file == file || listed.contains(&folder.join(name.file)),
    };
    match full.iter().find(|name| !is_settled(name)) {
        Some(rival) => Err(ambiguous(first, rival).context(folder.display())),
        None => Ok(Found::Index(path, index)),
    }
}

/// Files that no index lists are one model only if their names count them without a gap.
fn check_unindexed(names: &[&Name<'_>]) -> Result {
    let first = names[0];
    let Role::Shard { count, .. } = first.role else { return check_uncounted(names) };
    let mut numbers = BTreeSet::new();
    for name in names {
        let is_sibling = match name.role {
            Role::Shard { number, count: of } => of == count && numbers.insert(number),
            _ => false,
        };
        if !is_sibling || name.model != first.model {
            return Err(ambiguous(first, name));
        }
    }
    // A few models count from 0.
    let start = usize::from(!numbers.contains(&0));
    let end = numbers.last().map_or(0, |&last| last).max(count.saturating_sub(1 - start));
    let Some(gap) = (start..=end).find(|number| !numbers.contains(number)) else { return Ok(()) };
    Err(error!(NotFound, "the shard {} is missing beside {}", first.sibling(gap), first.file))
}

/// Passes one file, or such as `part-0.safetensors` and `part-1.safetensors`.
fn check_uncounted(names: &[&Name<'_>]) -> Result {
    let (first, stem) = (names[0], split_number(&names[0].model).0);
    let number = |name: &Name<'_>| name.model.strip_prefix(stem)?.parse::<usize>().ok();
    let start = usize::from(names.iter().all(|name| number(name) != Some(0)));
    let mut unseen = BTreeSet::from_iter(start..start + names.len());
    let mut is_part = |name: &Name<'_>| {
        name.role == Role::Single && number(name).is_some_and(|it| unseen.remove(&it))
    };
    match names.iter().position(|name| !is_part(name)) {
        Some(odd) if names.len() > 1 => Err(ambiguous(first, names[odd.max(1)])),
        _ => Ok(()),
    }
}

fn ambiguous(a: &Name<'_>, b: &Name<'_>) -> Error {
    let (a, b) = (a.file, b.file);
    error!(InvalidArgument, "it has both {a} and {b}: name the one to open, or remove the other")
}

/// The folder of the main branch or of the only snapshot, if `path` is a whole repository of the cache.
fn main_snapshot(path: &Path) -> Result<Option<PathBuf>> {
    let (snapshots, main) = (path.join("snapshots"), path.join("refs/main"));
    if !snapshots.is_dir() || !path.join("blobs").is_dir() {
        return Ok(None);
    }
    let mut commits = Store::Disk { direct: false }.names_in(&snapshots, &[])?.unwrap_or_default();
    commits.retain(|name| !name.starts_with('.'));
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
