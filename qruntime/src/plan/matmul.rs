//! Products of two inputs. The kernel reads any strides, so attention needs no transposing copy.

use qkernels::{MatMul, Operands, Strides};

use super::builder::{Builder, View};
use super::{floats, floats_mut};
use crate::Result;
use crate::layout::{Layout, row_major};
use crate::program::Layer;

impl Builder<'_> {
    pub(super) fn matmul(&mut self, layer: &Layer, operands: Operands) -> Result<View> {
        let integer = operands != Operands::Floats;
        let (a, b) = (self.view(layer.inputs[0])?, self.view(layer.inputs[1])?);
        let shape = self.shape(layer.output)?;
        let (rank, depth) = (shape.len(), a.shape()[a.layout.rank() - 1]);
        // The kernel takes two batch axes, and the step loops over any before those.
        let mut stack = vec![1; 4usize.saturating_sub(rank)];
        stack.extend(&shape[..rank - 2]);
        let looped = stack.len() - 2;
        let layouts = [&a, &b].map(|view| {
            let matrix = &view.shape()[view.layout.rank() - 2..];
            view.layout.broadcast(&[&stack, matrix].concat())
        });
        let [left, right] = layouts
            .each_ref()
            .map(|layout| strides(&layout.strides[looped..]));
        // Where the right operand has its heads side by side, as attention's values do, the next
        // layer wants the result so too.
        let interleaved = rank > 2 && right.column == 1 && (1..right.row).contains(&right.batch[1]);
        let matmul = MatMul {
            batch: [stack[looped], stack[looped + 1]],
            rows: shape[rank - 2],
            depth,
            columns: shape[rank - 1],
            left,
            right,
            interleaved,
            operands,
        };
        let mut order = row_major(rank);
        if interleaved {
            order.swap(rank - 3, rank - 2);
        }
        let (backend, result) = (self.backend(), self.result(layer, &order)?);
        let loops: [Layout; 2] = layouts.map(|layout| layout.permuted(&row_major(looped)));
        let name = if integer { "matmul words" } else { "matmul" };
        self.step(name, [&a, &b], &result, move |operands, y, workers| {
            if depth == 0 {
                return y.fill(0);
            }
            for (turn, y) in floats_mut(y).chunks_mut(matmul.outputs()).enumerate() {
                let operands =
                    [0, 1].map(|side| &floats(operands[side])[loops[side].offset(turn)..]);
                backend.matmul(&matmul, operands, y, workers);
            }
        });
        self.count_products(&result, depth, integer);
        Ok(result)
    }
}

fn strides(last_four: &[usize]) -> Strides {
    Strides {
        batch: [last_four[0], last_four[1]],
        row: last_four[2],
        column: last_four[3],
    }
}
