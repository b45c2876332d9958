//! Settings from the environment.

/// Whether `c` is a space, a line end or a byte order mark, as pasted text carries.
pub fn is_blank(c: char) -> bool {
    c.is_whitespace() || c == '\u{feff}'
}

/// The text without blanks at its ends.
pub fn clean(text: &str) -> &str {
    text.trim_matches(is_blank)
}

/// The cleaned value of a variable. An empty one counts as unset.
pub fn var(name: &str) -> Option<String> {
    let value = std::env::var_os(name)?;
    Some(clean(&value.to_string_lossy()).to_owned()).filter(|value| !value.is_empty())
}
