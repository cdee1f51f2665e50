//! Integer layers for weights that another tool gave a scale for each block.

use std::collections::BTreeMap;
use std::iter::successors;

use qkernels::{BlockGrid, BlockHeader};

use super::rewrite::{Patch, Rewrite, Site};
use crate::{Blocks, DType, Data, Dim, Graph, Op, Quantization, Tensor, ValueId};

/// Shorter blocks would be mostly padding.
const SHORTEST_BLOCK: usize = 16;
/// The most operators that bring a weight from a row for each block into shape.
const MOST_MOVES: usize = 8;

/// What has become of each weight, and of its transpose.
pub(super) type Converted = BTreeMap<(ValueId, bool), Option<(Blocks, ValueId)>>;

pub(super) fn take_blocks(rewrite: &mut Rewrite, site: &Site, known: &mut Converted) -> Patch {
    let (position, is_transposed, op): (_, _, fn(Blocks) -> Op) = match site.op {
        Op::Linear => (1, false, Op::BlockLinear),
        Op::MatMul => (1, true, Op::BlockLinear),
        Op::Gather { axis: 0 } => (0, false, Op::BlockGather),
        _ => return Ok(None),
    };
    let weight = site.inputs[position];
    let converted = known.entry((weight, is_transposed)).or_insert_with(|| {
        let (source, codes, channels, grid) = traced(rewrite.graph(), weight, is_transposed)?;
        let (blocks, stored) = in_blocks(&codes, channels.as_slice()?, grid)?;
        Some((blocks, rewrite.constant(&rewrite.name(source), stored)))
    });
    let Some((blocks, stored)) = *converted else {
        return Ok(None);
    };
    let mut inputs = site.inputs.clone();
    inputs[position] = stored;
    rewrite.replace(site, op(blocks), &inputs).map(Some)
}

/// For a matrix that is a dequantized constant rearranged: that constant, the code of each element, and its channel
/// of the grid.
fn traced(
    graph: &Graph,
    weight: ValueId,
    is_transposed: bool,
) -> Option<(ValueId, Tensor, Tensor, &Quantization)> {
    let moves = successors(graph.producer(weight), |node| {
        graph.producer(*node.inputs.first()?)
    })
    .take_while(|node| {
        matches!(
            node.op,
            Op::Reshape { .. } | Op::Permute { .. } | Op::Slice { .. }
        )
    });
    let moves = Vec::from_iter(moves.take(MOST_MOVES));
    let (source, codes, grid) = graph.stored(moves.last()?.inputs[0])?;
    let grid = grid.filter(|grid| grid.dtype != DType::I32 && !codes.is_empty())?;
    (graph.value(weight).shape.len() == 2).then_some(())?;

    let (shape, mut along) = (Dim::shape(codes.shape()), vec![1; codes.shape().len()]);
    along[grid.axis?] = grid.scales.len();
    let channels = Vec::from_iter(0..i32::try_from(grid.scales.len()).ok()?);
    let channels = Op::Expand { shape }.evaluate(&[&Tensor::new(along, channels).ok()?]);
    let transpose = is_transposed.then(|| Op::Permute { axes: vec![1, 0] });
    let ops = moves.iter().rev().map(|node| &node.op).chain(&transpose);
    let moved = |tensor| {
        ops.clone()
            .try_fold(tensor, |x, op| op.evaluate(&[&x]).ok())
    };
    Some((source, moved(codes.clone())?, moved(channels.ok()?)?, grid))
}

/// The same real values in the fewest bits, if the channels are blocks of each row.
fn in_blocks(matrix: &Tensor, channels: &[i32], grid: &Quantization) -> Option<(Blocks, Tensor)> {
    let (rows, depth) = (matrix.shape()[0], matrix.shape()[1]);
    let block = channels.chunk_by(i32::eq).next()?.len();
    (SHORTEST_BLOCK..depth).contains(&block).then_some(())?;
    let shift = if grid.dtype == DType::I8 { 128 } else { 0 };
    let mut codes = match matrix.data() {
        Data::I8(codes) => codes.iter().map(|&code| code as u8 ^ shift).collect(),
        _ => matrix.bytes().to_vec(),
    };
    // Each block's grid, and the least and the greatest of its codes and its zero point.
    let mut spans = Vec::new();
    let each = (codes.chunks(depth).zip(channels.chunks(depth)))
        .flat_map(|(codes, channels)| codes.chunks(block).zip(channels.chunks(block)));
    for (codes, channels) in each {
        channels.iter().all(|&it| it == channels[0]).then_some(())?;
        let (scale, zero_point) = grid.channel(channels[0] as usize);
        let (scale, zero_point) = (scale as f32, zero_point as u8 ^ shift);
        let ends = [u8::min, u8::max].map(|end| codes.iter().copied().fold(zero_point, end));
        spans.push((BlockGrid { scale, zero_point }, ends));
    }
    let widest = spans.iter().map(|(_, [low, high])| high - low).max()?;
    let bits = (Blocks::BITS.into_iter()).find(|&bits| usize::from(widest) >> bits == 0)?;

    let mut grids = Vec::new();
    let each = (codes.chunks_mut(depth)).flat_map(|row| row.chunks_mut(block));
    for (codes, (mut grid, [low, high])) in each.zip(spans) {
        if usize::from(high) >> bits > 0 {
            (codes.iter_mut().chain([&mut grid.zero_point])).for_each(|code| *code -= low);
        }
        grids.push(grid);
    }
    let mut blocks = Blocks {
        bits,
        depth,
        block,
        header: BlockHeader::Short,
    };
    blocks.check().ok()?;
    if !grids.iter().all(|&grid| blocks.holds(grid)) {
        blocks.header = BlockHeader::Long;
    }
    let mut stored = Vec::with_capacity(rows * blocks.row_bytes());
    for (grids, codes) in grids.chunks(blocks.count()).zip(codes.chunks(depth)) {
        blocks.write_row(grids, codes, &mut stored);
    }
    Some((
        blocks,
        Tensor::new([rows, blocks.row_bytes()], stored).ok()?,
    ))
}
