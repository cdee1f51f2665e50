//! What a layer costs at each precision. The figures are fixed, since a timing would make the file
//! depend on the machine. They are cycles of one core with VNNI.

use qgraph::{Graph, Scope, Tensor, ValueId};

use crate::activations::dynamic::finest_scope;
use crate::recipe::Precision;
use crate::roles::{Role, has_layers_within, is_embedding, role};

/// Multiply-adds in a cycle.
const DENSE_8_BITS: f64 = 110.0;
const DENSE_16_BITS: f64 = 55.0;
const DENSE_FLOAT: f64 = 26.0;
const DEPTHWISE_INTEGER: f64 = 20.0;
const DEPTHWISE_FLOAT: f64 = 4.0;
/// Cycles to write one element of a layer's input. The reader is charged, as it decides the type.
const WRITE_CODE: f64 = 0.12;
const WRITE_FLOAT: f64 = 0.3;
/// Cycles to scale one element at run time, and for each pixel or row that has its own scale.
const SCALE_ELEMENT: f64 = 0.15;
const SCALE_ROW: f64 = 8.0;
/// Bytes of weights that are read in a cycle.
const WEIGHT_BYTES: f64 = 20.0;
/// A hundredth more size counts as so many hundredths more time.
pub(super) const SIZE_WEIGHT: f64 = 1.0;

/// The time of one run, and the size of the weights.
#[derive(Clone, Copy, Default)]
pub(super) struct Cost {
    pub cycles: f64,
    pub bytes: f64,
}

/// The sizes that decide the cost of a layer, a table or a product.
pub(super) struct Work {
    multiply_adds: f64,
    inputs: f64,
    /// The pixels or rows of the input, if each can have a scale.
    rows: f64,
    /// Whether those are pixels, which share one scale in 16 bits.
    has_pixels: bool,
    pub weights: f64,
    form: Form,
    /// Whether another node reads the same weights, so that their 8-bit copy stays in any case.
    shares_weights: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Form {
    Dense,
    Depthwise,
    Table,
    Product,
}

impl Work {
    /// Of these nodes, in a graph whose sizes are bound.
    pub(super) fn of(graph: &Graph, nodes: &[usize]) -> Vec<Self> {
        let (multiply_adds, readers) = (graph.multiply_adds(), graph.consumers());
        let count = |id: ValueId| {
            let sizes = graph.value(id).sizes().unwrap_or_default();
            sizes.iter().map(|&size| size as f64).product::<f64>()
        };
        let of = |&at: &usize| {
            let node = &graph.nodes()[at];
            let scope = (role(graph, node) == Role::Layer).then(|| finest_scope(graph, node));
            let (form, weight) = match scope {
                Some(Scope::Channel) => (Form::Depthwise, Some(node.inputs[1])),
                Some(_) => (Form::Dense, Some(node.inputs[1])),
                None if is_embedding(graph, node) => (Form::Table, Some(node.inputs[0])),
                None if has_layers_within(node) => (Form::Dense, None),
                None => (Form::Product, None),
            };
            let rows = match (scope, weight.and_then(|id| graph.constant(id))) {
                (Some(Scope::Pixel | Scope::Row), Some(weight)) => {
                    count(node.output()) / weight.shape()[0] as f64
                }
                _ => 0.0,
            };
            let inner = node
                .op
                .subgraphs()
                .iter()
                .flat_map(|body| body.graph().values());
            let within: usize = inner
                .flat_map(|value| &value.constant)
                .map(Tensor::len)
                .sum();
            Self {
                multiply_adds: multiply_adds[at] as f64,
                inputs: count(node.inputs[0]),
                rows,
                has_pixels: scope == Some(Scope::Pixel),
                weights: weight.map_or(within as f64, count),
                form,
                shares_weights: weight.is_some_and(|id| readers[id.index()].len() > 1),
            }
        };
        nodes.iter().map(of).collect()
    }

    pub(super) fn is_table(&self) -> bool {
        self.form == Form::Table
    }

    pub(super) fn cost(&self, precision: Precision) -> Cost {
        let width = match precision {
            // Half a bit goes to the scales.
            Precision::Blocks { bits } => (bits as f64 + 0.5) / 8.0,
            Precision::Float(_) => 4.0,
            Precision::Int16 { weights_too: true } => 2.0,
            _ => 1.0,
        };
        let rate = match (self.form, precision) {
            (Form::Depthwise, Precision::Float(_)) => DEPTHWISE_FLOAT,
            (Form::Depthwise, _) => DEPTHWISE_INTEGER,
            (_, Precision::Float(_)) => DENSE_FLOAT,
            (Form::Product, _) | (_, Precision::Int16 { .. } | Precision::Blocks { bits: 8 }) => {
                DENSE_16_BITS
            }
            _ => DENSE_8_BITS,
        };
        let rows = match precision {
            Precision::Int16 { .. } if self.has_pixels => 0.0,
            _ => self.rows,
        };
        let scaled = self.inputs * (WRITE_FLOAT + SCALE_ELEMENT) + rows * SCALE_ROW;
        let traffic = match (self.form, precision) {
            (Form::Table | Form::Product, _) => 0.0,
            (_, Precision::Fixed) => self.inputs * WRITE_CODE,
            // No less than in 16 bits, so that float is never chosen for its speed.
            _ => scaled,
        };
        let read = match self.form {
            Form::Table => 0.0,
            _ => self.weights * width / WEIGHT_BYTES,
        };
        // Each of two that share weights holds half of them, and a wider copy is all its own.
        let stored = match (self.shares_weights, width > 1.0) {
            (false, _) => width,
            // Those that share blocks are on one ladder.
            _ if matches!(precision, Precision::Blocks { .. }) => width,
            (true, false) => 0.5,
            (true, true) => 0.5 + width,
        };
        Cost {
            cycles: self.multiply_adds / rate + traffic + read,
            bytes: self.weights * stored,
        }
    }
}

impl std::iter::Sum for Cost {
    fn sum<I: Iterator<Item = Self>>(costs: I) -> Self {
        costs.fold(Self::default(), |sum, cost| Self {
            cycles: sum.cycles + cost.cycles,
            bytes: sum.bytes + cost.bytes,
        })
    }
}
