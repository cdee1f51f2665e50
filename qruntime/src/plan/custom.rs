//! Calling a user's kernel.

use std::sync::Arc;

use qgraph::{DType, Tensor};

use super::builder::{Builder, View};
use crate::layout::row_major;
use crate::program::{Layer, UserKernel};
use crate::tensors::{Output, export};
use crate::{KernelCall, Result};

impl Builder<'_> {
    pub(super) fn custom(&mut self, layer: &Layer, user: Arc<UserKernel>) -> Result<View> {
        let mut operands = Vec::new();
        for &slot in &layer.inputs {
            operands.push(self.dense(slot, &row_major(self.shape(slot)?.len()))?);
        }
        let shape = self.shape(layer.output)?;
        let result = self.result(layer, &row_major(shape.len()))?;
        let types = Vec::from_iter(
            operands
                .iter()
                .map(|view| (view.dtype, view.shape().to_vec())),
        );
        let dtype = result.dtype;
        let compute =
            move |operands: &[&[u8]], result: &mut [u8], _: &mut dyn qkernels::Workers| {
                let mut computed = types
                    .iter()
                    .zip(operands)
                    .map(|((dtype, shape), bytes)| tensor(*dtype, shape, bytes));
                let inputs = (user.constants.iter())
                    .filter_map(|constant| constant.clone().map(Ok).or_else(|| computed.next()));
                let inputs = inputs
                    .collect::<Result<Vec<_>>>()
                    .map_err(|error| error.to_string())?;
                let call = KernelCall {
                    operator: &user.operator,
                    inputs: &inputs,
                    dtype,
                    shape: &shape,
                };
                // The change between the caller's form and the steps' is its own inverse.
                export(dtype, call.run(&*user.function)?.bytes(), result);
                Ok(())
            };
        self.add_step(
            "user's kernel",
            &Vec::from_iter(&operands),
            &result,
            Box::new(compute),
        );
        Ok(result)
    }
}

fn tensor(dtype: DType, shape: &[usize], bytes: &[u8]) -> Result<Tensor> {
    let mut output = Output::new(dtype, shape.to_vec())?;
    export(dtype, bytes, output.bytes());
    output.finish()
}
