//! Writing gains into a graph's weights.

use std::collections::{BTreeMap, BTreeSet};

use qgraph::{Binary, Graph, Node, Op, Tensor, ValueId};

use super::bundles::{Bundle, is_norm};
use super::filters::Filters;
use crate::Result;
use crate::recipe::{Precision, Precisions};
use crate::stats::channels::Channels;

/// A graph that computes what another does, with some channels larger or smaller on the way.
pub(crate) struct Rescaled {
    pub graph: Graph,
    pub channels: Channels,
    /// Those of the old nodes, and of the multiplications that were added.
    pub precisions: Precisions,
    /// The values that are now their namesakes times gains.
    pub scaled: Vec<String>,
    /// Whether it computes the same on any input. Gains through ReLU6 hold only within their room.
    pub is_equivalent: bool,
}

/// The gain of each channel along an axis.
type Gains = (usize, Vec<f32>);

/// What is done to the channels of a bundle, by their places in its list.
pub(crate) struct Scaling {
    pub gains: Vec<f32>,
    /// Subtracted first. Only a bundle with a multiplication of its own can have them.
    pub offsets: Option<Vec<f32>>,
}

impl From<Vec<f32>> for Scaling {
    fn from(gains: Vec<f32>) -> Self {
        let offsets = None;
        Self { gains, offsets }
    }
}

/// Each weight that only `old` holds is freed as soon as it is replaced.
pub(crate) fn rescale(
    mut old: Graph,
    chosen: &[(&Bundle, Scaling)],
    seen: &Channels,
    precisions: &Precisions,
) -> Result<Rescaled> {
    let mut of_value: BTreeMap<ValueId, Gains> = BTreeMap::new();
    // By reader: the gains that its input has after a multiplication, and the offsets.
    let mut multiplied: BTreeMap<usize, (Gains, Option<&[f32]>)> = BTreeMap::new();
    for (bundle, scaling) in chosen {
        for (&id, member) in &bundle.members {
            let gains: Gains = (member.axis, member.spread(&scaling.gains));
            if bundle.multiplied {
                let both = (gains, scaling.offsets.as_deref());
                multiplied.extend(bundle.readers.iter().map(|&node| (node, both.clone())));
            } else if gains.1.iter().any(|&gain| gain != 1.0) {
                of_value.insert(id, gains);
            }
        }
    }
    let mut new = Rescaled {
        graph: old.blank(),
        channels: Channels::default(),
        precisions: Precisions::default(),
        scaled: Vec::new(),
        is_equivalent: chosen.iter().all(|(bundle, _)| bundle.limits.is_empty()),
    };
    let mut copies: Vec<ValueId> = Vec::new();
    let mut products: BTreeMap<(ValueId, usize), ValueId> = BTreeMap::new();
    // Each parameter is replaced where it stands, so that it keeps its name.
    let mut parameters: BTreeMap<usize, Vec<(usize, Tensor)>> = BTreeMap::new();
    let readers = old.consumers();
    let outputs = BTreeSet::from_iter(old.outputs().iter().map(|output| output.value));
    for index in 0..old.nodes().len() {
        let node = &old.nodes()[index].clone();
        let (incoming, offsets) = match multiplied.get(&index) {
            Some((gains, offsets)) => (Some(gains), *offsets),
            None => (node.inputs.first().and_then(|id| of_value.get(id)), None),
        };
        let [incoming, outgoing] =
            [incoming, of_value.get(&node.output())].map(|g| g.map(|g| &g.1[..]));
        for (position, tensor) in scaled_parameters(&old, node, incoming, offsets, outgoing)? {
            let is_own = |id: &&ValueId| readers[id.index()].len() == 1 && !outputs.contains(id);
            match node.inputs.get(position).filter(is_own) {
                Some(&id) => old.replace_constant(id, tensor)?,
                None => parameters
                    .entry(index)
                    .or_default()
                    .push((position, tensor)),
            }
        }
    }
    for (id, value) in old.value_ids().zip(old.values()) {
        let name = value.name.as_str();
        let copy = if let Some(index) = value.producer {
            let node = &old.nodes()[index];
            let mut inputs: Vec<ValueId> =
                node.inputs.iter().map(|id| copies[id.index()]).collect();
            for (position, tensor) in parameters.remove(&index).unwrap_or_default() {
                let parameter = new.graph.add_constant(&format!("{name}.parameter"), tensor);
                // A layer may gain a bias.
                inputs.resize(inputs.len().max(position + 1), parameter);
                inputs[position] = parameter;
            }
            if let Some((gains, offsets)) = multiplied.get(&index) {
                let key = (node.inputs[0], gains.0);
                inputs[0] = match products.get(&key) {
                    Some(&product) => product,
                    None => {
                        let applied = of_value.get(&node.inputs[0]);
                        new.multiply(inputs[0], applied, gains, *offsets, &node.module)?
                    }
                };
                products.insert(key, inputs[0]);
                let centred = offsets.map(|by| seen.centred(node.inputs[0], gains.0, by));
                new.channels.adopt(
                    inputs[0],
                    centred.as_ref().unwrap_or(seen),
                    node.inputs[0],
                    Some(gains),
                );
            }
            new.precisions
                .set(new.graph.nodes().len(), precisions.of(index));
            new.graph
                .add_node(name, &node.module, node.op.clone(), &inputs)?
        } else if let Some(tensor) = &value.constant {
            new.graph.add_constant(name, tensor.clone())
        } else {
            new.graph
                .add_input(name, value.dtype, value.shape.clone())?
        };
        copies.push(copy);
        new.channels.adopt(copy, seen, id, of_value.get(&id));
    }
    for output in old.outputs() {
        new.graph
            .add_output(&output.name, copies[output.value.index()])?;
    }
    new.scaled
        .extend(of_value.keys().map(|&id| old.value(id).name.clone()));
    Ok(new)
}

impl Rescaled {
    /// Takes `input`, to which some gains may be `applied`, to `gains` after `offsets`.
    fn multiply(
        &mut self,
        mut input: ValueId,
        applied: Option<&Gains>,
        (axis, gains): &Gains,
        offsets: Option<&[f32]>,
        module: &str,
    ) -> Result<ValueId> {
        let value = self.graph.value(input).clone();
        let mut shape = vec![1; value.shape.len() - axis];
        shape[0] = gains.len();
        let ones = vec![1.0; gains.len()];
        let applied = applied.map_or(&ones, |applied| &applied.1);
        let offsets = offsets.map(|by| by.iter().zip(applied).map(|(by, had)| by * had).collect());
        let gains = gains.iter().zip(applied).map(|(gain, had)| gain / had);
        let steps: [(_, _, _, Option<Vec<f32>>); 2] = [
            (Binary::Sub, "centred", "offsets", offsets),
            (Binary::Mul, "equalized", "gains", Some(gains.collect())),
        ];
        for (op, result, operand, numbers) in steps {
            let Some(numbers) = numbers else { continue };
            let name = format!("{}.{result}", value.name);
            let numbers = Tensor::new(shape.clone(), numbers)?;
            let numbers = self
                .graph
                .add_constant(&format!("{name}.{operand}"), numbers);
            self.precisions
                .set(self.graph.nodes().len(), Precision::EQUALIZER);
            input = self
                .graph
                .add_node(&name, module, Op::Binary(op), &[input, numbers])?;
        }
        Ok(input)
    }
}

/// The operands, by position, with which a node undoes the `incoming` gains and `offsets`, and applies
/// the `outgoing` gains.
fn scaled_parameters(
    graph: &Graph,
    node: &Node,
    incoming: Option<&[f32]>,
    offsets: Option<&[f32]>,
    outgoing: Option<&[f32]>,
) -> Result<Vec<(usize, Tensor)>> {
    let filters = Filters::of(graph, node);
    if incoming.or(outgoing).is_none() || (filters.is_none() && !is_norm(graph, node)) {
        return Ok(Vec::new());
    }
    let gain = |gains: Option<&[f32]>, channel: usize| {
        gains.map_or(1.0, |gains| f64::from(gains[channel]))
    };
    let scaled = |position: usize, factor: &dyn Fn(usize) -> f64| {
        let tensor = graph.constant(*node.inputs.get(position)?)?;
        let values = tensor.as_slice::<f32>()?.iter().enumerate();
        let values = values.map(|(at, &value)| (f64::from(value) * factor(at)) as f32);
        Some(Tensor::new(tensor.shape(), values.collect()).map(|tensor| (position, tensor)))
    };
    let weight = match filters {
        Some(filters) => {
            let mut values = Vec::with_capacity(filters.values.len());
            for output in 0..filters.outputs {
                for (channel, taps) in filters.windows(output) {
                    let factor = gain(outgoing, output) / gain(incoming, channel);
                    values.extend(taps.iter().map(|&w| (f64::from(w) * factor) as f32));
                }
            }
            let shape = graph.value(node.inputs[1]).sizes().unwrap_or_default();
            Some(Tensor::new(shape, values).map(|tensor| (1, tensor)))
        }
        None => scaled(1, &|channel| {
            gain(outgoing, channel) / gain(incoming, channel)
        }),
    };
    let bias = match filters.zip(offsets) {
        Some((filters, offsets)) => {
            let offsets = Vec::from_iter(offsets.iter().map(|&offset| f64::from(offset)));
            let of = |output| (filters.response(output, &offsets) * gain(outgoing, output)) as f32;
            let biases = (0..filters.outputs).map(of).collect();
            Some(Tensor::new([filters.outputs], biases).map(|tensor| (2, tensor)))
        }
        None => scaled(2, &|channel| gain(outgoing, channel)),
    };
    let batch_norm_mean = scaled(3, &|channel| gain(incoming, channel));
    Ok([weight, bias, batch_norm_mean]
        .into_iter()
        .flatten()
        .collect::<Result<_, _>>()?)
}

#[cfg(test)]
mod tests;
