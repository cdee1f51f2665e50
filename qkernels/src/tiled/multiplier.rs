//! Ways to multiply rows of bytes by a matrix of weights, and the choice among them.

use std::cell::OnceCell;
use std::ops::Range;
use std::time::Instant;

use bytemuck::Zeroable;

use super::plain::{Plain, Widening};
use super::{Band, Dot, InstructionSet, Pair, Simd, Target, Words};
use crate::{Clamp, ConvShape, Epilogue, Hints, Image, IntConv, Scratch, WordConv, WordWeights};

/// The centred weights of one group, with what is known of its inputs.
#[derive(Clone, Debug)]
pub struct Matrix<'a> {
    shape: ConvShape,
    weights: WordWeights<'a>,
    /// For each output channel, or none.
    zero_points: &'a [i8],
    first_output: usize,
    /// Made on demand, as the choice of an algorithm looks at few of them.
    rows: Vec<OnceCell<Vec<i16>>>,
    /// The weights in a row.
    pub depth: usize,
    /// The output channels.
    pub outputs: usize,
    /// Whether every weight fits a signed byte.
    pub fits_bytes: bool,
    /// Whether its packed form should take no more than a byte for each weight that fits one.
    pub compact: bool,
    /// Whether the inputs are expected to span all bytes.
    pub fills_range: bool,
    /// The input byte that means zero.
    pub input_zero_point: u8,
    /// The rows that a run is expected to have.
    pub typical_rows: usize,
}

impl<'a> Matrix<'a> {
    pub(super) fn of_groups(conv: &'a IntConv<'a>) -> Vec<Self> {
        let weights = (WordWeights::Bytes(conv.weights), conv.weight_zero_points);
        let mut groups = Self::all(conv.shape, weights, conv.hints);
        for matrix in &mut groups {
            let mut channels = (matrix.first_output..).take(matrix.outputs);
            matrix.fits_bytes = channels.all(|channel| conv.fits_bytes(channel));
            matrix.input_zero_point = conv.input_zero_point;
            // Each weight of a wider window meets so many inputs that its size does not matter.
            matrix.compact &= conv.shape.window.taps() == 1;
        }
        groups
    }

    /// The same for a layer of 16-bit inputs, both of whose bytes are taken to fill their range.
    pub(super) fn of_word_groups(conv: &WordConv<'a>) -> Vec<Self> {
        let hints = conv.hints.with_fills_range(true);
        let mut groups = Self::all(conv.shape, (conv.weights, &[]), hints);
        let fits_bytes = conv.weights.fit_bytes();
        for matrix in &mut groups {
            matrix.fits_bytes = fits_bytes;
        }
        groups
    }

    fn all(
        shape: ConvShape,
        (weights, zero_points): (WordWeights<'a>, &'a [i8]),
        hints: Hints,
    ) -> Vec<Self> {
        let outputs = shape.group_outputs();
        let typical_rows = shape.output(hints.typical_input).pixels();
        let group = |group: usize| Self {
            shape,
            weights,
            zero_points,
            first_output: group * outputs,
            rows: vec![OnceCell::new(); outputs],
            depth: shape.depth(),
            outputs,
            fits_bytes: false,
            // A few rows wait for their weights.
            compact: hints.compact || typical_rows < 4,
            // So few channels are a raw signal.
            fills_range: hints.fills_range || shape.inputs <= 4,
            input_zero_point: 0,
            typical_rows,
        };
        (0..shape.groups).map(group).collect()
    }

    /// The weights of an output channel, ordered by tap and then by input channel.
    pub fn row(&self, output: usize) -> &[i16] {
        self.rows[output].get_or_init(|| {
            let mut row = vec![0; self.depth];
            self.write_row(output, &mut row);
            row
        })
    }

    /// Fills `row` with [`Matrix::row`], and keeps no copy.
    pub fn write_row(&self, output: usize, row: &mut [i16]) {
        let channel = self.first_output + output;
        let own = channel * self.depth..(channel + 1) * self.depth;
        let zero = i16::from(self.zero_points.get(channel).copied().unwrap_or(0));
        match self.weights {
            WordWeights::Bytes(all) => {
                (self.shape).order_by_tap(&all[own], row, |weight| i16::from(weight) - zero)
            }
            WordWeights::Words(all) => self.shape.order_by_tap(&all[own], row, |weight| weight),
        }
    }

    /// The number of panels.
    pub fn panels<S: Simd>(&self) -> usize {
        self.outputs.div_ceil(2 * S::LANES)
    }

    /// The panels, each of `steps` steps, with `lane_depth` (2 or 4) weights in a lane and zeros as padding.
    pub fn pack<S: Simd>(&self, lane_depth: usize, steps: usize) -> Vec<Pair<S>> {
        let mut packed = vec![Pair::<S>::zeroed(); self.panels::<S>() * steps];
        let (width, mut row) = (2 * S::LANES, vec![0; self.depth]);
        for output in 0..self.outputs {
            self.write_row(output, &mut row);
            pack_channel::<S>(
                &row,
                lane_depth,
                output % width,
                &mut packed[output / width * steps..][..steps],
            );
        }
        packed
    }
}

/// Writes `weights`, `lane_depth` at a time, into one lane of successive `steps`.
pub(super) fn pack_channel<S: Simd>(
    weights: &[i16],
    lane_depth: usize,
    lane: usize,
    steps: &mut [Pair<S>],
) {
    let lanes = steps
        .iter_mut()
        .map(|step| &mut bytemuck::bytes_of_mut(step).as_chunks_mut().0[lane]);
    fn fill<'a, const N: usize>(
        weights: &[i16],
        mut lanes: impl Iterator<Item = &'a mut [u8; 4]>,
        encode: impl Fn([i16; N]) -> [u8; 4],
    ) {
        let (whole, rest) = weights.as_chunks();
        whole
            .iter()
            .zip(&mut lanes)
            .for_each(|(&group, lane)| *lane = encode(group));
        if let Some(lane) = lanes.next() {
            *lane = encode(std::array::from_fn(|index| {
                rest.get(index).copied().unwrap_or(0)
            }));
        }
    }
    match lane_depth {
        2 => fill::<2>(weights, lanes, bytemuck::cast),
        _ => fill::<4>(weights, lanes, |group| group.map(|weight| weight as u8)),
    }
}

/// Fills `weights` with those of channel `output`, from panels of `steps` steps whose lanes `decode` to four signed bytes.
pub fn read_lane<S: Simd>(
    panels: &[Pair<S>],
    steps: usize,
    output: usize,
    weights: &mut [f32],
    decode: impl Fn([u8; 4]) -> [u8; 4],
) {
    let panel = &panels[output / (2 * S::LANES) * steps..][..steps];
    for (weights, step) in weights.chunks_mut(4).zip(panel) {
        let lane = bytemuck::bytes_of(step).as_chunks().0[output % (2 * S::LANES)];
        for (weight, byte) in weights.iter_mut().zip(decode(lane)) {
            *weight = (byte as i8).into();
        }
    }
}

/// What takes the sums of one panel after the other.
pub type Emit<'a, S> = &'a mut dyn FnMut(&[Pair<S>]);

/// Packed weights, and the way to multiply by them.
pub trait Multiplier<S: Simd>: Send + Sync {
    /// The kernel's name in profiles.
    fn name(&self) -> &'static str;

    /// The stride that a band must have: the depth, padded. Padding may hold any bytes.
    fn row_bytes(&self) -> usize;

    /// The byte that the sums take as zero.
    fn centre(&self) -> u8 {
        0
    }

    /// The bytes of working memory that a band of `rows` rows needs.
    fn workspace(&self, rows: usize) -> usize;

    /// Calls `emit` for each of `panels` in order, with the sums of every row, modulo 2^32.
    fn multiply(
        &self,
        band: Band<'_>,
        panels: Range<usize>,
        workspace: &mut [u8],
        emit: &mut dyn FnMut(&[Pair<S>]),
    );

    /// Finishes each of `panels` in `target`.
    fn multiply_into(
        &self,
        band: Band<'_>,
        panels: Range<usize>,
        workspace: &mut [u8],
        target: &mut Target<'_, S>,
    ) {
        target.finish_all(|emit| self.multiply(band, panels, workspace, emit));
    }

    /// [`IntConvKernel::read_filter`](crate::IntConvKernel::read_filter).
    fn read_filter(&self, _output: usize, _weights: &mut [f32]) -> bool {
        false
    }
}

/// A multiplier that has not packed its weights yet.
pub struct Candidate<'a, S> {
    /// The cycles that it is expected to spend on one row.
    pub cycles_per_row: f64,
    /// Packs the weights.
    pub build: Box<dyn FnOnce() -> Box<dyn Multiplier<S>> + 'a>,
}

fn candidates<'a, S: InstructionSet>(simd: S, weights: &'a Matrix<'a>) -> Vec<Candidate<'a, S>> {
    let mut all = simd.candidates(weights);
    all.push(Widening::candidate(simd, simd.word_product(), weights));
    all.push(Widening::candidate(simd, Words(simd), weights));
    if S::Dot::DEPTH > 2 && weights.fits_bytes {
        all.push(Plain::candidate(simd.dot(), weights));
    }
    all
}

pub(super) fn cheapest<'a, S: InstructionSet>(
    simd: S,
    weights: &'a Matrix<'a>,
) -> Candidate<'a, S> {
    let all = candidates(simd, weights).into_iter();
    all.min_by(|a, b| a.cycles_per_row.total_cmp(&b.cycles_per_row))
        .expect("words are always a candidate")
}

/// The multiply-adds a second of the best multiplier, on operands that fit the first cache and need no remainder.
pub(super) fn measure_ceiling<S: InstructionSet>(simd: S) -> f64 {
    let (rows, depth, outputs) = (48, 256, 256);
    let conv = IntConv {
        shape: ConvShape::linear(depth, outputs),
        weights: &vec![1; outputs * depth],
        weight_zero_points: &vec![0; outputs],
        input_zero_point: 0,
        bias: &[],
        multipliers: &[],
        offsets: &[],
        epilogue: Epilogue::Floats(Clamp::NONE),
        hints: Hints::new(Image {
            batch: 1,
            height: rows,
            width: 1,
            channels: depth,
        }),
    };
    let weights = Matrix::of_groups(&conv).remove(0);
    let (inputs, mut scratch) = (vec![1; rows * depth], Scratch::default());
    let rate = |candidate: Candidate<'_, S>| {
        let multiplier = (candidate.build)();
        let [workspace] = scratch.take([multiplier.workspace(rows)]);
        let band = Band {
            bytes: &inputs,
            stride: depth,
            rows,
        };
        let once = |_| {
            let start = Instant::now();
            for _ in 0..2 {
                multiplier.multiply(band, 0..weights.panels::<S>(), workspace, &mut |sums| {
                    _ = std::hint::black_box(sums)
                });
            }
            (2 * rows * depth * outputs) as f64 / start.elapsed().as_secs_f64().max(1e-9)
        };
        (0..50).map(once).fold(0.0, f64::max)
    };
    candidates(simd, &weights)
        .into_iter()
        .map(rate)
        .fold(0.0, f64::max)
}
