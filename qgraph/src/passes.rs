//! Passes: a few sweeps each, every sweep linear in the size of the graph.

mod affine;
mod blocks;
mod bodies;
mod constants;
mod conversions;
mod folding;
mod fuse;
mod growth;
mod idioms;
mod masks;
mod movement;
pub(crate) mod operands;
mod products;
mod raise;
mod rewrite;
mod route;
mod tidy;
mod wide_inputs;

use crate::{Graph, Result};
pub(crate) use bodies::lowered_body;
pub use folding::fold_constants;
pub use rewrite::prune;
use rewrite::sweep;
pub use {conversions::restate_quantization, wide_inputs::scale_wide_inputs};

/// Computes what can be computed ahead of time, and drops what is not needed.
///
/// - Operators on constants become constants. A dequantized constant stays in its codes.
/// - A product with a constant matrix becomes a linear layer, and zero padding joins the
///   convolution after it.
/// - Batch norm, and any other constant gain or shift for each channel, folds into the convolution
///   or linear layer before it. Quantized weights take it in their scales, with no new rounding.
/// - Layer norm, GELU, SiLU, hardswish and a guarded softmax that an exporter spelled out become
///   one operator each. Masks are computed once, at their smallest size.
/// - Duplicated quantize and dequantize nodes merge. Operators that change nothing go, as do values
///   that no output needs.
///
/// Users' operators and their bodies stay as they are.
///
/// Folding reorders float arithmetic, so results may change in their last bits.
pub fn simplify(graph: &Graph) -> Result<Graph> {
    let _environment = qkernels::FloatEnvironment::standard();
    let mut folder = constants::Folder::new(graph);
    let mut graph = prune(graph)?;
    // The second round tidies what the first has uncovered.
    for _ in 0..2 {
        let mut merger = tidy::Merger::default();
        graph = sweep(
            &graph,
            &mut [
                &mut tidy::drop_no_op,
                &mut tidy::unjoin,
                &mut masks::repeat_last,
                &mut |rewrite, site| folder.fold(rewrite, site),
                &mut masks::drop_gather,
                &mut masks::decide,
                &mut masks::shrink_uniform,
                &mut idioms::by_number,
                &mut idioms::activation,
                &mut idioms::layer_norm,
                &mut idioms::safe_softmax,
                &mut products::unflatten,
                &mut tidy::join_pair,
                &mut tidy::drop_round_trip,
                &mut |rewrite, site| merger.merge(rewrite, site),
            ],
        )?;
    }
    let mut transposes = Default::default();
    let graph = sweep(
        &graph,
        &mut [
            &mut |rewrite, site| constants::matmul_to_linear(rewrite, site, &mut transposes),
            &mut tidy::pad_into_conv,
            &mut affine::fold,
            &mut affine::fold_into_layer_norm,
            &mut products::unflatten,
        ],
    )?;
    let graph = sweep(&graph, &mut [&mut products::join_factors])?;
    sweep(
        &graph,
        &mut [
            &mut affine::fold,
            &mut tidy::join_pair,
            &mut |rewrite, site| bodies::within_subgraphs(rewrite, site, simplify),
        ],
    )
}

/// Turns dequantize-operator-quantize groups into [integer operators](crate::Integer), after
/// [`simplify`]. Every rounding that the graph states is kept.
///
/// A user's operator stays, with its body [lowered](lower_bodies). If a layer in it has a weight that
/// is dequantized outside, it first takes in the conversions around it, and so comes to work on codes.
///
/// [`Graph::float_layers`] names what is left in float, and why.
pub fn lower(source: &Graph) -> Result<Graph> {
    let _environment = qkernels::FloatEnvironment::standard();
    let graph = simplify(source)?;
    let mut merger = tidy::Merger::default();
    let graph = sweep(
        &graph,
        &mut [
            &mut movement::sink_dequantize,
            &mut tidy::drop_round_trip,
            &mut |rewrite, site| merger.merge(rewrite, site),
        ],
    )?;
    let graph = sweep(
        &graph,
        &mut [&mut affine::fold, &mut affine::batch_norm_to_conv],
    )?;
    let mut graph = sweep(&graph, &mut [&mut movement::hoist_quantize])?;
    if has_bodies(&graph) {
        graph = lower_bodies(&sweep(&graph, &mut [&mut bodies::take_in_conversions])?)?;
    }
    let graph = sweep(&graph, &mut [&mut fuse::quantized_result])?;
    sweep(
        &graph,
        &mut [
            &mut fuse::float_result,
            &mut fuse::clamp_on_floats,
            &mut fuse::activation_on_floats,
            &mut fuse::clamp_on_codes,
            &mut tidy::name_dequantize,
            &mut |rewrite, site| bodies::within_subgraphs(rewrite, site, lower),
        ],
    )
    .map(|graph| graph.with_ranges_of(source))
}

/// Lowers the bodies of users' operators that are in Q/DQ form, and nothing else.
///
/// An operator keeps its operands, but for constants that are folded into others.
#[doc(hidden)]
pub fn lower_bodies(source: &Graph) -> Result<Graph> {
    let _environment = qkernels::FloatEnvironment::standard();
    match has_bodies(source) {
        true => Ok(sweep(source, &mut [&mut bodies::lower])?.with_ranges_of(source)),
        false => Ok(source.clone()),
    }
}

fn has_bodies(graph: &Graph) -> bool {
    graph.nodes().iter().any(|node| node.op.body().is_some())
}

/// States each integer operator, also within bodies, as dequantize, float operator, clamp or activation, and quantize.
///
/// An operator on [`Blocks`](crate::Blocks) has no such form, and stays.
///
/// Raising what [`lower`] gave, and lowering it again, gives an equal graph.
pub fn raise(source: &Graph) -> Result<Graph> {
    let _environment = qkernels::FloatEnvironment::standard();
    let graph = sweep(
        source,
        &mut [
            &mut raise::expand,
            &mut bodies::raise,
            &mut |rewrite, site| bodies::within_subgraphs(rewrite, site, raise),
        ],
    )?;
    let mut merger = tidy::Merger::default();
    sweep(
        &graph,
        &mut [&mut |rewrite, site| merger.merge(rewrite, site)],
    )
    .map(|graph| graph.with_ranges_of(source))
}
