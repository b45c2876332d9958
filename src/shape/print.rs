//! Prints shapes and layouts exactly as XLA does.

use std::fmt::{self, Display, Formatter};

use super::{ArrayShape, Layout, Shape};

/// XLA labels every fifth member of a tuple with its index.
const INDEX_COMMENT_PERIOD: usize = 5;

impl Display for Shape {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Shape::Array(array) => array.fmt(f),
            Shape::Token => f.write_str("token[]"),
            Shape::Opaque => f.write_str("opaque[]"),
            Shape::Buffer(inner) => write!(f, "b({inner})"),
            Shape::Tuple(members) => {
                f.write_str("(")?;
                for (index, member) in members.iter().enumerate() {
                    if index > 0 {
                        f.write_str(", ")?;
                        if index % INDEX_COMMENT_PERIOD == 0 {
                            write!(f, "/*index={index}*/")?;
                        }
                    }
                    member.fmt(f)?;
                }
                f.write_str(")")
            }
        }
    }
}

impl ArrayShape {
    /// The text without the layout, such as `f32[2,<=3]`.
    pub fn to_string_without_layout(&self) -> String {
        let dims =
            self.dims.iter().enumerate().map(|(dim, &size)| match self.is_dynamic_dim(dim) {
                true if size == ArrayShape::UNBOUNDED => "?".to_owned(),
                true => format!("<={size}"),
                false => size.to_string(),
            });
        format!("{}[{}]", self.element_type, join(dims))
    }
}

impl Display for ArrayShape {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(&self.to_string_without_layout())?;
        if self.rank() > 0 || self.layout.has_attributes() {
            self.layout.fmt(f)?;
        }
        Ok(())
    }
}

impl Display for Layout {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{{{}", join(&self.minor_to_major))?;
        if self.has_attributes() {
            f.write_str(":")?;
            self.fmt_attributes(f)?;
        }
        f.write_str("}")
    }
}

impl Layout {
    fn fmt_attributes(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let unless = |value: i64, default: i64| (value != default).then_some(value);
        let tile_entry = |&entry: &i64| match entry {
            Layout::MERGE => "*".to_owned(),
            _ => entry.to_string(),
        };
        attribute(f, "T", self.tiles.iter().map(|tile| join(tile.iter().map(tile_entry))))?;
        attribute(f, "L", unless(self.tail_alignment, 1))?;
        attribute(f, "#", self.sparse_index_type)?;
        attribute(f, "*", self.sparse_pointer_type)?;
        attribute(f, "E", unless(self.element_bits, 0))?;
        attribute(f, "S", unless(self.memory_space, 0))?;
        let splits = (self.splits.iter()).map(|(dim, cuts)| {
            Printer(move |f: &mut Formatter<'_>| write!(f, "{dim}:{}", join(cuts)))
        });
        attribute(f, "SC", splits)?;
        attribute(f, "P", &self.physical_shape)?;
        attribute(f, "M", unless(self.metadata_prefix, 0))
    }
}

/// Prints `name(a)(b)`, or nothing if there are no groups.
fn attribute(
    f: &mut Formatter<'_>,
    mut name: &str,
    groups: impl IntoIterator<Item = impl Display>,
) -> fmt::Result {
    groups.into_iter().try_for_each(|group| write!(f, "{}({group})", std::mem::take(&mut name)))
}

/// Prints items with commas between. It builds no string, since a list may be huge.
fn join<I: IntoIterator<Item: Display> + Clone>(items: I) -> impl Display {
    Printer(move |f: &mut Formatter<'_>| {
        let mut separator = "";
        let print = |item| write!(f, "{}{item}", std::mem::replace(&mut separator, ","));
        items.clone().into_iter().try_for_each(print)
    })
}

struct Printer<F>(F);

impl<F: Fn(&mut Formatter<'_>) -> fmt::Result> Display for Printer<F> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        self.0(f)
    }
}
