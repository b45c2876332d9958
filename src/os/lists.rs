//! Lists that must not grow with what has ended.

/// Adds `item`, after dropping what is not `kept` if the list is full.
pub fn push_pruning<T>(list: &mut Vec<T>, item: T, kept: impl FnMut(&T) -> bool) {
    if list.len() == list.capacity() {
        list.retain(kept);
        // Room for as many again keeps the pruning linear.
        list.reserve(list.len());
    }
    list.push(item);
}
