//! Settings from the environment.

/// Strips the spaces, line ends and byte order mark that pasted text carries.
pub fn clean(text: &str) -> &str {
    text.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}')
}

/// The cleaned value of a variable. An empty one counts as unset.
pub fn var(name: &str) -> Option<String> {
    let value = std::env::var_os(name)?;
    Some(clean(&value.to_string_lossy()).to_owned()).filter(|value| !value.is_empty())
}
