//! Keeps a pass from filling the memory. Any number of nodes can share one weight or one grid, and
//! a rule may give each of them a copy.

use std::collections::BTreeSet;

use crate::error::ensure;
use crate::{Graph, Op, Result};

const FACTOR: usize = 16;
/// What any graph may grow by, whatever its size.
const ALLOWANCE: usize = if cfg!(test) { 1 << 24 } else { 1 << 30 };

/// The memory of a graph that is being built.
#[derive(Default)]
pub(super) struct Growth {
    limit: usize,
    bytes: usize,
    /// How many values are in `bytes`.
    counted: usize,
    /// The addresses of their elements, which tensors can share.
    seen: BTreeSet<usize>,
}

impl From<&Graph> for Growth {
    fn from(source: &Graph) -> Self {
        let bytes = Self::default().count(source);
        Self {
            limit: bytes.saturating_mul(FACTOR).saturating_add(ALLOWANCE),
            ..Self::default()
        }
    }
}

impl Growth {
    pub fn check(&mut self, graph: &Graph) -> Result<()> {
        ensure!(
            self.count(graph) <= self.limit,
            "so many layers share a weight that their copies would take over {} bytes; export the \
             model with fewer unrolled steps",
            self.limit
        );
        Ok(())
    }

    fn count(&mut self, graph: &Graph) -> usize {
        self.add(graph, self.counted);
        self.counted = graph.values().len();
        self.bytes
    }

    fn add(&mut self, graph: &Graph, first: usize) {
        for value in &graph.values()[first..] {
            let elements = value.constant.as_ref().map(|tensor| tensor.bytes());
            let unseen = elements.filter(|bytes| self.seen.insert(bytes.as_ptr().addr()));
            self.bytes += unseen.map_or(0, <[u8]>::len);
            if let Some(op) = value.producer.map(|node| &graph.nodes()[node].op) {
                self.bytes += channels(op) * size_of::<(f64, i32)>();
                op.body()
                    .into_iter()
                    .for_each(|body| self.add(body.graph(), 0));
            }
        }
    }
}

fn channels(op: &Op) -> usize {
    match op {
        Op::Quantize(grid) | Op::Dequantize(grid) => grid.scales.len(),
        Op::Integer(integer) => integer
            .inputs
            .iter()
            .flatten()
            .map(|grid| grid.scales.len())
            .sum(),
        _ => 0,
    }
}

#[cfg(test)]
mod tests {
    use crate::{Binary, DType, Dim, Graph, Op, Tensor, ValueId, simplify};

    /// `layers` products with one matrix, each followed by `then`.
    fn shared(layers: usize, then: fn(&mut Graph, ValueId) -> ValueId) -> Graph {
        let mut graph = Graph::new();
        let mut x = graph
            .add_input("x", DType::F32, Dim::shape(&[1, 256]))
            .unwrap();
        let matrix =
            graph.add_constant("w", Tensor::new([256, 256], vec![0.5f32; 1 << 16]).unwrap());
        for _ in 0..layers {
            let product = graph.add_node("y", "", Op::MatMul, &[x, matrix]).unwrap();
            x = then(&mut graph, product);
        }
        graph.add_output("y", x).unwrap();
        graph
    }

    #[test]
    fn a_shared_weight_is_transposed_once_and_scaled_only_so_often() {
        assert!(simplify(&shared(200, |_, x| x)).is_ok());
        let scaled = shared(200, |graph, x| {
            let gain = graph.add_constant("gain", Tensor::scalar(3.0f32));
            graph
                .add_node("z", "", Op::Binary(Binary::Mul), &[x, gain])
                .unwrap()
        });
        assert!(
            simplify(&scaled)
                .unwrap_err()
                .to_string()
                .contains("share a weight")
        );
    }
}
