//! Steps that scale and round to 16 bits.

use std::ops::Range;

use qgraph::{DType, Scope};
use qkernels::float::round_to_words;

use super::builder::{Builder, View};
use super::{floats, floats_mut};
use crate::Result;
use crate::layout::{channels_last, row_major};
use crate::program::Layer;

/// The order in which a layer reads an input of this shape. In it, the input is `[groups, len, inner]`, and
/// each scale covers the middle axis.
fn grouping(shape: &[usize], scope: Scope) -> (Vec<usize>, [usize; 3]) {
    let (rank, shared) = (shape.len(), scope.axes(shape.len()));
    let order = if scope == Scope::Row || rank < 2 {
        row_major(rank)
    } else {
        channels_last(rank)
    };
    let inner = if scope == Scope::Channel { shape[1] } else { 1 };
    let groups = match scope {
        Scope::Channel => shape[0],
        _ => shape[..shared.start]
            .iter()
            .chain(&shape[shared.end..])
            .product(),
    };
    (order, [groups, shape[shared].iter().product(), inner])
}

impl Builder<'_> {
    pub(super) fn word_scales(&mut self, layer: &Layer, scope: Scope, limit: u16) -> Result<View> {
        let (mut order, [groups, _, inner]) = grouping(&self.shape(layer.inputs[0])?, scope);
        // The order within a sample does not matter, and a first layer may read it as it is.
        let planes = row_major(order.len());
        if scope == Scope::Sample && self.view(layer.inputs[0])?.layout.is_dense_in(&planes) {
            order = planes;
        }
        let (backend, input) = (self.backend(), self.dense(layer.inputs[0], &order)?);
        let scales = self.allocate(DType::F32, &[groups * inner], &[0]);
        self.step("int16 scales", [&input], &scales, move |[x], y, workers| {
            backend
                .vectors()
                .word_scales(limit, floats(x), inner, floats_mut(y), workers);
        });
        Ok(scales)
    }

    pub(super) fn round_to_scales(&mut self, layer: &Layer, scope: Scope) -> Result<View> {
        let (order, [_, len, inner]) = grouping(&self.shape(layer.output)?, scope);
        let (input, scales) = (
            self.dense(layer.inputs[0], &order)?,
            self.view(layer.inputs[1])?,
        );
        let result = self.result(layer, &order)?;
        self.step(
            "round-to-scales",
            [&input, &scales],
            &result,
            move |[x, scales], y, _| {
                let groups = floats(x)
                    .chunks(len * inner)
                    .zip(floats_mut(y).chunks_mut(len * inner));
                for ((x, y), scales) in groups.zip(floats(scales).chunks(inner)) {
                    for ((x, y), scale) in x.iter().zip(y).zip(scales.iter().cycle()) {
                        *y = ((x * (1.0 / scale)).round_ties_even() + 0.0) * scale;
                    }
                }
            },
        );
        Ok(result)
    }

    pub(super) fn round_to_words(&mut self, layer: &Layer, axes: &Range<usize>) -> Result<View> {
        let shape = self.shape(layer.output)?;
        let mut order = row_major(shape.len());
        order.sort_by_key(|axis| axes.contains(axis));
        let (input, result) = (
            self.dense(layer.inputs[0], &order)?,
            self.result(layer, &order)?,
        );
        let len = shape[axes.clone()].iter().product();
        self.step("round-to-words", [&input], &result, move |[x], y, _| {
            round_to_words(len, floats(x), floats_mut(y));
        });
        Ok(result)
    }
}
