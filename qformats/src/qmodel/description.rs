//! The graph as it is stored: its values in order, each referring to earlier ones by position.

use std::collections::BTreeMap;
use std::mem::take;

use qgraph::{Body, DType, Dim, Graph, Guard, Op, Quantization, State, ValueId};
use serde::{Deserialize, Serialize};

use super::tensors::{Kind, Loaded, Outgoing, OutgoingTensors};
use crate::{Error, ErrorKind, Limits, Result};

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Description {
    values: Vec<StoredValue>,
    /// Names, with the positions of their values.
    outputs: Vec<(String, usize)>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    guards: Vec<Guard>,
    #[serde(default, skip_serializing_if = "State::is_empty")]
    state: State,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    metadata: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    bodies: Vec<StoredBody>,
}

/// The body of exactly one node, so a file states all that it expands to. Positions count that
/// node's operands first, and then `values`, among which is no input.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct StoredBody {
    values: Vec<StoredValue>,
    result: usize,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase", deny_unknown_fields)]
#[allow(clippy::large_enum_variant, reason = "most values are nodes")]
enum StoredValue {
    Input {
        name: String,
        dtype: DType,
        shape: Vec<Dim>,
    },
    Constant {
        name: String,
        /// The tensor's key, if that is not the name.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        tensor: Option<String>,
    },
    Node {
        name: String,
        #[serde(default, skip_serializing_if = "String::is_empty")]
        module: String,
        op: Op,
        inputs: Vec<usize>,
        /// For each of the operator's per-channel grids in turn; their lists in `op` are empty.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        channels: Vec<Channels>,
        /// The measured range of a result that is not rounded.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        range: Option<[f32; 2]>,
        /// For a user's operator, a position in [`Description::bodies`].
        #[serde(default, skip_serializing_if = "Option::is_none")]
        body: Option<usize>,
        /// Likewise for control flow.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        subgraphs: Vec<usize>,
    },
}

/// The keys of the tensors that hold a per-channel grid. As text it would take six times the room.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Channels {
    scales: String,
    /// Absent if they are all zero.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    zero_points: Option<String>,
}

fn per_channel_grids(op: &mut Op) -> impl Iterator<Item = &mut Quantization> {
    op.quantizations_mut()
        .into_iter()
        .filter(|grid| grid.axis.is_some())
}

pub(super) fn describe(graph: &Graph) -> (Description, Vec<Outgoing<'_>>) {
    let (mut tensors, mut bodies) = (OutgoingTensors::default(), Vec::new());
    let values = store_values(graph, 0, &mut tensors, &mut bodies);
    let outputs = graph
        .outputs()
        .iter()
        .map(|output| (output.name.clone(), output.value.index()))
        .collect();
    let description = Description {
        values,
        outputs,
        guards: graph.guards().to_vec(),
        state: graph.state().clone(),
        metadata: graph.metadata().clone(),
        bodies,
    };
    (description, tensors.tensors)
}

/// All values but the first `operands`.
fn store_values<'a>(
    graph: &'a Graph,
    operands: usize,
    tensors: &mut OutgoingTensors<'a>,
    bodies: &mut Vec<StoredBody>,
) -> Vec<StoredValue> {
    let mut values = Vec::new();
    for (id, value) in graph.value_ids().zip(graph.values()).skip(operands) {
        let name = value.name.clone();
        values.push(if let Some(node) = graph.producer(id) {
            let mut op = node.op.clone();
            let channels = per_channel_grids(&mut op)
                .map(|grid| move_out(grid, &name, tensors))
                .collect();
            let inputs = node.inputs.iter().map(|input| input.index()).collect();
            let mut store = |body: &'a Body| {
                let values = store_values(body.graph(), body.operands().len(), tensors, bodies);
                let result = body.graph().outputs()[0].value.index();
                bodies.push(StoredBody { values, result });
                bodies.len() - 1
            };
            StoredValue::Node {
                name,
                module: node.module.clone(),
                op,
                inputs,
                channels,
                range: value.range,
                body: node.op.body().map(&mut store),
                subgraphs: node.op.subgraphs().iter().map(store).collect(),
            }
        } else if let Some(tensor) = &value.constant {
            let key = tensors.add_constant(&name, tensor);
            StoredValue::Constant {
                tensor: (key != name).then_some(key),
                name,
            }
        } else {
            StoredValue::Input {
                name,
                dtype: value.dtype,
                shape: value.shape.clone(),
            }
        });
    }
    values
}

fn move_out(grid: &mut Quantization, node: &str, tensors: &mut OutgoingTensors<'_>) -> Channels {
    let (scales, zero_points) = (take(&mut grid.scales), take(&mut grid.zero_points));
    let shape = [scales.len()];
    let (kind, bytes) = if scales.iter().all(|&scale| f64::from(scale as f32) == scale) {
        (
            Kind::F32,
            scales
                .iter()
                .flat_map(|&scale| (scale as f32).to_le_bytes())
                .collect(),
        )
    } else {
        (
            Kind::F64,
            scales
                .iter()
                .flat_map(|scale| scale.to_le_bytes())
                .collect(),
        )
    };
    Channels {
        scales: tensors.add(&format!("{node}.scales"), kind, &shape, bytes),
        zero_points: (zero_points.iter().any(|&point| point != 0))
            .then(|| tensors.add_integers(&format!("{node}.zero_points"), &shape, &zero_points)),
    }
}

/// Rebuilds the graph through its own checks, so that a file cannot make an invalid one.
pub(super) fn build(
    description: Description,
    tensors: BTreeMap<String, Loaded>,
    limits: &Limits,
) -> Result<Graph> {
    let in_bodies = description.bodies.iter().flat_map(|body| &body.values);
    let values = description.values.iter().chain(in_bodies);
    let is_node = |value: &&StoredValue| matches!(value, StoredValue::Node { .. });
    let nodes = values.clone().filter(is_node).count();
    for count in [
        nodes,
        values.count() - nodes,
        description.outputs.len(),
        description.guards.len(),
        description.state.carried.len() + description.state.fixed.len(),
        description.bodies.len(),
    ] {
        limits.check_nodes(count)?;
    }
    let mut builder = Builder {
        tensors,
        bodies: description.bodies.into_iter().enumerate().collect(),
        limits,
        depth: 0,
    };
    let (mut graph, mut ids) = (Graph::new(), Vec::new());
    *graph.guards_mut() = description.guards;
    *graph.metadata_mut() = description.metadata;
    builder
        .add_all(&mut graph, description.values, &mut ids)
        .map_err(invalid_graph)?;
    for (name, position) in description.outputs {
        graph
            .add_output(&name, earlier(&ids, position)?)
            .map_err(Error::damaged)?;
    }
    match description.state.is_empty() {
        true => Ok(graph),
        false => graph.with_state(description.state).map_err(Error::damaged),
    }
}

fn invalid_graph(error: Error) -> Error {
    if error.kind() == ErrorKind::Unsupported {
        Error::damaged(error)
    } else {
        error
    }
}

/// The tensors and bodies that no value has taken yet.
struct Builder<'a> {
    tensors: BTreeMap<String, Loaded>,
    bodies: BTreeMap<usize, StoredBody>,
    limits: &'a Limits,
    depth: usize,
}

impl Builder<'_> {
    fn add_all(
        &mut self,
        graph: &mut Graph,
        values: Vec<StoredValue>,
        ids: &mut Vec<ValueId>,
    ) -> Result<()> {
        for value in values {
            let id = self.add(graph, value, ids)?;
            self.limits.check_rank(graph.value(id).shape.len())?;
            ids.push(id);
        }
        Ok(())
    }

    fn add(&mut self, graph: &mut Graph, value: StoredValue, ids: &[ValueId]) -> Result<ValueId> {
        Ok(match value {
            StoredValue::Input { name, dtype, shape } => graph.add_input(&name, dtype, shape)?,
            StoredValue::Constant { name, tensor } => {
                let key = tensor.as_ref().unwrap_or(&name);
                let Some(Loaded::Tensor(tensor)) = self.tensors.remove(key) else {
                    return Err(missing(key));
                };
                graph.add_constant(&name, tensor)
            }
            StoredValue::Node {
                name,
                module,
                mut op,
                inputs,
                channels,
                range,
                body,
                subgraphs,
            } => {
                for (grid, channels) in per_channel_grids(&mut op).zip(channels) {
                    move_in(grid, &channels, &mut self.tensors)?;
                }
                let inputs = inputs
                    .into_iter()
                    .map(|position| earlier(ids, position))
                    .collect::<Result<Vec<_>>>()?;
                if let Some(position) = body {
                    let Op::Custom(custom) = op else {
                        return Err(Error::damaged("only a user's operator can have a body"));
                    };
                    let body = self.body(position, custom.operands(), graph, &inputs)?;
                    op = custom.with_body(body).into();
                }
                for position in subgraphs {
                    let body =
                        self.body(position, &Body::numbered(inputs.len()), graph, &inputs)?;
                    (op.subgraphs_mut()
                        .ok_or_else(|| Error::damaged("only control flow has subgraphs"))?)
                    .push(body);
                }
                let id = graph.add_node(&name, &module, op, &inputs)?;
                if let Some([min, max]) = range {
                    graph.set_range(id, min, max)?;
                }
                id
            }
        })
    }

    fn body(
        &mut self,
        position: usize,
        names: &[String],
        outer: &Graph,
        inputs: &[ValueId],
    ) -> Result<Body> {
        self.depth += 1;
        self.limits.check_body_depth(self.depth)?;
        let stored = self
            .bodies
            .remove(&position)
            .ok_or_else(|| Error::damaged(format!("body {position} is missing or used twice")))?;
        let (mut graph, operands) = outer.start_body(names, inputs)?;
        let mut ids = operands.clone();
        self.add_all(&mut graph, stored.values, &mut ids)?;
        graph.add_output("result", earlier(&ids, stored.result)?)?;
        self.depth -= 1;
        Ok(Body::with_operands(graph, operands)?)
    }
}

fn move_in(
    grid: &mut Quantization,
    channels: &Channels,
    tensors: &mut BTreeMap<String, Loaded>,
) -> Result<()> {
    let scales = match tensors.remove(&channels.scales) {
        Some(Loaded::Doubles(scales)) => Some(scales),
        Some(Loaded::Tensor(tensor)) => tensor
            .as_slice::<f32>()
            .map(|scales| scales.iter().map(|&scale| scale.into()).collect()),
        None => None,
    };
    grid.scales = scales.ok_or_else(|| missing(&channels.scales))?;
    grid.zero_points = match &channels.zero_points {
        None => vec![0; grid.scales.len()],
        Some(key) => match tensors.remove(key) {
            Some(Loaded::Tensor(tensor)) => tensor.as_slice().ok_or_else(|| missing(key))?.to_vec(),
            _ => return Err(missing(key)),
        },
    };
    Ok(())
}

fn earlier(ids: &[ValueId], position: usize) -> Result<ValueId> {
    ids.get(position)
        .copied()
        .ok_or_else(|| Error::damaged(format!("value {position} is used before it is defined")))
}

fn missing(key: &str) -> Error {
    Error::damaged(format!(
        "the tensor `{key}` is missing, used twice or of the wrong type"
    ))
}
