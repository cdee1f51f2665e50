//! Layers that only move elements. Most give a new view of their operand and need no step.

use qgraph::Dim;
use qkernels::float::StridedCopy;

use super::builder::{Builder, View};
use crate::Result;
use crate::layout::{Layout, channels_last, row_major};
use crate::program::Layer;

impl Builder<'_> {
    pub(super) fn copy(&mut self, from: &View, to: &View) {
        let copy = StridedCopy::new(
            from.shape(),
            &from.layout.strides,
            &to.layout.strides,
            from.dtype.size(),
        );
        let backend = self.backend();
        self.step("copy", [from], to, move |[from], to, _| {
            backend.vectors().copy(&copy, from, to)
        });
    }

    pub(super) fn reshape(&mut self, layer: &Layer) -> Result<View> {
        let (input, shape) = (self.view(layer.inputs[0])?, self.shape(layer.output)?);
        if let Some(layout) = input.layout.reshaped(&shape) {
            return Ok(input.with_layout(layout));
        }
        let ordered = self.dense(layer.inputs[0], &row_major(input.layout.rank()))?;
        Ok(ordered.with_layout(Layout::dense(&shape, &row_major(shape.len()))))
    }

    pub(super) fn expand(&mut self, layer: &Layer) -> Result<View> {
        let input = self.view(layer.inputs[0])?;
        Ok(input.with_layout(input.layout.broadcast(&self.shape(layer.output)?)))
    }

    pub(super) fn permute(&mut self, layer: &Layer, axes: &[usize]) -> Result<View> {
        let input = self.view(layer.inputs[0])?;
        Ok(input.with_layout(input.layout.permuted(axes)))
    }

    pub(super) fn slice(
        &mut self,
        layer: &Layer,
        axis: usize,
        start: &Dim,
        step: usize,
    ) -> Result<View> {
        let mut view = self.view(layer.inputs[0])?;
        view.offset += self.shapes.size(start)? * view.layout.strides[axis];
        view.layout.shape = self.shape(layer.output)?;
        if view.layout.shape[axis] > 1 {
            view.layout.strides[axis] *= step;
        }
        Ok(view)
    }

    /// Room for a result that is pieced together, in the order that its readers or `largest` have.
    fn assembly(&mut self, layer: &Layer, largest: &View) -> Result<View> {
        let rank = largest.layout.rank();
        match self.feeds_image_layer(layer, rank) {
            true => self.result(layer, &channels_last(rank)),
            false => self.result(layer, &largest.layout.order()),
        }
    }

    /// Copies `part` into `whole`, where its first element goes `offset` elements from the start.
    fn insert(&mut self, part: &View, whole: &View, offset: usize) {
        let mut window = whole.clone();
        window.offset = offset;
        window.layout.shape = part.shape().to_vec();
        self.copy(part, &window);
    }

    pub(super) fn concat(&mut self, layer: &Layer, axis: usize) -> Result<View> {
        let parts = self.operands(layer)?;
        let largest = parts
            .iter()
            .max_by_key(|part| part.layout.len())
            .unwrap_or(&parts[0]);
        let result = self.assembly(layer, largest)?;
        let mut position = 0;
        for part in &parts {
            self.insert(part, &result, position * result.layout.strides[axis]);
            position += part.shape()[axis];
        }
        Ok(result)
    }

    pub(super) fn depth_to_space(&mut self, layer: &Layer, block: &[usize]) -> Result<View> {
        let input = self.view(layer.inputs[0])?;
        let result = self.assembly(layer, &input)?;
        // Both sides as [n, c, x, j, y, i], of which the last two are there only in two dimensions.
        let (mut from, mut to) = (
            input.layout.permuted(&[0, 1]),
            result.layout.permuted(&[0, 1]),
        );
        from.shape.clone_from(&to.shape);
        let mut phase = to.shape[1] * from.strides[1];
        for (axis, &factor) in (2..input.layout.rank()).zip(block).rev() {
            let stride = result.layout.strides[axis];
            from.shape.extend([input.shape()[axis], factor]);
            from.strides.extend([input.layout.strides[axis], phase]);
            to.strides.extend([factor * stride, stride]);
            phase *= factor;
        }
        to.shape.clone_from(&from.shape);
        self.copy(&input.with_layout(from), &result.with_layout(to));
        Ok(result)
    }

    pub(super) fn pad(
        &mut self,
        layer: &Layer,
        before: &[usize],
        element: Vec<u8>,
    ) -> Result<View> {
        let input = self.view(layer.inputs[0])?;
        let result = self.assembly(layer, &input)?;
        self.step("fill", [], &result, move |[], y, _| fill(y, &element));
        let corner = before.iter().zip(&result.layout.strides);
        self.insert(
            &input,
            &result,
            corner.map(|(index, stride)| index * stride).sum(),
        );
        Ok(result)
    }
}

/// Repeats `element`, doubling the filled part with each copy.
fn fill(bytes: &mut [u8], element: &[u8]) {
    let mut filled = element.len();
    bytes[..filled].copy_from_slice(element);
    while filled < bytes.len() {
        let more = filled.min(bytes.len() - filled);
        bytes.copy_within(..more, filled);
        filled += more;
    }
}
