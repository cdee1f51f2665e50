//! Which layer of the float model each weighted layer of the quantized one was made from.
//!
//! The weights tell, since two exporters of one model share no names. Rounding moves a weight by a
//! step or so, and rescaling channels keeps its sign.

use std::collections::{BTreeMap, VecDeque};

use qgraph::{Blocks, Graph, Node, Op, Quantization, Tensor, ValueId};

use super::codes::{channel_runs, element};
use super::pair::not_comparable;
use super::units::Rescaling;
use crate::Result;
use crate::record::Record;
use crate::text::count;

/// How many elements of two weights are looked at.
const PROBES: usize = 256;
/// How many float layers of the right shape are tried for each layer. Both run in about one order.
const CANDIDATES: usize = 64;
/// Unrelated weights have half of their signs in common.
const MOST: f32 = 0.85;

#[derive(Clone, Copy)]
pub(super) struct Anchor {
    /// The float layer's result, before any activation.
    pub value: ValueId,
    /// How each channel of the quantized layer's result differs from that, rounding aside.
    pub rescaling: Option<Rescaling>,
}

pub(super) struct Anchors {
    by_node: BTreeMap<usize, Anchor>,
    /// The names of the weighted layers that have none.
    strangers: Vec<String>,
}

impl Anchors {
    pub fn new(float: &Graph, quantized: &Graph) -> Self {
        let record = Record::of(quantized);
        let is_ours = record.options.is_some();
        let mut unused: BTreeMap<_, VecDeque<(&Node, Weight)>> = BTreeMap::new();
        for node in float.nodes() {
            if let Some(weight) = Weight::of(float, node) {
                let kind = (node.op.in_float().name(), weight.shape());
                unused.entry(kind).or_default().push_back((node, weight));
            }
        }
        let (mut by_node, mut strangers) = (BTreeMap::new(), Vec::new());
        for (index, node) in quantized.nodes().iter().enumerate() {
            let Some(weight) = Weight::of(quantized, node) else {
                continue;
            };
            let name = &quantized.value(node.output()).name;
            let candidates = unused
                .entry((node.op.in_float().name(), weight.shape()))
                .or_default();
            let related = candidates.iter().take(CANDIDATES).enumerate().filter_map(
                |(at, (other, original))| {
                    let likeness = weight.likeness(original);
                    let is_namesake = float.value(other.output()).name == *name;
                    // Layers that share a weight are told apart by name, or else by order.
                    (likeness.related >= MOST).then_some((at, likeness, is_namesake))
                },
            );
            let best = related.reduce(|best, next| {
                match (next.1.related, next.2) > (best.1.related, best.2) {
                    true => next,
                    false => best,
                }
            });
            let Some((at, likeness, _)) = best else {
                // Lowering makes a layer with one weight for each channel out of a batch norm.
                if weight.stored.len() > weight.stored.shape()[0] {
                    strangers.push(quantized.label(node).to_owned());
                }
                continue;
            };
            let (original, _) = candidates.remove(at).expect("it was just found");
            // Some exporters add the bias in a node of its own.
            let differs = likeness.close < MOST || original.inputs.len() > node.inputs.len();
            let rescaling = match is_ours {
                true => record.rescaled.contains(name).then_some(Rescaling::Gain),
                false => differs.then_some(Rescaling::GainAndShift),
            };
            let value = original.output();
            by_node.insert(index, Anchor { value, rescaling });
        }
        Self { by_node, strangers }
    }

    pub fn of(&self, node: usize) -> Option<Anchor> {
        self.by_node.get(&node).copied()
    }

    pub fn values(&self) -> Vec<ValueId> {
        self.by_node.values().map(|anchor| anchor.value).collect()
    }

    pub fn any_rescaled(&self) -> bool {
        self.by_node
            .values()
            .any(|anchor| anchor.rescaling.is_some())
    }

    /// Refuses a model most of whose weights are not the float model's.
    pub fn check_related(&self) -> Result<()> {
        match self.strangers.len() > self.by_node.len() {
            true => Err(not_comparable(format!(
                "they are not a pair: their outputs disagree, and {}; give the model that the \
                 second was made from",
                self.describe_strangers(),
            ))),
            false => Ok(()),
        }
    }

    pub fn notices(&self) -> Vec<String> {
        let mut notices = Vec::new();
        if !self.strangers.is_empty() {
            notices.push(format!(
                "{}; the error of such a layer leaves out that of its weights",
                self.describe_strangers(),
            ));
        }
        if self.any_rescaled() {
            notices.push(
                "quantizing rescaled the channels of some layers; their errors and ranges are in \
                 the quantized model's units"
                    .into(),
            );
        }
        notices
    }

    fn describe_strangers(&self) -> String {
        format!(
            "the float model lacks the weights of {} of the quantized one's {}, such as {:?}",
            self.strangers.len(),
            count(self.strangers.len() + self.by_node.len(), "weighted layer"),
            self.strangers[0],
        )
    }
}

/// The constant of a convolution, a linear layer or an embedding.
struct Weight<'a> {
    stored: &'a Tensor,
    grid: Option<&'a Quantization>,
    blocks: Option<Blocks>,
}

/// Shares of the elements of a weight.
#[derive(Clone, Copy)]
struct Likeness {
    /// Those that are the original, but for rounding.
    close: f32,
    /// Those that have the original's sign.
    related: f32,
}

impl<'a> Weight<'a> {
    fn of(graph: &'a Graph, node: &'a Node) -> Option<Self> {
        let position = match node.op.in_float() {
            Op::Conv(_) | Op::Linear => 1,
            Op::Gather { axis: 0 } => 0,
            _ => return None,
        };
        let id = node.inputs[position];
        let (id, grid) = match (&node.op, graph.producer(id)) {
            (Op::Integer(integer), _) => (id, integer.inputs[position].as_ref()),
            (
                _,
                Some(Node {
                    op: Op::Dequantize(grid),
                    inputs,
                    ..
                }),
            ) => (inputs[0], Some(grid)),
            _ => (id, None),
        };
        let stored = graph.constant(id)?;
        let blocks = node.op.blocks().map(|(_, blocks)| blocks);
        let is_real = grid.is_some() || blocks.is_some() || stored.as_slice::<f32>().is_some();
        (is_real && stored.shape().len() > 1 && !stored.is_empty()).then_some(Self {
            stored,
            grid,
            blocks,
        })
    }

    /// That of its real values.
    fn shape(&self) -> Vec<usize> {
        let shape = self.stored.shape();
        self.blocks
            .map_or(shape.to_vec(), |blocks| vec![shape[0], blocks.depth])
    }

    /// An element's real value, and the step of its grid.
    fn at(&self, index: usize) -> (f32, f32) {
        if let Some(blocks) = self.blocks {
            let (column, len) = (index % blocks.depth, blocks.row_bytes());
            let (row, mut found) = (
                &self.stored.bytes()[index / blocks.depth * len..],
                (0.0, 0.0),
            );
            blocks.for_each_run(&row[..len], |columns, grid, codes| {
                if columns.contains(&column) {
                    found = (grid.real(codes[column - columns.start]), grid.scale.abs());
                }
            });
            return found;
        }
        let stored = element(self.stored, index);
        self.grid.map_or((stored, 0.0), |grid| {
            let (run, channels) = channel_runs(self.stored.shape(), grid.axis);
            let (scale, zero_point) = grid.channel(index / run % channels);
            ((stored - zero_point as f32) * scale as f32, scale as f32)
        })
    }

    fn likeness(&self, original: &Self) -> Likeness {
        /// A prime, so that the probes fall in all rows and columns.
        const STRIDE: u64 = 2_654_435_761;
        let length: usize = self.shape().iter().product();
        let probes = length.min(PROBES);
        let (mut close, mut same_sign, mut signed) = (0, 0, 0);
        for probe in 0..probes as u64 {
            let index = (probe * STRIDE % length as u64) as usize;
            let ((value, step), (wanted, _)) = (self.at(index), original.at(index));
            close += usize::from((value - wanted).abs() <= 3.0 * step + 0.02 * wanted.abs());
            signed += usize::from(value != 0.0);
            same_sign +=
                usize::from(value != 0.0 && wanted != 0.0 && (value > 0.0) == (wanted > 0.0));
        }
        let close = close as f32 / probes as f32;
        Likeness {
            close,
            related: match signed {
                0 => close,
                _ => same_sign as f32 / signed as f32,
            },
        }
    }
}
