//! Resampling images.

use super::*;

family! {
    /// Resamples one or two spatial axes, to the nearest element of any type or linearly.
    Resize "resize" (resize: Resize),
}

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

impl Field for Resize {
    fn settings(&self, _: &str) -> Settings {
        settings!(self => size, sampling, coordinates, factors)
    }

    fn dims_mut(&mut self) -> Vec<&mut Dim> {
        self.size.iter_mut().collect()
    }
}

impl Operator for view::Resize<'_> {
    fn infer(&self, inputs: &[Type]) -> Result<Inferred> {
        let (
            Resize {
                size,
                factors,
                sampling,
                ..
            },
            [x],
        ) = (self.resize, exactly(inputs)?);
        types::check_filled_image(size.len(), x.shape)?;
        if let Some(factors) = factors {
            ensure!(
                factors.len() == size.len() && factors.iter().all(|&f| f.is_finite() && f > 0.0),
                "the factors {factors:?} are not valid for {} spatial axes",
                size.len()
            );
        }

        if *sampling == Sampling::Linear {
            types::alike(inputs, types::FLOATS)?;
        }
        Ok((x.dtype, [&x.shape[..2], size].concat()))
    }

    /// An axis at a time, from the last.
    fn kernel(&self, inputs: &[Layout], result: &Layout) -> Result<Kernel> {
        let (resize, from, to) = (self.resize.clone(), inputs[0].clone(), result.shape.clone());
        Ok(Box::new(move |inputs, output| {
            let (mut shape, mut bytes) = (from.shape.clone(), inputs[0].to_vec());
            for axis in (2..to.len()).rev() {
                let step = shape[axis + 1..].iter().product::<usize>() * from.dtype.size();
                let mut next = Vec::new();
                for line in bytes.chunks(shape[axis] * step) {
                    for (a, b, t) in resize.taps(axis - 2, shape[axis], to[axis]) {
                        let [a, b] = [a, b].map(|at| &line[at * step..][..step]);
                        if resize.sampling != Sampling::Linear {
                            next.extend(a);
                            continue;
                        }
                        let [a, b] = [a, b]
                            .map(|all| all.as_chunks().0.iter().map(|&x| f32::from_ne_bytes(x)));
                        next.extend(
                            a.zip(b)
                                .flat_map(|(a, b)| (a * (1.0 - t) + b * t).to_ne_bytes()),
                        );
                    }
                }
                (shape[axis], bytes) = (to[axis], next);
            }
            output.copy_from_slice(&bytes);
            Ok(())
        }))
    }

    fn axis(&self, at: &AxisOf) -> Axis {
        at.stays_if(at.axis < 2)
    }

    fn role(&self) -> Role {
        match self.resize.sampling {
            Sampling::Linear => Role::Arithmetic,
            _ => Role::Movement,
        }
    }

    fn is_homogeneous(&self) -> bool {
        true
    }

    fn examples() -> Vec<Example> {
        let resize = |size: &[usize], coordinates, sampling| {
            example(Op::Resize(Resize {
                size: Dim::shape(size),
                factors: None,
                coordinates,
                sampling,
            }))
        };
        vec![
            resize(&[7, 3], Coordinates::HalfPixel, Sampling::Linear).on(&[2, 3, 4, 5]),
            (resize(&[4], Coordinates::Asymmetric, Sampling::Floor).given(&[1, 1, 2], &[1f32, 2.]))
                .gives(&[1, 1, 4], &[1f32, 1., 2., 2.]),
        ]
    }
}
