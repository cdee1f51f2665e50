//! Multiply-adds.

use crate::{Bindings, DType, Dim, Graph, Node, Op};

const TYPICAL_SIDE: usize = 224;
const TYPICAL_TOKENS: usize = 128;
const TYPICAL_SIGNAL: usize = 16_000;

impl Graph {
    /// A plausible size for each symbol of the inputs: 1 for a batch, 224 for the side of an image,
    /// 16,000 for the last axis of a float signal, and 128 for any other, such as tokens.
    #[doc(hidden)]
    pub fn typical_bindings(&self) -> Bindings {
        let mut bindings = Bindings::new();
        for input in self.given_inputs().iter().map(|&id| self.value(id)) {
            let rank = input.shape.len();
            for (axis, dim) in input.shape.iter().enumerate() {
                let size = match axis {
                    0 => 1,
                    _ if rank >= 4 => TYPICAL_SIDE,
                    _ if axis + 1 == rank && input.dtype == DType::F32 => TYPICAL_SIGNAL,
                    _ => TYPICAL_TOKENS,
                } as i64;
                let solved = dim
                    .as_affine()
                    .and_then(|(scale, _, offset)| size.checked_sub(offset)?.checked_div(scale));
                for symbol in dim.symbols() {
                    let size = solved.unwrap_or(size).max(1) as usize;
                    bindings.entry(symbol.into()).or_insert(size);
                }
            }
        }
        if let (Some(context), Some(symbol)) = (
            &self.state().context,
            self.positions().and_then(Dim::as_symbol),
        ) {
            bindings.insert(symbol.into(), TYPICAL_TOKENS.min(context.limit));
        }
        self.bind_capacity(&mut bindings);
        bindings
    }

    /// For each node, the multiply-adds of a convolution, linear layer or matrix product or of those in
    /// its body, and 0 for any other. Symbols take their [typical](Graph::typical_bindings) sizes;
    /// [bind](Graph::bind) them first for others.
    pub fn multiply_adds(&self) -> Vec<u64> {
        let sizes = self.typical_bindings();
        self.nodes()
            .iter()
            .map(|node| self.work(node, &sizes, &|_| true))
            .collect()
    }

    /// The multiply-adds of the operators that `count`, in a node and within it.
    pub(crate) fn work(&self, node: &Node, sizes: &Bindings, counts: &dyn Fn(&Op) -> bool) -> u64 {
        let own = if counts(&node.op) {
            self.products(node, sizes)
        } else {
            0
        };
        let rounds = match &node.op {
            Op::Scan { count: rounds, .. } => count(std::slice::from_ref(rounds), sizes),
            _ => 1,
        };
        let inner = node.op.bodies().iter().map(crate::Body::graph);
        let inner = inner.flat_map(|graph| {
            graph
                .nodes()
                .iter()
                .map(|node| graph.work(node, sizes, counts))
        });
        inner.fold(own, u64::saturating_add).saturating_mul(rounds)
    }

    /// The share of [`Graph::multiply_adds`] that integer operators do, from 0 to 1. It is 0 for a
    /// graph that has none.
    pub fn integer_mac_share(&self) -> f64 {
        let sizes = self.typical_bindings();
        let sum = |counts| {
            self.nodes()
                .iter()
                .map(|node| u128::from(self.work(node, &sizes, counts)))
                .sum::<u128>()
        };
        let (integer, total) = (sum(&Op::is_integer), sum(&|_| true));
        integer as f64 / total.max(1) as f64
    }

    /// A node's own multiply-adds, without those of a body.
    fn products(&self, node: &Node, sizes: &Bindings) -> u64 {
        let shape = |input: usize| self.value(node.inputs[input]).shape.as_slice();
        let depth = match node.op.inner() {
            Op::Conv(_) | Op::Linear => &shape(1)[1..],
            Op::MatMul | Op::BlockLinear(_) => &shape(0)[shape(0).len() - 1..],
            _ => return 0,
        };
        count(&self.value(node.output()).shape, sizes).saturating_mul(count(depth, sizes))
    }
}

fn count(shape: &[Dim], sizes: &Bindings) -> u64 {
    let typical = |dim: &Dim| {
        dim.substitute(&|symbol| sizes.get(symbol).map(|&size| size.into()))
            .ok()?
            .size()
            .filter(|&size| size > 0)
    };
    let size = |dim: &Dim| dim.size().or_else(|| typical(dim)).unwrap_or(1) as u64;
    shape.iter().map(size).fold(1, u64::saturating_mul)
}
