//! A program at fixed sizes: a list of kernel calls, each with the places of its operands.
//!
//! [`builder`] keeps track of layouts and buffers. The other modules each turn one family of layers
//! into steps.

mod attention;
mod bags;
mod blocks;
mod builder;
mod cache;
mod control;
mod conversion;
mod custom;
mod dispatch;
mod dynamic;
mod elementwise;
mod generic;
mod indexing;
mod links;
mod mask;
mod matmul;
mod movement;
mod product;
mod reduction;
mod resize;
mod rows;
mod words;

use std::ops::Range;
use std::sync::Arc;

use bytemuck::Pod;
use qgraph::{DType, Tensor, ValueId};
use qkernels::{Backend, Workers};

pub(crate) use qgraph::ops::{elements, elements_mut};

use crate::arena::Arena;
use crate::tensors::unify_nans_in;
use crate::{Error, Observation, Result};

/// The most operands that a step of ours has: those of attention, and up to two for each link of its chain.
const MAX_OPERANDS: usize = 4 + 2 * crate::program::MAX_LINKS;

pub(crate) struct Plan {
    pub steps: Vec<Step>,
    pub exports: Vec<Export>,
    /// The length of each input.
    pub input_bytes: Vec<usize>,
    pub arena_bytes: usize,
    buffers: Vec<Buffer>,
    backend: Arc<dyn Backend>,
}

/// Memory that holds one or more values.
enum Buffer {
    Input(usize),
    Output(usize),
    Constant(Tensor),
    /// At this offset in the arena.
    Arena(usize),
}

/// Some of the bytes of one of [`Plan::buffers`].
#[derive(Clone)]
struct Place {
    buffer: usize,
    bytes: Range<usize>,
}

pub(crate) struct Step {
    operands: Vec<Place>,
    action: Action,
}

type Compute = dyn Fn(&[&[u8]], &mut [u8], &mut dyn Workers) -> Outcome + Send + Sync;

/// Why the values that a step met are refused, if they are.
type Outcome = Result<(), String>;

enum Action {
    Compute {
        about: About,
        result: Place,
        compute: Box<Compute>,
    },
    Show {
        value: ValueId,
        dtype: DType,
        shape: Vec<usize>,
        order: Vec<usize>,
    },
}

/// What a profile says of a step.
pub(crate) struct About {
    pub path: String,
    pub operator: String,
    pub kernel: &'static str,
    pub integer: bool,
    pub macs: u64,
}

/// An output, row-major.
pub(crate) struct Export {
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub bytes: usize,
}

impl Step {
    /// Roughly, in operations.
    fn work(&self) -> u64 {
        const CALL: u64 = 1000;
        match &self.action {
            Action::Compute { about, result, .. } => {
                about.macs.saturating_add(CALL + result.bytes.len() as u64)
            }
            Action::Show { .. } => CALL,
        }
    }

    pub fn about(&self) -> Option<&About> {
        match &self.action {
            Action::Compute { about, .. } => Some(about),
            Action::Show { .. } => None,
        }
    }
}

/// All that a step may read: the inputs, the other outputs, and the arena on both sides of the step's result.
struct Readable<'a> {
    buffers: &'a [Buffer],
    inputs: &'a [&'a [u8]],
    outputs: &'a [&'a mut [u8]],
    below: &'a [u8],
    above: &'a [u8],
    above_start: usize,
}

impl<'a> Readable<'a> {
    fn get(&self, place: &Place) -> &'a [u8] {
        let buffer = match self.buffers[place.buffer] {
            _ if place.bytes.is_empty() => return &[],
            Buffer::Input(index) => self.inputs[index],
            Buffer::Output(index) => &*self.outputs[index],
            Buffer::Constant(ref tensor) => tensor.bytes(),
            Buffer::Arena(offset) if offset < self.above_start => &self.below[offset..],
            Buffer::Arena(offset) => &self.above[offset - self.above_start..],
        };
        &buffer[place.bytes.clone()]
    }
}

impl Plan {
    /// The memory that a run writes.
    pub fn working_bytes(&self) -> usize {
        let outputs = self.exports.iter().map(|export| export.bytes);
        outputs.fold(self.arena_bytes, usize::saturating_add)
    }

    /// `arena` must have room for [`Plan::arena_bytes`].
    pub fn run(
        &self,
        inputs: &[&[u8]],
        outputs: &mut [&mut [u8]],
        arena: &mut Arena,
        workers: &mut dyn Workers,
        observe: &mut dyn FnMut(Observation<'_>),
    ) -> Result<()> {
        let arena = arena.bytes();
        for step in &self.steps {
            if workers.declines(step.work()) {
                return Err(Error::Cancelled);
            }
            self.run_step(step, inputs, outputs, arena, workers, observe)?;
        }
        for (export, output) in self.exports.iter().zip(outputs) {
            if export.dtype == DType::F32 && self.backend.range(floats(output))[0].is_nan() {
                unify_nans_in(floats_mut(output));
            }
        }
        Ok(())
    }

    pub fn run_step(
        &self,
        step: &Step,
        inputs: &[&[u8]],
        outputs: &mut [&mut [u8]],
        arena: &mut [u8],
        workers: &mut dyn Workers,
        observe: &mut dyn FnMut(Observation<'_>),
    ) -> Result<()> {
        match &step.action {
            Action::Compute {
                about,
                result,
                compute,
            } => {
                let (bytes, buffer) = (result.bytes.clone(), &self.buffers[result.buffer]);
                let (output, written) = match *buffer {
                    Buffer::Arena(offset) => {
                        (&mut [][..], offset + bytes.start..offset + bytes.end)
                    }
                    Buffer::Output(index) => (std::mem::take(&mut outputs[index]), 0..0),
                    _ => unreachable!("steps write to neither inputs nor constants"),
                };
                let (readable, in_arena) = self.split(inputs, outputs, arena, written);
                let result = output.get_mut(bytes).unwrap_or(in_arena);
                let (mut few, mut many): ([&[u8]; MAX_OPERANDS], Vec<&[u8]>) = Default::default();
                // Only a user's kernel or a generic step can have more.
                let operands = if step.operands.len() <= MAX_OPERANDS {
                    &mut few[..]
                } else {
                    many.resize(step.operands.len(), &[]);
                    &mut many[..]
                };
                for (operand, place) in operands.iter_mut().zip(&step.operands) {
                    *operand = readable.get(place);
                }
                let outcome = compute(operands, result, workers);
                if let Buffer::Output(index) = *buffer {
                    outputs[index] = output;
                }
                outcome.map_err(|reason| Error::layer(&about.path, reason))
            }
            &Action::Show {
                value,
                dtype,
                ref shape,
                ref order,
            } => {
                let bytes = self
                    .split(inputs, outputs, arena, 0..0)
                    .0
                    .get(&step.operands[0]);
                observe(Observation {
                    value,
                    dtype,
                    shape,
                    order,
                    bytes,
                });
                Ok(())
            }
        }
    }

    fn split<'a>(
        &'a self,
        inputs: &'a [&'a [u8]],
        outputs: &'a [&'a mut [u8]],
        arena: &'a mut [u8],
        written: Range<usize>,
    ) -> (Readable<'a>, &'a mut [u8]) {
        let (rest, above) = arena.split_at_mut(written.end);
        let (below, result) = rest.split_at_mut(written.start);
        let readable = Readable {
            buffers: &self.buffers,
            inputs,
            outputs,
            below,
            above,
            above_start: written.end,
        };
        (readable, result)
    }
}

pub(crate) fn floats(bytes: &[u8]) -> &[f32] {
    elements(bytes)
}

pub(crate) fn floats_mut(bytes: &mut [u8]) -> &mut [f32] {
    elements_mut(bytes)
}

/// Calls `work` on parts of `result`, each a whole number of `unit`s, with the number of the part's
/// first unit. Threads share the parts if there is enough to do; one element takes `cost` operations.
fn in_parts<T: Pod + Send>(
    workers: &mut dyn Workers,
    result: &mut [u8],
    unit: usize,
    cost: usize,
    work: impl Fn(usize, &mut [T]) + Sync,
) {
    /// Some microseconds of work, so that handing a part out costs little beside it.
    const OPERATIONS: usize = 1 << 15;
    const PARTS_PER_THREAD: usize = 4;
    let result = elements_mut(result);
    let worthwhile = OPERATIONS.div_ceil(cost.max(1));
    let units = worthwhile
        .max(result.len() / (PARTS_PER_THREAD * workers.threads()))
        .div_ceil(unit);
    if workers.threads() == 1 || result.len() <= units * unit {
        return work(0, result);
    }
    let parts = result.chunks_mut(units * unit).enumerate();
    crate::pool::share(workers, parts, |(index, part), _, _| {
        work(index * units, part)
    });
}
