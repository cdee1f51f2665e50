//! Each node of the graph as one or more layers.

use qgraph::{DType, Graph, Integer, Node, Op, Quantization, ValueId};
use qkernels::Clamp;
use qkernels::float::{Binary, Unary};

use super::codes::{self, is_plain};
use super::{
    Affine, Convolution, Kind, Layer, Program, Region, Requantize, Slot, SlotId, geometry,
    quantizer,
};
use crate::{Error, Result};

/// With `keep_bytes`, integer operators that only select elements do so on bytes.
pub(super) fn expand(graph: &Graph, watched: &[ValueId], keep_bytes: bool) -> Result<Program> {
    let slot = |(id, value): (_, &qgraph::Value)| Slot {
        dtype: value.dtype,
        shaped_like: id,
        constant: value.constant.clone(),
    };
    let mut program = Program {
        slots: graph.value_ids().zip(graph.values()).map(slot).collect(),
        layers: Vec::new(),
        inputs: graph.inputs().iter().map(|id| id.index()).collect(),
        outputs: graph
            .outputs()
            .iter()
            .map(|output| output.value.index())
            .collect(),
        watched: watched.to_vec(),
    };
    for node in graph.nodes() {
        let mut expansion = Expansion {
            program: &mut program,
            graph,
            node,
        };
        let inputs = node.inputs.iter().map(|id| id.index()).collect();
        let result = match &node.op {
            Op::Integer(integer) => expansion.integer(integer, keep_bytes),
            op => (expansion.kind(op))
                .map(|kind| expansion.push(kind, inputs, graph.value(node.output()).dtype)),
        };
        result.map_err(|reason| Error::layer(graph.label(node), reason))?;
        if let Some(last) = program.layers.last_mut() {
            last.output = node.output().index();
        }
    }
    Ok(program)
}

/// Adds the layers of one node. The last of them gives its result.
struct Expansion<'a> {
    program: &'a mut Program,
    graph: &'a Graph,
    node: &'a Node,
}

impl Expansion<'_> {
    fn push(&mut self, kind: Kind, inputs: Vec<SlotId>, dtype: DType) -> SlotId {
        let Program { slots, layers, .. } = &mut *self.program;
        let converts = matches!(
            kind,
            Kind::Quantize(_)
                | Kind::QuantizeAny(_)
                | Kind::Dequantize(_)
                | Kind::DequantizeAny(_)
                | Kind::Unary(_)
        );
        let shaped_like = if converts {
            slots[inputs[0]].shaped_like
        } else {
            self.node.output()
        };
        let output = slots.len();
        slots.push(Slot {
            dtype,
            shaped_like,
            constant: None,
        });
        layers.push(Layer {
            path: self.graph.label(self.node).into(),
            operator: self.node.op.name().into(),
            kind,
            inputs,
            output,
        });
        output
    }

    fn integer(&mut self, integer: &Integer, keep_bytes: bool) -> Result<SlotId, String> {
        let dtype = self.graph.value(self.node.output()).dtype;
        if integer.dynamic.is_some() {
            return Err("running dynamic quantization is not supported".into());
        }
        let first = vec![self.node.inputs[0].index()];
        if let Some(convolution) = Convolution::integer(self.graph, self.node, integer)? {
            return Ok(self.push(Kind::Convolution(Box::new(convolution)), first, dtype));
        }
        let mut kind = self.kind(&integer.op)?;
        let output = integer.output.as_ref().filter(|grid| is_plain(grid));
        let input = integer.inputs[0].as_ref().filter(|grid| is_plain(grid));
        let rounding = output.map(|grid| quantizer(grid, 0).after(codes::clamp(integer.clamp)));

        if let (Kind::Average(_, exact), Some(input), Some(output), Some(rounding)) =
            (&mut kind, input, output, rounding)
        {
            let input = Affine::new(input, 0);
            *exact = Some(Requantize {
                input_zero_point: input.zero_point,
                scale_ratio: input.scale / Affine::new(output, 0).scale,
                grid: rounding.grid(),
            });
            return Ok(self.push(kind, first, dtype));
        }

        let mut inputs = self.dequantized_inputs(integer);
        // Rounding keeps the order of values, so it may come before selecting among them.
        if let Some(rounding) = rounding.filter(|_| keep_bytes) {
            let selects = match (&mut kind, &integer.op) {
                (&mut Kind::MaxPool(pooling), _) if input.is_some() => {
                    kind = Kind::ByteMaxPool {
                        pooling,
                        floor: rounding.quantize(f32::NEG_INFINITY),
                    };
                    true
                }
                (Kind::Pad { element, .. }, &Op::Pad { value, .. }) => {
                    *element = vec![rounding.quantize(value)];
                    true
                }
                (
                    Kind::Reshape
                    | Kind::Expand
                    | Kind::Permute(_)
                    | Kind::Slice { .. }
                    | Kind::Concat { .. },
                    _,
                ) => true,
                _ => false,
            };
            if selects {
                for input in &mut inputs {
                    *input = self.push(Kind::Quantize(rounding), vec![*input], dtype);
                }
                return Ok(self.push(kind, inputs, dtype));
            }
        }

        let mut result = self.push(kind, inputs, DType::F32);
        if integer.clamp.is_some() {
            let clamp = Unary::Clamp(codes::clamp(integer.clamp));
            result = self.push(Kind::Unary(clamp), vec![result], DType::F32);
        }
        Ok(match &integer.output {
            Some(grid) => self.push(quantize(grid), vec![result], dtype),
            None => result,
        })
    }

    fn dequantized_inputs(&mut self, integer: &Integer) -> Vec<SlotId> {
        let inputs = self.node.inputs.iter().zip(&integer.inputs);
        inputs
            .map(|(id, grid)| match grid {
                Some(grid) => self.push(dequantize(grid), vec![id.index()], DType::F32),
                None => id.index(),
            })
            .collect()
    }

    fn kind(&self, op: &Op) -> Result<Kind, String> {
        let unsupported = || format!("running {} is not supported", op.name());
        let average = |region| Kind::Average(region, None);
        Ok(match op.clone() {
            Op::Conv(_) | Op::Linear => {
                Kind::Convolution(Box::new(Convolution::float(self.graph, self.node)?))
            }
            Op::MatMul => Kind::MatMul,
            Op::BatchNorm { epsilon } => Kind::BatchNorm { epsilon },
            Op::Binary(op) => Kind::Binary(binary(op).ok_or_else(unsupported)?),
            Op::Clamp(qgraph::Clamp { min, max }) => Kind::Unary(Unary::Clamp(Clamp { min, max })),
            Op::Unary(function) => Kind::Unary(unary(function).ok_or_else(unsupported)?),
            Op::Softmax { axis, log } => Kind::Softmax { axis, log },
            Op::MaxPool(pool) => Kind::MaxPool(geometry::sliding(&pool, false)?),
            Op::AvgPool {
                pool,
                count_include_pad,
            } => average(Region::Windows(geometry::sliding(
                &pool,
                count_include_pad,
            )?)),
            Op::AdaptiveAvgPool { size } => average(Region::Windows(geometry::adaptive(&size))),
            Op::Mean { axes, keep_dims } => average(Region::Axes { axes, keep_dims }),
            Op::Concat { axis } => Kind::Concat { axis },
            Op::Reshape { .. } => Kind::Reshape,
            Op::Permute { axes } => Kind::Permute(axes),
            Op::Slice {
                axis, start, step, ..
            } => Kind::Slice { axis, start, step },
            Op::Expand { .. } => Kind::Expand,
            Op::Pad { before, value, .. } => {
                let dtype = match self.node.op {
                    Op::Integer(_) => DType::F32,
                    _ => self.graph.value(self.node.output()).dtype,
                };
                Kind::Pad {
                    before,
                    element: crate::plan::element_bytes(value, dtype),
                }
            }
            Op::Cast { .. } => Kind::Cast,
            Op::Identity => Kind::Identity,
            Op::Quantize(grid) => quantize(&grid),
            Op::Dequantize(grid) => dequantize(&grid),
            Op::Integer(_) => return Err("an integer operator cannot hold another".into()),
            _ => return Err(unsupported()),
        })
    }
}

fn quantize(grid: &Quantization) -> Kind {
    match is_plain(grid) {
        true => Kind::Quantize(quantizer(grid, 0)),
        false => Kind::QuantizeAny(grid.clone()),
    }
}

fn dequantize(grid: &Quantization) -> Kind {
    match is_plain(grid) {
        true => Kind::Dequantize(Affine::new(grid, 0)),
        false => Kind::DequantizeAny(grid.clone()),
    }
}

fn binary(op: qgraph::Binary) -> Option<Binary> {
    Some(match op {
        qgraph::Binary::Add => Binary::Add,
        qgraph::Binary::Sub => Binary::Sub,
        qgraph::Binary::Mul => Binary::Mul,
        qgraph::Binary::Div => Binary::Div,
        _ => return None,
    })
}

fn unary(function: qgraph::Unary) -> Option<Unary> {
    Some(match function {
        qgraph::Unary::Sigmoid => Unary::Sigmoid,
        qgraph::Unary::Tanh => Unary::Tanh,
        qgraph::Unary::Silu => Unary::Silu,
        qgraph::Unary::Hardswish => Unary::Hardswish,
        qgraph::Unary::Hardsigmoid => Unary::Hardsigmoid,
        qgraph::Unary::Gelu => Unary::Gelu,
        qgraph::Unary::GeluTanh => Unary::GeluTanh,
        qgraph::Unary::LeakyRelu(slope) => Unary::LeakyRelu(slope),
        qgraph::Unary::Neg => Unary::Neg,
        qgraph::Unary::Abs => Unary::Abs,
        qgraph::Unary::Exp => Unary::Exp,
        qgraph::Unary::Sqrt => Unary::Sqrt,
        _ => return None,
    })
}
