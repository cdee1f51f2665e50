//! Integer operators, and above all those with weights.

use qgraph::{Clamp, DType, Data, Integer, Node, Op, Quantization, Tensor, ValueId};

use super::grids::{covering, scales, stored, unsigned};
use super::images::conv_attributes;
use super::writer::{Writer, int};
use crate::{Error, Result};

/// Half of an i32, which leaves the other half to the sum of products.
const LARGEST_BIAS: f64 = (1 << 30) as f64;

/// A layer's weight, with the output channels on its first axis until it is transposed.
struct Weight {
    id: ValueId,
    shape: Vec<usize>,
    codes: Vec<i32>,
    grid: Quantization,
}

impl Weight {
    /// The bias in steps of the products. A channel whose bias would not fit gets a coarser scale:
    /// beside such a bias, its products are below the precision of a float.
    fn round_bias(&mut self, bias: &[f64], input_scale: f32) -> (Data, Quantization) {
        let (channels, input_scale) = (bias.len(), f64::from(input_scale));
        let (mut scales, points): (Vec<f64>, Vec<i32>) = (0..channels)
            .map(|channel| self.grid.channel(channel))
            .unzip();
        let (depth, mut altered) = (self.codes.len() / channels.max(1), false);
        for (channel, scale) in scales.iter_mut().enumerate() {
            let least = (bias[channel].abs() / LARGEST_BIAS).max(f32::MIN_POSITIVE.into());
            let needed = (least / input_scale).min(f32::MAX.into());
            if needed > *scale {
                for code in &mut self.codes[channel * depth..][..depth] {
                    let steps = f64::from(*code - points[channel]) * *scale / needed;
                    *code = steps.round_ties_even() as i32 + points[channel];
                }
                (*scale, altered) = (needed, true);
            }
        }
        if altered {
            self.grid = Quantization::per_channel(self.grid.dtype, 0, scales, points);
        }
        let product = |&scale: &f64| f64::from(scale as f32 * input_scale as f32);
        let grid = Quantization {
            axis: self.grid.axis,
            ..Quantization::per_channel(
                DType::I32,
                0,
                self.grid.scales.iter().map(product).collect(),
                vec![0; self.grid.scales.len()],
            )
        };
        let code = |(channel, bias): (usize, &f64)| {
            (bias / grid.channel(channel).0).round_ties_even() as i32
        };
        (Data::I32(bias.iter().enumerate().map(code).collect()), grid)
    }

    /// Brings symmetric i8 codes within 7 bits, and says whether that changed them.
    fn narrow(&mut self) -> bool {
        let symmetric =
            self.grid.dtype == DType::I8 && self.grid.zero_points.iter().all(|&point| point == 0);
        let wide = symmetric && self.codes.iter().any(|code| code.abs() > 64);
        if wide {
            let halve = |code: &mut i32| *code = (*code as f32 / 2.0).round_ties_even() as i32;
            self.codes.iter_mut().for_each(halve);
            self.grid.scales.iter_mut().for_each(|scale| *scale *= 2.0);
        }
        wide
    }

    /// A linear layer's weight as the right operand of a matrix product.
    fn transpose(&mut self) {
        let (outputs, depth) = (self.shape[0], self.shape[1]);
        let columns =
            (0..depth).flat_map(|column| (0..outputs).map(move |row| row * depth + column));
        self.codes = columns.map(|at| self.codes[at]).collect();
        self.shape.reverse();
        self.grid.axis = self.grid.axis.map(|_| 1);
    }
}

fn codes(tensor: &Tensor) -> Vec<i32> {
    match tensor.data() {
        Data::I8(codes) => codes.iter().map(|&code| code.into()).collect(),
        Data::U8(codes) => codes.iter().map(|&code| code.into()).collect(),
        Data::I32(codes) => codes.clone(),
        Data::F32(_) | Data::I64(_) | Data::Bool(_) => Vec::new(),
    }
}

fn real_values(tensor: &Tensor, grid: Option<&Quantization>) -> Vec<f64> {
    let Some(grid) = grid else {
        let floats = tensor.as_slice::<f32>().unwrap_or_default();
        return floats.iter().map(|&value| value.into()).collect();
    };
    let real = |(channel, code)| f64::from(code) * grid.channel(channel).0;
    codes(tensor).into_iter().enumerate().map(real).collect()
}

impl Writer<'_> {
    pub fn integer(&mut self, node: &Node, integer: &Integer) -> Result<String> {
        let real = match (&integer.op, &integer.inputs[..]) {
            (Op::Conv(_) | Op::Linear, _) => self.layer(node, integer)?,
            (&Op::Gather { axis }, [Some(grid), _]) => self.rows(node, axis, grid)?,
            (op, grids) => {
                self.changes.words += usize::from(integer.dynamic.is_some());
                let operands = node.inputs.iter().zip(grids).map(|(&id, grid)| match grid {
                    Some(grid) => self.dequantize(id, grid),
                    None => self.operand(id),
                });
                let operands: Vec<String> = operands.collect();
                self.operator(node, op, &operands, DType::F32)?
            }
        };
        Ok(match (&integer.output, integer.clamp) {
            (Some(grid), clamp) => self.quantize(real, clamp, grid, node.output()),
            (None, Some(clamp)) => self.clamp(&real, clamp),
            (None, None) => real,
        })
    }

    /// Gathers codes and then dequantizes those, so that no runtime turns a whole table to floats.
    fn rows(&mut self, node: &Node, axis: usize, grid: &Quantization) -> Result<String> {
        let (table, indices) = (self.operand(node.inputs[0]), self.operand(node.inputs[1]));
        let grid = self.written_grid(node.inputs[0], grid);
        let codes = self.node("Gather", &[&table, &indices], vec![int("axis", axis)]);
        if grid.axis.is_none() {
            return Ok(self.convert("DequantizeLinear", &codes, &grid));
        }
        let mut column = vec![1; self.shape(node.inputs[0]).len() - axis];
        column[0] = grid.scales.len();
        let mut real = self.cast(&codes, DType::F32);
        let points = Data::F32(grid.zero_points.iter().map(|&point| point as f32).collect());
        let centred = grid.zero_points.iter().all(|&point| point == 0);
        let steps = [
            ("Sub", "zero_point", points),
            ("Mul", "scale", scales(&grid)),
        ];
        for (op, what, data) in steps.into_iter().skip(centred.into()) {
            let all = self.constant(what, &column, data);
            let own = self.plain("Gather", &[&all, &indices]);
            real = self.plain(op, &[&real, &own]);
        }
        Ok(real)
    }

    /// The real result of a convolution or a linear layer.
    fn layer(&mut self, node: &Node, integer: &Integer) -> Result<String> {
        let graph = self.graph;
        let stored = graph.value(node.inputs[1]);
        let (Some(tensor), Some(grid)) = (&stored.constant, &integer.inputs[1]) else {
            return Err(Error::unsupported(
                "an integer layer has no quantized weight",
            ));
        };
        let mut weight = Weight {
            id: node.inputs[1],
            shape: tensor.shape().to_vec(),
            codes: codes(tensor),
            grid: grid.clone(),
        };
        let bias = (node.inputs.get(2).and_then(|&id| graph.constant(id)))
            .map(|bias| real_values(bias, integer.inputs[2].as_ref()));

        let range = graph.value(node.output()).range;
        let needs_grid = integer.output.is_none() && integer.op != Op::Linear;
        let Some(input) = integer.inputs[0]
            .as_ref()
            .filter(|_| !needs_grid || range.is_some())
        else {
            return Ok(self.summed(node, integer, weight, bias));
        };
        // Without VNNI, other runtimes add pairs of products in 16 bits. An image's channels are
        // alike and so are their weights, so that is where pairs overflow.
        if matches!(&integer.op, Op::Conv(conv) if conv.groups == 1 && weight.shape[1] <= 3) {
            self.changes.narrowed += usize::from(weight.narrow());
        }
        let x = self.dequantize(node.inputs[0], input);
        let bias = bias.map(|bias| {
            let (codes, grid) = weight.round_bias(&bias, input.scales[0] as f32);
            let codes = self.bias(node, &[bias.len()], codes);
            self.convert("DequantizeLinear", &codes, &grid)
        });
        let by_matmul = integer.op == Op::Linear && self.shape(node.inputs[0]).len() != 2;
        if by_matmul {
            weight.transpose();
        }
        let codes = self.weight(&weight);
        let weight = self.convert("DequantizeLinear", &codes, &weight.grid);
        if by_matmul {
            return Ok(self.matmul_plus(&x, &weight, bias.as_deref()));
        }
        let operands: Vec<String> = [x, weight].into_iter().chain(bias).collect();
        let real = self.operator(node, &integer.op, &operands, DType::F32)?;
        let Some([min, max]) = range.filter(|_| needs_grid) else {
            return Ok(real);
        };
        self.changes.rounded += 1;
        let clamp = integer.clamp.unwrap_or(Clamp::NONE);
        let grid = covering(min.max(clamp.min), max.min(clamp.max));
        let codes = self.convert("QuantizeLinear", &real, &grid);
        Ok(self.convert("DequantizeLinear", &codes, &grid))
    }

    fn weight(&mut self, weight: &Weight) -> String {
        let codes = stored(weight.grid.dtype, weight.codes.iter().copied());
        let codes = Tensor::from_data(&weight.shape[..], codes);
        let name = &self.graph.value(weight.id).name;
        let name = self.initializer(name, &codes.expect("the codes fill their shape"));
        self.restated.entry(weight.id).or_insert(name.clone());
        name
    }

    fn bias(&mut self, node: &Node, shape: &[usize], data: Data) -> String {
        let name = self.constant("bias", shape, data);
        self.restated.entry(node.inputs[2]).or_insert(name.clone());
        name
    }

    /// A layer as integer sums that are then scaled, which needs no grid for its result.
    fn summed(
        &mut self,
        node: &Node,
        integer: &Integer,
        mut weight: Weight,
        bias: Option<Vec<f64>>,
    ) -> String {
        let x = self.operand(node.inputs[0]);
        let [x, input_scale, zero_point] = match &integer.inputs[0] {
            None => self.dynamic_codes(&x),
            Some(grid) => {
                self.changes.unmeasured += 1;
                let written = self.written_grid(node.inputs[0], grid);
                let grid = unsigned(&written);
                let x = match written.dtype {
                    DType::U8 => x,
                    _ => {
                        let real = self.convert("DequantizeLinear", &x, &written);
                        self.convert("QuantizeLinear", &real, &grid)
                    }
                };
                let (scale, zero_point) = grid.channel(0);
                [x, self.scalar(scale as f32), self.scalar(zero_point as u8)]
            }
        };
        let mut column = vec![weight.shape[0]];
        let (op, attributes) = match &integer.op {
            Op::Conv(conv) => {
                // ONNX Runtime has long had this operator for u8 weights only.
                let shift = if weight.grid.dtype == DType::I8 {
                    128
                } else {
                    0
                };
                weight.codes.iter_mut().for_each(|code| *code += shift);
                weight.grid = unsigned(&weight.grid);
                column.resize(weight.shape.len() - 1, 1);
                ("ConvInteger", conv_attributes(conv, &weight.shape[2..]))
            }
            _ => {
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
        let sums = if points.len() == 1 || integer.op == Op::Linear {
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
        let scale = self.plain("Mul", &[&input_scale, &weight_scale]);
        let real = self.plain("Mul", &[&sums, &scale]);
        let Some(bias) = bias else { return real };
        let bias = Data::F32(bias.iter().map(|&value| value as f32).collect());
        let bias = self.bias(node, &column, bias);
        self.plain("Add", &[&real, &bias])
    }

    /// The codes, scale and zero point that `DynamicQuantizeLinear` gives for `x`.
    pub fn dynamic_codes(&mut self, x: &str) -> [String; 3] {
        let mut first = false;
        let results = ["codes", "scale", "zero_point"].map(|what| {
            self.once(format!("dynamic {what} {x:?}"), |writer| {
                first = true;
                writer.fresh(what)
            })
        });
        if first {
            self.changes.dynamic += 1;
            self.push("DynamicQuantizeLinear", &[x], results.to_vec(), Vec::new());
        }
        results
    }
}
