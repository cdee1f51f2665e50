//! What each operator can do with codes.

pub(crate) use qgraph::ops::Role;
use qgraph::{Binary, DType, Graph, Node, Op, Unary, ValueId};

/// A table with fewer elements saves too little to be worth any error.
const SMALLEST_TABLE: usize = 1024;
/// Each row needs a scale, which in shorter rows would take much of the saving.
const SHORTEST_TABLE_ROW: usize = 8;

/// The operator's own role, as far as its operands allow it: a layer, arithmetic, a selection or float.
pub(crate) fn role(graph: &Graph, node: &Node) -> Role {
    let constant = |&id: &ValueId| graph.constant(id).is_some_and(|tensor| !tensor.is_empty());
    let has_parameters = || node.inputs[1..].iter().all(constant);
    match (&node.op, node.op.role()) {
        _ if graph.value(node.output()).dtype != DType::F32 => Role::Float,
        (_, Role::Layer) if has_parameters() => Role::Layer,
        (Op::BatchNorm { .. } | Op::Binary(Binary::Div | Binary::Prelu), _) => {
            match has_parameters() {
                true => Role::Arithmetic,
                false => Role::Float,
            }
        }
        // A mask of minus infinity has no place on a grid.
        (Op::Binary(_), _) if node.inputs.iter().any(|&id| holds_non_finite(graph, id)) => {
            Role::Float
        }
        (Op::Gather { .. }, _) if constant(&node.inputs[0]) => Role::Float,
        (_, Role::Arithmetic) => Role::Arithmetic,
        (_, Role::Selection | Role::Movement) => Role::Selection,
        _ => Role::Float,
    }
}

/// Whether a node is a selection from several inputs.
pub(crate) fn is_concat(node: &Node) -> bool {
    matches!(node.op, Op::Concat { .. })
}

/// Whether a node looks rows up in a table that is worth storing in 8 bits.
pub(crate) fn is_embedding(graph: &Graph, node: &Node) -> bool {
    let table = match node.op {
        Op::Gather { axis: 0 } => graph.constant(node.inputs[0]),
        _ => None,
    };
    table.is_some_and(|table| {
        table.dtype() == DType::F32
            && table.len() >= SMALLEST_TABLE
            && matches!(table.shape(), &[_, row] if row >= SHORTEST_TABLE_ROW)
            && !holds_non_finite(graph, node.inputs[0])
    })
}

/// Whether a node multiplies two matrices of which neither is a layer's weight, as attention does.
pub(crate) fn is_product(graph: &Graph, node: &Node) -> bool {
    node.op == Op::MatMul && !node.inputs.iter().any(|&id| holds_non_finite(graph, id))
}

/// Whether a node, or a subgraph of it, has a weight, a table or a product that quantizing takes to integers.
pub(crate) fn is_quantizable(graph: &Graph, node: &Node) -> bool {
    role(graph, node) == Role::Layer
        || is_embedding(graph, node)
        || is_product(graph, node)
        || has_layers_within(node)
}

pub(crate) fn has_layers_within(node: &Node) -> bool {
    let mut subgraphs = node.op.subgraphs().iter().map(|body| body.graph());
    subgraphs.any(|graph| graph.nodes().iter().any(|node| is_quantizable(graph, node)))
}

/// By value: whether it is one of `sources`, or is computed from one by nodes that `pass`.
pub(crate) fn downstream(
    graph: &Graph,
    sources: impl IntoIterator<Item = ValueId>,
    pass: impl Fn(&Node) -> bool,
) -> Vec<bool> {
    let mut reached = vec![false; graph.values().len()];
    sources
        .into_iter()
        .for_each(|id| reached[id.index()] = true);
    for node in graph.nodes() {
        reached[node.output().index()] |=
            node.inputs.iter().any(|id| reached[id.index()]) && pass(node);
    }
    reached
}

/// By value: whether any convolution or linear layer depends on it.
pub(crate) fn feeds_layer(graph: &Graph) -> Vec<bool> {
    let mut feeds = vec![false; graph.values().len()];
    for node in graph.nodes().iter().rev() {
        if feeds[node.output().index()]
            || role(graph, node) == Role::Layer
            || has_layers_within(node)
        {
            node.inputs.iter().for_each(|id| feeds[id.index()] = true);
        }
    }
    feeds
}

/// The inputs beyond which a function no longer changes by a thousandth.
pub fn saturation(op: &Op) -> [f32; 2] {
    match op {
        Op::Unary(Unary::Hardsigmoid) => [-3.0, 3.0],
        Op::Unary(Unary::Sigmoid) => [-8.0, 8.0],
        Op::Unary(Unary::Tanh) => [-4.0, 4.0],
        Op::Unary(Unary::Hardswish) => [-3.0, f32::INFINITY],
        Op::Unary(Unary::Gelu | Unary::GeluTanh) => [-4.0, f32::INFINITY],
        Op::Unary(Unary::Silu) => [-10.0, f32::INFINITY],
        _ => [f32::NEG_INFINITY, f32::INFINITY],
    }
}

fn holds_non_finite(graph: &Graph, id: ValueId) -> bool {
    let values = graph
        .constant(id)
        .and_then(|tensor| tensor.as_slice::<f32>());
    values.is_some_and(|values| !values.iter().all(|value| value.is_finite()))
}
