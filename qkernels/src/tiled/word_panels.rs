//! Weights for rows of words. Those of 8 bits can stay bytes, which a few rows read as they are, and
//! which are widened a panel at a time for more.

use std::ops::Range;

use bytemuck::{cast_slice, cast_slice_mut};

use super::direct::integer_tile;
use super::multiplier::{Emit, read_lane};
use super::simd::{each, inlined};
use super::{Band, Matrix, Pair, Simd, Stream, WordProduct, vectorized};

/// Packed weights, and the way to multiply rows of words by them.
pub trait WordMultiplier<S: Simd>: Send + Sync {
    /// The name in profiles of a layer with 16-bit inputs.
    fn name(&self) -> &'static str;

    /// The least distance between rows, in words: the depth, padded. Padding may hold any words.
    fn row_words(&self) -> usize;

    /// The rows that its bands should be multiples of.
    fn tile_rows(&self) -> usize {
        integer_tile::<S>()
    }

    /// The bytes of working memory that `rows` rows need.
    fn workspace(&self, rows: usize) -> usize;

    /// Calls `emit` for each of `panels` in order, with the sums of every row of `words`, modulo 2^32.
    fn multiply(
        &self,
        words: &mut [i16],
        rows: usize,
        panels: Range<usize>,
        workspace: &mut [u8],
        emit: Emit<'_, S>,
    );

    /// [`IntConvKernel::read_filter`](crate::IntConvKernel::read_filter).
    fn read_filter(&self, output: usize, weights: &mut [f32]) -> bool;
}

/// The weights of a [`WordProduct`].
pub struct WordPanels<S: Simd, P> {
    simd: S,
    product: P,
    depth: usize,
    outputs: usize,
    /// Whether each lane of `weights` has four bytes that are [`shuffled`], and not two words.
    in_bytes: bool,
    weights: Vec<Pair<S>>,
}

/// Each weight plus 128, with the first two in the low bytes of the words. It is its own inverse.
fn shuffled([a, b, c, d]: [u8; 4]) -> [u8; 4] {
    (u32::from_le_bytes([a, c, b, d]) ^ 0x8080_8080).to_le_bytes()
}

/// The two steps of words in a vector of [`shuffled`] bytes, still with 128 added.
#[inline(always)]
fn widened<S: Simd>(simd: S, bytes: S::Ints) -> [S::Ints; 2] {
    let low = simd.splat(0x00ff_00ff);
    [
        simd.and(bytes, low),
        simd.and(simd.shift_right(bytes, 8), low),
    ]
}

impl<S: Simd, P: WordProduct<S>> WordPanels<S, P> {
    /// Keeps the weights as bytes if they fit and the matrix is to be compact.
    pub fn new(simd: S, product: P, matrix: &Matrix<'_>) -> Self {
        let (depth, in_bytes) = (matrix.depth, matrix.compact && matrix.fits_bytes);
        let mut weights;
        if in_bytes {
            weights = matrix.pack::<S>(4, depth.div_ceil(4));
            for lane in cast_slice_mut(&mut weights) {
                *lane = shuffled(*lane);
            }
        } else {
            weights = matrix.pack::<S>(2, P::steps(depth));
            (weights.chunks_exact_mut(P::steps(depth)))
                .for_each(|panel| product.complete_panel(panel));
        }
        Self {
            simd,
            product,
            depth,
            outputs: matrix.outputs,
            in_bytes,
            weights,
        }
    }

    fn panel_steps(&self) -> usize {
        match self.in_bytes {
            true => self.depth.div_ceil(4),
            false => P::steps(self.depth),
        }
    }

    fn panels(&self, panels: Range<usize>) -> &[Pair<S>] {
        &self.weights[panels.start * self.panel_steps()..panels.end * self.panel_steps()]
    }

    /// The steps of the room in which a panel is widened.
    fn room(&self) -> usize {
        usize::from(self.in_bytes) * P::steps(self.depth).max(2 * self.depth.div_ceil(4))
    }

    fn widen(&self, bytes: &[Pair<S>], panel: &mut [Pair<S>]) {
        let simd = self.simd;
        vectorized!(simd, || {
            let offset = simd.splat(0x0080_0080);
            for (steps, bytes) in panel.as_chunks_mut::<2>().0.iter_mut().zip(bytes) {
                let words = each!(2, |half| widened(simd, bytes[half]));
                *steps = each!(2, |step| each!(2, |half| simd
                    .sub_words(words[half][step], offset)));
            }
        });
        self.product
            .complete_panel(&mut panel[..P::steps(self.depth)]);
    }

    fn stream_words(
        &self,
        stream: Stream<'_, S>,
        band: Band<'_>,
        sums: &mut [Pair<S>],
        emit: Emit<'_, S>,
    ) {
        let (simd, steps) = (self.simd, self.depth.div_ceil(2));
        let rows = band.cursor(0..band.rows, steps);
        stream.up_to(steps).multiply(
            inlined!(move |_, _| [simd.splat(0); 2]),
            // SAFETY: the cursor has the stream's rows and steps.
            inlined!(move |row, step| simd.splat(unsafe { rows.read(row, step) })),
            inlined!(move |sums: Pair<S>, inputs, weights: Pair<S>| {
                each!(2, |half| simd.dot_words(sums[half], inputs, weights[half]))
            }),
            sums,
            emit,
        );
    }

    fn stream_bytes(
        &self,
        stream: Stream<'_, S>,
        band: Band<'_>,
        sums: &mut [Pair<S>],
        emit: Emit<'_, S>,
    ) {
        let (simd, steps) = (self.simd, 2 * self.depth.div_ceil(4));
        let rows = band.cursor(0..band.rows, steps);
        // These take away what the 128 in each weight adds.
        let mut starts = [0; 4];
        for (start, row) in starts.iter_mut().zip(band.bytes.chunks(band.stride)) {
            let words = cast_slice::<_, i16>(&row[..4 * steps]).iter();
            let total = words.fold(0i32, |total, &word| total.wrapping_add(word.into()));
            *start = total.wrapping_mul(-128);
        }
        stream.multiply(
            inlined!(|_, row: usize| [simd.splat(starts[row]); 2]),
            inlined!(move |row, step: usize| {
                // SAFETY: the cursor has the stream's rows, and two steps for each of its own.
                each!(2, |part| simd
                    .splat(unsafe { rows.read(row, 2 * step + part) }))
            }),
            inlined!(move |sums: Pair<S>, inputs: Pair<S>, bytes: Pair<S>| {
                each!(2, |half| {
                    let [first, second] = widened(simd, bytes[half]);
                    let sum = simd.dot_words(sums[half], inputs[0], first);
                    simd.dot_words(sum, inputs[1], second)
                })
            }),
            sums,
            emit,
        );
    }
}

impl<S: Simd, P: WordProduct<S>> WordMultiplier<S> for WordPanels<S, P> {
    fn name(&self) -> &'static str {
        match self.in_bytes {
            _ if P::ADDS_OPERANDS => "int16 crossed",
            true => "int16 by bytes",
            false => "int16",
        }
    }

    fn row_words(&self) -> usize {
        let steps = P::steps(self.depth);
        match self.in_bytes {
            // Rows with terms of their own take whole vectors.
            _ if 2 * steps > self.depth + 1 => 2 * steps.next_multiple_of(S::LANES),
            true => self.depth.next_multiple_of(4),
            false => 2 * steps,
        }
    }

    fn tile_rows(&self) -> usize {
        P::TILE_ROWS
    }

    fn workspace(&self, rows: usize) -> usize {
        (self.room() + Stream::<S>::sums(rows)) * size_of::<Pair<S>>()
    }

    fn multiply(
        &self,
        words: &mut [i16],
        rows: usize,
        panels: Range<usize>,
        workspace: &mut [u8],
        emit: Emit<'_, S>,
    ) {
        let (room, sums) =
            cast_slice_mut(&mut workspace[..self.workspace(rows)]).split_at_mut(self.room());
        let (steps, stride) = (P::steps(self.depth), size_of_val(words) / rows);
        let bytes = cast_slice_mut(words);
        let own = self.panels(panels.clone());
        let stream = Stream::new(self.simd, own, self.panel_steps(), rows)
            .filter(|_| self.in_bytes || !P::MOVES_WEIGHTS);
        if stream.is_none() {
            self.product.complete_rows(bytes, stride, steps);
        }
        let band = Band {
            bytes,
            stride,
            rows,
        };
        match stream {
            Some(stream) if self.in_bytes => return self.stream_bytes(stream, band, sums, emit),
            Some(stream) => return self.stream_words(stream, band, sums, emit),
            None => {}
        }
        let sums = &mut sums[..rows];
        for panel in panels {
            let weights = self.panels(panel..panel + 1);
            if self.in_bytes {
                self.widen(weights, room);
                self.product
                    .multiply_copy(band, &room[..steps], weights, sums);
            } else if self.outputs <= (2 * panel + 1) * S::LANES {
                self.product.multiply_narrow_words(band, weights, sums);
            } else {
                self.product.multiply_words(band, weights, sums);
            }
            emit(sums);
        }
    }

    fn read_filter(&self, output: usize, weights: &mut [f32]) -> bool {
        if self.in_bytes {
            read_lane::<S>(&self.weights, self.panel_steps(), output, weights, shuffled);
        }
        self.in_bytes
    }
}
