//! Grids that are chosen at run time. ONNX has an operator for only one of them, a range for the whole tensor.
//!
//! One range must never stand in for several, as one large row would then ruin the rest. So the rows of a
//! linear layer get their scales spelled out, where `MatMulInteger` can take them. Any other input is left
//! unrounded, which is at least as accurate, and quicker elsewhere than `ConvInteger`.

use qgraph::{DType, Dynamic, Node, Op, Quantization, RangeRule, Scope};

use super::grids::{scales, stored};
use super::weight::Weight;
use super::writer::Writer;
use crate::Result;
use crate::onnx::RUN_TIME_GRID;
use crate::onnx::translation::convolution::conv_attributes;

/// The names of u8 codes, their scale and their zero point.
type Codes = [String; 3];

fn has_operator(dynamic: Dynamic) -> bool {
    dynamic.scope == Scope::Tensor
        && !matches!(dynamic.rule, RangeRule::Words | RangeRule::Int16 { .. })
}

/// The byte that stands for 0, if that is the same in every row.
fn fixed_zero_point(rule: RangeRule) -> Option<u8> {
    match rule {
        RangeRule::Fixed { zero_point } => Some(zero_point),
        RangeRule::Symmetric(_) => Some(128),
        _ => None,
    }
}

impl Writer<'_> {
    /// The real result of a convolution or a linear layer whose input is scaled at run time.
    pub fn scaled_layer(
        &mut self,
        node: &Node,
        dynamic: Dynamic,
        weight: Weight,
        bias: Option<Vec<f64>>,
    ) -> Result<String> {
        let x = self.operand(node.inputs[0]);
        if has_operator(dynamic) {
            let codes = self.tensor_codes(&x);
            return Ok(self.summed(node, codes, false, weight, bias));
        }
        if let (Scope::Row, Some(zero_point)) = (dynamic.scope, fixed_zero_point(dynamic.rule)) {
            let codes = self.row_codes(&x, self.shape(node.inputs[0]).len() - 1, zero_point);
            return Ok(self.summed(node, codes, true, weight, bias));
        }
        self.changes.dynamic += 1;
        let x = self.rounded_at_run_time(&x, dynamic)?;
        let bias = bias.map(|bias| self.float_bias(node, &[bias.len()], &bias));
        self.dequantized_layer(node, &x, weight, bias)
    }

    /// `x` on one grid, or else a copy of it with a note, from which the importer restores the rounding.
    pub fn rounded_at_run_time(&mut self, x: &str, dynamic: Dynamic) -> Result<String> {
        if has_operator(dynamic) {
            let [codes, scale, zero_point] = self.tensor_codes(x);
            return Ok(self.plain("DequantizeLinear", &[&codes, &scale, &zero_point]));
        }
        let grid = serde_json::to_string(&dynamic).map_err(std::io::Error::other)?;
        Ok(self.once(format!("unrounded {grid} {x:?}"), |writer| {
            // ONNX Runtime would look through an `Identity`, and between two fixed grids it would then
            // take the layer for an int8 one, whatever the type of its weights.
            writer.noted("Sum", x, Vec::new(), &format!("{RUN_TIME_GRID}{grid}"))
        }))
    }

    fn tensor_codes(&mut self, x: &str) -> Codes {
        let mut first = false;
        let results = ["codes", "scale", "zero_point"].map(|what| {
            self.once(format!("dynamic {what} {x:?}"), |writer| {
                first = true;
                writer.fresh(what)
            })
        });
        if first {
            self.push("DynamicQuantizeLinear", &[x], results.to_vec(), Vec::new());
        }
        results
    }

    /// By [`RangeRule::Fixed`], with a scale for each run along `axis`.
    fn row_codes(&mut self, x: &str, axis: usize, zero_point: u8) -> Codes {
        let scale = self.once(format!("row scales {zero_point} {x:?}"), |writer| {
            let mut scale = writer.scalar(f32::MIN_POSITIVE);
            for (end, code) in [("ReduceMin", 0), ("ReduceMax", 255)] {
                if code != zero_point {
                    let end = writer.reduce(end, x, &[axis], true);
                    let needed =
                        writer.with_number("Div", &end, f32::from(code) - f32::from(zero_point));
                    scale = writer.plain("Max", &[&needed, &scale]);
                }
            }
            scale
        });
        let codes = self.once(format!("row codes {zero_point} {x:?}"), |writer| {
            let steps = writer.plain("Div", &[x, &scale]);
            let grid = Quantization::per_tensor(DType::U8, 1.0, zero_point.into());
            writer.convert("QuantizeLinear", &steps, &grid)
        });
        [codes, scale, self.scalar(zero_point)]
    }

    /// A layer as integer sums that are then scaled.
    fn summed(
        &mut self,
        node: &Node,
        [x, input_scale, zero_point]: Codes,
        by_row: bool,
        mut weight: Weight,
        bias: Option<Vec<f64>>,
    ) -> String {
        let mut column = vec![weight.shape[0]];
        let (op, attributes) = match node.op.inner() {
            Op::Conv(conv) => {
                // ONNX Runtime has long had this operator for u8 weights only.
                weight.make_unsigned();
                column.resize(weight.shape.len() - 1, 1);
                ("ConvInteger", conv_attributes(conv, &weight.shape[2..]))
            }
            op => {
                self.avoid_saturation(op, &mut weight, u8::MAX.into());
                weight.transpose();
                ("MatMulInteger", Vec::new())
            }
        };
        let (codes, grid) = (self.weight(&weight), &weight.grid);
        let mut points = &grid.zero_points[..];
        if points.windows(2).all(|pair| pair[0] == pair[1]) {
            points = &points[..points.len().min(1)];
        }
        let data = stored(grid.dtype, points.iter().copied());
        let sums = if points.len() == 1 || *node.op.inner() == Op::Linear {
            let points = self.constant(
                "zero_point",
                &[points.len()][..usize::from(points.len() != 1)],
                data,
            );
            self.node(op, &[&x, &codes, &zero_point, &points], attributes)
        } else {
            // Runtimes' convolutions take one zero point, so those of the channels get their own.
            let points = self.constant("zero_point", &[&column[..], &[1]].concat(), data);
            let shape = self.axes(&weight.shape);
            let points = self.plain("Expand", &[&points, &shape]);
            let [all, offsets] =
                [codes, points].map(|w| self.node(op, &[&x, &w, &zero_point], attributes.clone()));
            self.plain("Sub", &[&all, &offsets])
        };
        let sums = self.cast(&sums, DType::F32);
        let shape = if grid.axis.is_some() {
            &column[..]
        } else {
            &[]
        };
        let weight_scale = self.constant("scale", shape, scales(grid));
        let real = if by_row {
            // The product of the two scales would be as large as the result.
            let steps = self.plain("Mul", &[&sums, &weight_scale]);
            self.plain("Mul", &[&steps, &input_scale])
        } else {
            let scale = self.plain("Mul", &[&input_scale, &weight_scale]);
            self.plain("Mul", &[&sums, &scale])
        };
        let Some(bias) = bias else { return real };
        let bias = self.float_bias(node, &column, &bias);
        self.plain("Add", &[&real, &bias])
    }
}
