//! Computing at load what does not depend on the inputs, such as a dequantized weight.

use qgraph::{Bindings, Graph, Op};
use qkernels::Serial;

use super::{Kind, Program};
use crate::Result;
use crate::arena::Arena;
use crate::options::Target;
use crate::plan::Plan;
use crate::sizes::Shapes;
use crate::tensors::Output;

/// What is made at load may take this many times the graph's own constants, and a share of the
/// arena's limit. Without a bound, each of many nodes could make its own copy of one weight.
const GROWTH: usize = 16;

fn allowance(graph: &Graph) -> usize {
    let constants = graph.values().iter().flat_map(|value| &value.constant);
    let bytes: usize = constants.map(|tensor| tensor.bytes().len()).sum();
    bytes.saturating_mul(GROWTH)
}

/// Refuses a graph whose packed weights would be out of all proportion to it.
pub(super) fn check_weights(graph: &Graph, target: &Target) -> Result<()> {
    /// A bias, a multiplier, an offset and a zero point, which even a layer with no inputs has.
    const CHANNEL_BYTES: usize = 16;
    let layers =
        (graph.nodes().iter()).filter(|node| matches!(node.op.inner(), Op::Conv(_) | Op::Linear));
    let packed = layers.filter_map(|node| {
        let weight = graph.value(node.inputs[1]);
        let sizes = weight.sizes()?;
        let bytes = sizes.iter().product::<usize>() * weight.dtype.size();
        Some(bytes.saturating_add(sizes[0].saturating_mul(CHANNEL_BYTES)))
    });
    target.check_memory(
        packed
            .fold(0, usize::saturating_add)
            .saturating_sub(allowance(graph)),
    )
}

pub(super) fn fold(program: &mut Program, graph: &Graph, target: &Target) -> Result<()> {
    let shapes = Shapes::stated(graph, Bindings::new());
    let (mut arena, mut workers) = (Arena::default(), Serial::default());
    let mut uses = program.uses();
    let mut room = allowance(graph).saturating_add(target.max_arena_bytes / GROWTH);
    for layer in std::mem::take(&mut program.layers) {
        let slots = &mut program.slots;
        // A broadcast is free in a run, and would be large as a constant. Run-time grids are no tensor,
        // and a subgraph may need sizes.
        let is_constant = !matches!(
            layer.kind,
            Kind::Expand | Kind::Control(..) | Kind::QuantizeDynamic(_) | Kind::WordScales { .. }
        ) && layer
            .inputs
            .iter()
            .all(|&input| slots[input].constant.is_some());
        // What cannot be planned without the inputs' sizes waits for them.
        let plan = is_constant.then(|| Plan::of_layer(slots, &layer, &shapes, target));
        let fits = |plan: &Plan| plan.exports[0].bytes <= room;
        let Some(plan) = plan.and_then(Result::ok).filter(fits) else {
            program.layers.push(layer);
            continue;
        };
        room -= plan.exports[0].bytes;
        let mut output = Output::new(plan.exports[0].dtype, plan.exports[0].shape.clone())?;
        arena.reserve(plan.arena_bytes)?;
        plan.run(
            &[],
            &mut [output.bytes()],
            &mut arena,
            &mut workers,
            &mut |_| {},
        )?;
        slots[layer.output].constant = Some(output.finish()?);
        for input in layer.inputs {
            uses[input] -= 1;
            if uses[input] == 0 {
                slots[input].constant = None;
            }
        }
    }
    Ok(())
}
