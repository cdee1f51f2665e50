//! Checking kernels against the bodies of their operators.

use std::collections::{BTreeMap, BTreeSet};
use std::ptr;

use qgraph::{Custom, Graph, Node, Tensor, ValueId};

use super::{Function, KernelCall};
use crate::{Error, FloatEnvironment, Input, Options, Result, Session};

/// How a kernel's results at one node compare with the body's, on the same operands.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct KernelCheck {
    /// The operator's name.
    pub operator: String,
    /// The node's module path, or the name of its result.
    pub layer: String,
    /// The elements that were compared.
    pub elements: usize,
    /// Those that have other bits. Any two NaNs are alike.
    pub differing: usize,
    /// The largest distance between two elements: in steps, for codes.
    pub largest_difference: f64,
}

impl KernelCheck {
    /// Whether the kernel gave the body's bits.
    pub fn is_exact(&self) -> bool {
        self.differing == 0
    }

    fn compare(&mut self, given: &Tensor, wanted: &Tensor) {
        let size = wanted.dtype().size();
        let bits = given.bytes().chunks(size).zip(wanted.bytes().chunks(size));
        for ((a, b), (a_bits, b_bits)) in given
            .to_f64_vec()
            .into_iter()
            .zip(wanted.to_f64_vec())
            .zip(bits)
        {
            self.elements += 1;
            if a_bits != b_bits && !(a.is_nan() && b.is_nan()) {
                let distance = Some((a - b).abs()).filter(|distance| !distance.is_nan());
                self.differing += 1;
                self.largest_difference = distance
                    .unwrap_or(f64::INFINITY)
                    .max(self.largest_difference);
            }
        }
    }
}

/// Runs the graph on its bodies, and each kernel of `options` on the operands that its nodes then
/// have. Gives one check for each node that has both a body and a kernel; refused if there is none.
pub fn check_kernels(
    graph: &Graph,
    options: &Options,
    inputs: &[Input<'_>],
) -> Result<Vec<KernelCheck>> {
    let _environment = FloatEnvironment::standard();
    let (mut graph, mut checks) = (options.kernels.runnable(graph)?.into_owned(), Vec::new());
    loop {
        let nodes = Vec::from_iter(graph.nodes().iter().filter(|node| node.op.body().is_some()));
        if nodes.is_empty() {
            break;
        }
        let values = observe(&graph, &nodes, options, inputs)?;
        let mut checked = BTreeSet::new();
        for node in nodes {
            if let Some(operator) = node.op.as_custom()
                && let Some(kernel) = options.kernels.get(operator)
            {
                checks.push(check(&graph, node, operator, &**kernel, &values)?);
                checked.insert(ptr::from_ref(operator));
            }
        }
        // Their bodies may hold operators that have kernels too.
        graph = qgraph::inline_where(&graph, &|operator| {
            checked.contains(&ptr::from_ref(operator))
        })?;
    }
    if checks.is_empty() {
        let kernels = &options.kernels;
        let message = format!(
            "there is nothing to check: no operator with a body has the name of a kernel ({kernels:?})"
        );
        return Err(qgraph::Error::Invalid(message).into());
    }
    Ok(checks)
}

/// The operands and results of `nodes` that are not constants, for each slice of the batch.
fn observe(
    graph: &Graph,
    nodes: &[&Node],
    options: &Options,
    inputs: &[Input<'_>],
) -> Result<BTreeMap<ValueId, Vec<Tensor>>> {
    let inlined = qgraph::inline(graph)?;
    let ids = nodes
        .iter()
        .flat_map(|node| node.inputs.iter().chain(&node.outputs));
    let ids = ids.filter(|&&id| graph.constant(id).is_none());
    let originals: BTreeMap<_, _> = ids
        .filter_map(|&id| Some((inlined.find(&graph.value(id).name)?, id)))
        .collect();
    let session = Session::observing(
        &inlined,
        options,
        &Vec::from_iter(originals.keys().copied()),
    )?;
    let mut seen = Vec::new();
    session.run_observed(inputs, &mut |value| {
        seen.push((originals[&value.value], value.to_tensor()));
    })?;
    let mut values: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (id, tensor) in seen {
        values.entry(id).or_default().push(tensor?);
    }
    Ok(values)
}

fn check(
    graph: &Graph,
    node: &Node,
    operator: &Custom,
    kernel: &Function,
    values: &BTreeMap<ValueId, Vec<Tensor>>,
) -> Result<KernelCheck> {
    let mut check = KernelCheck {
        operator: operator.name().into(),
        layer: graph.label(node).into(),
        elements: 0,
        differing: 0,
        largest_difference: 0.0,
    };
    for (slice, wanted) in values[&node.output()].iter().enumerate() {
        let operand = |id: &ValueId| {
            graph
                .constant(*id)
                .unwrap_or_else(|| &values[id][slice])
                .clone()
        };
        let call = KernelCall {
            operator,
            inputs: &Vec::from_iter(node.inputs.iter().map(operand)),
            dtype: wanted.dtype(),
            shape: wanted.shape(),
        };
        let given = call
            .run(kernel)
            .map_err(|reason| Error::layer(&check.layer, reason))?;
        check.compare(&given, wanted);
    }
    Ok(check)
}
