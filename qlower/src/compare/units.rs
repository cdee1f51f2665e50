//! From the float model's units to those of a layer whose channels were rescaled.

use qgraph::Tensor;

use super::codes::{by_channel, channel_runs, floats};

#[derive(Clone, Copy)]
pub(super) enum Rescaling {
    Gain,
    GainAndShift,
}

/// For each channel, the straight line that best gives the layer's values from the float model's.
pub(super) struct Units {
    axis: usize,
    rescaling: Rescaling,
    channels: Vec<Line>,
}

/// Running means and centred sums of a least-squares fit of `y` to `x`.
#[derive(Clone, Default)]
struct Line {
    count: f64,
    mean_x: f64,
    mean_y: f64,
    xx: f64,
    xy: f64,
}

impl Units {
    pub fn new(shape: &[usize], axis: usize, rescaling: Rescaling) -> Self {
        let channels = vec![Line::default(); channel_runs(shape, Some(axis)).1];
        Self {
            axis,
            rescaling,
            channels,
        }
    }

    pub fn learn(&mut self, float: &Tensor, rescaled: &Tensor) {
        let (run, channels) = channel_runs(float.shape(), Some(self.axis));
        let (xs, ys) = (floats(float), floats(rescaled));
        for ((xs, ys), channel) in xs
            .chunks(run)
            .zip(ys.chunks(run))
            .zip((0..channels).cycle())
        {
            self.channels[channel].add(xs, ys);
        }
    }

    pub fn convert(&self, float: &Tensor) -> Tensor {
        by_channel(float, Some(self.axis), |channel| {
            let (gain, shift) = self.channels[channel].solve(self.rescaling);
            move |x| (gain * f64::from(x) + shift) as f32
        })
    }
}

impl Line {
    /// The gain and the shift.
    fn solve(&self, rescaling: Rescaling) -> (f64, f64) {
        let slope = |xy: f64, xx: f64| if xx > 0.0 { xy / xx } else { 1.0 };
        match rescaling {
            Rescaling::Gain => {
                let sum_x = self.count * self.mean_x;
                (
                    slope(self.xy + sum_x * self.mean_y, self.xx + sum_x * self.mean_x),
                    0.0,
                )
            }
            Rescaling::GainAndShift => {
                let gain = slope(self.xy, self.xx);
                (gain, self.mean_y - gain * self.mean_x)
            }
        }
    }

    /// Sums around the means so far, or at first around one pair, so that no digits cancel.
    fn add(&mut self, xs: &[f32], ys: &[f32]) {
        let pairs = xs
            .iter()
            .zip(ys)
            .filter(|(x, y)| x.is_finite() && y.is_finite());
        let pairs = pairs.map(|(&x, &y)| (f64::from(x), f64::from(y)));
        let Some(first) = pairs.clone().next() else {
            return;
        };
        if self.count == 0.0 {
            (self.mean_x, self.mean_y) = first;
        }
        let [count, x, y, xx, xy] =
            pairs.fold([self.count, 0.0, 0.0, self.xx, self.xy], |sums, (x, y)| {
                let (x, y) = (x - self.mean_x, y - self.mean_y);
                [
                    sums[0] + 1.0,
                    sums[1] + x,
                    sums[2] + y,
                    sums[3] + x * x,
                    sums[4] + x * y,
                ]
            });
        let (move_x, move_y) = (x / count, y / count);
        *self = Self {
            count,
            mean_x: self.mean_x + move_x,
            mean_y: self.mean_y + move_y,
            xx: xx - x * move_x,
            xy: xy - x * move_y,
        };
    }
}
