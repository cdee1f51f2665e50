//! How the inputs of a layer's sums vary together: the sums of their products, pair by pair.
//!
//! Inputs are centred on their channel's mean and rounded to small integers. A few hundred of their
//! products then add up exactly in f32, so the runtime's fast matrix product can do the work, and
//! the totals still do not depend on order or sharding.

use std::sync::OnceLock;

use qgraph::{Conv, DType, Dim, Graph, Node, Op, Tensor};
use qobserve::Moments;
use qruntime::{Input, Session};
use serde::{Deserialize, Serialize};

use crate::equalize::filters::Filters;
use crate::{Result, SessionOptions};

const LARGEST_CODE: f32 = 255.0;
/// So many products of codes stay below 2^24.
const CHUNK_ROWS: usize = 256;
/// Longer rows are cut into blocks that are taken as unrelated. That bounds the memory and the
/// time, and a hundred samples say little about more pairs than these anyway.
const LONGEST_BLOCK: usize = 1152;
/// Of a larger image or sequence, evenly spaced positions are taken.
const MOST_POSITIONS: usize = 1024;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Gram {
    /// A convolution's geometry and the size of its window. A linear layer has none.
    window: Option<(Conv, Vec<usize>)>,
    means: Vec<f32>,
    /// The step between codes; `None` gives each row its own.
    step: Option<f32>,
    /// The length of an output's row of weights, and of each block of it but the last.
    depth: usize,
    block: usize,
    groups: usize,
    rows: u64,
    /// The lower triangle of each block of each group.
    sums: Vec<i64>,
    /// Rows that wait for a full chunk, as `[blocks, CHUNK_ROWS, block]`.
    #[serde(skip)]
    chunk: Vec<f32>,
    #[serde(skip)]
    waiting: usize,
}

/// The products within one block of a group's inputs.
pub(crate) struct Block<'a> {
    pub group: usize,
    /// Its place in a row of weights.
    pub columns: std::ops::Range<usize>,
    /// The number of terms in each sum.
    pub rows: u64,
    triangle: &'a [i64],
}

impl Block<'_> {
    pub(crate) fn sum(&self, i: usize, j: usize) -> f64 {
        self.triangle[triangle(i.max(j)) + i.min(j)] as f64
    }

    pub(crate) fn mean_variance(&self) -> f64 {
        let side = self.columns.len();
        (0..side).map(|i| self.sum(i, i)).sum::<f64>() / side as f64
    }
}

impl Gram {
    /// With `by_row`, every row counts alike however large it is, as suits tokens.
    pub(crate) fn new(
        graph: &Graph,
        layer: &Node,
        filters: &Filters,
        input: &[Moments],
        by_row: bool,
    ) -> Self {
        let window = match (&layer.op, graph.constant(layer.inputs[1])) {
            (Op::Conv(conv), Some(weight)) => Some((conv.clone(), weight.shape()[2..].to_vec())),
            _ => None,
        };
        let reach =
            |m: &Moments| (f64::from(m.range.max) - m.mean).max(m.mean - f64::from(m.range.min));
        let step = input.iter().map(reach).fold(0.0, f64::max) / f64::from(LARGEST_CODE);
        let depth = filters.depth();
        let block_inputs = filters.group_inputs.div_ceil(depth.div_ceil(LONGEST_BLOCK));
        Self {
            window,
            means: input.iter().map(|moments| moments.mean as f32).collect(),
            step: (!by_row).then_some(step as f32),
            block: (block_inputs * filters.taps).min(2 * LONGEST_BLOCK),
            groups: filters.groups,
            ..Self::of_rows(depth)
        }
    }

    /// For a linear layer that has no bias to take up a mean error. Every row counts alike.
    pub(crate) fn of_rows(depth: usize) -> Self {
        Self {
            window: None,
            means: vec![0.0; depth],
            step: None,
            depth,
            block: depth.div_ceil(depth.div_ceil(LONGEST_BLOCK)),
            groups: 1,
            rows: 0,
            sums: Vec::new(),
            chunk: Vec::new(),
            waiting: 0,
        }
    }

    pub(crate) fn depth(&self) -> usize {
        self.depth
    }

    /// The memory that it takes while it observes.
    pub(crate) fn bytes(&self) -> usize {
        let (sums, chunk) = (triangle(self.block), CHUNK_ROWS * self.block);
        self.block_count() * (sums * size_of::<i64>() + chunk * size_of::<f32>())
    }

    /// None if no row was seen.
    pub(crate) fn blocks(&self) -> impl Iterator<Item = Block<'_>> {
        let per_group = self.depth.div_ceil(self.block);
        let triangles = self.sums.chunks_exact(triangle(self.block)).enumerate();
        triangles.map(move |(index, triangle)| {
            let first = index % per_group * self.block;
            Block {
                group: index / per_group,
                columns: first..self.depth.min(first + self.block),
                rows: self.rows,
                triangle,
            }
        })
    }

    pub(crate) fn observe(&mut self, input: &Tensor, squarer: &Squarer) -> Result<()> {
        let values: &[f32] = input.as_slice().unwrap_or_default();
        let mut row = vec![0.0; self.groups * self.depth];
        let Some((conv, kernel)) = self.window.clone() else {
            for x in values
                .chunks_exact(self.depth)
                .step_by(spacing(values.len() / self.depth))
            {
                let centred = x.iter().zip(&self.means).map(|(x, mean)| x - mean);
                row.iter_mut().zip(centred).for_each(|(to, x)| *to = x);
                self.add(&mut row, squarer)?;
            }
            return Ok(());
        };
        let sides = &input.shape()[2..];
        let (pixels, windows) = (
            sides.iter().product::<usize>(),
            windows(&conv, &kernel, sides),
        );
        for image in values.chunks_exact(self.means.len() * pixels) {
            for taps in &windows {
                let channels = image.chunks_exact(pixels).zip(&self.means);
                for (to, (plane, mean)) in row.chunks_exact_mut(taps.len()).zip(channels) {
                    let centred = taps
                        .iter()
                        .map(|tap| tap.map_or(0.0, |at| plane[at]) - mean);
                    to.iter_mut().zip(centred).for_each(|(to, x)| *to = x);
                }
                self.add(&mut row, squarer)?;
            }
        }
        Ok(())
    }

    pub(crate) fn finish(&mut self, squarer: &Squarer) -> Result<()> {
        if self.waiting > 0 {
            self.flush(squarer)?;
        }
        self.chunk = Vec::new();
        Ok(())
    }

    pub(crate) fn merge(&mut self, other: &Self) {
        self.rows += other.rows;
        self.sums.resize(self.sums.len().max(other.sums.len()), 0);
        self.sums
            .iter_mut()
            .zip(&other.sums)
            .for_each(|(ours, theirs)| *ours += theirs);
    }

    fn block_count(&self) -> usize {
        self.groups * self.depth.div_ceil(self.block)
    }

    fn add(&mut self, row: &mut [f32], squarer: &Squarer) -> Result<()> {
        let largest = || row.iter().fold(0.0f32, |largest, x| largest.max(x.abs()));
        let per_unit = 1.0 / self.step.unwrap_or_else(|| largest() / LARGEST_CODE);
        if !per_unit.is_finite() || !row.iter().fold(true, |all, x| all & x.is_finite()) {
            return Ok(());
        }
        for x in row.iter_mut() {
            // Truncation is one instruction on every CPU, which rounding is not.
            let steps = (*x * per_unit).clamp(-LARGEST_CODE, LARGEST_CODE);
            *x = (steps + 0.5f32.copysign(steps)) as i32 as f32;
        }
        self.chunk
            .resize(self.block_count() * CHUNK_ROWS * self.block, 0.0);
        let parts = row
            .chunks(self.depth)
            .flat_map(|group| group.chunks(self.block));
        for (part, block) in parts.zip(self.chunk.chunks_exact_mut(CHUNK_ROWS * self.block)) {
            block[self.waiting * self.block..][..part.len()].copy_from_slice(part);
        }
        self.rows += 1;
        self.waiting += 1;
        match self.waiting {
            CHUNK_ROWS => self.flush(squarer),
            _ => Ok(()),
        }
    }

    fn flush(&mut self, squarer: &Squarer) -> Result<()> {
        let (blocks, side) = (self.block_count(), self.block);
        let squares = squarer.square(&[blocks, CHUNK_ROWS, side], &self.chunk)?;
        self.sums.resize(blocks * triangle(side), 0);
        let lines = squares
            .as_slice::<f32>()
            .unwrap_or_default()
            .chunks_exact(side);
        let mut sums = &mut self.sums[..];
        for (line, i) in lines.zip((0..side).cycle()) {
            let (lower, rest) = sums.split_at_mut(i + 1);
            lower
                .iter_mut()
                .zip(line)
                .for_each(|(sum, &x)| *sum += x as i64);
            sums = rest;
        }
        self.chunk.fill(0.0);
        self.waiting = 0;
        Ok(())
    }
}

fn triangle(side: usize) -> usize {
    side * (side + 1) / 2
}

/// Odd, so that the positions do not all fall in a few columns of an image.
fn spacing(positions: usize) -> usize {
    positions.div_ceil(MOST_POSITIONS) | 1
}

/// For some of a convolution's outputs: the pixel under each tap, unless that is padding.
fn windows(conv: &Conv, kernel: &[usize], sides: &[usize]) -> Vec<Vec<Option<usize>>> {
    let along = |axis: usize| {
        let span = (kernel[axis] - 1) * conv.dilation[axis] + 1;
        let padded = sides[axis] + conv.pad_before[axis] + conv.pad_after[axis];
        (padded + 1)
            .saturating_sub(span)
            .div_ceil(conv.stride[axis])
    };
    let outputs: Vec<usize> = (0..kernel.len()).map(along).collect();
    let pixel = |mut output: usize, mut tap: usize| {
        let (mut pixel, mut stride) = (0, 1);
        for axis in (0..kernel.len()).rev() {
            let at = output % outputs[axis] * conv.stride[axis]
                + tap % kernel[axis] * conv.dilation[axis];
            pixel += stride
                * at.checked_sub(conv.pad_before[axis])
                    .filter(|&at| at < sides[axis])?;
            (output, tap, stride) = (
                output / outputs[axis],
                tap / kernel[axis],
                stride * sides[axis],
            );
        }
        Some(pixel)
    };
    let (count, taps) = (outputs.iter().product(), kernel.iter().product());
    let window = |output| (0..taps).map(|tap| pixel(output, tap)).collect();
    (0..count).step_by(spacing(count)).map(window).collect()
}

/// Multiplies matrices by their own transposes. Its session starts when it is first needed.
pub(crate) struct Squarer {
    options: SessionOptions,
    session: OnceLock<Session>,
}

impl Squarer {
    pub(crate) fn new(options: &SessionOptions) -> Self {
        Self {
            options: options.clone(),
            session: OnceLock::new(),
        }
    }

    fn square(&self, shape: &[usize; 3], values: &[f32]) -> Result<Tensor> {
        let session = match self.session.get() {
            Some(session) => session,
            None => {
                let mut graph = Graph::new();
                let x = graph.add_input(
                    "x",
                    DType::F32,
                    ["blocks", "rows", "side"].map(Dim::symbol),
                )?;
                let axes = vec![0, 2, 1];
                let transposed = graph.add_node("transposed", "", Op::Permute { axes }, &[x])?;
                let square = graph.add_node("square", "", Op::MatMul, &[transposed, x])?;
                graph.add_output("square", square)?;
                let session = Session::new(&graph, &self.options)?;
                self.session.get_or_init(|| session)
            }
        };
        Ok(session.run(&[Input::new(shape, values)])?.remove(0))
    }
}
