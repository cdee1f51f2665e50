//! Keeps OpenVINO from computing positions in bfloat16, which cannot count past 256.
//!
//! It spares only what reaches an output without passing a layer. So the positions are made to add 0 to one.

use std::collections::BTreeSet;

use qgraph::{DType, Graph, Op, Unary, ValueId};

use super::writer::{Writer, int};

/// What the data meets of the floats that follow from free sizes alone and are then rounded, as in a resize.
fn positions(graph: &Graph) -> BTreeSet<ValueId> {
    let [mut is_data, mut is_rounded] = [(); 2].map(|()| vec![false; graph.values().len()]);
    for id in graph.inputs() {
        is_data[id.index()] = true;
    }
    let mut found = BTreeSet::new();
    for node in graph.nodes() {
        let mut rounded = node.inputs.iter().filter(|id| is_rounded[id.index()]);
        let result = node.output().index();
        is_data[result] = node.inputs.iter().any(|id| is_data[id.index()]);
        if is_data[result] {
            found.extend(
                rounded.filter(|&&id| matches!(graph.value(id).dtype, DType::F32 | DType::I64)),
            );
        } else {
            let rounds = matches!(node.op, Op::Unary(Unary::Floor));
            is_rounded[result] = rounds || rounded.next().is_some();
        }
    }
    found
}

impl Writer<'_> {
    /// Call it once the nodes are written and the inputs are named.
    pub(super) fn keep_positions_exact(&mut self) {
        let graph = self.graph;
        let is_tensor = |id: &ValueId| !self.tuples.contains_key(id);
        let positions = Vec::from_iter(positions(graph).into_iter().filter(is_tensor));
        let mut outputs = graph.outputs().iter().map(|output| output.value);
        let Some(output) = outputs.find(|id| graph.value(*id).dtype == DType::F32 && is_tensor(id))
        else {
            return;
        };
        for id in positions {
            let (values, result) = (self.operand(id), self.operand(output));
            // Unlike the values, their count is sure to be finite.
            let ones = self.plain("Equal", &[&values, &values]);
            let ones = self.cast(&ones, DType::F32);
            let count = self.node("ReduceSum", &[&ones], vec![int("keepdims", 0)]);
            let zero = self.with_number("Mul", &count, 0.0);
            let result = self.plain("Add", &[&result, &zero]);
            self.name(output, vec![result]);
        }
    }
}
