//! Splits HLO text into words, marks, quoted texts and whole bracketed groups.

use std::fmt::Display;

use crate::error::{Error, Result, error};
use crate::os::env::is_blank;

/// A piece of the text, which knows where it lies so that an error can name its line.
#[derive(Clone, Copy)]
pub struct Span<'a> {
    whole: &'a str,
    start: usize,
    end: usize,
}

impl<'a> Span<'a> {
    pub fn new(whole: &'a str) -> Span<'a> {
        Span { whole, start: 0, end: whole.len() }
    }

    pub fn text(self) -> &'a str {
        &self.whole[self.start..self.end]
    }

    /// The text without the `%` that some printers put before a name.
    pub fn name(self) -> &'a str {
        self.text().trim_start_matches('%')
    }

    pub fn is(self, text: &str) -> bool {
        self.text() == text
    }

    pub fn is_name(self) -> bool {
        self.name().starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
    }

    pub fn is_group(self, bracket: char) -> bool {
        self.text().starts_with(bracket)
    }

    /// What lies between the brackets of a group.
    pub fn inside(self) -> Span<'a> {
        Span { start: self.start + 1, end: self.end - 1, ..self }
    }

    pub fn through(self, last: Span<'a>) -> Span<'a> {
        Span { end: last.end, ..self }
    }

    /// Where the span starts, which tells it from all others of its kind.
    pub fn position(self) -> usize {
        self.start
    }

    /// This counts from the start of the text, so it is only for errors.
    pub fn line(self) -> usize {
        self.whole[..self.start].bytes().filter(|&byte| byte == b'\n').count() + 1
    }

    pub fn fault(self, cause: impl Display) -> Error {
        error!(InvalidArgument, "HLO text, line {}: {cause}", self.line())
    }

    /// The error for a text that ends too soon, which names its last line.
    pub fn cut_short(self, evidence: impl Display) -> Error {
        let end = self.whole.trim_end().len();
        Span { start: end, end, ..self }.fault(format_args!(
            "the text is cut short, since {evidence}; pass all that as_text() gives, down to the \
             '}}' that closes the ENTRY computation"
        ))
    }

    /// The error for finding this token in place of `wanted`.
    pub fn is_not(self, wanted: &str) -> Error {
        if self.end == self.whole.len() {
            return self.cut_short(format_args!("{wanted} should follow"));
        }
        let found: String = self.whole[self.start..].chars().take(24).collect();
        self.fault(format_args!(
            "expected {wanted}, found '{}'; pass the text as JAX prints it, with nothing left out",
            found.lines().next().unwrap_or_default().escape_debug()
        ))
    }
}

/// The tokens of a span. A group is one token, and an empty token marks the end.
#[derive(Clone)]
pub struct Tokens<'a> {
    rest: Span<'a>,
    peeked: Option<Span<'a>>,
}

impl<'a> Tokens<'a> {
    pub fn new(rest: Span<'a>) -> Tokens<'a> {
        Tokens { rest, peeked: None }
    }

    pub fn peek(&mut self) -> Result<Span<'a>> {
        let token = self.take()?;
        Ok(*self.peeked.insert(token))
    }

    pub fn take(&mut self) -> Result<Span<'a>> {
        if let Some(token) = self.peeked.take() {
            return Ok(token);
        }
        self.skip_blanks()?;
        let (first, text) = (self.rest, self.rest.text());
        match text.chars().next() {
            None => {}
            Some('(' | '[' | '{') => self.skip_group()?,
            Some('"' | '\'') => self.skip_quoted()?,
            Some(_) if text.starts_with("->") => self.rest.start += 2,
            Some(mark) => self.rest.start += word_length(text).max(mark.len_utf8()),
        }
        Ok(Span { end: self.rest.start, ..first })
    }

    /// Takes a token that `fits`, or says that `wanted` is missing.
    pub fn expect(&mut self, wanted: &str, fits: impl Fn(Span) -> bool) -> Result<Span<'a>> {
        let token = self.take()?;
        if fits(token) { Ok(token) } else { Err(token.is_not(wanted)) }
    }

    /// What follows the last token that was taken, from its first character that is not blank.
    pub fn ahead(&self) -> Result<Span<'a>> {
        let mut tokens =
            Tokens::new(self.peeked.map_or(self.rest, |token| token.through(self.rest)));
        tokens.skip_blanks()?;
        Ok(tokens.rest)
    }

    fn skip_blanks(&mut self) -> Result {
        loop {
            self.rest.start = self.rest.end - self.rest.text().trim_start_matches(is_blank).len();
            if !self.skip_comment()? {
                return Ok(());
            }
        }
    }

    /// Says whether there was one.
    fn skip_comment(&mut self) -> Result<bool> {
        let text = self.rest.text();
        if let Some(comment) = text.strip_prefix("/*") {
            let length = comment.find("*/").ok_or_else(|| never_closes("comment", self.rest))?;
            self.rest.start += length + "/**/".len();
        } else if text.starts_with("//") {
            self.rest.start += text.find(['\n', '\r']).unwrap_or(text.len());
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    fn skip_quoted(&mut self) -> Result {
        let bytes = self.rest.text().as_bytes();
        let mut at = 1;
        while let Some(&byte) = bytes.get(at) {
            at += if byte == b'\\' { 2 } else { 1 };
            if byte == bytes[0] {
                self.rest.start += at;
                return Ok(());
            }
        }
        Err(never_closes("quotation", self.rest))
    }

    /// Only counts brackets, so that no depth of nesting takes stack or memory.
    fn skip_group(&mut self) -> Result {
        let group = self.rest;
        let bytes = &group.whole.as_bytes()[..group.end];
        let mut depth = 0_usize;
        while let Some(byte) = bytes.get(self.rest.start) {
            match byte {
                b'"' | b'\'' => {
                    self.skip_quoted()?;
                    continue;
                }
                b'/' if self.skip_comment()? => continue,
                b'(' | b'[' | b'{' => depth += 1,
                b')' | b']' | b'}' => depth -= 1,
                _ => {}
            }
            self.rest.start += 1;
            if depth == 0 {
                return Ok(());
            }
        }
        Err(never_closes(&format!("'{}'", char::from(bytes[group.start])), group))
    }
}

fn word_length(text: &str) -> usize {
    let in_word = |byte: &u8| byte.is_ascii_alphanumeric() || b"_.-%#".contains(byte);
    text.bytes().take_while(in_word).count()
}

fn never_closes(what: &str, opening: Span) -> Error {
    opening.cut_short(format_args!("the {what} that opens on line {} never closes", opening.line()))
}
