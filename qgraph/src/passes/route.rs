//! The way from a layer to a later node, through operators that a gain or shift can pass.

use super::rewrite::Rewrite;
use crate::{Graph, Node, Op, Result, ValueId};

const MAX_STEPS: usize = 8;

/// A convolution or linear layer, and the nodes after it, none of which has another reader.
pub(super) struct Route {
    pub layer: Node,
    steps: Vec<Node>,
}

impl Route {
    /// The route that ends in `id`.
    pub fn to(rewrite: &Rewrite, mut id: ValueId) -> Option<Self> {
        let mut steps = Vec::new();
        while steps.len() <= MAX_STEPS {
            let node = rewrite.absorbable(id)?;
            match node.op {
                Op::Conv(_) | Op::Linear => {
                    steps.reverse();
                    return Some(Self { layer: node, steps });
                }
                Op::Reshape { .. }
                | Op::Permute { .. }
                | Op::Slice { .. }
                | Op::DepthToSpace { .. }
                | Op::MatMul => id = node.inputs[0],
                _ => return None,
            }
            steps.push(node);
        }
        None
    }

    /// The axis that holds the layer's channels at the end, if one does. Channel `c` of the layer
    /// lies there at `c` modulo its length.
    pub fn channel_axis(&self, graph: &Graph) -> Option<usize> {
        let shape = |id| &graph.value(id).shape;
        let first = match self.layer.op {
            Op::Conv(_) => 1,
            _ => shape(self.layer.output()).len() - 1,
        };
        self.steps.iter().try_fold(first, |channels, node| {
            let count = &shape(node.inputs[0])[channels];
            match node.op {
                Op::DepthToSpace { .. } => (channels == 1).then_some(1),
                Op::MatMul => None,
                _ => (graph.follow(node, 0, channels, count).target())
                    .filter(|&axis| shape(node.output())[axis] == *count),
            }
        })
    }

    /// Adds the route again, with other operands for its layer.
    pub fn rebuild(&self, rewrite: &mut Rewrite, operands: &[ValueId]) -> Result<ValueId> {
        let first = rewrite.supersede(&self.layer, self.layer.op.clone(), operands)?;
        self.steps.iter().try_fold(first, |x, node| {
            rewrite.supersede(node, node.op.clone(), &[&[x], &node.inputs[1..]].concat())
        })
    }
}
