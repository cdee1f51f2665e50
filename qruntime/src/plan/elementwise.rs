//! Steps that work on each element, and so keep the layout that they are given.

use qkernels::float::{BatchNorm, Binary, Broadcast, Unary};
use qkernels::{Addition, Quantizer, Table};

use super::builder::{Builder, View};
use super::{floats, floats_mut, in_parts};
use crate::Result;
use crate::layout::{channels_last, row_major};
use crate::program::{Affine, Layer};

impl Builder<'_> {
    pub(super) fn unary(&mut self, layer: &Layer, function: Unary) -> Result<View> {
        let [input, result] = self.operand_and_result(layer)?;
        let cost = if matches!(function, Unary::Clamp(_)) {
            1
        } else {
            8
        };
        self.step("unary", [&input], &result, move |[x], y, workers| {
            in_parts(workers, y, 1, cost, |first, part| {
                function.apply(&floats(x)[first..][..part.len()], part)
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
    fn leading_order(&self, layer: &Layer, operands: [&View; 2]) -> Result<Vec<usize>> {
        let shape = self.shape(layer.output)?;
        let full = || operands.iter().filter(|view| view.shape() == shape);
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

    pub(super) fn binary(&mut self, layer: &Layer, op: Binary) -> Result<View> {
        let (a, b) = (self.view(layer.inputs[0])?, self.view(layer.inputs[1])?);
        let order = self.leading_order(layer, [&a, &b])?;
        let result = self.result(layer, &order)?;
        let [first, second] =
            [&a, &b].map(|view| view.layout.broadcast(result.shape()).permuted(&order));
        let pairing = Broadcast::new(&first.shape, [&first.strides, &second.strides]);
        self.step("binary", [&a, &b], &result, move |operands, y, workers| {
            in_parts(workers, y, 1, 1, |first, part| {
                pairing.apply(op, operands.map(floats), first, part)
            });
        });
        Ok(result)
    }

    pub(super) fn byte_add(
        &mut self,
        layer: &Layer,
        inputs: [Affine; 2],
        sum: Quantizer,
    ) -> Result<View> {
        let (a, b) = (self.view(layer.inputs[0])?, self.view(layer.inputs[1])?);
        let order = self.leading_order(layer, [&a, &b])?;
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
