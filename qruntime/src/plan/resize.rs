//! Resampling channels-last images.

use qgraph::{Resize, Sampling};
use qkernels::Image;

use super::builder::{Builder, View};
use super::{floats, in_parts};
use crate::layout::image;
use crate::program::Layer;
use crate::{Error, Result};

/// The two positions that an output reads, and the weight of the second.
type Tap = (usize, usize, f32);

struct Resampler {
    from: Image,
    /// Empty for an image of one spatial axis.
    rows: Vec<Tap>,
    columns: Vec<Tap>,
}

impl Resampler {
    /// The input rows, counted through the batch, behind an output row.
    fn sources(&self, row: usize) -> Tap {
        if self.rows.is_empty() {
            return (row, row, 0.0);
        }
        let (above, below, weight) = self.rows[row % self.rows.len()];
        let top = row / self.rows.len() * self.from.height;
        (top + above, top + below, weight)
    }

    /// `pixel` is the length of one in bytes.
    fn nearest(&self, pixel: usize, input: &[u8], first_row: usize, output: &mut [u8]) {
        for (row, results) in (first_row..).zip(output.chunks_mut(self.columns.len() * pixel)) {
            let line = &input[self.sources(row).0 * self.from.width * pixel..];
            for (y, &(column, ..)) in results.chunks_exact_mut(pixel).zip(&self.columns) {
                y.copy_from_slice(&line[column * pixel..][..pixel]);
            }
        }
    }

    fn linear(&self, input: &[f32], first_row: usize, output: &mut [f32]) {
        let (channels, width) = (self.from.channels, self.from.width);
        let mix = |a: f32, b: f32, weight: f32| a * (1.0 - weight) + b * weight;
        for (row, results) in (first_row..).zip(output.chunks_mut(self.columns.len() * channels)) {
            let (above, below, down) = self.sources(row);
            for (y, &(left, right, across)) in results.chunks_exact_mut(channels).zip(&self.columns)
            {
                let line = |row: usize| {
                    let [a, b] =
                        [left, right].map(|x| &input[(row * width + x) * channels..][..channels]);
                    a.iter().zip(b).map(move |(&a, &b)| mix(a, b, across))
                };
                if self.rows.is_empty() {
                    y.iter_mut()
                        .zip(line(above))
                        .for_each(|(y, value)| *y = value);
                } else {
                    for ((y, a), b) in y.iter_mut().zip(line(above)).zip(line(below)) {
                        *y = mix(a, b, down);
                    }
                }
            }
        }
    }
}

impl Builder<'_> {
    pub(super) fn resize(&mut self, layer: &Layer, resize: &Resize) -> Result<View> {
        let [input, result] = self.images(layer)?;
        let taps = |axis: usize| -> Result<Vec<Tap>> {
            let (len, outputs) = (input.shape()[2 + axis], result.shape()[2 + axis]);
            let needed = outputs.saturating_mul(size_of::<Tap>());
            self.target.check_memory(needed)?;
            let mut taps = Vec::new();
            (taps.try_reserve_exact(outputs)).map_err(|_| Error::OutOfMemory { bytes: needed })?;
            taps.extend(resize.taps(axis, len, outputs));
            Ok(taps)
        };
        let (rows, columns) = match input.layout.rank() {
            4 => (taps(0)?, taps(1)?),
            _ => (Vec::new(), taps(0)?),
        };
        let from = image(input.shape());
        let (row_len, size) = (columns.len() * from.channels, input.dtype.size());
        let resampler = Resampler {
            from,
            rows,
            columns,
        };
        if resize.sampling == Sampling::Linear {
            self.step("interpolate", [&input], &result, move |[x], y, workers| {
                in_parts(workers, y, row_len, 4, |row, part| {
                    resampler.linear(floats(x), row, part)
                });
            });
        } else {
            self.step("nearest", [&input], &result, move |[x], y, workers| {
                in_parts(workers, y, row_len * size, 1, |row, part| {
                    resampler.nearest(from.channels * size, x, row, part);
                });
            });
        }
        Ok(result)
    }
}
