//! Joins a product, the softmax of its rows and the product that those weigh, so that the scores are never held whole.

use qgraph::Graph;
use qkernels::Operands;

use super::chain::streamable;
use super::{Kind, Layer, Program, SlotId};

pub(crate) struct Attention {
    /// Of the two products.
    pub operands: [Operands; 2],
    pub scores: SlotId,
    /// From the scores to the weights. The last is the softmax.
    pub links: Vec<Layer>,
    /// If the keys and values are caches: the heads of the queries that share each of theirs.
    pub group: Option<usize>,
}

pub(super) fn join(program: &mut Program, graph: &Graph) {
    let producers = program.private_producers();
    let mut layers: Vec<_> = program.layers.drain(..).map(Some).collect();
    for end in 0..layers.len() {
        let producer = |slot: SlotId| Some((producers[slot]?, layers[producers[slot]?].as_ref()?));
        let parts = || {
            let second = layers[end].as_ref()?;
            let Kind::MatMul(summing) = second.kind else {
                return None;
            };
            let (middle, weighing) = producer(second.inputs[0])?;
            let links = match &weighing.kind {
                Kind::Chain(links) => &links[..],
                _ => std::slice::from_ref(weighing),
            };
            let [scores, result] =
                [weighing.output, second.output].map(|slot| program.shape(graph, slot));
            let rank = scores.len();
            let fits = matches!(links.last()?.kind, Kind::Softmax { axis, .. } if axis + 1 == rank)
                && rank <= 4
                && scores[..rank - 1] == result[..result.len() - 1];
            streamable(&links[0])
                .iter()
                .filter(|_| fits)
                .find_map(|&slot| {
                    let (start, first) = producer(slot)?;
                    let Kind::MatMul(scoring) = first.kind else {
                        return None;
                    };
                    (program.shape(graph, slot) == scores)
                        .then_some(([start, middle, end], [scoring, summing]))
                })
        };
        if let Some((positions, operands)) = parts()
            && let [Some(first), Some(weighing), Some(second)] =
                positions.map(|at| layers[at].take())
        {
            let others = weighing.inputs.iter().filter(|&&slot| slot != first.output);
            let inputs = first
                .inputs
                .iter()
                .chain(&second.inputs[1..])
                .chain(others)
                .copied()
                .collect();
            let operator = [&first.operator[..], &weighing.operator, &second.operator].join("+");
            let links = match weighing.kind {
                Kind::Chain(links) => links,
                _ => vec![weighing],
            };
            let kind = Kind::Attention(Box::new(Attention {
                operands,
                scores: first.output,
                links,
                group: None,
            }));
            layers[end] = Some(Layer {
                operator,
                kind,
                inputs,
                ..second
            });
        }
    }
    program.layers = layers.into_iter().flatten().collect();
}
