//! Keys and values that stay packed from call to call.
//!
//! After a header, which notes whether any row was ever extreme, come the blocks of positions, each with all heads.
//! A head's block is its panels of words, and then a float for each position: a key's scale, or a value's peak.

use std::marker::PhantomData;
use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};

use super::attention::{Head, Job};
use super::pack::{line_peak, row_to_words};
use super::product::Panel;
use crate::attention::MODERATE;
use crate::dynamic::{largest_word, word_scale};
use crate::tiled::simd::load;
use crate::tiled::{InstructionSet, Pair, WordProduct, tasks, vectorized};
use crate::{
    Attention, CACHE_BLOCK, Cache, MatMul, Operands, Side, Strides, WEIGHTED_WORD, Workers,
};

/// A whole number of steps on every instruction set.
const HEADER: usize = 128;
/// The part of a row that is rounded at a time.
const STRETCH: usize = 64;
/// Up to so many queries read a cache faster than memory brings it.
const FEW_QUERIES: usize = 8;

/// Where the parts of a cache lie.
#[derive(Clone, Copy)]
pub(in crate::tiled) struct Blocks<S> {
    cache: Cache,
    /// Of one head's block.
    panels: usize,
    /// Of one panel.
    steps: usize,
    set: PhantomData<S>,
}

impl<S: InstructionSet> Blocks<S> {
    const WIDTH: usize = 2 * S::LANES;
    const STEP: usize = size_of::<Pair<S>>();

    pub fn new(cache: &Cache) -> Self {
        let [columns, depth] = match cache.side {
            Side::Keys => [CACHE_BLOCK, cache.width],
            Side::Values => [cache.width, CACHE_BLOCK],
        };
        Self {
            cache: *cache,
            panels: columns.div_ceil(Self::WIDTH),
            steps: S::WordProduct::steps(depth),
            set: PhantomData,
        }
    }

    fn word_bytes(&self) -> usize {
        self.panels * self.steps * Self::STEP
    }

    fn block_bytes(&self) -> usize {
        self.word_bytes() + 4 * CACHE_BLOCK
    }

    pub fn bytes(&self) -> usize {
        let blocks = self
            .cache
            .capacity
            .div_ceil(CACHE_BLOCK)
            .saturating_mul(self.cache.heads());
        blocks
            .saturating_mul(self.block_bytes())
            .saturating_add(HEADER)
    }

    fn start(&self, block: usize, head: usize) -> usize {
        HEADER + (block * self.cache.heads() + head) * self.block_bytes()
    }

    /// Where a step, which is [`Simd::twins`](crate::tiled::Simd::twins), has the first or the second word of a lane.
    #[inline(always)]
    fn place(lane: usize, second: usize) -> usize {
        const { assert!(S::TWINS_SPAN_A_PAIR == S::WordProduct::MOVES_WEIGHTS) };
        if S::TWINS_SPAN_A_PAIR {
            second * Self::WIDTH + lane
        } else {
            2 * lane + second
        }
    }

    pub fn write(
        &self,
        simd: S,
        positions: Range<usize>,
        (rows, strides): (&[f32], Strides),
        memory: &mut [u8],
    ) {
        let Cache {
            side,
            capacity,
            width,
            ..
        } = self.cache;
        assert!(positions.end <= capacity, "the positions");
        let mut is_moderate = true;
        for block in positions.start / CACHE_BLOCK..positions.end.div_ceil(CACHE_BLOCK) {
            let first = block * CACHE_BLOCK;
            let own = positions.start.max(first) - first..CACHE_BLOCK.min(positions.end - first);
            for head in 0..self.cache.heads() {
                let (words, floats) = memory[self.start(block, head)..][..self.block_bytes()]
                    .split_at_mut(self.word_bytes());
                let (steps, floats) = (
                    cast_slice_mut::<u8, Pair<S>>(words),
                    cast_slice_mut::<u8, f32>(floats),
                );
                vectorized!(simd, || {
                    for at in own.clone() {
                        let row = &rows[self.cache.start(head, strides)
                            + (first + at - positions.start) * strides.row..];
                        let peak = line_peak(simd, row, width, strides.column);
                        is_moderate &= peak < MODERATE;
                        floats[at] = self.write_row(simd, at, (row, strides.column), peak, steps);
                    }
                });
                let (changed, depth) = match side {
                    Side::Keys => (
                        own.start / Self::WIDTH..own.end.div_ceil(Self::WIDTH),
                        width,
                    ),
                    Side::Values => (0..self.panels, CACHE_BLOCK.min(capacity - first)),
                };
                // A product that moves words wants the twins that they are already.
                for panel in changed.filter(|_| !S::WordProduct::MOVES_WEIGHTS) {
                    simd.word_product().complete_panel(
                        &mut steps[panel * self.steps..][..S::WordProduct::steps(depth)],
                    );
                }
            }
        }
        memory[0] |= u8::from(!is_moderate);
    }

    /// Rounds a row into its place `at` in a block, and gives the float that goes with it.
    #[inline(always)]
    fn write_row(
        &self,
        simd: S,
        at: usize,
        (row, stride): (&[f32], usize),
        peak: f32,
        steps: &mut [Pair<S>],
    ) -> f32 {
        let Cache { side, width, .. } = self.cache;
        let limit = match side {
            Side::Keys => largest_word(width),
            Side::Values => WEIGHTED_WORD.into(),
        };
        let (scale, mut gathered, mut words) =
            (word_scale(peak, limit), [0.0; STRETCH], [0; STRETCH]);
        for first in (0..width).step_by(STRETCH) {
            let len = STRETCH.min(width - first);
            let values = if stride == 1 {
                &row[first..][..len]
            } else {
                for (index, value) in (first..).zip(&mut gathered[..len]) {
                    *value = row[index * stride];
                }
                &gathered[..len]
            };
            row_to_words(simd, values, 1.0 / scale, &mut words);
            match side {
                Side::Keys => {
                    let steps =
                        &mut steps[at / Self::WIDTH * self.steps + first / 2..][..len.div_ceil(2)];
                    for (step, both) in steps.iter_mut().zip(words.as_chunks::<2>().0) {
                        for (second, &word) in both.iter().enumerate() {
                            cast_slice_mut(step)[Self::place(at % Self::WIDTH, second)] = word;
                        }
                    }
                }
                Side::Values => {
                    for (panel, words) in
                        (first / Self::WIDTH..).zip(words[..len].chunks(Self::WIDTH))
                    {
                        let step =
                            cast_slice_mut::<_, u16>(&mut steps[panel * self.steps + at / 2]);
                        for (lane, &word) in words.iter().enumerate() {
                            step[Self::place(lane, at % 2)] = word;
                        }
                    }
                }
            }
        }
        if side == Side::Keys { scale } else { peak }
    }
}

/// One head of two caches: the keys, and the values.
struct Cached<'a, S> {
    simd: S,
    caches: [(Blocks<S>, &'a [u8]); 2],
    head: usize,
    is_streamed: bool,
}

impl<S: InstructionSet> Cached<'_, S> {
    fn panel(
        &self,
        side: Side,
        [block, panel]: [usize; 2],
        scales: [S::Floats; 2],
    ) -> Panel<'_, S> {
        let (blocks, memory) = self.caches[side as usize];
        let rest = &memory[blocks.start(block, self.head)..];
        let pitch = blocks.cache.heads() * blocks.block_bytes() / Blocks::<S>::STEP;
        // Keys are read a block at a time, and values a panel of each block.
        let ahead = if side == Side::Keys { pitch } else { 2 * pitch };
        Panel {
            steps: &cast_slice(rest)[panel * blocks.steps..],
            pitch,
            ahead: self.is_streamed.then_some(ahead),
            scales: Some(scales),
        }
    }

    fn floats(&self, side: Side, block: usize) -> &[f32] {
        let (blocks, memory) = self.caches[side as usize];
        cast_slice(
            &memory[blocks.start(block, self.head) + blocks.word_bytes()..][..4 * CACHE_BLOCK],
        )
    }
}

impl<S: InstructionSet> Head<S> for Cached<'_, S> {
    fn is_moderate(&self) -> bool {
        self.caches.iter().all(|(_, memory)| memory[0] == 0)
    }

    fn keys(&self, panel: usize) -> Panel<'_, S> {
        let panels = CACHE_BLOCK / Blocks::<S>::WIDTH;
        let [block, panel] = [panel / panels, panel % panels];
        let scales = &self.floats(Side::Keys, block)[panel * Blocks::<S>::WIDTH..];
        let keys = self.panel(Side::Keys, [block, panel], load(scales));
        if self.is_streamed {
            let peaks = &self.floats(Side::Values, block)[panel * Blocks::<S>::WIDTH..];
            self.simd.prefetch(
                scales
                    .as_ptr()
                    .cast::<Pair<S>>()
                    .wrapping_add(keys.pitch)
                    .cast(),
            );
            self.simd.prefetch(peaks.as_ptr().cast());
        }
        keys
    }

    fn values(&self, panel: usize) -> Panel<'_, S> {
        let scale = vectorized!(self.simd, || self
            .simd
            .splat_float(1.0 / f32::from(WEIGHTED_WORD)));
        self.panel(Side::Values, [0, panel], [scale; 2])
    }

    fn peaks<'a>(&'a self, keys: Range<usize>, room: &'a mut [f32]) -> &'a [f32] {
        let room = &mut room[..keys.len()];
        for (block, peaks) in (keys.start / CACHE_BLOCK..).zip(room.chunks_mut(CACHE_BLOCK)) {
            peaks.copy_from_slice(&self.floats(Side::Values, block)[..peaks.len()]);
        }
        room
    }
}

pub(in crate::tiled) fn attend_over_caches<S: InstructionSet>(
    simd: S,
    attention: &Attention<'_>,
    (queries, mut group): (&[f32], usize),
    memories: [&[u8]; 2],
    output: &mut [f32],
    workers: &mut dyn Workers,
) {
    let mut attention = *attention;
    let operands = [attention.scores.operands, attention.values.operands];
    assert_eq!(
        operands,
        [Operands::Words, Operands::WeightedRows],
        "the operands"
    );
    let sizes = attention.caches(group);
    let caches = [0, 1].map(|side| {
        let blocks = Blocks::new(&sizes[side]);
        (blocks, &memories[side][..blocks.bytes()])
    });
    // The single queries of a group are the rows of one head, so its keys and values are read once.
    if attention.scores.rows == 1 {
        let (batch, rows, own) = (
            sizes[0].batch,
            std::mem::replace(&mut group, 1),
            attention.scores.left,
        );
        let left = Strides {
            batch: [own.batch[0], rows * own.batch[1]],
            row: own.batch[1],
            ..own
        };
        attention.scores = MatMul {
            batch,
            rows,
            left,
            ..attention.scores
        };
        attention.values = MatMul {
            batch,
            rows,
            interleaved: false,
            ..attention.values
        };
    }
    let job = Job::new(simd, &attention, (queries, output), true, workers.threads());
    let is_streamed = attention.scores.rows <= FEW_QUERIES;
    tasks::run(workers, job.tasks(), &|task, scratch| {
        let head = Cached {
            simd,
            caches,
            head: task / job.parts / group,
            is_streamed,
        };
        // SAFETY: each task runs once.
        unsafe { job.run(task, &head, scratch.take(job.sizes())) };
    });
}
