//! Convolutions and linear layers: their parameters in the kernels' terms, and packing.

use std::borrow::Cow;
use std::sync::{Arc, Mutex};

use qgraph::{Data, Dynamic, Graph, Integer, Node, Op, RangeRule, Scope, Tensor, Unary};
use qkernels::{
    Activation, Clamp, ConvShape, Epilogue, FloatConv, FloatConvKernel, Hints, Image, IntConv,
    IntConvKernel, Sharing, WordConv, WordConvKernel, WordWeights, Workers,
};

use super::codes::{self};
use super::unpacked::Unpacked;
use super::{Affine, Kind, Program, fixed_zero_point};
use crate::options::Target;
use crate::pool::{lock, share};
use crate::sizes::{Shapes, typical_bindings};
use crate::{Error, Result};

/// A linear layer with so many weights keeps them compact: it may be run on one row, which waits for each of their bytes.
const MANY_WEIGHTS: usize = 100 << 10;

pub(crate) struct Convolution {
    pub shape: ConvShape,
    /// A linear layer has its channels on the last axis, a convolution on axis 1.
    pub linear: bool,
    /// How the input was quantized, if that is done in each run.
    pub dynamic: Option<Dynamic>,
    pub weights: Weights,
    /// The logical shape of an input that its kernel should be tuned for.
    typical: Vec<usize>,
}

pub(crate) enum Weights {
    /// The layer's second and third inputs are the float weight and bias.
    Operands,
    Float {
        weight: Tensor,
        bias: Option<Tensor>,
        clamp: Clamp,
    },
    Integer(IntegerWeights),
    Packed(Kernel),
}

/// The owned form of [`IntConv`] and of [`WordConv`].
pub(crate) struct IntegerWeights {
    pub weight: Tensor,
    pub zero_points: Vec<i8>,
    input_zero_point: u8,
    bias: Vec<i32>,
    multipliers: Vec<f32>,
    offsets: Vec<f32>,
    pub epilogue: Epilogue,
}

#[derive(Clone)]
pub(crate) enum Kernel {
    Float(Arc<dyn FloatConvKernel>),
    Integer(Arc<dyn IntConvKernel>),
    Words(Arc<dyn WordConvKernel>),
}

impl Kernel {
    /// [`IntConvKernel::read_filter`].
    pub fn read_filter(&self, output: usize, weights: &mut [f32]) -> bool {
        match self {
            Self::Float(_) => false,
            Self::Integer(kernel) => kernel.read_filter(output, weights),
            Self::Words(kernel) => kernel.read_filter(output, weights),
        }
    }
}

impl Convolution {
    pub(super) fn float(graph: &Graph, node: &Node) -> qgraph::Result<Self> {
        let weight = graph.value(node.inputs[1]).sizes();
        let varies = "the sizes of its weight must not depend on the inputs; use matmul";
        let weight = weight.ok_or_else(|| qgraph::Error::Invalid(varies.into()))?;
        let (shape, linear) = match node.op.inner() {
            Op::Conv(conv) => (conv.for_kernels(&weight)?, false),
            _ => (ConvShape::linear(weight[1], weight[0]), true),
        };
        Ok(Self {
            shape,
            linear,
            dynamic: None,
            weights: Weights::Operands,
            typical: Vec::new(),
        })
    }

    /// `None` unless the node is a convolution or linear layer that sums integers.
    pub(super) fn integer(
        graph: &Graph,
        node: &Node,
        integer: &Integer,
    ) -> qgraph::Result<Option<Self>> {
        let Some(weights) = IntegerWeights::new(graph, node, integer) else {
            return Ok(None);
        };
        Ok(Some(Self {
            dynamic: integer.dynamic,
            weights: Weights::Integer(weights),
            ..Self::float(graph, node)?
        }))
    }

    /// The kernel's view of an input with this logical shape.
    pub fn image(&self, shape: &[usize]) -> Image {
        match shape.split_last() {
            Some((&channels, rows)) if self.linear => Image {
                batch: 1,
                height: rows.iter().fold(1, |count, &len| count.saturating_mul(len)),
                width: 1,
                channels,
            },
            _ => crate::layout::image(shape),
        }
    }

    /// Whether each run brings its zero points. The input is then padded before the kernel sees it.
    pub fn has_moving_zero(&self) -> bool {
        self.words().is_none()
            && self
                .dynamic
                .is_some_and(|dynamic| fixed_zero_point(dynamic.rule).is_none())
    }

    /// For a 16-bit input: what shares a scale, and the largest code. The layer's second input has the scales.
    fn words(&self) -> Option<(Sharing, u16)> {
        let Dynamic {
            scope,
            rule: RangeRule::Int16 { limit },
        } = self.dynamic?
        else {
            return None;
        };
        let sharing = match scope {
            Scope::Tensor | Scope::Sample => Sharing::Sample,
            Scope::Row | Scope::Column | Scope::Pixel => Sharing::Pixel,
            Scope::Channel => Sharing::Channel,
        };
        Some((sharing, limit))
    }

    /// The layer's inputs, not counting an addend.
    pub fn operands(&self) -> usize {
        1 + usize::from(self.words().is_some())
    }

    /// Packs the weights unless that is done. `None` if they are known only in a run.
    pub fn kernel(
        &self,
        target: &Target,
        typical_input: Image,
    ) -> Result<Option<Kernel>, qkernels::Error> {
        let (backend, mut shape) = (&target.backend, self.shape);
        if self.has_moving_zero() {
            (shape.window.pad_before, shape.window.pad_after) = ([0; 2], [0; 2]);
        }
        let is_large = self.linear && shape.inputs.saturating_mul(shape.outputs) >= MANY_WEIGHTS;
        let hints = Hints::new(typical_input).with_compact(target.compact || is_large);
        Ok(Some(match &self.weights {
            Weights::Operands => return Ok(None),
            Weights::Packed(kernel) => kernel.clone(),
            Weights::Float {
                weight,
                bias,
                clamp,
            } => {
                let zeros = vec![0.0; shape.outputs];
                let conv = FloatConv {
                    shape,
                    weights: weight.as_slice().unwrap_or_default(),
                    bias: bias.as_ref().and_then(Tensor::as_slice).unwrap_or(&zeros),
                    clamp: *clamp,
                };
                Kernel::Float(match is_large && target.shares_floats {
                    true => Arc::new(Unpacked {
                        backend: Arc::clone(backend),
                        weight: weight.clone(),
                        bias: conv.bias.to_vec(),
                        clamp: *clamp,
                    }),
                    false => backend.float_conv(&conv)?.into(),
                })
            }
            Weights::Integer(integer) => {
                if let Some((sharing, limit)) = self.words() {
                    let is_centred = integer.zero_points.iter().all(|&zero| zero == 0);
                    let bytes = integer.weight.as_slice().filter(|_| is_centred);
                    let words = bytes.map_or_else(|| integer.centred(), |_| Vec::new());
                    let conv = WordConv {
                        shape,
                        weights: bytes.map_or(WordWeights::Words(&words), WordWeights::Bytes),
                        sharing,
                        limit,
                        multipliers: &integer.multipliers,
                        offsets: &integer.offsets,
                        epilogue: integer.epilogue.clone(),
                        hints,
                    };
                    return Ok(Some(Kernel::Words(backend.word_conv(&conv)?.into())));
                }
                let weights = match integer.weight.data() {
                    Data::I8(codes) => Cow::Borrowed(&codes[..]),
                    _ => integer
                        .weight
                        .bytes()
                        .iter()
                        .map(|&code| signed(code))
                        .collect(),
                };
                let conv = IntConv {
                    shape,
                    weights: &weights,
                    weight_zero_points: &integer.zero_points,
                    input_zero_point: integer.input_zero_point,
                    bias: &integer.bias,
                    multipliers: &integer.multipliers,
                    offsets: &integer.offsets,
                    epilogue: integer.epilogue.clone(),
                    hints: hints.with_fills_range(
                        self.dynamic
                            .is_some_and(|dynamic| dynamic.rule == RangeRule::MinMax),
                    ),
                };
                Kernel::Integer(backend.int_conv(&conv)?.into())
            }
        }))
    }
}

/// The `i8` that a byte stands for.
fn signed(byte: u8) -> i8 {
    qkernels::Code::from_byte(byte)
}

impl IntegerWeights {
    /// The weights less their zero points.
    fn centred(&self) -> Vec<i16> {
        let depth = (self.weight.len() / self.zero_points.len().max(1)).max(1);
        let zeros = self
            .zero_points
            .iter()
            .flat_map(|&zero| std::iter::repeat_n(i16::from(zero), depth));
        match self.weight.data() {
            Data::I32(codes) => codes.iter().map(|&code| code as i16).collect(),
            Data::I8(codes) => codes
                .iter()
                .zip(zeros)
                .map(|(&code, zero)| i16::from(code) - zero)
                .collect(),
            _ => self
                .weight
                .bytes()
                .iter()
                .zip(zeros)
                .map(|(&code, zero)| i16::from(signed(code)) - zero)
                .collect(),
        }
    }

    fn new(graph: &Graph, node: &Node, integer: &Integer) -> Option<Self> {
        let (Op::Conv(_) | Op::Linear, [input, Some(weight_grid), ..]) =
            (&integer.op, &integer.inputs[..])
        else {
            return None;
        };
        let weight = graph.constant(node.inputs[1])?;
        let by_output = matches!(weight_grid.axis, None | Some(0));
        if !(by_output
            && input
                .iter()
                .chain(&integer.output)
                .all(qgraph::Quantization::suits_activations))
        {
            return None;
        }
        let input = match integer.dynamic {
            // The kernel brings in each run's scales, and the zero points that are not fixed.
            Some(dynamic) => Affine {
                scale: 1.0,
                zero_point: fixed_zero_point(dynamic.rule).unwrap_or(128),
            },
            None => Affine::new(input.as_ref()?, 0),
        };
        let outputs = weight.shape()[0];
        let channels = (0..outputs).map(|channel| Affine::new(weight_grid, channel));
        let clamp = codes::clamp(integer.clamp);
        let (output_scale, epilogue) = match &integer.output {
            Some(output) => {
                let grid = output.quantizer(0).after(clamp).grid();
                (
                    Affine::new(output, 0).scale,
                    Epilogue::Bytes { grid, table: None },
                )
            }
            None => (
                1.0,
                match integer.activation {
                    None => Epilogue::Floats(clamp),
                    Some(Unary::Silu) => Epilogue::Activated(Activation::Silu),
                    Some(Unary::Hardswish) => Epilogue::Activated(Activation::Hardswish),
                    Some(_) => return None,
                },
            ),
        };
        let (mut bias, mut offsets) = (vec![0; outputs], vec![0.0; outputs]);
        if let Some(&id) = node.inputs.get(2) {
            match graph.constant(id)?.data() {
                Data::I32(values) => bias.clone_from(values),
                Data::F32(values) => {
                    offsets = values
                        .iter()
                        .map(|&b| (f64::from(b) / output_scale) as f32)
                        .collect()
                }
                _ => return None,
            }
        }
        Some(Self {
            weight: weight.clone(),
            zero_points: channels
                .clone()
                .map(|weight| signed(weight.zero_point))
                .collect(),
            input_zero_point: input.zero_point,
            bias,
            multipliers: channels
                .map(|weight| (input.scale * weight.scale / output_scale) as f32)
                .collect(),
            offsets,
            epilogue,
        })
    }
}

/// Moves each constant float weight and bias into its layer, so that they are packed once.
pub(super) fn adopt_constant_weights(program: &mut Program) {
    for layer in &mut program.layers {
        let constants = layer
            .inputs
            .iter()
            .skip(1)
            .map(|&slot| program.slots[slot].constant.clone());
        if let Kind::Convolution(convolution) = &mut layer.kind
            && let Weights::Operands = convolution.weights
            && let Some([weight, bias @ ..]) = constants.collect::<Option<Vec<_>>>().as_deref()
        {
            convolution.weights = Weights::Float {
                weight: weight.clone(),
                bias: bias.first().cloned(),
                clamp: Clamp::NONE,
            };
            layer.inputs.truncate(1);
        }
    }
}

/// Notes the input that each layer can expect, so that packing needs no graph.
pub(super) fn note_typical_inputs(program: &mut Program, graph: &Graph) {
    let typical = Shapes::stated(graph, typical_bindings(graph));
    for layer in &mut program.layers {
        if let Kind::Convolution(convolution) = &mut layer.kind {
            let input = graph
                .value(program.slots[layer.inputs[0]].shaped_like)
                .shape
                .iter();
            convolution.typical = input.map(|dim| typical.size(dim).unwrap_or(1)).collect();
        }
    }
}

/// Replaces the weights of the layers at the `chosen` positions by their packed form, several layers at a time.
pub(super) fn pack(
    program: &mut Program,
    chosen: impl Fn(usize) -> bool + Sync,
    target: &Target,
    workers: &mut dyn Workers,
) -> Result<()> {
    let failures = Mutex::new(Vec::new());
    // The largest weights usually come last, and should not be left for one thread at the end.
    let layers = program.layers.iter_mut().enumerate().rev();
    let layers = layers.filter(|&(index, _)| chosen(index));
    share(workers, layers, |(index, layer), _, _| {
        if let Kind::BlockLinear(weight) | Kind::BlockGather(weight) = &layer.kind
            && let Err(reason) = weight.kernel(target)
        {
            lock(&failures).push((index, Error::layer(&layer.path, reason)));
        }
        let Kind::Convolution(convolution) = &mut layer.kind else {
            return;
        };
        match convolution.kernel(target, convolution.image(&convolution.typical)) {
            Ok(Some(kernel)) => convolution.weights = Weights::Packed(kernel),
            Ok(None) => {}
            Err(reason) => lock(&failures).push((index, Error::layer(&layer.path, reason))),
        }
    });
    let first = lock(&failures).drain(..).min_by_key(|&(index, _)| index);
    first.map_or(Ok(()), |(_, error)| Err(error))
}
