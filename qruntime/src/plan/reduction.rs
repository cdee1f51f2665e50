//! Steps that combine many elements into one: pooling and mean.

use qkernels::float::Pooled;
use qkernels::{Average, Image, Pooling};

use super::builder::{Builder, View};
use super::{floats, floats_mut, in_parts};
use crate::Result;
use crate::layout::{channels_last, image};
use crate::program::{Layer, Requantize};

impl Builder<'_> {
    /// A pooling's operand and result, both channels-last.
    pub(super) fn images(&mut self, layer: &Layer) -> Result<[View; 2]> {
        let order = channels_last(self.shape(layer.output)?.len());
        Ok([
            self.dense(layer.inputs[0], &order)?,
            self.result(layer, &order)?,
        ])
    }

    fn float_pool(
        &mut self,
        layer: &Layer,
        pooling: Pooling,
        name: &'static str,
        pooled: Pooled,
    ) -> Result<View> {
        let [input, result] = self.images(layer)?;
        let (from, to) = (image(input.shape()), image(result.shape()));
        let (backend, cost) = (self.backend(), 2 * input.layout.len() / result.layout.len());
        self.step(name, [&input], &result, move |[x], y, workers| {
            in_parts(workers, y, to.width * to.channels, cost, |row, part| {
                backend
                    .vectors()
                    .pool(pooled, &pooling, from, floats(x), row, part)
            });
        });
        Ok(result)
    }

    pub(super) fn max_pool(&mut self, layer: &Layer, pooling: Pooling) -> Result<View> {
        self.float_pool(layer, pooling, "max-pool", Pooled::Largest)
    }

    pub(super) fn byte_max_pool(
        &mut self,
        layer: &Layer,
        pooling: Pooling,
        floor: u8,
    ) -> Result<View> {
        let (backend, [input, result]) = (self.backend(), self.images(layer)?);
        let image = image(input.shape());
        // Without dilation, a window cannot step over an image that has a pixel.
        let dilated =
            matches!(pooling, Pooling::Sliding { window, .. } if window.dilation != [1, 1]);
        let needs_floor = floor > 0 && (dilated || image.pixels() == 0);
        self.step("max-pool", [&input], &result, move |[x], y, workers| {
            backend.max_pool(&pooling, image, x, y, workers);
            if needs_floor {
                y.iter_mut().for_each(|byte| *byte = floor.max(*byte));
            }
        });
        Ok(result)
    }

    pub(super) fn average_pool(
        &mut self,
        layer: &Layer,
        pooling: Pooling,
        exact: Option<Requantize>,
    ) -> Result<View> {
        let area = image(&self.shape(layer.inputs[0])?);
        if exact.is_none() && pooling == Pooling::Adaptive([1, 1]) && area.pixels() > 0 {
            let [input, result] = self.images(layer)?;
            self.float_mean([&input, &result], area.height * area.width, area.channels);
            return Ok(result);
        }
        let Some(requantize) = exact else {
            return self.float_pool(layer, pooling, "average-pool", Pooled::Average);
        };
        let [input, result] = self.images(layer)?;
        self.byte_average([&input, &result], image(input.shape()), pooling, requantize);
        Ok(result)
    }

    fn byte_average(
        &mut self,
        [input, result]: [&View; 2],
        image: Image,
        pooling: Pooling,
        requantize: Requantize,
    ) {
        let Requantize {
            input_zero_point,
            scale_ratio,
            grid,
        } = requantize;
        let (backend, average) = (
            self.backend(),
            Average {
                pooling,
                input_zero_point,
                scale_ratio,
                grid,
            },
        );
        self.step("average-pool", [input], result, move |[x], y, workers| {
            backend.average_pool(&average, image, x, y, workers);
        });
    }

    /// The operand as `[outer, len, inner]`, where `len` covers `axes`, and room for `[outer, inner]`.
    pub(super) fn reduced(
        &mut self,
        layer: &Layer,
        axes: &[usize],
        keep_dims: bool,
    ) -> Result<([View; 2], [usize; 3])> {
        // The reduced axes go side by side and in their logical order, which fixes that of the sum.
        let layout = self.view(layer.inputs[0])?.layout;
        let mut kept = layout.order();
        let long = |axis: &usize| axes.contains(axis) && layout.shape[*axis] != 1;
        let split = kept
            .iter()
            .take_while(|axis| !long(axis))
            .filter(|axis| !axes.contains(axis))
            .count();
        kept.retain(|axis| !axes.contains(axis));
        let (outer, inner) = kept.split_at(split);
        let order = [outer, axes, inner].concat();
        let input = self.dense(layer.inputs[0], &order)?;

        let renumbered = |&axis: &usize| axis - axes.partition_point(|&gone| gone < axis);
        let result_order = if keep_dims {
            order
        } else {
            kept.iter().map(renumbered).collect()
        };
        let result = self.result(layer, &result_order)?;
        let sizes = [outer, axes, inner].map(|axes| layout.permuted(axes).len());
        Ok(([input, result], sizes))
    }

    fn float_mean(&mut self, [input, result]: [&View; 2], len: usize, inner: usize) {
        let backend = self.backend();
        self.step("mean", [input], result, move |[x], y, _| {
            backend.vectors().mean(floats(x), len, inner, floats_mut(y))
        });
    }

    pub(super) fn mean(
        &mut self,
        layer: &Layer,
        axes: &[usize],
        keep_dims: bool,
        exact: Option<Requantize>,
    ) -> Result<View> {
        let ([input, result], [outer, len, inner]) = self.reduced(layer, axes, keep_dims)?;
        match exact {
            Some(requantize) => {
                let image = Image {
                    batch: outer,
                    height: 1,
                    width: len,
                    channels: inner,
                };
                self.byte_average(
                    [&input, &result],
                    image,
                    Pooling::Adaptive([1, 1]),
                    requantize,
                );
            }
            None => self.float_mean([&input, &result], len, inner),
        }
        Ok(result)
    }
}
