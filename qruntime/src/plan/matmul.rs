//! Products of two inputs. The kernel reads any strides, so attention needs no transposing copy.

use qkernels::{MatMul, Operands, Strides};

use super::builder::{Builder, View};
use super::{floats, floats_mut};
use crate::Result;
use crate::layout::{Layout, row_major};
use crate::program::Layer;

/// A product of which the kernel takes two batch axes, and the step loops over any before those.
pub(super) struct Product {
    pub matmul: MatMul,
    /// The order of the result's axes.
    pub order: Vec<usize>,
    loops: [Layout; 2],
}

impl Product {
    /// `shape` is the result's.
    pub fn new(layouts: [&Layout; 2], shape: &[usize], operands: Operands) -> Self {
        let (rank, depth) = (shape.len(), layouts[0].shape[layouts[0].rank() - 1]);
        let mut stack = vec![1; 4usize.saturating_sub(rank)];
        stack.extend(&shape[..rank - 2]);
        let looped = stack.len() - 2;
        let layouts = layouts
            .map(|layout| layout.broadcast(&[&stack, &layout.shape[layout.rank() - 2..]].concat()));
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
        let loops = layouts.map(|layout| layout.permuted(&row_major(looped)));
        Self {
            matmul,
            order,
            loops,
        }
    }
}

impl Builder<'_> {
    pub(super) fn matmul(&mut self, layer: &Layer, operands: Operands) -> Result<View> {
        let integer = operands != Operands::Floats;
        let (a, b) = (self.view(layer.inputs[0])?, self.view(layer.inputs[1])?);
        let Product {
            matmul,
            order,
            loops,
        } = Product::new([&a.layout, &b.layout], &self.shape(layer.output)?, operands);
        let (backend, result) = (self.backend(), self.result(layer, &order)?);
        let name = if integer { "matmul words" } else { "matmul" };
        self.step(name, [&a, &b], &result, move |operands, y, workers| {
            if matmul.depth == 0 {
                return y.fill(0);
            }
            for (turn, y) in floats_mut(y).chunks_mut(matmul.outputs()).enumerate() {
                let operands =
                    [0, 1].map(|side| &floats(operands[side])[loops[side].offset(turn)..]);
                backend.matmul(&matmul, operands, y, workers);
            }
        });
        self.count_products(&result, matmul.depth, integer);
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
