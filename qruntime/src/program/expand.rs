//! Each node of the graph as one or more layers.

use std::collections::BTreeMap;
use std::sync::Arc;

use qgraph::{
    Body, Custom, DType, Dynamic, Graph, Integer, Node, Op, Quantization, RangeRule, Sampling,
    Scope, ValueId,
};
use qkernels::Serial;
use qkernels::float::Unary;

use super::codes;
use super::kinds::{self, dequantize, quantize};
use super::{
    Affine, Control, Convolution, Groups, Kind, Layer, Program, Requantize, Slot, SlotId,
    Subprogram, UserKernel,
};
use crate::options::Target;
use crate::sizes::Sizes;
use crate::{Error, Result};

/// If the target fuses, integer operators that only select elements do so on bytes.
pub(super) fn expand(graph: &Graph, watched: &[ValueId], target: &Target) -> Result<Program> {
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
        caches: BTreeMap::new(),
    };
    let mut quantized = BTreeMap::new();
    let kind_of = if target.fuses() {
        kinds::fastest
    } else {
        kinds::plain
    };
    for node in graph.nodes() {
        let mut expansion = Expansion {
            program: &mut program,
            quantized: &mut quantized,
            graph,
            node,
        };
        let inputs = node.inputs.iter().map(|id| id.index()).collect();
        let result = match &node.op {
            Op::Integer(integer) => expansion.integer(integer, target.fuses()),
            Op::Custom(operator) => expansion.custom(operator, target),
            op if !op.subgraphs().is_empty() => {
                let inputs = op
                    .subgraph_inputs(&node.inputs)
                    .iter()
                    .map(|id| id.index())
                    .collect();
                Ok(expansion.push(
                    control(op, target)?,
                    inputs,
                    graph.value(node.output()).dtype,
                ))
            }
            Op::DynamicQuantize(dynamic) => Ok(expansion.round_trip(*dynamic)),
            _ => kind_of(graph, node)
                .map(|kind| expansion.push(kind, inputs, graph.value(node.output()).dtype)),
        };
        result.map_err(|reason| Error::layer(graph.label(node), reason.to_string()))?;
        if let Some(last) = program.layers.last_mut() {
            last.output = node.output().index();
        }
    }
    Ok(program)
}

fn control(op: &Op, target: &Target) -> Result<Kind> {
    let subprogram = |body: &Body| {
        let graph = &*target.kernels.runnable(body.graph())?;
        let mut program = Program::new(graph, &[], target)?;
        program.pack(target, &mut Serial::default())?;
        Ok(Subprogram {
            program,
            sizes: Sizes::new(graph)?,
        })
    };
    let control = match op {
        Op::If { .. } => Control::If,
        Op::While { .. } => Control::While,
        _ => Control::Scan,
    };
    Ok(Kind::Control(
        control,
        op.subgraphs()
            .iter()
            .map(subprogram)
            .collect::<Result<_>>()?,
    ))
}

/// Adds the layers of one node. The last of them gives its result.
struct Expansion<'a> {
    program: &'a mut Program,
    /// The dynamic quantizations of each slot so far, which its readers share.
    quantized: &'a mut BTreeMap<SlotId, Vec<(Groups, SlotId)>>,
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
                | Kind::Generic(Op::Quantize(_) | Op::Dequantize(_))
                | Kind::QuantizeDynamic(_)
                | Kind::WordScales { .. }
                | Kind::Unary(_)
        );
        let shaped_like = if converts {
            slots[inputs[0]].shaped_like
        } else {
            self.node.output()
        };
        let operator = match kind {
            Kind::QuantizeDynamic(_) | Kind::WordScales { .. } => "dynamic_quantize",
            _ => self.node.op.name(),
        };
        let output = slots.len();
        slots.push(Slot {
            dtype,
            shaped_like,
            constant: None,
        });
        layers.push(Layer {
            path: self.graph.label(self.node).into(),
            operator: operator.into(),
            kind,
            inputs,
            output,
        });
        output
    }

    fn integer(&mut self, integer: &Integer, keep_bytes: bool) -> qgraph::Result<SlotId> {
        let dtype = self.graph.value(self.node.output()).dtype;
        let mut first = vec![self.node.inputs[0].index()];
        if let Some(convolution) = Convolution::integer(self.graph, self.node, integer)? {
            if let Some(dynamic) = integer.dynamic {
                let image = !convolution.linear;
                let shared = self.quantized_input(Groups { dynamic, image });
                match dynamic.rule {
                    RangeRule::Int16 { .. } => first.push(shared),
                    _ => first[0] = shared,
                }
            }
            return Ok(self.push(Kind::Convolution(Box::new(convolution)), first, dtype));
        }
        if let (&Op::Gather { axis }, Some(grid)) = (&integer.op, &integer.inputs[0]) {
            let picked = self.gather(axis, grid);
            return Ok(self.finish(picked, integer));
        }
        let mut kind = kinds::fastest(self.graph, self.node)?;
        let output = integer
            .output
            .as_ref()
            .filter(|grid| grid.suits_activations());
        let input = integer.inputs[0]
            .as_ref()
            .filter(|grid| grid.suits_activations());
        let rounding = output.map(|grid| grid.quantizer(0).after(codes::clamp(integer.clamp)));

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
                (Kind::Resize(resize), _) => resize.sampling != Sampling::Linear,
                (
                    Kind::DepthToSpace(_)
                    | Kind::Reshape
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

        let result = self.push(kind, inputs, DType::F32);
        Ok(self.finish(result, integer))
    }

    fn custom(&mut self, operator: &Custom, target: &Target) -> qgraph::Result<SlotId> {
        let (graph, operands) = (self.graph, &self.node.inputs);
        let user = UserKernel {
            operator: operator.clone(),
            function: Arc::clone(
                target
                    .kernels
                    .get(operator)
                    .ok_or_else(|| qgraph::Error::Invalid("it has no kernel".into()))?,
            ),
            constants: operands
                .iter()
                .map(|&id| graph.constant(id).cloned())
                .collect(),
        };
        let computed = operands.iter().filter(|&&id| graph.constant(id).is_none());
        let dtype = graph.value(self.node.output()).dtype;
        Ok(self.push(
            Kind::Custom(Arc::new(user)),
            computed.map(|id| id.index()).collect(),
            dtype,
        ))
    }

    /// Clamps and quantizes an integer operator's real result.
    fn finish(&mut self, mut result: SlotId, integer: &Integer) -> SlotId {
        if integer.clamp.is_some() {
            let clamp = Unary::Clamp(codes::clamp(integer.clamp));
            result = self.push(Kind::Unary(clamp), vec![result], DType::F32);
        }
        match &integer.output {
            Some(grid) => self.push(quantize(grid), vec![result], grid.dtype),
            None => result,
        }
    }

    /// The real values of some of a table's codes. The rest of the table is never dequantized.
    fn gather(&mut self, axis: usize, grid: &Quantization) -> SlotId {
        let inputs = self.node.inputs.iter().map(|id| id.index()).collect();
        if grid.axis.is_none() {
            let codes = self.push(Kind::Gather { axis, grids: None }, inputs, grid.dtype);
            return self.push(dequantize(grid), vec![codes], DType::F32);
        }
        let rows = (0..grid.scales.len()).map(|row| Affine::new(grid, row).dequantizer());
        let grids = Some(rows.collect());
        self.push(Kind::Gather { axis, grids }, inputs, DType::F32)
    }

    /// The node's first input as bytes on run-time grids; for 16 bits, only its scales.
    fn quantized_input(&mut self, groups: Groups) -> SlotId {
        let input = self.node.inputs[0].index();
        let mut known = self.quantized.get(&input).into_iter().flatten();
        if let Some(&(_, bytes)) = known.find(|(other, _)| *other == groups) {
            return bytes;
        }
        let (kind, dtype) = match groups.dynamic {
            Dynamic {
                scope,
                rule: RangeRule::Int16 { limit },
            } => (Kind::WordScales { scope, limit }, DType::F32),
            _ => (Kind::QuantizeDynamic(groups), DType::U8),
        };
        let bytes = self.push(kind, vec![input], dtype);
        self.quantized
            .entry(input)
            .or_default()
            .push((groups, bytes));
        bytes
    }

    /// A dynamic quantization that no integer operator has taken in.
    fn round_trip(&mut self, dynamic: Dynamic) -> SlotId {
        let input = self.node.inputs[0];
        let rank = self.graph.value(input).shape.len();
        if dynamic.rule == RangeRule::Words {
            let axes = dynamic.scope.axes(rank);
            return self.push(Kind::RoundToWords(axes), vec![input.index()], DType::F32);
        }
        let image = dynamic.scope == Scope::Pixel || (rank == 4 && dynamic.scope != Scope::Row);
        let groups = Groups { dynamic, image };
        let bytes = self.quantized_input(groups);
        match dynamic.rule {
            RangeRule::Int16 { .. } => self.push(
                Kind::RoundToScales(dynamic.scope),
                vec![input.index(), bytes],
                DType::F32,
            ),
            _ => self.push(Kind::DequantizeDynamic(groups), vec![bytes], DType::F32),
        }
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
}
