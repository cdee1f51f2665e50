//! From a classifier's output to its best classes and their probabilities.

use std::collections::BTreeSet;

use qgraph::ops::Role;
use qgraph::scores::is_row;
use qgraph::{DType, Dim, Graph, Op, Tensor, Unary, ValueId};
use qkernels::float::Softmax;
use qkernels::{Backend, FloatEnvironment, Reference};

use crate::{Classes, Model};

/// Reads a model's outputs as scores of classes.
#[derive(Clone, Debug)]
pub struct Classifier {
    output: usize,
    count: usize,
    classes: Option<Classes>,
    is_squashed: bool,
    ends_in_a_layer: bool,
}

/// One class of one sample.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Prediction<'a> {
    /// Its number.
    pub class: usize,
    /// Its name, if the model has [those](Model::classes).
    pub name: Option<&'a str>,
    /// From 0 to 1.
    pub probability: f32,
}

impl Model {
    /// For the first float output with a row for each sample, which must be as long as any class names are many.
    pub fn classifier(&self) -> Option<Classifier> {
        let (graph, classes) = (self.graph(), self.classes());
        let (output, count, id) =
            graph
                .outputs()
                .iter()
                .enumerate()
                .find_map(|(position, output)| {
                    let value = graph.value(output.value);
                    let row =
                        Option::<Vec<_>>::from_iter(value.shape.get(1..)?.iter().map(Dim::size))?;
                    let count = row
                        .iter()
                        .try_fold(1usize, |count, &size| count.checked_mul(size))?;
                    let fits = match &classes {
                        Some(classes) => {
                            count == classes.names.len() && (is_row(&row) || count == 1)
                        }
                        None => is_row(&row),
                    };
                    (fits && value.dtype == DType::F32).then_some((position, count, output.value))
                })?;
        Some(Classifier {
            output,
            count,
            classes,
            is_squashed: is_squashed(graph, id),
            ends_in_a_layer: ends_in_a_layer(graph, id),
        })
    }
}

fn ends_in_a_layer(graph: &Graph, output: ValueId) -> bool {
    let nodes = std::iter::successors(graph.producer(output), |node| {
        graph.producer(*node.inputs.first()?)
    });
    let mut ops = nodes.map(|node| node.op.in_float());
    let last = ops.find(|op| !matches!(op.role(), Role::Movement | Role::Conversion));
    last.is_some_and(|op| op.role() == Role::Layer || op.as_softmax().is_some())
}

/// Whether something that gives probabilities lies between the last layers and `output`.
fn is_squashed(graph: &Graph, output: ValueId) -> bool {
    let (mut waiting, mut seen) = (vec![output], BTreeSet::new());
    while let Some(id) = waiting.pop() {
        let Some(node) = graph.producer(id).filter(|_| seen.insert(id)) else {
            continue;
        };
        let op = node.op.in_float();
        match (op, op.as_softmax(), op.role()) {
            (_, Some((_, Softmax::Log)), _) | (_, _, Role::Layer) | (Op::MatMul, ..) => {}
            (_, Some(_), _)
            | (_, _, Role::Custom)
            | (Op::Unary(Unary::Sigmoid | Unary::Hardsigmoid | Unary::Exp), ..) => return true,
            _ if !op.subgraphs().is_empty() => return true,
            _ => waiting.extend(&node.inputs),
        }
    }
    false
}

impl Classifier {
    /// The position of the output that it reads.
    pub fn output(&self) -> usize {
        self.output
    }

    /// Whether the scores come from a layer or a softmax. An embedding mostly comes from a norm or a pooling.
    #[doc(hidden)]
    pub fn ends_in_a_layer(&self) -> bool {
        self.ends_in_a_layer
    }

    /// The number of classes.
    pub fn classes(&self) -> usize {
        self.count
    }

    /// The `count` best classes of each sample, the best first, from the outputs of a run. Scores with a NaN give none.
    ///
    /// Logits go through a softmax, or a sigmoid where classes are [independent](Classes::multi_label) or there is one.
    ///
    /// # Panics
    /// If `outputs` are those of another model.
    pub fn top(&self, outputs: &[Tensor], count: usize) -> Vec<Vec<Prediction<'_>>> {
        let scores = outputs[self.output]
            .as_slice::<f32>()
            .expect("the scores are floats");
        let rows = scores.chunks_exact(self.count);
        rows.map(|row| self.top_of_row(row, count)).collect()
    }

    /// The same for one sample's scores, of which there is one for each class.
    #[doc(hidden)]
    pub fn top_of_row(&self, row: &[f32], count: usize) -> Vec<Prediction<'_>> {
        let _environment = FloatEnvironment::standard();
        let (probabilities, mut order) = (self.probabilities(row), Vec::from_iter(0..row.len()));
        if row.iter().any(|score| score.is_nan()) {
            return Vec::new();
        }
        // Adding zero makes the two zeros equal.
        let rank =
            |&a: &usize, &b: &usize| (row[b] + 0.0).total_cmp(&(row[a] + 0.0)).then(a.cmp(&b));
        if count < order.len() {
            order.select_nth_unstable_by(count, rank);
            order.truncate(count);
        }
        order.sort_unstable_by(rank);
        let name = |class: usize| Some(self.classes.as_ref()?.names[class].as_str());
        order
            .into_iter()
            .map(|class| Prediction {
                class,
                name: name(class),
                probability: probabilities[class],
            })
            .collect()
    }

    fn probabilities(&self, row: &[f32]) -> Vec<f32> {
        let is_independent = self.count == 1
            || self
                .classes
                .as_ref()
                .is_some_and(|classes| classes.multi_label);
        // Rounding may take one a little past 1.
        let are_probabilities =
            self.is_squashed && row.iter().all(|score| (0.0..1.02).contains(score));
        let mut probabilities = row.to_vec();
        match (are_probabilities, is_independent) {
            (true, _) => probabilities
                .iter_mut()
                .for_each(|share| *share = share.min(1.0)),
            (false, true) => Reference
                .vectors()
                .unary(Unary::Sigmoid, row, &mut probabilities),
            (false, false) => {
                Reference
                    .vectors()
                    .softmax(Softmax::Plain, row.len(), row, &mut probabilities)
            }
        }
        probabilities
    }
}
