//! Cuts PTX text into entries, statements and operands.

use crate::types::Type;

/// The text of one `.entry`.
pub struct Entry<'a> {
    pub name: &'a str,
    pub parameters: &'a str,
    pub directives: &'a str,
    pub body: &'a str,
}

pub enum Statement<'a> {
    Label(&'a str),
    Directive(&'a str),
    Instruction(&'a str),
}

/// A declaration such as `.shared .align 4 .b8 name[12]`.
pub struct Variable<'a> {
    pub name: &'a str,
    pub size: usize,
    pub alignment: usize,
}

pub fn strip_comments(text: &str) -> String {
    let code = |line| str::split_once(line, "//").map_or(line, |(code, _)| code);
    text.lines().map(code).collect::<Vec<_>>().join("\n")
}

pub fn entries(text: &str) -> Result<Vec<Entry<'_>>, String> {
    if !text.trim_start().starts_with(".version") {
        return Err("PTX must begin with .version".into());
    }
    let cut = |text| entry(text).ok_or_else(|| "an .entry is cut short".to_owned());
    text.split(".entry").skip(1).map(cut).collect()
}

fn entry(text: &str) -> Option<Entry<'_>> {
    let (name, rest) = text.split_once('(')?;
    let (parameters, rest) = rest.split_once(')')?;
    let (directives, rest) = rest.split_once('{')?;
    let mut depth = 1;
    let end = rest.find(|c| {
        depth += i32::from(c == '{') - i32::from(c == '}');
        depth == 0
    })?;
    Some(Entry { name: name.trim(), parameters, directives, body: &rest[..end] })
}

/// Braces around statements are dropped: the compiler uses them only for temporary registers.
pub fn statements(body: &str) -> Vec<Statement<'_>> {
    let is_filler = |c: char| c.is_whitespace() || c == '{' || c == '}';
    let is_name = |name: &str| name.chars().all(|c| c.is_alphanumeric() || "_$".contains(c));
    let mut statements = Vec::new();
    for text in body.split(';') {
        let mut text = text.trim_start_matches(is_filler).trim_end();
        while let Some((label, rest)) = text.split_once(':').filter(|(name, _)| is_name(name)) {
            statements.push(Statement::Label(label));
            text = rest.trim_start_matches(is_filler);
        }
        if text.starts_with('.') {
            statements.push(Statement::Directive(text));
        } else if !text.is_empty() {
            statements.push(Statement::Instruction(text));
        }
    }
    statements
}

pub fn first_word(text: &str) -> (&str, &str) {
    let (word, rest) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
    (word, rest.trim())
}

/// Splits at the commas that are outside braces.
pub fn operands(text: &str) -> Vec<&str> {
    let mut in_braces = false;
    let is_separator = |c| {
        in_braces = c == '{' || (in_braces && c != '}');
        c == ',' && !in_braces
    };
    text.split(is_separator).map(str::trim).filter(|operand| !operand.is_empty()).collect()
}

/// The elements of `{a, b}`, or else the operand itself.
pub fn elements(operand: &str) -> Vec<&str> {
    operands(operand.trim_matches(['{', '}']))
}

/// The bits of an integer, or of a float in its `0f` or `0d` form.
pub fn literal(text: &str) -> Option<u64> {
    if let Some(magnitude) = text.strip_prefix('-') {
        return literal(magnitude).map(u64::wrapping_neg);
    }
    let text = text.strip_suffix('U').unwrap_or(text);
    match text.split_at_checked(2) {
        Some(("0x" | "0X" | "0f" | "0F" | "0d" | "0D", hex)) => u64::from_str_radix(hex, 16).ok(),
        _ if text.starts_with('0') => u64::from_str_radix(text, 8).ok(),
        _ => text.parse().ok(),
    }
}

pub fn variable(text: &str) -> Option<Variable<'_>> {
    let words: Vec<&str> = text.split_whitespace().collect();
    let (alignment, ty, name) = match words[..] {
        [_, ".align", alignment, ty, name] => (Some(alignment.parse().ok()?), ty, name),
        [_, ty, name] => (None, ty, name),
        _ => return None,
    };
    let width = Type::named(ty.strip_prefix('.')?)?.bytes();
    let (name, count) = match name.split_once('[') {
        Some((name, count)) => (name, count.strip_suffix(']')?.parse().ok()?),
        None => (name, 1),
    };
    Some(Variable { name, size: width * count, alignment: alignment.unwrap_or(width) })
}
