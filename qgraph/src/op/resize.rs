//! The settings of a resize, and the positions that it reads.

use serde::{Deserialize, Serialize};

use crate::Dim;

/// Resamples the one or two spatial axes of `x[n, c, ..]`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Resize {
    /// The result's spatial sizes.
    pub size: Vec<Dim>,
    /// For each spatial axis, the factor that coordinates use in place of `size / length`. The two
    /// differ where the source states a factor whose product with the length is not whole.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub factors: Option<Vec<f64>>,
    /// Where in the input each output lies.
    pub coordinates: Coordinates,
    /// How a value is read there.
    pub sampling: Sampling,
}

/// The position in the input of output `i`, for a factor `f`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Coordinates {
    /// `i / f`.
    Asymmetric,
    /// `(i + 0.5) / f - 0.5`.
    HalfPixel,
    /// As `HalfPixel`, but 0 for a result of length 1.
    HalfPixelOrFirst,
    /// As `HalfPixel`, centred where `f * length` is not whole.
    HalfPixelSymmetric,
    /// The first and last positions of the input and the result coincide.
    AlignCorners,
}

/// How a value is read between positions. Beyond the input's ends its edge is repeated.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Sampling {
    /// The position below.
    Floor,
    /// The position above.
    Ceil,
    /// The nearest position; a tie goes down.
    RoundDown,
    /// The nearest position; a tie goes up.
    RoundUp,
    /// `a * (1 - t) + b * t` between the two neighbours: along the last axis first.
    Linear,
}

impl Resize {
    /// For each of `outputs` positions along spatial axis `axis`, whose input has `length > 0`:
    /// the two positions read, and the weight `t` of the second. Unless sampling is linear, the
    /// two are the same and `t` is 0.
    #[doc(hidden)]
    pub fn taps(
        &self,
        axis: usize,
        length: usize,
        outputs: usize,
    ) -> impl Iterator<Item = (usize, usize, f32)> + '_ {
        let (from, to) = (length as f64, outputs as f64);
        let stated = self.factors.as_ref().map(|factors| factors[axis]);
        // One division of whole numbers, so that a position that is whole comes out whole.
        let shrink = move |x: f64| stated.map_or(x * from / to, |factor| x / factor);
        let exact_size = stated.map_or(to, |factor| factor * from);
        (0..outputs).map(move |i| {
            let (i, last) = (i as f64, (from - 1.0).max(0.0));
            let position = match self.coordinates {
                Coordinates::Asymmetric => shrink(i),
                Coordinates::HalfPixelOrFirst | Coordinates::AlignCorners if outputs == 1 => 0.0,
                Coordinates::HalfPixel | Coordinates::HalfPixelOrFirst => shrink(i + 0.5) - 0.5,
                Coordinates::HalfPixelSymmetric => {
                    from / 2.0 * (1.0 - to / exact_size) + shrink(i + 0.5) - 0.5
                }
                Coordinates::AlignCorners => i * last / (exact_size - 1.0),
            };
            let position = position.max(0.0).min(last);
            let nearest = match self.sampling {
                Sampling::Floor => position.floor(),
                Sampling::Ceil => position.ceil(),
                Sampling::RoundDown => (position - 0.5).ceil(),
                Sampling::RoundUp => (position + 0.5).floor(),
                Sampling::Linear => {
                    let below = position.floor();
                    let above = position.ceil();
                    return (below as usize, above as usize, (position - below) as f32);
                }
            };
            (nearest as usize, nearest as usize, 0.0)
        })
    }
}
