//! Control flow. Each subgraph has a plan of its own, and they share an arena.

use std::sync::Mutex;

use qgraph::DType;
use qkernels::Workers;

use super::builder::{Builder, View};
use super::{Plan, elements};
use crate::arena::Arena;
use crate::layout::row_major;
use crate::pool::lock;
use crate::program::{Control, Layer, Subprogram};
use crate::{Error, Result};

/// The subgraphs at the sizes of one run.
struct Runner<'a> {
    /// One that does not fit the sizes fails only if it is run.
    plans: &'a [Result<Plan, String>],
    arena: &'a mut Arena,
    workers: &'a mut dyn Workers,
}

impl Runner<'_> {
    fn run(&mut self, subgraph: usize, inputs: &[&[u8]], result: &mut [u8]) -> Result<(), String> {
        let plan = self.plans[subgraph].as_ref()?;
        (self.arena.reserve(plan.arena_bytes))
            .and_then(|()| plan.run(inputs, &mut [result], self.arena, self.workers, &mut |_| {}))
            .map_err(|error| error.to_string())
    }

    fn repeat(&mut self, x: &[&[u8]], state: &mut [u8]) -> Result<(), String> {
        let (mut words, mut goes_on) = (vec![0u64; state.len().div_ceil(8)], [0]);
        let next = &mut bytemuck::cast_slice_mut(&mut words)[..state.len()];
        state.copy_from_slice(x[0]);
        let round = || {
            let inputs = [&[&*state], &x[1..]].concat();
            self.run(0, &inputs, &mut goes_on)
                .map_err(qgraph::Error::Invalid)?;
            if goes_on != [0] {
                self.run(1, &inputs, next).map_err(qgraph::Error::Invalid)?;
                state.copy_from_slice(next);
            }
            Ok(goes_on != [0])
        };
        qgraph::ops::repeat(round).map_err(|error| error.to_string())
    }

    fn scan(&mut self, x: &[&[u8]], states: &mut [u8]) -> Result<(), String> {
        let (first, states) = (elements::<i64>(x[1])[0], states.chunks_mut(x[0].len()));
        let counters =
            Vec::from_iter((0..states.len()).map(|round| first.wrapping_add(round as i64)));
        let mut inputs = x.to_vec();
        for (next, counter) in states.zip(&counters) {
            inputs[1] = bytemuck::bytes_of(counter);
            self.run(0, &inputs, next)?;
            inputs[0] = next;
        }
        Ok(())
    }
}

impl Builder<'_> {
    pub(super) fn control(
        &mut self,
        layer: &Layer,
        control: Control,
        subgraphs: &[Subprogram],
    ) -> Result<View> {
        let plan = |sub: &Subprogram| {
            (sub.sizes.bind_within(self.shapes))
                .and_then(|shapes| Plan::new(&sub.program, &shapes, self.target))
                .map_err(|error: Error| error.to_string())
        };
        let (plans, mut operands) = (Vec::from_iter(subgraphs.iter().map(plan)), Vec::new());
        for &slot in &layer.inputs {
            let view = self.dense(slot, &row_major(self.shape(slot)?.len()))?;
            operands.push(if view.dtype == DType::I8 {
                self.flipped(&view)
            } else {
                view
            });
        }
        let (result, idle) = (
            self.result(layer, &row_major(self.shape(layer.output)?.len()))?,
            Mutex::new(Vec::new()),
        );
        let compute = move |x: &[&[u8]], y: &mut [u8], workers: &mut dyn Workers| {
            let mut arena = lock(&idle).pop().unwrap_or_default();
            let mut runner = Runner {
                plans: &plans,
                arena: &mut arena,
                workers,
            };
            let outcome = match control {
                Control::If => runner.run(usize::from(x[0] == [0]), x, y),
                Control::While => runner.repeat(x, y),
                Control::Scan => runner.scan(x, y),
            };
            lock(&idle).push(arena);
            outcome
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
