//! Bytes take only 256 values, so any elementwise chain from bytes to bytes is one table.

use std::array;
use std::rc::Rc;

use qgraph::Graph;
use qkernels::float::Broadcast;
use qkernels::{Epilogue, Grid, Table};

use super::convolution::IntegerWeights;
use super::{Kind, Layer, Program, SlotId, Weights};

/// A float slot whose elements follow from those of a byte slot.
#[derive(Clone)]
struct Function {
    source: SlotId,
    values: Rc<[f32; 256]>,
}

/// The lowest and highest byte that a slot can hold.
type Bounds = [u8; 2];

/// Turns each quantize of a function of bytes into a lookup, or into nothing if no byte changes.
pub(super) fn tabulate(program: &mut Program, graph: &Graph) {
    let uses = program.uses();
    let mut functions: Vec<Option<Function>> = vec![None; program.slots.len()];
    let mut tables: Vec<Option<(SlotId, Rc<Table>)>> = vec![None; program.slots.len()];
    let mut bounds: Vec<Bounds> = vec![[0, 255]; program.slots.len()];
    let mut layers = std::mem::take(&mut program.layers);
    for layer in &mut layers {
        let Some(&input) = layer.inputs.first() else {
            continue;
        };
        match (&layer.kind, functions[input].clone()) {
            (Kind::Dequantize(affine), _) => {
                // A table that others read too is computed anyway, perhaps in an epilogue for free.
                let earlier = tables[input].clone().filter(|_| uses[input] == 1);
                let (source, table) =
                    earlier.unwrap_or_else(|| (input, Rc::new(array::from_fn(|byte| byte as u8))));
                let values = Rc::new(table.map(|byte| affine.dequantizer().dequantize(byte)));
                functions[layer.output] = Some(Function { source, values });
            }
            (Kind::Quantize(quantizer), Some(Function { source, values })) => {
                let table = values.map(|value| quantizer.quantize(value));
                let [low, high] = bounds[source];
                layer.inputs = vec![source];
                layer.kind = match (low..=high).all(|byte| table[usize::from(byte)] == byte) {
                    true => Kind::Identity,
                    false => Kind::Lookup(Box::new(table)),
                };
                tables[layer.output] = Some((source, Rc::new(table)));
            }
            _ => functions[layer.output] = compose(program, graph, layer, &functions),
        }
        bounds[layer.output] = output_bounds(layer, &bounds);
    }
    program.layers = layers;
}

/// The layer's result as a function of bytes, if its operands are that or single numbers.
fn compose(
    program: &Program,
    graph: &Graph,
    layer: &Layer,
    functions: &[Option<Function>],
) -> Option<Function> {
    let source = layer
        .inputs
        .iter()
        .find_map(|&input| functions[input].as_ref())?
        .source;
    let operand = |index: usize| {
        let slot = layer.inputs[index];
        match (&functions[slot], &program.slots[slot].constant) {
            (Some(function), _) if function.source == source => Some(*function.values),
            (_, Some(constant)) if constant.len() == 1 => {
                Some([constant.as_slice::<f32>()?[0]; 256])
            }
            _ => None,
        }
    };
    let mut values = [0.0; 256];
    match layer.kind {
        Kind::Unary(function) => function.apply(&operand(0)?, &mut values),
        Kind::Binary(op) if program.same_shape(graph, [source, layer.output]) => {
            Broadcast::new(&[256], [&[1], &[1]]).apply(
                op,
                [&operand(0)?, &operand(1)?],
                0,
                &mut values,
            );
        }
        _ => return None,
    }
    Some(Function {
        source,
        values: Rc::new(values),
    })
}

fn output_bounds(layer: &Layer, bounds: &[Bounds]) -> Bounds {
    let of_grid = |grid: Grid| [grid.min(), grid.max()];
    let join = |[low, high]: Bounds, [min, max]: Bounds| [low.min(min), high.max(max)];
    let inputs = layer.inputs.iter().map(|&input| bounds[input]);
    let of_inputs = inputs.fold([255, 0], join);
    match &layer.kind {
        Kind::Convolution(convolution) => match &convolution.weights {
            Weights::Integer(IntegerWeights {
                epilogue: Epilogue::Bytes { grid, table: None },
                ..
            }) => of_grid(*grid),
            _ => [0, 255],
        },
        Kind::Quantize(quantizer) => {
            join(of_grid(quantizer.grid()), [quantizer.quantize(f32::NAN); 2])
        }
        Kind::Lookup(table) => table.iter().map(|&byte| [byte; 2]).fold([255, 0], join),
        Kind::Average(_, Some(requantize)) => of_grid(requantize.grid),
        Kind::ByteMaxPool { floor, .. } => join(of_inputs, [*floor; 2]),
        Kind::Identity
        | Kind::Reshape
        | Kind::Expand
        | Kind::Permute(_)
        | Kind::Slice { .. }
        | Kind::Resize(_)
        | Kind::DepthToSpace(_)
        | Kind::Concat { .. } => of_inputs,
        Kind::Gather { .. } => bounds[layer.inputs[0]],
        _ => [0, 255],
    }
}
