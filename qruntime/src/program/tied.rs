//! An embedding whose table is also a linear layer's weight reads its rows from the packed form, so that there is one copy.

use std::collections::BTreeMap;

use qgraph::Tensor;

use super::{Kind, Program, Weights};

/// By the position of a layer: those of the embeddings that have its weight as their table.
type Ties = BTreeMap<usize, Vec<usize>>;

/// Ask before the weights are packed.
pub(super) fn find(program: &Program) -> Ties {
    let key = |tensor: &Tensor| (tensor.bytes().as_ptr(), tensor.shape().to_vec());
    let mut layers = BTreeMap::new();
    for (at, layer) in program.layers.iter().enumerate() {
        if let Kind::Convolution(convolution) = &layer.kind
            && let (true, Weights::Integer(weights)) = (convolution.linear, &convolution.weights)
        {
            layers.insert(key(&weights.weight), (at, weights));
        }
    }
    let pairs = (program.layers.iter().enumerate()).filter_map(|(embedding, own)| {
        let Kind::Gather {
            axis: 0,
            grids: Some(grids),
        } = &own.kind
        else {
            return None;
        };
        let table = program.slots[own.inputs[0]].constant.as_ref()?;
        let &(layer, weights) = layers.get(&key(table))?;
        let zero_points = (weights.zero_points.iter()).map(|&zero| qkernels::Code::to_byte(zero));
        (zero_points.eq(grids.iter().map(|grid| grid.zero_point))).then_some((layer, embedding))
    });
    let mut ties = Ties::new();
    pairs.for_each(|(layer, embedding)| ties.entry(layer).or_default().push(embedding));
    ties
}

/// Drops each table that its layer's kernel can give back.
pub(super) fn share(program: &mut Program, ties: &Ties) {
    for (&layer, embeddings) in ties {
        let Kind::Convolution(convolution) = &program.layers[layer].kind else {
            continue;
        };
        let filter = &mut vec![0.0; convolution.shape.inputs];
        let kernel = match &convolution.weights {
            Weights::Packed(kernel) if kernel.read_filter(0, filter) => kernel.clone(),
            _ => continue,
        };
        for &at in embeddings {
            let embedding = &mut program.layers[at];
            if let Kind::Gather {
                grids: Some(grids), ..
            } = &embedding.kind
            {
                embedding.kind = Kind::Filters(kernel.clone(), grids.clone());
                embedding.inputs.remove(0);
            }
        }
    }
    if !ties.is_empty() {
        program.prune();
    }
}
