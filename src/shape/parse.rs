//! Parses XLA's shape text. As in XLA, parsing checks the syntax and leaves the rest to `validate`.

use std::fmt::Display;
use std::str::FromStr;

use super::tree::{check_depth, check_leaves};
use super::{ArrayShape, Dims, ElementType, Layout, MAX_SHAPE_TEXT, Shape};
use crate::error::{Error, Result, ensure, error};
use crate::os::env::is_blank;
use crate::os::{headroom, lists};

impl FromStr for Shape {
    type Err = Error;

    fn from_str(text: &str) -> Result<Shape> {
        ensure!(
            text.len() <= MAX_SHAPE_TEXT,
            InvalidArgument,
            "the shape text is past the limit of {MAX_SHAPE_TEXT} bytes"
        );
        let mut parser = Parser { text, rest: text, depth: 0, leaves: 0 };
        let shape = parser.shape()?;
        if !parser.peek().is_empty() {
            return Err(parser.expected("the end of the text"));
        }
        Ok(shape)
    }
}

struct Parser<'a> {
    text: &'a str,
    rest: &'a str,
    depth: usize,
    leaves: usize,
}

/// The grammar.
impl Parser<'_> {
    fn shape(&mut self) -> Result<Shape> {
        let shape = if self.eat("(") {
            Shape::Tuple(self.nested(|parser| parser.list(&[")"], Self::shape))?)
        } else if self.eat("b(") {
            Shape::Buffer(Box::new(self.nested(Self::shape)?))
        } else {
            self.leaf()?
        };
        if shape.members().is_empty() {
            self.leaves += 1;
            check_leaves(self.leaves).map_err(|cause| self.fault(cause.message()))?;
        }
        Ok(shape)
    }

    /// Parses what lies between an opening parenthesis, already taken, and its partner.
    fn nested<T>(&mut self, inside: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        self.depth += 1;
        check_depth(self.depth).map_err(|cause| self.fault(cause.message()))?;
        let value = inside(self)?;
        self.expect(")")?;
        self.depth -= 1;
        Ok(value)
    }

    fn leaf(&mut self) -> Result<Shape> {
        for (name, shape) in [("token", Shape::Token), ("opaque", Shape::Opaque)] {
            if self.eat_word(name) {
                self.expect("[")?;
                self.expect("]")?;
                return Ok(shape);
            }
        }
        let element_type = self.element_type()?;
        self.expect("[")?;
        let mut rank = 0;
        let dims: Vec<(i64, bool)> = self.list(&["]"], |parser| {
            rank += 1;
            ArrayShape::check_rank(rank).map_err(|cause| parser.fault(cause.message()))?;
            parser.dim()
        })?;
        self.expect("]")?;
        let sizes: Dims = dims.iter().map(|&(size, _)| size).collect();
        let mut array = ArrayShape::new(element_type, &sizes);
        array.dynamic_mask =
            dims.iter().rev().fold(0, |mask, &(_, flag)| mask << 1 | u64::from(flag));
        if self.eat("{") {
            array.layout = self.layout(rank)?;
        }
        Ok(array.into())
    }

    fn element_type(&mut self) -> Result<ElementType> {
        let word = self.peek_word();
        let Some(found) = ElementType::from_name(word) else {
            return Err(self.expected("an element type, such as f32"));
        };
        self.rest = &self.rest[word.len()..];
        Ok(found)
    }

    /// A size, and whether it is dynamic.
    fn dim(&mut self) -> Result<(i64, bool)> {
        if self.eat("?") {
            return Ok((ArrayShape::UNBOUNDED, true));
        }
        let dynamic = self.eat("<=");
        Ok((self.number()?, dynamic))
    }

    fn layout(&mut self, rank: usize) -> Result<Layout> {
        let order: Dims = self.list(&[":", "}"], Self::number)?;
        if order.len() != rank {
            return Err(
                self.fault(format!("the layout orders {} of {rank} dimensions", order.len()))
            );
        }
        let mut layout = Layout::new(&order);
        if self.eat(":") {
            self.attributes(&mut layout)?;
            if !self.peek().starts_with('}') {
                return Err(self.expected("'}' (attributes go in the order T L # * E S SC P M)"));
            }
        } else if rank == 0 {
            return Err(self.fault("the layout is empty"));
        }
        self.expect("}")?;
        Ok(layout)
    }

    fn attributes(&mut self, layout: &mut Layout) -> Result {
        layout.tiles = self.groups("T", |parser| parser.list(&[], Self::tile_entry))?;
        layout.tail_alignment = self.attribute("L", Self::number)?.unwrap_or(1);
        layout.sparse_index_type = self.attribute("#", Self::element_type)?;
        layout.sparse_pointer_type = self.attribute("*", Self::element_type)?;
        layout.element_bits = self.attribute("E", Self::number)?.unwrap_or(0);
        layout.memory_space = self.attribute("S", Self::number)?.unwrap_or(0);
        layout.splits = self.groups("SC", Self::split)?;
        if self.eat_word("P") {
            self.expect("(")?;
            layout.physical_shape = Some(Box::new(self.nested(Self::shape)?));
        }
        layout.metadata_prefix = self.attribute("M", Self::number)?.unwrap_or(0);
        Ok(())
    }

    fn tile_entry(&mut self) -> Result<i64> {
        if self.eat("*") { Ok(Layout::MERGE) } else { self.number() }
    }

    fn split(&mut self) -> Result<(i64, Dims)> {
        let dim = self.number()?;
        self.expect(":")?;
        Ok((dim, self.list(&[")"], Self::number)?))
    }

    /// `name(value)`, if `name` comes next.
    fn attribute<T>(&mut self, name: &str, value: fn(&mut Self) -> Result<T>) -> Result<Option<T>> {
        self.eat_word(name).then(|| self.group(value)).transpose()
    }

    /// `name(value)(value)...`, if `name` comes next.
    fn groups<T>(&mut self, name: &str, value: fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut values = Vec::from_iter(self.attribute(name, value)?);
        while !values.is_empty() && self.peek().starts_with('(') {
            lists::push(&mut values, self.group(value)?)?;
        }
        Ok(values)
    }

    fn group<T>(&mut self, value: fn(&mut Self) -> Result<T>) -> Result<T> {
        self.expect("(")?;
        let value = value(self)?;
        self.expect(")")?;
        Ok(value)
    }

    /// Items with commas between. It is empty if one of `ends`, which it leaves, comes first.
    fn list<T, C: Default + Extend<T>>(
        &mut self,
        ends: &[&str],
        mut item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<C> {
        let (mut items, mut count) = (C::default(), 0usize);
        let mut more = !ends.iter().any(|end| self.peek().starts_with(end));
        while more {
            let next = item(self)?;
            if count == 0 || count.is_power_of_two() {
                // The list starts with room for four, and doubles.
                headroom::claim_each((2 * count).max(4), size_of::<T>())?;
            }
            items.extend([next]);
            count += 1;
            more = self.eat(",");
        }
        Ok(items)
    }
}

/// Tokens and errors.
impl<'a> Parser<'a> {
    /// Skips spaces, byte order marks and comments, and returns what is left.
    fn peek(&mut self) -> &'a str {
        loop {
            self.rest = self.rest.trim_start_matches(is_blank);
            match self.rest.strip_prefix("/*").and_then(|comment| comment.split_once("*/")) {
                Some((_, after)) => self.rest = after,
                None => return self.rest,
            }
        }
    }

    fn peek_word(&mut self) -> &'a str {
        let rest = self.peek();
        &rest[..rest.find(|c: char| !c.is_ascii_alphanumeric()).unwrap_or(rest.len())]
    }

    fn eat(&mut self, token: &str) -> bool {
        self.peek().strip_prefix(token).map(|rest| self.rest = rest).is_some()
    }

    /// Like `eat`, but does not take the start of a longer word.
    fn eat_word(&mut self, word: &str) -> bool {
        self.peek_word().len() <= word.len() && self.eat(word)
    }

    fn expect(&mut self, token: &str) -> Result {
        if self.eat(token) { Ok(()) } else { Err(self.expected(&format!("'{token}'"))) }
    }

    fn number(&mut self) -> Result<i64> {
        let word = self.peek_word();
        if word.is_empty() || !word.bytes().all(|byte| byte.is_ascii_digit()) {
            return Err(self.expected("a number that is not negative"));
        }
        let number = word.parse().map_err(|_| self.fault("the number overflows 64 bits"))?;
        self.rest = &self.rest[word.len()..];
        Ok(number)
    }

    fn expected(&mut self, wanted: &str) -> Error {
        const LONGEST_QUOTE: usize = 24;
        let length = self.peek_word().len().clamp(1, LONGEST_QUOTE);
        match self.rest.chars().take(length).collect::<String>().as_str() {
            "" => self.fault(format!("expected {wanted}, but the text ends")),
            found => self.fault(format!("expected {wanted}, found '{}'", found.escape_debug())),
        }
    }

    fn fault(&self, cause: impl Display) -> Error {
        let before = self.text[..self.text.len() - self.rest.len()].trim_start_matches('\u{feff}');
        let column = before.chars().rev().take_while(|&c| c != '\n').count() + 1;
        match before.matches('\n').count() + 1 {
            1 => error!(InvalidArgument, "shape text, column {column}: {cause}"),
            line => error!(InvalidArgument, "shape text, line {line}, column {column}: {cause}"),
        }
    }
}
