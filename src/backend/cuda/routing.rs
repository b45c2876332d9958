//! Sorts a list of copies by direction, and by whether the device can do each as it stands.

use super::dma::{Dma, MANY_RANGES};
use super::engine::{Engine, Route};
use super::pinned::Finder;
use crate::backend::{CopyRange, Place};
use crate::error::Result;
use crate::os::lists;

/// The copies of one direction.
#[derive(Default)]
pub struct RouteCopies {
    pub direct: Vec<Dma>,
    /// Those with pageable host memory; on the device, those that overlap or come from a peer.
    pub indirect: Vec<CopyRange>,
}

impl RouteCopies {
    /// Whether a few calls that need no slot, and so cannot block, do it all.
    pub fn are_plain(&self) -> bool {
        self.indirect.is_empty() && self.direct.len() < MANY_RANGES
    }
}

/// The directions that have any copies. The finder holds the pinned memory that must outlive them.
pub fn route(
    engine: &Engine,
    finder: &mut Finder<'_>,
    ranges: &[CopyRange],
) -> Result<Vec<(Route, RouteCopies)>> {
    let mut routes = [Route::Upload, Route::Download, Route::OnDevice]
        .map(|route| (route, RouteCopies::default()));
    for &range in ranges.iter().filter(|range| range.len > 0) {
        let route = match (range.src.place, range.dst.place) {
            (Place::Host, _) => Route::Upload,
            (_, Place::Host) => Route::Download,
            _ => Route::OnDevice,
        };
        let copies = &mut routes[route as usize].1;
        match route {
            Route::OnDevice if range.src.place != engine.place() || range.overlaps_itself() => {
                lists::push(&mut copies.indirect, range)?
            }
            Route::OnDevice => lists::push(&mut copies.direct, Dma::new(range))?,
            _ => split_by_pinning(finder, range, copies)?,
        }
    }
    let is_used = |copies: &RouteCopies| !copies.direct.is_empty() || !copies.indirect.is_empty();
    Ok(routes.into_iter().filter(|(_, copies)| is_used(copies)).collect())
}

/// Cuts the range at the end of each pinned mapping. What follows the last one is staged.
fn split_by_pinning(
    finder: &mut Finder<'_>,
    mut range: CopyRange,
    copies: &mut RouteCopies,
) -> Result {
    while range.len > 0 {
        let is_upload = range.src.place == Place::Host;
        let host = if is_upload { range.src.value } else { range.dst.value };
        let Some(mapping) = finder.find(host, range.len)?.filter(|it| is_upload || it.is_writable)
        else {
            return lists::push(&mut copies.indirect, range);
        };
        let piece = range.take_front(mapping.range.end - host);
        lists::push(&mut copies.direct, Dma { range: piece, mapping_offset: mapping.offset })?;
    }
    Ok(())
}
