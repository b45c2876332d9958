//! Lists that must not grow with what has ended.

use super::headroom;
use crate::error::Result;

/// Adds `item`, after dropping what is not `kept` if the list is full.
pub fn push_pruning<T>(list: &mut Vec<T>, item: T, kept: impl FnMut(&T) -> bool) -> Result {
    if list.len() == list.capacity() {
        list.retain(kept);
        // Room for as many again keeps the pruning linear.
        headroom::reserve(list, list.len())?;
    }
    headroom::push(list, item)
}
