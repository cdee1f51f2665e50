//! Steps that work on each element, and so keep the layout that they are given.

use bytemuck::Pod;
use qkernels::float::{BatchNorm, Binary, Broadcast, Rotary, Unary};
use qkernels::{Addition, Channelwise, Quantizer, Table};

use super::builder::{Builder, View};
use super::{elements, floats, floats_mut, in_parts};
use crate::Result;
use crate::layout::{channels_last, innermost, row_major};
use crate::program::{Affine, Layer};

impl Builder<'_> {
    pub(super) fn unary(&mut self, layer: &Layer, function: Unary) -> Result<View> {
        let (backend, [input, result]) = (self.backend(), self.operand_and_result(layer)?);
        let cost = if matches!(function, Unary::Clamp(_)) {
            1
        } else {
            8
        };
        self.step("unary", [&input], &result, move |[x], y, workers| {
            in_parts(workers, y, 1, cost, |first, part| {
                backend
                    .vectors()
                    .unary(function, &floats(x)[first..][..part.len()], part)
            });
        });
        Ok(result)
    }

    pub(super) fn lookup(&mut self, layer: &Layer, table: Table) -> Result<View> {
        let (backend, [input, result]) = (self.backend(), self.operand_and_result(layer)?);
        self.step("lookup", [&input], &result, move |[x], y, workers| {
            backend.lookup(&table, x, y, workers)
        });
        Ok(result)
    }

    /// The order of an operand that has the result's shape; channels-last if there is a choice.
    pub(super) fn leading_order(&self, layer: &Layer, operands: &[View]) -> Result<Vec<usize>> {
        let shape = self.shape(layer.output)?;
        let full = || {
            operands
                .iter()
                .filter(|view| view.shape() == shape && view.layout.span() >= view.layout.len())
        };
        let image = self
            .feeds_image_layer(layer, shape.len())
            .then(|| channels_last(shape.len()));
        let fits = |order: &Vec<usize>| {
            full().next().is_none() || full().any(|view| view.layout.is_dense_in(order))
        };
        let order = image
            .filter(fits)
            .or_else(|| full().next().map(|view| view.layout.order()));
        Ok(order.unwrap_or_else(|| row_major(shape.len())))
    }

    /// The operands as they lie, room for the result, and how their elements line up.
    pub(super) fn broadcast<const N: usize>(
        &mut self,
        layer: &Layer,
    ) -> Result<([View; N], View, Broadcast<N>)> {
        let views = self.operands(layer)?;
        let order = self.leading_order(layer, &views)?;
        let result = self.result(layer, &order)?;
        let views: [View; N] = std::array::from_fn(|index| views[index].clone());
        let layouts = views
            .each_ref()
            .map(|view| view.layout.broadcast(result.shape()).permuted(&order));
        let pairing = Broadcast::new(
            &layouts[0].shape,
            layouts.each_ref().map(|layout| &layout.strides[..]),
        );
        Ok((views, result, pairing))
    }

    pub(super) fn binary(&mut self, layer: &Layer, op: Binary) -> Result<View> {
        let (backend, (operands, result, pairing)) = (self.backend(), self.broadcast(layer)?);
        self.step(
            "binary",
            operands.each_ref(),
            &result,
            move |operands, y, workers| {
                in_parts(workers, y, 1, 1, |first, part| {
                    backend
                        .vectors()
                        .binary(op, &pairing, operands.map(floats), first, part)
                });
            },
        );
        Ok(result)
    }

    pub(super) fn rotary(&mut self, layer: &Layer) -> Result<View> {
        let mut views = self.operands(layer)?;
        for (view, &slot) in views.iter_mut().zip(&layer.inputs) {
            if view.layout.strides.last() != Some(&1) {
                *view = self.dense(slot, &row_major(view.layout.rank()))?;
            }
        }
        let (shape, mut outer) = (views[0].shape(), views[0].layout.order());
        let (last, len) = (shape.len() - 1, shape[shape.len() - 1]);
        outer.retain(|&axis| axis != last);
        let result = self.result(layer, &[&outer[..], &[last]].concat())?;
        let views = [0, 1, 2].map(|at| &views[at]);
        let rows = views.map(|view| view.layout.broadcast(shape).permuted(&outer));
        let strides = rows.each_ref().map(|layout| &layout.strides[..]);
        let rotary = Rotary::new(&rows[0].shape, strides, len);
        self.step("rotary", views, &result, move |operands, y, workers| {
            in_parts(workers, y, len, 3, |first, part| {
                rotary.apply(operands.map(floats), first, part)
            });
        });
        Ok(result)
    }

    pub(super) fn select(&mut self, layer: &Layer) -> Result<View> {
        match self.view(layer.inputs[1])?.dtype.size() {
            1 => self.select_as::<u8>(layer),
            4 => self.select_as::<u32>(layer),
            _ => self.select_as::<u64>(layer),
        }
    }

    fn select_as<T: Pod + Send + Sync>(&mut self, layer: &Layer) -> Result<View> {
        let (operands, result, pairing) = self.broadcast(layer)?;
        self.step(
            "where",
            operands.each_ref(),
            &result,
            move |[conditions, a, b], y, workers| {
                in_parts(workers, y, 1, 1, |first, part: &mut [T]| {
                    pairing.select(conditions, [a, b].map(elements), first, part);
                });
            },
        );
        Ok(result)
    }

    pub(super) fn by_channel(
        &mut self,
        layer: &Layer,
        axis: usize,
        (input, op, output): (Affine, Binary, Quantizer),
    ) -> Result<View> {
        let shape = self.shape(layer.output)?;
        let (order, channels) = (innermost(shape.len(), axis), shape[axis]);
        let bytes = self.dense(layer.inputs[0], &order)?;
        let operands = self.dense(
            layer.inputs[1],
            &row_major(self.shape(layer.inputs[1])?.len()),
        )?;
        let (backend, result) = (self.backend(), self.result(layer, &order)?);
        let len = result.layout.len() / (operands.layout.len() / channels);
        self.step(
            "by-channel",
            [&bytes, &operands],
            &result,
            move |[x, operands], y, workers| {
                let samples = x.chunks(len).zip(y.chunks_mut(len));
                for ((x, y), operands) in samples.zip(floats(operands).chunks(channels)) {
                    let input = input.dequantizer();
                    let channelwise = Channelwise {
                        input,
                        op,
                        operands,
                        output,
                    };
                    backend.vectors().channelwise(&channelwise, x, y, workers);
                }
            },
        );
        Ok(result)
    }

    pub(super) fn byte_add(
        &mut self,
        layer: &Layer,
        inputs: [Affine; 2],
        sum: Quantizer,
    ) -> Result<View> {
        let (a, b) = (self.view(layer.inputs[0])?, self.view(layer.inputs[1])?);
        let order = self.leading_order(layer, &[a, b])?;
        let (a, b) = (
            self.dense(layer.inputs[0], &order)?,
            self.dense(layer.inputs[1], &order)?,
        );
        let (backend, result) = (self.backend(), self.result(layer, &order)?);
        let addition = Addition {
            inputs: inputs.map(Affine::dequantizer),
            sum,
        };
        self.step("add", [&a, &b], &result, move |operands, y, workers| {
            backend.add(&addition, operands, y, workers)
        });
        Ok(result)
    }

    pub(super) fn batch_norm(&mut self, layer: &Layer, epsilon: f64) -> Result<View> {
        let mut vector = |index: usize| self.dense(layer.inputs[index], &[0]);
        let [weight, bias, mean, variance] = [vector(1)?, vector(2)?, vector(3)?, vector(4)?];
        let [input, result] = self.operand_and_result(layer)?;
        let inner = input.layout.strides[1];
        self.step(
            "batch-norm",
            [&input, &weight, &bias, &mean, &variance],
            &result,
            move |operands, y, _| {
                let [x, weight, bias, mean, variance] = operands.map(floats);
                BatchNorm {
                    weight,
                    bias,
                    mean,
                    variance,
                    epsilon,
                }
                .apply(x, inner, floats_mut(y));
            },
        );
        Ok(result)
    }
}
