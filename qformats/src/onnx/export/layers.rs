//! Integer operators, and above all those with weights.

use qgraph::{
    Binary, Clamp, DType, Data, Dynamic, Graph, Integer, Node, Op, Quantization, RangeRule, Tensor,
};

use super::grids::{covering, scales, stored, unsigned};
use super::weight::{Weight, codes};
use super::writer::{Writer, int};
use crate::{Error, Result};

/// How many steps of an 8-bit sum one step of an operand may span. Where a ReLU or the other operand
/// cuts most of an operand's range, rounding it would cost far more than rounding the sum does.
const STEPS_OF_A_SUM: f64 = 4.0;

/// By value: the coarsest step to which it may be rounded, as other runtimes' int8 convolutions need.
/// That is 0 unless only additions with an 8-bit result read it.
pub(super) fn tolerated_steps(graph: &Graph) -> Vec<f64> {
    let mut steps = vec![f64::INFINITY; graph.values().len()];
    for node in graph.nodes() {
        let step = match &node.op {
            Op::Integer(sum) if sum.op == Op::Binary(Binary::Add) => {
                (sum.output.as_ref()).map_or(0.0, |grid| grid.scales[0] * STEPS_OF_A_SUM)
            }
            _ => 0.0,
        };
        for input in &node.inputs {
            steps[input.index()] = steps[input.index()].min(step);
        }
    }
    for output in graph.outputs() {
        steps[output.value.index()] = 0.0;
    }
    steps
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
            (Op::MatMul, _) if integer.dynamic.is_some() => {
                self.changes.words += 1;
                let [a, b] = [0, 1].map(|at| self.operand(node.inputs[at]));
                let left = integer.dynamic.unwrap_or(Dynamic::WORD_ROWS);
                let a = self.rounded_at_run_time(&a, left)?;
                let b = self.rounded_at_run_time(&b, left.partner(&Op::MatMul).unwrap_or(left))?;
                self.plain("MatMul", &[&a, &b])
            }
            (op, grids) => {
                let operands = node.inputs.iter().zip(grids).map(|(&id, grid)| match grid {
                    Some(grid) => self.dequantize(id, grid),
                    None => self.operand(id),
                });
                let mut operands: Vec<String> = operands.collect();
                self.avoid_signed_product(node, &mut operands);
                self.operator(node, op, &operands, DType::F32)?
            }
        };
        if let Some(function) = integer.activation {
            return self.unary(function, &real);
        }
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

        let input = match (&integer.inputs[0], integer.dynamic) {
            (Some(input), _) => input,
            (None, Some(dynamic)) => return self.scaled_layer(node, dynamic, weight, bias),
            (None, None) => {
                return Err(Error::unsupported(
                    "an integer layer has no quantized input",
                ));
            }
        };
        self.avoid_saturation(&integer.op, &mut weight, unsigned(input).qmax);
        let x = self.dequantize(node.inputs[0], input);
        let lacks_grid = integer.output.is_none() && integer.op != Op::Linear;
        let clamp = integer.clamp.unwrap_or(Clamp::NONE);
        let added_grid = (graph.value(node.output()).range)
            .filter(|_| lacks_grid && integer.activation.is_none())
            .map(|[min, max]| covering(min.max(clamp.min), max.min(clamp.max)))
            .filter(|grid| grid.scales[0] <= self.tolerated_steps[node.output().index()]);
        if lacks_grid && added_grid.is_none() {
            self.changes.unrounded += 1;
            let bias = bias.map(|bias| self.float_bias(node, &[bias.len()], &bias));
            return self.dequantized_layer(node, &x, weight, bias);
        }
        let bias = bias.map(|bias| {
            let (codes, grid) = weight.round_bias(&bias, input.scales[0] as f32);
            let codes = self.bias(node, &[bias.len()], codes);
            self.convert("DequantizeLinear", &codes, &grid)
        });
        let real = self.dequantized_layer(node, &x, weight, bias)?;
        let Some(grid) = added_grid else {
            return Ok(real);
        };
        self.changes.rounded += 1;
        let codes = self.convert("QuantizeLinear", &real, &grid);
        Ok(self.convert("DequantizeLinear", &codes, &grid))
    }

    /// Runtimes widen unsigned weights before they multiply, and any in a depthwise convolution.
    pub fn avoid_saturation(&mut self, op: &Op, weight: &mut Weight, largest_input: i32) {
        let is_depthwise = matches!(op, Op::Conv(conv) if conv.groups > 1 && weight.shape[..2] == [conv.groups, 1]);
        if is_depthwise || !weight.can_saturate(largest_input) {
            return;
        }
        match self.options.signed_weights {
            true => self.changes.saturating += 1,
            false => weight.make_unsigned(),
        }
    }

    /// The same for a product that is no integer layer here, but that a runtime would make one.
    pub fn avoid_signed_product(&mut self, node: &Node, operands: &mut [String]) {
        if !matches!(node.op.inner(), Op::Conv(_) | Op::Linear | Op::MatMul) {
            return;
        }
        let codes = match self.graph.producer(node.inputs[1]) {
            Some(producer) if matches!(producer.op, Op::Dequantize(_)) => producer.inputs[0],
            _ => node.inputs[1],
        };
        if self.graph.value(codes).dtype == DType::I8 && !self.shifted[codes.index()] {
            operands[1] = self.kept_in_float(&operands[1]);
        }
    }

    /// The node's float operator on `x` and on its dequantized weight.
    pub fn dequantized_layer(
        &mut self,
        node: &Node,
        x: &str,
        mut weight: Weight,
        bias: Option<String>,
    ) -> Result<String> {
        let op = node.op.inner();
        let by_matmul = *op == Op::Linear && self.shape(node.inputs[0]).len() != 2;
        if by_matmul {
            weight.transpose();
        }
        let mut codes = self.weight(&weight);
        // Given 8-bit weights, runtimes round a matrix product's float input to 8 bits on their own.
        let rule = match &node.op {
            Op::Integer(layer) => layer.dynamic.map(|dynamic| dynamic.rule),
            _ => None,
        };
        let is_int16 = matches!(rule, Some(RangeRule::Int16 { .. }));
        let is_symmetric = weight.grid.dtype == DType::I8
            && weight.grid.zero_points.iter().all(|&point| point == 0);
        if is_int16 && is_symmetric && *op == Op::Linear {
            (codes, weight.grid.dtype) = (self.cast(&codes, DType::I32), DType::I32);
        }
        let weight = self.convert("DequantizeLinear", &codes, &weight.grid);
        if by_matmul {
            return Ok(self.matmul_plus(x, &weight, bias.as_deref()));
        }
        let operands: Vec<String> = [x.into(), weight].into_iter().chain(bias).collect();
        self.operator(node, op, &operands, DType::F32)
    }

    pub fn weight(&mut self, weight: &Weight) -> String {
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

    pub fn float_bias(&mut self, node: &Node, shape: &[usize], bias: &[f64]) -> String {
        let bias = Data::F32(bias.iter().map(|&value| value as f32).collect());
        self.bias(node, shape, bias)
    }
}
