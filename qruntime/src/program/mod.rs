//! The graph as layers that each have a kernel, whatever the sizes of the inputs.
//!
//! [`expand`] spells every integer operator that is no exact sum as dequantize, float operator,
//! quantize. The reference backend runs just that. For the others, [`tables`] and [`fuse`] then
//! find byte kernels that give the same bits, and [`formulas`] and [`chain`] join the float layers that remain.

mod attention;
mod blocks;
mod cache;
mod chain;
mod codes;
mod constants;
mod convolution;
mod expand;
mod formulas;
mod fuse;
mod kinds;
mod tables;
mod tied;
mod unpacked;

use std::collections::BTreeMap;
use std::sync::Arc;

use qgraph::{
    Custom, DType, Dim, Dynamic, Graph, Op, Quantization, Resize, Scope, Tensor, ValueId,
};
use qkernels::float::{Binary, RmsNorm, Softmax, Unary};
use qkernels::{Dequantizer, Grid, Pooling, Quantizer, Table, Workers};

pub(crate) use attention::Attention;
pub(crate) use blocks::BlockWeight;
pub(crate) use cache::Rows;
pub(crate) use chain::MAX_LINKS;
pub(crate) use codes::{Affine, fixed_zero_point};
pub(crate) use convolution::{Convolution, Kernel, Weights};

use crate::Result;
use crate::kernels::Function;
use crate::options::Target;
use crate::sizes::Sizes;

/// A position in [`Program::slots`]. The graph's values keep their indices.
pub(crate) type SlotId = usize;

/// One of the graph's values, or an intermediate result within one of its nodes.
pub(crate) struct Slot {
    pub dtype: DType,
    /// A value of the graph that has this shape.
    pub shaped_like: ValueId,
    pub constant: Option<Tensor>,
}

pub(crate) struct Layer {
    pub path: String,
    pub operator: String,
    pub kind: Kind,
    pub inputs: Vec<SlotId>,
    pub output: SlotId,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum BagSum {
    /// Along the last axis of the indices.
    Sum,
    Mean,
    /// Into a copy of its third operand, at the rows in its fourth.
    Scatter,
}

/// What a layer does. Between layers an `i8` is held as the byte that stands for it in kernels.
pub(crate) enum Kind {
    /// The operator's own kernel. All other kinds are faster forms, or parts of integer operators.
    Generic(Op),
    Convolution(Box<Convolution>),
    /// These two have the inputs of their operators, less the weight.
    BlockLinear(Arc<BlockWeight>),
    BlockGather(Arc<BlockWeight>),
    MatMul(qkernels::Operands),
    /// Its first inputs are the queries, the keys and the values.
    Attention(Box<Attention>),
    /// Puts its second input into a cache, at the positions in its first. The cache is an output that lasts.
    WriteCache(Rows),

    Quantize(Quantizer),
    Dequantize(Affine),
    /// By channel.
    QuantizeAny(Quantization),
    /// By channel.
    DequantizeAny(Quantization),
    /// To bytes with grids of their own, which only a convolution or the next kind can read. A second
    /// input holds gains for the channels, of each sample or of all.
    QuantizeDynamic(Groups),
    DequantizeDynamic(Groups),
    /// The scales of a 16-bit rule, which only a convolution or the next kind can read.
    WordScales {
        scope: Scope,
        limit: u16,
    },
    /// Rounds its first input to the scales in its second.
    RoundToScales(Scope),
    /// Rounds as an integer matrix product would that sums along these axes.
    RoundToWords(std::ops::Range<usize>),

    Unary(Unary),
    Binary(Binary),
    Where,
    BatchNorm {
        epsilon: f64,
    },
    Lookup(Box<Table>),
    ByteAdd([Affine; 2], Quantizer),
    /// Bytes, and floats that vary only along `axis` and from sample to sample.
    ByChannel {
        axis: usize,
        input: Affine,
        op: Binary,
        output: Quantizer,
    },

    Softmax {
        axis: usize,
        form: Softmax,
    },
    LayerNorm {
        epsilon: f64,
    },
    RmsNorm(RmsNorm),
    /// Turns the rows of its first input by the cosines and the sines in the others.
    Rotary,
    /// Layers of one shape, each of which alone reads the one before.
    Chain(Vec<Layer>),
    MaxPool(Pooling),
    /// `floor` is the result for a window that holds only padding, and no input is below it.
    ByteMaxPool {
        pooling: Pooling,
        floor: u8,
    },
    Average(Region, Option<Requantize>),
    /// `op` reduces the middle one of three axes, which stands for `axes`.
    Reduce {
        op: Op,
        axes: Vec<usize>,
        keep_dims: bool,
    },

    Resize(Resize),
    /// With `grids`, one for each position on the axis, it dequantizes what it picks.
    Gather {
        axis: usize,
        grids: Option<Arc<[Dequantizer]>>,
    },
    /// Picks output channels of a packed layer, as rows with these grids.
    Filters(Kernel, Arc<[Dequantizer]>),
    /// Sums the rows that it picks from a table with these grids. The table and the indices are followed by any
    /// other operands of the sum, and then by any weights for the rows.
    Bags(Arc<[Dequantizer]>, BagSum),
    DepthToSpace(Vec<usize>),

    Identity,
    Reshape,
    Expand,
    Permute(Vec<usize>),
    Slice {
        axis: usize,
        start: Dim,
        step: usize,
    },
    Concat {
        axis: usize,
    },
    /// `element` is the bytes of one element of padding.
    Pad {
        before: Vec<usize>,
        element: Vec<u8>,
    },

    Control(Control, Arc<[Subprogram]>),
    Custom(Arc<UserKernel>),
}

/// How subgraphs are run.
#[derive(Clone, Copy)]
pub(crate) enum Control {
    If,
    While,
    Scan,
}

/// A subgraph of control flow. It takes its layer's inputs, and holds its constants itself.
pub(crate) struct Subprogram {
    pub program: Program,
    pub sizes: Sizes,
}

/// A user's operator and its kernel.
pub(crate) struct UserKernel {
    pub operator: Custom,
    pub function: Arc<Function>,
    /// For each operand, its elements if it is a constant. The others are the layer's inputs.
    pub constants: Vec<Option<Tensor>>,
}

/// The elements that share each grid of a dynamic quantization.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Groups {
    pub dynamic: Dynamic,
    /// Whether the bytes lie channels-last rather than row-major.
    pub image: bool,
}

/// What each output of an average covers.
pub(crate) enum Region {
    Windows(Pooling),
    Axes { axes: Vec<usize>, keep_dims: bool },
}

/// How an exact sum of bytes becomes their average.
#[derive(Clone, Copy)]
pub(crate) struct Requantize {
    pub input_zero_point: u8,
    pub scale_ratio: f64,
    pub grid: Grid,
}

pub(crate) struct Program {
    pub slots: Vec<Slot>,
    /// Each after those that feed it.
    pub layers: Vec<Layer>,
    pub inputs: Vec<SlotId>,
    pub outputs: Vec<SlotId>,
    pub watched: Vec<ValueId>,
    /// The inputs that are caches, by position.
    pub caches: BTreeMap<usize, Rows>,
}

impl Program {
    /// It shares the graph's weights until [`Program::pack`].
    pub fn new(graph: &Graph, watched: &[ValueId], target: &Target) -> Result<Self> {
        constants::check_weights(graph, target)?;
        let mut program = expand::expand(graph, watched, target)?;
        blocks::adopt(&mut program);
        program.prune();
        constants::fold(&mut program, graph, target)?;
        convolution::adopt_constant_weights(&mut program);
        program.prune();
        if target.fuses() {
            tables::tabulate(&mut program, graph);
            program.prune();
            fuse::fuse(&mut program, graph);
            program.prune();
            formulas::join(&mut program, graph);
            program.prune();
            chain::join(&mut program, graph);
            attention::join(&mut program, graph);
        }
        convolution::note_typical_inputs(&mut program, graph);
        Ok(program)
    }

    pub fn pack(&mut self, target: &Target, workers: &mut dyn Workers) -> Result<()> {
        // First, so that their tables are gone before all else is packed.
        let ties = tied::find(self);
        convolution::pack(self, |layer| ties.contains_key(&layer), target, workers)?;
        tied::share(self, &ties);
        convolution::pack(self, |_| true, target, workers)
    }

    /// The slots that the caller sees.
    fn visible(&self) -> impl Iterator<Item = SlotId> {
        self.outputs
            .iter()
            .copied()
            .chain(self.watched.iter().map(|id| id.index()))
    }

    /// For each slot, how many operands, outputs and watchers read it.
    fn uses(&self) -> Vec<usize> {
        let mut uses = vec![0; self.slots.len()];
        let operands = self.layers.iter().flat_map(|layer| &layer.inputs);
        for slot in operands.copied().chain(self.visible()) {
            uses[slot] += 1;
        }
        uses
    }

    /// For each slot that has a single reader, the position of the layer that writes it.
    fn private_producers(&self) -> Vec<Option<usize>> {
        let (uses, mut producers) = (self.uses(), vec![None; self.slots.len()]);
        for (position, layer) in self.layers.iter().enumerate() {
            producers[layer.output] = Some(position).filter(|_| uses[layer.output] == 1);
        }
        producers
    }

    /// Lets layers read past identities, then drops the layers and constants that nothing needs.
    fn prune(&mut self) {
        let mut source: Vec<SlotId> = (0..self.slots.len()).collect();
        for layer in &mut self.layers {
            layer
                .inputs
                .iter_mut()
                .for_each(|input| *input = source[*input]);
            // Between `i8` and `u8` the bytes may stay the same, but a cast reads the type.
            if let (Kind::Identity, &[input]) = (&layer.kind, &layer.inputs[..])
                && self.slots[input].dtype == self.slots[layer.output].dtype
            {
                source[layer.output] = input;
            }
        }
        let mut needed = vec![false; self.slots.len()];
        self.visible().for_each(|slot| needed[slot] = true);
        for layer in self.layers.iter().rev() {
            if needed[layer.output] {
                layer.inputs.iter().for_each(|&input| needed[input] = true);
            }
        }
        self.layers.retain(|layer| needed[layer.output]);
        for (slot, _) in self
            .slots
            .iter_mut()
            .zip(needed)
            .filter(|(_, needed)| !needed)
        {
            slot.constant = None;
        }
    }

    fn shape<'a>(&self, graph: &'a Graph, slot: SlotId) -> &'a [Dim] {
        &graph.value(self.slots[slot].shaped_like).shape
    }

    fn same_shape(&self, graph: &Graph, [a, b]: [SlotId; 2]) -> bool {
        self.shape(graph, a) == self.shape(graph, b)
    }
}
