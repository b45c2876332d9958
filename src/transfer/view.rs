//! A view: a form, and the end that holds it.

use std::sync::Arc;

use super::form::Form;
use crate::error::Result;
use crate::memory::{End, Medium, RawBuffer};
use crate::shape::ArrayShape;

/// One shard of an array, or all of it. A list of views is a *sharded view*.
#[derive(Clone, Debug)]
pub struct View {
    pub(crate) end: End,
    pub(crate) form: Arc<Form>,
}

impl View {
    /// The static array `shape` in its device layout, at the start of `raw`.
    pub fn new(raw: &RawBuffer, shape: &ArrayShape) -> Result<View> {
        View::in_memory(raw, 0, Form::laid_out(shape, raw.space().place())?.into())
    }

    /// An array whose first element is `offset` bytes into `raw`. The strides may be negative,
    /// unaligned or, for a source, 0. A sub-byte element takes a byte. On a GPU it must be a source.
    pub fn strided(
        raw: &RawBuffer,
        shape: &ArrayShape,
        offset: usize,
        byte_strides: &[i64],
    ) -> Result<View> {
        let form = Form::strided(shape, byte_strides, raw.space().place())?;
        View::in_memory(raw, offset.wrapping_sub(form.first), form.into())
    }

    /// Like [`strided`](Self::strided), in a medium. Without strides, the array is dense, in the
    /// order of its layout.
    pub fn in_medium(
        medium: &Medium,
        shape: &ArrayShape,
        offset: usize,
        byte_strides: Option<&[i64]>,
    ) -> Result<View> {
        let form = Form::in_medium(shape, offset, byte_strides)?.into();
        Ok(View { end: End::Medium(medium.clone()), form })
    }

    /// Puts the view's first element at these indices of the whole array, instead of at zero.
    pub fn at(self, origin: &[i64]) -> Result<View> {
        Ok(View { form: Arc::unwrap_or_clone(self.form).at(origin)?.into(), ..self })
    }

    pub(super) fn is_distant(&self) -> bool {
        self.end.medium().is_some_and(|it| it.carrier().is_distant())
    }

    /// The form's bytes start `start` bytes into `raw`. The view keeps only those.
    pub(crate) fn in_memory(raw: &RawBuffer, start: usize, form: Arc<Form>) -> Result<View> {
        let rest = raw.slice(start, raw.len().saturating_sub(start))?;
        Ok(View { end: End::Memory(rest.holding(&form.shape, form.span.end)?), form })
    }
}
