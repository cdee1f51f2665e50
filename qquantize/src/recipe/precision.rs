//! How each node is quantized.

use std::collections::BTreeMap;

use qgraph::Dynamic;

/// How one node is quantized.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Precision {
    /// On fixed 8-bit grids, wherever its role and the placement allow.
    #[default]
    Fixed,
    /// A layer with 8-bit weights, whose input is scaled at run time.
    Dynamic(Dynamic),
    /// A layer whose input is scaled to 16 bits at run time. Its weights have 8 bits, or up to 15.
    Int16 { weights_too: bool },
    /// A linear layer or an embedding with a scale for each block of weights. The layer scales its input likewise.
    Blocks { bits: usize },
    /// Neither its weights nor its operands are rounded for it.
    Float(Why),
}

/// Why a node stays in float.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Why {
    /// The options name it, or their target needs it.
    Kept,
    /// A scale taken at run time would spoil its result.
    NeedsFixedScale,
    /// It is a multiplication that applies gains which no layer could.
    Equalizer,
}

impl Precision {
    pub(crate) const KEPT: Self = Self::Float(Why::Kept);
    pub(crate) const EQUALIZER: Self = Self::Float(Why::Equalizer);

    /// As summaries call it.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Fixed => "8 bits",
            Self::Dynamic(_) => "8 bits, scaled at run time",
            Self::Int16 { weights_too: false } => "16-bit inputs",
            Self::Int16 { weights_too: true } => "16-bit inputs and weights",
            Self::Blocks { bits: ..=4 } => "4-bit weights",
            Self::Blocks { bits: 5 } => "5-bit weights",
            Self::Blocks { bits: 6 } => "6-bit weights",
            Self::Blocks { .. } => "8-bit weights",
            Self::Float(_) => "float",
        }
    }
}

/// By position in [`qgraph::Graph::nodes`]. A node that is absent has the default.
#[derive(Clone, Debug, Default)]
pub(crate) struct Precisions(BTreeMap<usize, Precision>);

impl Precisions {
    pub(crate) fn of(&self, node: usize) -> Precision {
        self.0.get(&node).copied().unwrap_or_default()
    }

    pub(crate) fn set(&mut self, node: usize, precision: Precision) {
        self.0.insert(node, precision);
    }

    /// A copy in which `nodes` have this precision.
    pub(crate) fn with(
        &self,
        nodes: impl IntoIterator<Item = usize>,
        precision: Precision,
    ) -> Self {
        let mut copy = self.clone();
        nodes.into_iter().for_each(|node| copy.set(node, precision));
        copy
    }

    pub(crate) fn is_float(&self, node: usize) -> bool {
        matches!(self.of(node), Precision::Float(_))
    }

    pub(crate) fn is_dynamic(&self, node: usize) -> bool {
        matches!(
            self.of(node),
            Precision::Dynamic(_) | Precision::Int16 { .. } | Precision::Blocks { .. }
        )
    }

    pub(crate) fn has_blocks(&self, node: usize) -> bool {
        matches!(self.of(node), Precision::Blocks { .. })
    }

    /// Whether any weight of the node is rounded to 8 bits, by output channel or as a whole.
    pub(crate) fn has_bytes(&self, node: usize) -> bool {
        !self.is_float(node) && !self.has_blocks(node)
    }

    /// The nodes with weights in blocks, in order, and their bits.
    pub(crate) fn blocks(&self) -> impl Iterator<Item = (usize, usize)> {
        self.0.iter().filter_map(|(&node, &it)| match it {
            Precision::Blocks { bits } => Some((node, bits)),
            _ => None,
        })
    }

    /// The nodes that stay in float for this reason, in order.
    pub(crate) fn floats(&self, why: Why) -> impl Iterator<Item = usize> {
        let entries = self.0.iter();
        entries.filter_map(move |(&node, &it)| (it == Precision::Float(why)).then_some(node))
    }
}
