//! Hands each kind of layer to the module that plans it.

use std::slice::from_ref;

use super::builder::{Builder, View};
use crate::Result;
use crate::program::{Kind, Layer, Region};

impl Builder<'_> {
    /// Adds the steps of a layer whose result is not empty.
    pub(super) fn steps_of(&mut self, layer: &Layer) -> Result<View> {
        match &layer.kind {
            Kind::Generic(op) => self.generic(layer, op),
            Kind::Convolution(convolution) => self.convolution(layer, convolution),
            Kind::BlockLinear(weight) => self.block_linear(layer, weight),
            Kind::BlockGather(weight) => self.block_gather(layer, weight),
            Kind::MatMul(operands) => self.matmul(layer, *operands),
            Kind::Attention(attention) => self.attention(layer, attention),
            Kind::WriteCache(rows) => self.write_cache(layer, *rows),

            Kind::Quantize(quantizer) => self.quantize(layer, *quantizer),
            Kind::Dequantize(affine) => self.dequantize(layer, *affine),
            Kind::QuantizeAny(grid) => self.quantize_any(layer, grid.clone()),
            Kind::DequantizeAny(grid) => self.dequantize_any(layer, grid.clone()),
            Kind::QuantizeDynamic(groups) => self.quantize_dynamic(layer, *groups),
            Kind::DequantizeDynamic(groups) => self.dequantize_dynamic(layer, *groups),
            &Kind::WordScales { scope, limit } => self.word_scales(layer, scope, limit),
            Kind::RoundToScales(scope) => self.round_to_scales(layer, *scope),
            Kind::RoundToWords(axes) => self.round_to_words(layer, axes),

            Kind::Unary(function) => self.unary(layer, *function),
            Kind::Binary(op) => self.binary(layer, *op),
            Kind::Where => self.select(layer),
            Kind::BatchNorm { epsilon } => self.batch_norm(layer, *epsilon),
            Kind::Lookup(table) => self.lookup(layer, **table),
            Kind::ByteAdd(inputs, sum) => self.byte_add(layer, *inputs, *sum),
            &Kind::ByChannel {
                axis,
                input,
                op,
                output,
            } => self.by_channel(layer, axis, (input, op, output)),

            Kind::Softmax { axis, .. } => self.chain(layer, from_ref(layer), Some(*axis)),
            Kind::LayerNorm { .. } | Kind::RmsNorm(_) => self.chain(layer, from_ref(layer), None),
            Kind::Rotary => self.rotary(layer),
            Kind::Chain(links) => self.chain(layer, links, None),
            Kind::MaxPool(pooling) => self.max_pool(layer, *pooling),
            Kind::ByteMaxPool { pooling, floor } => self.byte_max_pool(layer, *pooling, *floor),
            Kind::Average(Region::Windows(pooling), exact) => {
                self.average_pool(layer, *pooling, *exact)
            }
            Kind::Average(Region::Axes { axes, keep_dims }, exact) => {
                self.mean(layer, axes, *keep_dims, *exact)
            }
            Kind::Reduce {
                op,
                axes,
                keep_dims,
            } => self.reduce(layer, op, axes, *keep_dims),

            Kind::Resize(resize) => self.resize(layer, resize),
            Kind::Gather { axis, grids } => self.gather(layer, *axis, grids.clone()),
            Kind::Filters(kernel, grids) => self.filters(layer, kernel.clone(), grids.clone()),
            Kind::Bags(grids, sum) => self.bags(layer, grids.clone(), *sum),
            Kind::DepthToSpace(block) => self.depth_to_space(layer, block),

            Kind::Identity => self.view(layer.inputs[0]),
            Kind::Reshape => self.reshape(layer),
            Kind::Expand => self.expand(layer),
            Kind::Permute(axes) => self.permute(layer, axes),
            Kind::Slice { axis, start, step } => self.slice(layer, *axis, start, *step),
            Kind::Concat { axis } => self.concat(layer, *axis),
            Kind::Pad { before, element } => self.pad(layer, before, element.clone()),

            Kind::Control(control, subgraphs) => self.control(layer, *control, subgraphs),
            Kind::Custom(user) => self.custom(layer, user.clone()),
        }
    }
}
