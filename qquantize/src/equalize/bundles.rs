//! Which channels can be rescaled without changing what a model computes.
//!
//! A layer can multiply an output channel by any positive gain, if each layer that reads the channel
//! divides by it, and if all that lies between, such as ReLU, pooling or an add of two channels with
//! the same gain, carries a gain through. Channels are followed one by one, so concatenations and
//! slices do too.

use std::collections::BTreeMap;
use std::rc::Rc;

use qgraph::{Binary, Clamp, Dim, Graph, Node, Op, ValueId};

use super::features;
use super::filters::Filters;
use super::groups::Groups;
use crate::recipe::Precisions;

/// A longer axis is not followed; no layer's weights would fit it.
const MOST_CHANNELS: usize = 1 << 20;

/// Values whose channels take their gains from one list.
#[derive(Default)]
pub(crate) struct Bundle {
    /// The length of that list.
    pub gains: usize,
    pub members: BTreeMap<ValueId, Member>,
    /// The nodes that can divide a member by its gains.
    pub readers: Vec<usize>,
    /// The results of clamps such as ReLU6, which carry a gain only as long as it stays inside them.
    pub limits: Vec<(ValueId, Clamp)>,
    /// Whether no layer can apply the gains, so that it takes a multiplication of its own.
    pub multiplied: bool,
    /// Whether that multiplies raw [`features`].
    pub is_raw: bool,
}

pub(crate) struct Member {
    pub axis: usize,
    /// For each channel, its place in the list; `None` if it must stay as it is.
    pub gains: Vec<Option<usize>>,
}

impl Member {
    /// The gain of each channel, from the bundle's list.
    pub(crate) fn spread(&self, list: &[f32]) -> Vec<f32> {
        let places = self.gains.iter();
        places
            .map(|place| place.map_or(1.0, |at| list[at]))
            .collect()
    }
}

#[derive(Clone)]
struct Channels {
    axis: usize,
    ids: Rc<[usize]>,
}

struct Tracer<'a> {
    graph: &'a Graph,
    consumers: Vec<Vec<usize>>,
    /// By value.
    channels: Vec<Option<Channels>>,
    same_gain: Groups,
    same_bundle: Groups,
    /// By value: whether something depends on its very numbers.
    fixed: Vec<bool>,
    /// Channels that no layer makes.
    foreign: Vec<usize>,
    readers: Vec<usize>,
}

/// Every bundle, the multiplied ones last. Raw features may always get a multiplication of their own;
/// `may_multiply` says whether another layer's input may.
pub(crate) fn find(
    graph: &Graph,
    precisions: &Precisions,
    may_multiply: &dyn Fn(usize) -> bool,
) -> Vec<Bundle> {
    let values = graph.values().len();
    let mut tracer = Tracer {
        graph,
        consumers: graph.consumers(),
        channels: vec![None; values],
        same_gain: Groups::default(),
        same_bundle: Groups::new(values),
        fixed: vec![false; values],
        foreign: Vec::new(),
        readers: Vec::new(),
    };
    for (index, node) in graph.nodes().iter().enumerate() {
        tracer.visit(index, node);
    }
    for output in graph.outputs() {
        tracer.fixed[output.value.index()] = true;
    }
    let mut bundles = tracer.bundles();

    let mut served = vec![false; graph.nodes().len()];
    bundles
        .iter()
        .flat_map(|bundle| &bundle.readers)
        .for_each(|&node| served[node] = true);
    let mut multiplied: BTreeMap<(ValueId, usize), Bundle> = BTreeMap::new();
    let raw = features::raw(graph);
    for (index, node) in graph.nodes().iter().enumerate() {
        let Some(filters) = tracer.own_filters(node) else {
            continue;
        };
        let is_raw = raw[node.inputs[0].index()];
        let is_open = is_raw || (!served[index] && filters.inputs() > 1 && may_multiply(index));
        if is_open && !precisions.is_float(index) {
            let (input, axis) = (node.inputs[0], filters.axis);
            let bundle = multiplied.entry((input, axis)).or_insert_with(|| {
                let gains = (0..filters.inputs()).map(Some).collect();
                Bundle {
                    gains: filters.inputs(),
                    members: [(input, Member { axis, gains })].into(),
                    multiplied: true,
                    is_raw,
                    ..Bundle::default()
                }
            });
            bundle.readers.push(index);
        }
    }
    bundles.extend(multiplied.into_values());
    bundles
}

/// Whether a node is a normalization whose weight and bias can take gains.
pub(crate) fn is_norm(graph: &Graph, node: &Node) -> bool {
    matches!(node.op, Op::BatchNorm { .. } | Op::LayerNorm { .. })
        && node.inputs.len() >= 3
        && node.inputs[1..]
            .iter()
            .all(|&id| graph.constant(id).is_some())
}

impl<'a> Tracer<'a> {
    /// Rescaling weights that are shared would store them twice.
    fn own_filters(&self, node: &Node) -> Option<Filters<'a>> {
        Filters::of(self.graph, node).filter(|_| self.consumers[node.inputs[1].index()].len() == 1)
    }

    fn visit(&mut self, index: usize, node: &Node) {
        let result = node.output();
        let (reads_along, makes_along) = match (self.own_filters(node), &node.op) {
            (Some(filters), _) => (Some(filters.axis), Some(filters.axis)),
            (_, Op::BatchNorm { .. }) if is_norm(self.graph, node) => (Some(1), Some(1)),
            _ if is_norm(self.graph, node) => (None, Some(self.shape(result).len() - 1)),
            _ => (None, None),
        };
        let (channels, carriers) = match makes_along {
            Some(axis) => (self.fresh(result, axis), Vec::new()),
            None => self
                .carried(node)
                .map_or((None, Vec::new()), |(c, from)| (Some(c), from)),
        };
        for (position, &input) in node.inputs.iter().enumerate() {
            let axis = self.channels[input.index()]
                .as_ref()
                .map(|channels| channels.axis);
            if carriers.contains(&position) {
                self.same_bundle.join(input.index(), result.index());
            } else if position == 0 && axis.is_some() && axis == reads_along {
                self.readers.push(index);
            } else {
                self.fixed[input.index()] = true;
            }
        }
        self.channels[result.index()] = channels;
    }

    fn shape(&self, id: ValueId) -> &'a [Dim] {
        &self.graph.value(id).shape
    }

    fn fresh(&mut self, id: ValueId, axis: usize) -> Option<Channels> {
        let count = self.shape(id)[axis]
            .size()
            .filter(|&count| count <= MOST_CHANNELS)?;
        let ids = self.same_gain.grow(count).collect();
        Some(Channels { axis, ids })
    }

    /// The channels of a node's result if it carries gains through, and the positions of the
    /// operands that they come from.
    fn carried(&mut self, node: &Node) -> Option<(Channels, Vec<usize>)> {
        let result = self.shape(node.output());
        let whole = |position: usize| {
            let id = *node.inputs.get(position)?;
            let (channels, shape) = (self.channels[id.index()].clone()?, self.shape(id));
            (shape.len() == result.len() && shape[channels.axis] == result[channels.axis])
                .then_some(channels)
        };
        match &node.op {
            Op::Binary(Binary::Mul) => (0..2).find_map(|at| Some((whole(at)?, vec![at]))),
            Op::Binary(Binary::Div | Binary::Prelu) => Some((whole(0)?, vec![0])),
            Op::Concat { axis }
                if node.inputs.iter().any(|id| {
                    self.channels[id.index()]
                        .as_ref()
                        .is_some_and(|channels| channels.axis == *axis)
                }) =>
            {
                self.concatenated(node, *axis)
            }
            Op::Concat { .. }
            | Op::Binary(Binary::Add | Binary::Sub | Binary::Min | Binary::Max) => {
                let all = (0..node.inputs.len())
                    .map(whole)
                    .collect::<Option<Vec<_>>>()?;
                all.iter()
                    .all(|channels| channels.axis == all[0].axis)
                    .then_some(())?;
                for (&a, &b) in all
                    .iter()
                    .flat_map(|channels| all[0].ids.iter().zip(&*channels.ids))
                {
                    self.same_gain.join(a, b);
                }
                Some((all[0].clone(), (0..all.len()).collect()))
            }
            _ => {
                let channels = self.channels[node.inputs.first()?.index()].as_ref()?;
                Some((moved(self.graph, node, channels)?, vec![0]))
            }
        }
    }

    fn concatenated(&mut self, node: &Node, axis: usize) -> Option<(Channels, Vec<usize>)> {
        self.shape(node.output())[axis]
            .size()
            .filter(|&count| count <= MOST_CHANNELS)?;
        let (mut ids, mut carriers) = (Vec::new(), Vec::new());
        for (position, &input) in node.inputs.iter().enumerate() {
            match self.channels[input.index()]
                .as_ref()
                .filter(|channels| channels.axis == axis)
            {
                Some(channels) => {
                    ids.extend(channels.ids.iter());
                    carriers.push(position);
                }
                None => {
                    let foreign = self.fresh(input, axis)?.ids;
                    self.foreign.extend(foreign.iter());
                    ids.extend(foreign.iter());
                }
            }
        }
        let ids = ids.into();
        Some((Channels { axis, ids }, carriers))
    }

    fn bundles(&mut self) -> Vec<Bundle> {
        let mut is_fixed = vec![false; self.same_gain.len()];
        let values = self.channels.iter().zip(&self.fixed);
        let fixed = values.filter_map(|(channels, &fixed)| channels.as_ref().filter(|_| fixed));
        for &id in fixed
            .flat_map(|channels| channels.ids.iter())
            .chain(&self.foreign)
        {
            is_fixed[self.same_gain.root(id)] = true;
        }
        let mut places: Vec<Option<usize>> = vec![None; is_fixed.len()];
        let mut bundles: BTreeMap<usize, Bundle> = BTreeMap::new();
        for (id, channels) in self.graph.value_ids().zip(&self.channels) {
            let Some(Channels { axis, ids }) = channels else {
                continue;
            };
            let bundle = bundles
                .entry(self.same_bundle.root(id.index()))
                .or_default();
            let gains = ids.iter().map(|&channel| {
                let root = self.same_gain.root(channel);
                if !is_fixed[root] && places[root].is_none() {
                    places[root] = Some(bundle.gains);
                    bundle.gains += 1;
                }
                places[root]
            });
            let (axis, gains) = (*axis, gains.collect());
            bundle.members.insert(id, Member { axis, gains });
            if let Some(&Op::Clamp(clamp)) = self.graph.producer(id).map(|node| &node.op)
                && [clamp.min, clamp.max]
                    .iter()
                    .any(|end| end.is_finite() && *end != 0.0)
            {
                bundle.limits.push((id, clamp));
            }
        }
        for &reader in &self.readers {
            let input = self.graph.nodes()[reader].inputs[0];
            let bundle = bundles.entry(self.same_bundle.root(input.index()));
            bundle.or_default().readers.push(reader);
        }
        let useful = |bundle: &Bundle| bundle.gains > 1 && !bundle.readers.is_empty();
        bundles.into_values().filter(useful).collect()
    }
}

/// Where an operator with one operand leaves its channels, if it carries their gains through.
fn moved(graph: &Graph, node: &Node, Channels { axis, ids }: &Channels) -> Option<Channels> {
    if let Op::Slice {
        axis: cut,
        start,
        end,
        step,
    } = &node.op
        && cut == axis
    {
        let ids = ids
            .get(start.size()?..end.size()?)?
            .iter()
            .copied()
            .step_by(*step)
            .collect();
        return Some(Channels { axis: *axis, ids });
    }
    let axis = graph.follow(node, 0, *axis, &ids.len().into()).target();
    let axis = axis.filter(|_| node.op.is_homogeneous())?;
    // A reshape may flatten the channels with the axes behind them.
    let length = graph.value(node.output()).shape[axis].size();
    let each = length.filter(|length| (1..=MOST_CHANNELS).contains(length))? / ids.len().max(1);
    let ids = ids
        .iter()
        .flat_map(|&id| std::iter::repeat_n(id, each))
        .collect();
    Some(Channels { axis, ids })
}
