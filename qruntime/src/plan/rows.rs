//! Steps that normalize each row.

use qkernels::float::{LayerNorm, Softmax};

use super::builder::{Builder, View};
use super::{floats, in_parts};
use crate::Result;
use crate::layout::innermost;
use crate::program::Layer;

impl Builder<'_> {
    /// The operand with `axis` innermost, and room for a result like it.
    pub(super) fn rows(&mut self, layer: &Layer, axis: usize) -> Result<[View; 2]> {
        let order = innermost(self.shape(layer.output)?.len(), axis);
        Ok([
            self.dense(layer.inputs[0], &order)?,
            self.result(layer, &order)?,
        ])
    }

    pub(super) fn softmax(&mut self, layer: &Layer, axis: usize, form: Softmax) -> Result<View> {
        let (backend, [input, result]) = (self.backend(), self.rows(layer, axis)?);
        let len = input.shape()[axis];
        self.step("softmax", [&input], &result, move |[x], y, workers| {
            in_parts(workers, y, len, 4, |row, part| {
                let rows = &floats(x)[row * len..][..part.len()];
                backend.vectors().softmax(form, len, rows, part);
            });
        });
        Ok(result)
    }

    pub(super) fn layer_norm(&mut self, layer: &Layer, epsilon: f64) -> Result<View> {
        let parameters = layer.inputs[1..].iter().map(|&slot| self.dense(slot, &[0]));
        let parameters = parameters.collect::<Result<Vec<_>>>()?;
        let axis = self.shape(layer.output)?.len() - 1;
        let (backend, [input, result]) = (self.backend(), self.rows(layer, axis)?);
        let (len, has_affine) = (input.shape()[axis], !parameters.is_empty());
        let operands: Vec<_> = [&input].into_iter().chain(&parameters).collect();
        self.add_step(
            "layer-norm",
            &operands,
            &result,
            Box::new(move |operands, y, workers| {
                let affine = has_affine.then(|| [floats(operands[1]), floats(operands[2])]);
                in_parts(workers, y, len, 2, |row, part| {
                    let rows = &floats(operands[0])[row * len..][..part.len()];
                    backend
                        .vectors()
                        .layer_norm(&LayerNorm { affine, epsilon }, len, rows, part);
                });
                Ok(())
            }),
        );
        Ok(result)
    }
}
