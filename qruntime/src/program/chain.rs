//! Joins the float layers that lead up to an operator on rows, so that a few rows at a time pass
//! through all of them while they are in cache. Each layer's arithmetic stays as it was.

use qgraph::{Dim, Graph, Scope};

use super::{Kind, Layer, Program, SlotId};

/// The most layers in a chain.
pub(crate) const MAX_LINKS: usize = 4;

pub(super) fn join(program: &mut Program, graph: &Graph) {
    let producers = program.private_producers();
    let mut layers: Vec<_> = program.layers.drain(..).map(Some).collect();
    let rank = |layer: &Layer| program.shape(graph, layer.output).len();
    let takes_rows = |layer: &Layer| match layer.kind {
        Kind::Softmax { axis, .. } => axis + 1 == rank(layer),
        Kind::LayerNorm { .. } | Kind::RmsNorm(_) => true,
        Kind::QuantizeDynamic(groups) => groups.dynamic.scope == Scope::Row && !groups.image,
        _ => false,
    };
    let is_link = |layer: &Layer| match layer.kind {
        Kind::Unary(_) | Kind::Binary(_) | Kind::Where => true,
        Kind::Softmax { .. } | Kind::LayerNorm { .. } | Kind::RmsNorm(_) => takes_rows(layer),
        _ => false,
    };
    for end in (0..layers.len()).rev() {
        let Some(last) = layers[end].as_ref() else {
            continue;
        };
        // Rows that could be empty would still need their grids.
        let width = program.shape(graph, last.output).last().and_then(Dim::size);
        let needs_width = matches!(last.kind, Kind::QuantizeDynamic(_));
        let can_end = takes_rows(last) || matches!(last.kind, Kind::Quantize(_));
        if !(can_end || is_link(last)) || (needs_width && width.is_none_or(|width| width == 0)) {
            continue;
        }
        let (mut positions, mut head) = (vec![end], last);
        while positions.len() < MAX_LINKS
            && let Some((position, layer)) = streamable(head).iter().find_map(|&slot| {
                let layer = layers[producers[slot]?].as_ref()?;
                let fits = is_link(layer) && program.same_shape(graph, [slot, last.output]);
                fits.then_some((producers[slot]?, layer))
            })
        {
            positions.insert(0, position);
            head = layer;
        }
        // Layers that only work on elements do better to keep the layout that they are given.
        let has_rows = (positions.iter()).any(|&position| layers[position].iter().any(takes_rows));
        // An RMS norm leaves its weight to the links after it.
        let has_norm = (positions.iter().flat_map(|&position| &layers[position]))
            .any(|layer| matches!(layer.kind, Kind::RmsNorm(_)));
        if positions.len() > 1 && has_rows && (can_end || has_norm) {
            let links = positions
                .iter()
                .filter_map(|&position| layers[position].take());
            layers[end] = Some(chain(links.collect()));
        }
    }
    program.layers = layers.into_iter().flatten().collect();
}

/// The operands that may come straight from the link before.
pub(super) fn streamable(layer: &Layer) -> &[SlotId] {
    match layer.kind {
        Kind::Binary(_) => &layer.inputs,
        Kind::Where => &layer.inputs[1..],
        _ => &layer.inputs[..1],
    }
}

fn chain(links: Vec<Layer>) -> Layer {
    let mut operators: Vec<_> = links.iter().map(|link| &link.operator[..]).collect();
    operators.dedup();
    let mut inputs: Vec<_> = links.iter().flat_map(|link| link.inputs.clone()).collect();
    inputs.retain(|&slot| links.iter().all(|link| link.output != slot));
    Layer {
        path: links[0].path.clone(),
        operator: operators.join("+"),
        inputs,
        output: links[links.len() - 1].output,
        kind: Kind::Chain(links),
    }
}
