//! Control flow. Each subgraph has a plan and an arena of its own.

use std::sync::{Arc, Mutex};

use qgraph::DType;
use qkernels::Workers;

use super::Plan;
use super::builder::{Builder, View};
use crate::Result;
use crate::arena::Arena;
use crate::batch::Slice;
use crate::layout::row_major;
use crate::pool::lock;
use crate::program::{Layer, Subprogram};

/// A subgraph at the sizes of one run.
struct Subplan {
    /// A branch that does not fit the sizes fails only if it is taken.
    plan: Result<Plan, String>,
    takes: Vec<usize>,
    idle: Mutex<Vec<Arena>>,
}

impl Subplan {
    fn run(
        &self,
        operands: &[&[u8]],
        result: &mut [u8],
        workers: &mut dyn Workers,
    ) -> Result<(), String> {
        let (plan, mut arena) = (
            self.plan.as_ref()?,
            lock(&self.idle).pop().unwrap_or_default(),
        );
        let slice = Slice {
            plan,
            inputs: self.takes.iter().map(|&at| operands[at]).collect(),
            outputs: vec![result],
        };
        let outcome = (arena.reserve(plan.arena_bytes))
            .and_then(|()| plan.run(slice, &mut arena, workers, &mut |_| {}));
        lock(&self.idle).push(arena);
        outcome.map_err(|error| error.to_string())
    }
}

impl Builder<'_> {
    pub(super) fn branch(&mut self, layer: &Layer, branches: &Arc<[Subprogram]>) -> Result<View> {
        let plan = |sub: &Subprogram| {
            let plan = (sub.sizes.bind_within(self.shapes))
                .and_then(|shapes| Plan::new(&sub.program, &shapes, self.target));
            Subplan {
                plan: plan.map_err(|error| error.to_string()),
                takes: sub.takes.clone(),
                idle: Mutex::default(),
            }
        };
        let (plans, mut operands) = (Vec::from_iter(branches.iter().map(plan)), Vec::new());
        for &slot in &layer.inputs {
            let view = self.dense(slot, &row_major(self.shape(slot)?.len()))?;
            operands.push(if view.dtype == DType::I8 {
                self.flipped(&view)
            } else {
                view
            });
        }
        let result = self.result(layer, &row_major(self.shape(layer.output)?.len()))?;
        let compute = move |x: &[&[u8]], y: &mut [u8], workers: &mut dyn Workers| {
            plans[usize::from(x[0][0] == 0)].run(x, y, workers)
        };
        self.add_step(
            "subgraph",
            &Vec::from_iter(&operands),
            &result,
            Box::new(compute),
        );
        Ok(if result.dtype == DType::I8 {
            self.flipped(&result)
        } else {
            result
        })
    }
}
