//! Computing at load what does not depend on the inputs, such as a dequantized weight.

use qgraph::{Bindings, Graph};
use qkernels::Serial;

use super::{Kind, Program};
use crate::Result;
use crate::arena::Arena;
use crate::batch::Slice;
use crate::options::Target;
use crate::plan::Plan;
use crate::sizes::Shapes;
use crate::tensors::Output;

pub(super) fn fold(program: &mut Program, graph: &Graph, target: &Target) -> Result<()> {
    let shapes = Shapes::stated(graph, Bindings::new());
    let (mut arena, mut workers) = (Arena::default(), Serial::default());
    let mut uses = program.uses();
    for layer in std::mem::take(&mut program.layers) {
        let slots = &mut program.slots;
        // A broadcast is free in a run, and would be large as a constant. Run-time grids are no tensor.
        let is_constant = !matches!(layer.kind, Kind::Expand | Kind::QuantizeDynamic(_))
            && layer
                .inputs
                .iter()
                .all(|&input| slots[input].constant.is_some());
        // What cannot be planned without the inputs' sizes waits for them.
        let plan = is_constant.then(|| Plan::of_layer(slots, &layer, &shapes, target));
        let Some(Ok(plan)) = plan else {
            program.layers.push(layer);
            continue;
        };
        let mut output = Output::new(plan.exports[0].dtype, plan.exports[0].shape.clone())?;
        arena.reserve(plan.arena_bytes)?;
        let slice = Slice {
            plan: &plan,
            inputs: Vec::new(),
            outputs: vec![output.bytes()],
        };
        plan.run(slice, &mut arena, &mut workers, &mut |_| {})?;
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
