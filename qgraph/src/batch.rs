//! Follows the samples of a batch through a graph.

use std::collections::{BTreeMap, BTreeSet};

use crate::ops::Axis;
use crate::{Body, Dim, Graph, Node, Op, Result, Value, ValueId};

/// Where a value holds the samples.
#[derive(Clone, Copy, PartialEq)]
enum Samples {
    /// Nowhere: all samples see the same value.
    Shared,
    /// Along this axis, each in an equal run of its own.
    Along(usize),
}

use Samples::{Along, Shared};

/// Makes a fixed batch size the symbol `batch`, if the [samples are
/// independent](Graph::samples_are_independent). Any other graph keeps its batch, as does one with state. A range that was
/// merely declared for a free batch is dropped likewise.
///
/// An input that is indexed by all positions of another, as an attention mask is by those of its
/// tokens, also comes to share that input's symbols.
pub fn free_batch(graph: &Graph) -> Result<Graph> {
    let _environment = qkernels::FloatEnvironment::standard();
    if !graph.state().is_empty() {
        return Ok(graph.clone());
    }
    let graph = &graph.with_shared_symbols().without_declared_batch();
    let Some(size) = graph.fixed_batch() else {
        return Ok(graph.clone());
    };
    let repeated = if size == 1 {
        repeat_joined_constants(graph)?
    } else {
        graph.clone()
    };
    let Some(samples) = trace(&repeated) else {
        return Ok(graph.clone());
    };
    let graph = &repeated;
    let taken: BTreeSet<&str> = graph
        .values()
        .iter()
        .flat_map(|value| &value.shape)
        .flat_map(Dim::symbols)
        .collect();
    let mut name = String::from("batch");
    while taken.contains(name.as_str()) {
        name.push('_');
    }
    with_batch(graph, &samples, &size.into(), &Dim::symbol(&name))
}

/// `graph` with `symbol` samples wherever it holds `batch` of them.
fn with_batch(graph: &Graph, samples: &[Samples], batch: &Dim, symbol: &Dim) -> Result<Graph> {
    let freed = |id: ValueId| {
        let mut shape = graph.value(id).shape.clone();
        if let Along(axis) = samples[id.index()] {
            shape[axis] = shape[axis]
                .floor_div(batch.as_number().unwrap_or(1))?
                .mul(symbol)?;
        }
        Ok(shape)
    };
    graph.resize(freed, |op, result| {
        let op = match op {
            Op::Integer(integer) => &mut integer.op,
            other => other,
        };
        match op {
            Op::Reshape { shape } | Op::Expand { shape } => *shape = freed(result)?,
            Op::Slice { axis, end, .. } if samples[result.index()] == Along(*axis) => {
                *end = freed(result)?.swap_remove(*axis);
            }
            Op::Custom(custom) => {
                let operands = graph.inputs_among(result, samples);
                if let Some(body) = custom.body()
                    && let Some(inner) = trace_body(body, batch, &operands)
                {
                    let body =
                        body.succeeded_by(with_batch(body.graph(), &inner, batch, symbol)?)?;
                    **custom = custom.clone().with_body(body);
                }
            }
            _ => {}
        }
        for body in op.subgraphs_mut().into_iter().flatten() {
            if let Some(inner) = trace_body(body, batch, &graph.inputs_among(result, samples)) {
                *body = body.succeeded_by(with_batch(body.graph(), &inner, batch, symbol)?)?;
            }
        }
        Ok(())
    })
}

/// At a batch of 1, exporters drop the step that repeats a class token for each sample. This puts
/// it back.
fn repeat_joined_constants(old: &Graph) -> Result<Graph> {
    let (mut graph, mut copies, mut varies) = (old.blank(), Vec::new(), Vec::<bool>::new());
    for (id, value) in old.value_ids().zip(old.values()) {
        let Some(node) = old.producer(id) else {
            varies.push(value.constant.is_none());
            copies.push(match &value.constant {
                Some(tensor) => graph.add_constant(&value.name, tensor.clone()),
                None => graph.add_input(&value.name, value.dtype, value.shape.clone())?,
            });
            continue;
        };
        varies.push(node.inputs.iter().any(|input| varies[input.index()]));
        let joins = matches!(node.op.inner(), Op::Concat { axis: 1.. })
            && varies[id.index()]
            && value.shape[0].size() == Some(1);
        let mut inputs = Vec::new();
        for &input in &node.inputs {
            let (copy, Value { name, shape, .. }) = (copies[input.index()], old.value(input));
            let expanded = matches!(
                old.producer(input),
                Some(Node {
                    op: Op::Expand { .. },
                    ..
                })
            );
            inputs.push(if joins && !expanded && !varies[input.index()] {
                let repeat = Op::Expand {
                    shape: shape.clone(),
                };
                graph.add_node(&format!("{name}.repeated"), &node.module, repeat, &[copy])?
            } else {
                copy
            });
        }
        copies.push(graph.add_node(&value.name, &node.module, node.op.clone(), &inputs)?);
    }
    for output in old.outputs() {
        graph.add_output(&output.name, copies[output.value.index()])?;
    }
    Ok(graph)
}

impl Graph {
    /// The length of the first input's first axis, unless that is a symbol.
    pub fn fixed_batch(&self) -> Option<usize> {
        self.batch()?.size()
    }

    /// The axis along which data is stacked: the first of the first input of the highest rank, since
    /// lesser ones may be masks or settings. A recurrent state, `[layers, batch, width]`, does not count.
    #[doc(hidden)]
    pub fn sample_axis(&self) -> Option<&Dim> {
        let inputs = self.given_inputs().iter().map(|&id| self.value(id));
        let starts_free = |shape: &[Dim]| matches!(shape, [first, _, ..] if first.size().is_none());
        let has_free_batch = starts_free(&inputs.clone().next()?.shape);
        let is_state = |shape: &[Dim]| {
            has_free_batch && shape.len() == 3 && !starts_free(shape) && starts_free(&shape[1..])
        };
        let inputs = inputs.filter(|value| !is_state(&value.shape));
        let main = inputs.rev().max_by_key(|value| value.shape.len())?;
        main.shape.first()
    }

    /// The number of samples that the model must be given at once, unless it takes any number.
    #[doc(hidden)]
    pub fn samples_per_run(&self) -> Option<usize> {
        let size = self.sample_axis().map_or(Some(1), Dim::size);
        size.or((!self.state().is_empty()).then_some(1))
    }

    /// Whether every input and output has the batch as its first axis, and no sample's result depends
    /// on another sample or on its own position. A batch can then be cut or joined freely.
    pub fn samples_are_independent(&self) -> bool {
        trace(self).is_some()
    }

    fn batch(&self) -> Option<&Dim> {
        self.value(*self.inputs().first()?).shape.first()
    }
}

/// Where each value holds the samples; `None` if that cannot be shown for all.
fn trace(graph: &Graph) -> Option<Vec<Samples>> {
    let batch = graph
        .batch()
        .filter(|dim| dim.as_symbol().is_some() || dim.size() > Some(0))?;
    let given = |id| (graph.value(id).shape.first() == Some(batch)).then_some(Along(0));
    let samples = follow(graph, batch, &given)?;
    let leads = |id: ValueId| samples[id.index()] == Along(0) && graph.value(id).shape[0] == *batch;
    let all_lead = graph.outputs().iter().all(|output| leads(output.value));
    all_lead.then_some(samples)
}

/// The same for a body, whose operands hold the samples as given.
fn trace_body(body: &Body, batch: &Dim, operands: &[Samples]) -> Option<Vec<Samples>> {
    let given: BTreeMap<_, _> = body.operands().iter().zip(operands).collect();
    follow(body.graph(), batch, &|id| {
        given.get(&id).map(|&&samples| samples)
    })
}

/// `given` says where each input holds the samples.
fn follow(
    graph: &Graph,
    batch: &Dim,
    given: &dyn Fn(ValueId) -> Option<Samples>,
) -> Option<Vec<Samples>> {
    let mut tracer = Tracer {
        graph,
        batch,
        samples: Vec::new(),
    };
    for (id, value) in graph.value_ids().zip(graph.values()) {
        let samples = match graph.producer(id) {
            Some(node) => tracer.through(node)?,
            None if value.constant.is_some() => Shared,
            None => given(id)?,
        };
        for (axis, dim) in value.shape.iter().enumerate() {
            let for_each_sample = if samples == Along(axis) {
                &dim.exact_div(batch)?
            } else {
                dim
            };
            if tracer.depends_on_batch(for_each_sample) {
                return None;
            }
        }
        tracer.samples.push(samples);
    }
    Some(tracer.samples)
}

struct Tracer<'a> {
    graph: &'a Graph,
    batch: &'a Dim,
    samples: Vec<Samples>,
}

impl Tracer<'_> {
    fn depends_on_batch(&self, dim: &Dim) -> bool {
        self.batch
            .as_symbol()
            .is_some_and(|symbol| dim.symbols().contains(&symbol))
    }

    fn through(&self, node: &Node) -> Option<Samples> {
        let inputs: Vec<Samples> = node
            .inputs
            .iter()
            .map(|id| self.samples[id.index()])
            .collect();
        if let Op::Custom(custom) = &node.op {
            return match custom.body() {
                Some(body) => {
                    Some(trace_body(body, self.batch, &inputs)?[body.result_id().index()])
                }
                None => inputs
                    .iter()
                    .all(|&samples| samples == Shared)
                    .then_some(Shared),
            };
        }
        if !node.op.subgraphs().is_empty() {
            let result = |body: &Body| {
                Some(trace_body(body, self.batch, &inputs)?[body.result_id().index()])
            };
            let results: Vec<Samples> = node
                .op
                .subgraphs()
                .iter()
                .map(result)
                .collect::<Option<_>>()?;
            return match (&node.op, &results[..]) {
                (Op::If { .. }, &[a, b]) if inputs[0] == Shared && a == b => Some(a),
                (Op::While { .. }, &[Shared, next]) if next == inputs[0] => Some(next),
                (Op::Scan { .. }, &[Along(axis)]) if inputs[0] == Along(axis) => {
                    Some(Along(axis + 1))
                }
                _ => None,
            };
        }
        if let Op::Random { .. } = &node.op {
            return Some(Shared);
        }
        if let Op::Range { start, .. } = &node.op {
            return (!self.depends_on_batch(start)).then_some(Shared);
        }
        let (x, result) = (
            &self.graph.value(node.inputs[0]).shape,
            &self.graph.value(node.output()).shape,
        );
        let op = node.op.inner();
        if matches!(op, Op::Slice { start, .. } if self.depends_on_batch(start)) {
            return None;
        }
        if inputs.iter().all(|&samples| samples == Shared) {
            // A constant that is repeated for each sample, such as a class token.
            let repeats = matches!(op, Op::Expand { .. })
                && result.first() == Some(self.batch)
                && (x.len() < result.len() || x[0].size() == Some(1));
            return Some(if repeats { Along(0) } else { Shared });
        }
        let axes = |(at, &id): (usize, &ValueId)| {
            let shape = self.graph.value(id).shape.iter().enumerate();
            shape.map(move |(axis, length)| {
                (
                    at,
                    axis,
                    length,
                    self.graph.follow(node, at, axis, self.batch),
                )
            })
        };
        let all = || node.inputs.iter().enumerate().flat_map(axes);
        let target = all()
            .find(|&(at, axis, ..)| inputs[at] == Along(axis))?
            .3
            .target()?;
        // Whatever else reaches that axis must be the same for every sample.
        let fits = |(at, axis, length, goes): (usize, usize, &Dim, Axis)| match goes {
            Axis::Broadcast(to) if inputs[at] == Along(axis) => {
                to == target && *length == result[to]
            }
            _ if inputs[at] == Along(axis) => goes.target() == Some(target),
            Axis::Broadcast(to) => {
                to != target || (inputs[at] == Shared && length.size() == Some(1))
            }
            _ => goes.target() != Some(target) || node.inputs.len() == 1,
        };
        all().all(fits).then_some(Along(target))
    }
}
