//! Multiply-adds.

use crate::{Dim, Graph, Node, Op};

impl Graph {
    /// For each node, the multiply-adds of a convolution, linear layer or matrix product, and 0 for
    /// any other. Each symbol counts as 1; [bind](Graph::bind) them first for other sizes.
    pub fn multiply_adds(&self) -> Vec<u64> {
        self.nodes()
            .iter()
            .map(|node| count(&self.value(node.output()).shape).saturating_mul(self.depth(node)))
            .collect()
    }

    /// The share of [`Graph::multiply_adds`] that integer operators do, from 0 to 1. It is 0 for a
    /// graph that has none.
    pub fn integer_mac_share(&self) -> f64 {
        let (mut integer, mut total) = (0u128, 0u128);
        for (node, count) in self.nodes().iter().zip(self.multiply_adds()) {
            total += u128::from(count);
            if matches!(node.op, Op::Integer(_)) {
                integer += u128::from(count);
            }
        }
        integer as f64 / total.max(1) as f64
    }

    /// The products summed for each element of a node's result.
    fn depth(&self, node: &Node) -> u64 {
        let shape = |input: usize| self.value(node.inputs[input]).shape.as_slice();
        match node.op.inner() {
            Op::Conv(_) | Op::Linear => count(&shape(1)[1..]),
            Op::MatMul => count(&shape(0)[shape(0).len() - 1..]),
            _ => 0,
        }
    }
}

fn count(shape: &[Dim]) -> u64 {
    let at_one = |dim: &Dim| {
        dim.substitute(&|_| Some(Dim::number(1)))
            .ok()?
            .size()
            .filter(|&size| size > 0)
    };
    let size = |dim: &Dim| dim.size().or_else(|| at_one(dim)).unwrap_or(1) as u64;
    shape.iter().map(size).fold(1, u64::saturating_mul)
}
