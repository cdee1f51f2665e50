//! Everything that can be done with a model file. Any step may refuse it; none may panic.

use std::io::{Cursor, sink};

use qlower::data::Dataset;
use qlower::qformats::{onnx, qmodel, read_model};
use qlower::qgraph::{Bindings, Graph, Node, Op};
use qlower::qruntime::{Input, Session};
use qlower::{DType, Model, QuantizeOptions, SessionOptions, State, Tensor};

const ARENA_BYTES: usize = 1 << 19;
/// A model with more arithmetic than this is valid, but would look like a hang.
const OPERATIONS: u64 = 1 << 22;
/// Calibration costs more than all else together, so only one file in this many gets it.
const CALIBRATE_EVERY: usize = 16;

pub fn exercise(file: &[u8]) {
    let graph = match read_model(Cursor::new(file), &crate::limits()) {
        Ok((graph, _)) => graph,
        Err(error) => return drop(error.to_string()),
    };
    let Ok(model) = Model::from_graph(graph) else {
        return;
    };
    let inputs = inputs(model.graph(), file.len());
    let mut options = QuantizeOptions::default();
    options.session = session_options();
    let converted = match (model.state(), &inputs) {
        (State::Float, Some(inputs)) if file.len().is_multiple_of(CALIBRATE_EVERY) => {
            let data = Dataset::from_tensors(inputs.clone(), model.graph());
            data.ok().map(|data| model.quantize(&data, &options))
        }
        (State::Float, _) => Some(model.quantize_dynamic(&options)),
        _ => Some(model.lower()),
    };
    let converted = converted.and_then(Result::ok);
    let converted = converted.filter(|new| new.graph().nodes() != model.graph().nodes());
    for model in converted.iter().chain([&model]) {
        drop((model.summary(), onnx::write(model.graph(), sink())));
        save_and_load(model.graph());
        if let Some(inputs) = &inputs {
            run(model.graph(), inputs);
        }
    }
}

fn session_options() -> SessionOptions {
    let mut options = SessionOptions::default().with_threads(1);
    options.max_arena_bytes = ARENA_BYTES;
    options
}

fn save_and_load(graph: &Graph) {
    let saved = |graph| {
        let mut bytes = Vec::new();
        qmodel::write(graph, &mut bytes).expect("any graph can be saved");
        bytes
    };
    let bytes = saved(graph);
    let mut limits = qlower::qformats::Limits::default();
    limits.rank = usize::MAX;
    let (loaded, _) = read_model(Cursor::new(&bytes), &limits).expect("what was saved loads");
    assert!(saved(&loaded) == bytes, "saving changed\n{graph}");
}

fn run(graph: &Graph, inputs: &[Tensor]) {
    let inputs = Vec::from_iter(inputs.iter().map(Input::from));
    let on = |options| Session::new(graph, &options)?.run(&inputs);
    let best = on(session_options());
    if let (Ok(best), Ok(reference)) = (best, on(session_options().with_backend("reference"))) {
        let same = (best.iter().zip(&reference)).all(|(a, b)| a.bytes() == b.bytes());
        assert!(same, "the backends disagree on\n{graph}");
    }
}

/// Small inputs, unless the model takes only large ones or would compute for long.
fn inputs(graph: &Graph, seed: usize) -> Option<Vec<Tensor>> {
    let size = [2, 1, 4, 8, 0, 3, 16][seed % 7];
    let symbols = graph.typical_bindings().into_keys();
    let bindings: Bindings = symbols.map(|symbol| (symbol, size)).collect();
    // Where these sizes do not fit, planning has to say so, after it has folded the constants.
    let inlined = qlower::qgraph::inline(graph).ok()?;
    let bound = inlined.bind(&bindings).unwrap_or(inlined);
    let nodes = bound.nodes().iter().zip(bound.multiply_adds());
    let costs = nodes.map(|(node, products)| operations(&bound, node, products));
    if costs.fold(0, u64::saturating_add) > OPERATIONS {
        return None;
    }
    let input = |&id| {
        let input = graph.value(id);
        let length =
            |dim: &qlower::qgraph::Dim| dim.substitute(&|_| Some(size.into())).ok()?.size();
        let shape: Vec<usize> = input.shape.iter().map(length).collect::<Option<_>>()?;
        let count = elements(&shape).filter(|&count| count <= ARENA_BYTES / 8)?;
        let bytes = (0..count).flat_map(|index| {
            let bits = match input.dtype {
                DType::F32 => ((index % 23) as f32 / 4.0 - 2.0).to_bits().into(),
                _ => index as u64 % 3,
            };
            bits.to_le_bytes().into_iter().take(input.dtype.size())
        });
        Tensor::from_le_bytes(input.dtype, shape, &Vec::from_iter(bytes)).ok()
    };
    graph.inputs().iter().map(input).collect()
}

fn elements(shape: &[usize]) -> Option<usize> {
    (shape.iter()).try_fold(1usize, |count, &length| count.checked_mul(length))
}

/// Nothing for a node that is too large for the arena, so that its refusal is tried.
fn operations(graph: &Graph, node: &Node, products: u64) -> u64 {
    let count = |id| elements(&graph.value(id).sizes()?).filter(|&count| count <= ARENA_BYTES);
    let operands = node.inputs.iter().map(|&id| count(id));
    let (Some(results), Some(read)) = (count(node.output()), operands.sum::<Option<usize>>())
    else {
        return 0;
    };
    let window = match node.op.inner() {
        Op::MaxPool(pool) | Op::AvgPool { pool, .. } => elements(&pool.kernel).unwrap_or(read),
        _ => 1,
    };
    products.max((results * window.min(read)) as u64)
}
