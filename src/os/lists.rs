//! Lists that grow with the caller's input, and so must not abort when memory is short.

use super::headroom;
use crate::error::Result;

/// Makes room for `more` items, and leaves enough of the heap for the work that follows.
#[inline]
pub fn reserve<T>(list: &mut Vec<T>, more: usize) -> Result {
    if list.capacity() - list.len() < more {
        headroom::claim_each(list.len().saturating_add(more.max(list.len())), size_of::<T>())?;
        list.try_reserve(more)?;
    }
    Ok(())
}

#[inline]
pub fn push<T>(list: &mut Vec<T>, item: T) -> Result {
    reserve(list, 1).map(|()| list.push(item))
}

/// A list of `len` zeros.
pub fn zeroed<T: Clone + Default>(len: usize) -> Result<Vec<T>> {
    let mut list = Vec::new();
    reserve(&mut list, len)?;
    list.resize(len, T::default());
    Ok(list)
}

/// Collects items up to the first error.
pub fn collect<T>(items: impl IntoIterator<Item = Result<T>>) -> Result<Vec<T>> {
    let mut list = Vec::new();
    items.into_iter().try_for_each(|item| push(&mut list, item?))?;
    Ok(list)
}

/// Adds `item`, after dropping what is not `kept` if the list is full.
pub fn push_pruning<T>(list: &mut Vec<T>, item: T, kept: impl FnMut(&T) -> bool) -> Result {
    if list.len() == list.capacity() {
        list.retain(kept);
        // Room for as many again keeps the pruning linear.
        reserve(list, list.len())?;
    }
    push(list, item)
}

/// Like [`push_pruning`] with no claim, for lists of the process itself, which a claim may look at.
pub fn push_pruning_unclaimed<T>(list: &mut Vec<T>, item: T, kept: impl FnMut(&T) -> bool) {
    if list.len() == list.capacity() {
        list.retain(kept);
        list.reserve(list.len());
    }
    list.push(item);
}
