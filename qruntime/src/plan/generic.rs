//! The step that runs an operator's own kernel, for every operator without a faster form.

use qgraph::{DType, Op, ops};

use super::builder::{Builder, View};
use crate::layout::{Layout, row_major};
use crate::program::Layer;
use crate::tensors::flip_signed;
use crate::{Error, Result};

impl Builder<'_> {
    pub(super) fn generic(&mut self, layer: &Layer, op: &Op) -> Result<View> {
        let mut operands = self.operands(layer)?;
        let is_signed = |view: &View| view.dtype == DType::I8;
        let is_strided =
            op.is_elementwise() && operands.len() > 1 && !operands.iter().any(is_signed);
        let shape = self.shape(layer.output)?;
        let order = match op.is_elementwise() {
            true if is_strided => self.leading_order(layer, &operands)?,
            true if operands.len() == 1 => operands[0].layout.order(),
            _ => row_major(shape.len()),
        };
        for (view, &slot) in operands.iter_mut().zip(&layer.inputs) {
            *view = match op.is_elementwise() && view.layout.rank() == order.len() {
                _ if is_strided => view.with_layout(view.layout.broadcast(&shape).permuted(&order)),
                true => self
                    .dense(slot, &order)
                    .map(|it| it.with_layout(it.layout.permuted(&order)))?,
                false => self.dense(slot, &row_major(view.layout.rank()))?,
            };
            if is_signed(view) {
                *view = self.flipped(view);
            }
        }
        let result = self.result(layer, &order)?;
        self.evaluate(
            layer,
            op,
            &operands,
            &result.with_layout(result.layout.permuted(&order)),
        )?;
        Ok(if is_signed(&result) {
            self.flipped(&result)
        } else {
            result
        })
    }

    /// A reduction in whatever order its operand lies.
    pub(super) fn reduce(
        &mut self,
        layer: &Layer,
        op: &Op,
        axes: &[usize],
        keep_dims: bool,
    ) -> Result<View> {
        let ([input, result], [outer, len, inner]) = self.reduced(layer, axes, keep_dims)?;
        let flat = |view: &View, shape: &[usize]| {
            view.with_layout(Layout::dense(shape, &row_major(shape.len())))
        };
        self.evaluate(
            layer,
            op,
            &[flat(&input, &[outer, len, inner])],
            &flat(&result, &[outer, inner]),
        )?;
        Ok(result)
    }

    fn evaluate(&mut self, layer: &Layer, op: &Op, operands: &[View], result: &View) -> Result<()> {
        let mut op = op.clone();
        self.shapes.bind_all(&mut op)?;
        let layout = |view: &View| {
            let Layout { shape, strides } = view.layout.clone();
            ops::Layout {
                dtype: view.dtype,
                shape,
                strides,
            }
        };
        let kernel = (op.kernel(
            &Vec::from_iter(operands.iter().map(layout)),
            &layout(result),
        ))
        .map_err(|error| Error::layer(&layer.path, error.to_string()))?;
        let compute = move |x: &[&[u8]], y: &mut [u8], _: &mut dyn qkernels::Workers| {
            kernel(x, y).map_err(|error| error.to_string())
        };
        self.add_step(
            "generic",
            &Vec::from_iter(operands),
            result,
            Box::new(compute),
        );
        Ok(())
    }

    /// Turns `i8` codes without gaps into the bytes that stand for them in steps, or back.
    pub(super) fn flipped(&mut self, codes: &View) -> View {
        let bytes = self.allocate(codes.dtype, codes.shape(), &codes.layout.order());
        self.step("signed-to-bytes", [codes], &bytes, |[x], y, _| {
            flip_signed(x, y)
        });
        bytes.with_layout(codes.layout.clone())
    }
}
