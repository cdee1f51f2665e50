//! Buffers that a call changes, as the graph's state.

use qgraph::{Carried, DType, Dim, Graph, Op, State, Tensor, ValueId};

use super::memory::{Memory, Place, SlotId};
use crate::Result;

/// State starts as zeros, so this tells a first call to take a buffer's stored values instead.
const STARTED: &str = "qlower.started";

#[derive(Default)]
pub(super) struct Buffers<'a> {
    slots: Vec<(&'a str, SlotId)>,
    started: Option<ValueId>,
}

impl<'a> Buffers<'a> {
    /// Makes a buffer an input, and gives the tensor that stands for it.
    pub fn add(&mut self, name: &'a str, memory: &mut Memory<'a>) -> Result<SlotId> {
        let stored = memory.stored(name)?;
        let mut value = memory.graph.add_input(
            &input_name(name),
            stored.dtype(),
            Dim::shape(stored.shape()),
        )?;
        if stored.bytes().iter().any(|&byte| byte != 0) {
            let started = match self.started {
                Some(started) => started,
                None => *self
                    .started
                    .insert(memory.graph.add_input(STARTED, DType::Bool, [])?),
            };
            let first = memory.graph.add_constant(name, stored);
            value = memory.emit(
                Place { name, module: "" },
                Op::Where,
                &[started, value, first],
            )?;
        }
        let slot = memory.fresh(value);
        self.slots.push((name, slot));
        Ok(slot)
    }

    /// Notes that a program in functional form gives a buffer this value.
    pub fn replace(&mut self, name: &str, new: SlotId) -> bool {
        let found = self.slots.iter_mut().find(|(own, _)| *own == name);
        found.map(|(_, slot)| *slot = new).is_some()
    }

    /// Makes each buffer's last value an output.
    pub fn finish(self, memory: &mut Memory<'a>) -> Result<State> {
        let mut carried = Vec::new();
        let mut carry = |graph: &mut Graph, input: String, value| {
            let output = format!("{input}.next");
            graph
                .add_output(&output, value)
                .map(|()| carried.push(Carried { input, output }))
        };
        for (name, slot) in self.slots {
            let value = memory.read(Place { name, module: "" }, slot)?;
            carry(&mut memory.graph, input_name(name), value)?;
        }
        if self.started.is_some() {
            let value = memory.graph.add_constant("true", Tensor::scalar(true));
            carry(&mut memory.graph, STARTED.into(), value)?;
        }
        Ok(State {
            carried,
            ..State::default()
        })
    }
}

/// No argument of a function can have this name.
fn input_name(buffer: &str) -> String {
    format!("self.{buffer}")
}
