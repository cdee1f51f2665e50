//! Fourier transforms and their windows.

pub(crate) mod aten {
    use crate::compose::fourier::Complex;
    use crate::pt2::translation::complex::{gives, lift, operand};
    use crate::pt2::translation::*;

    pub const TABLE: Table = &[
        ("range cos", "hann_window hann_window.periodic", |call| {
            window(call, &[0.5, -0.5])
        }),
        (
            "range cos",
            "blackman_window blackman_window.periodic",
            |call| window(call, &[0.42, -0.5, 0.08]),
        ),
        (
            "range cos",
            "hamming_window hamming_window.periodic hamming_window.periodic_alpha hamming_window.periodic_alpha_beta",
            |call| {
                window(
                    call,
                    &[
                        call.float("alpha")?.unwrap_or(0.54),
                        -call.float("beta")?.unwrap_or(0.46),
                    ],
                )
            },
        ),
        (
            "matmul",
            "fft_fft fft_ifft fft_rfft fft_irfft fft_fft2 fft_ifft2 fft_rfft2 fft_irfft2 fft_fftn fft_ifftn fft_rfftn fft_irfftn _fft_r2c _fft_c2r _fft_c2c",
            transform,
        ),
        ("gather matmul", "stft stft.center", stft),
        ("matmul scatter", "istft", istft),
    ];

    fn window(call: &mut Call<'_, '_>, terms: &[f64]) -> Result<Made> {
        let (count, is_periodic) = (
            call.size("window_length").required()?,
            call.flag("periodic")?.unwrap_or(true),
        );
        call.creates(&|[x]| {
            Ok(x.cosine_window(&count, is_periodic, terms)
                .unless(x.like(&count).eq(1), 1))
        })
    }

    fn transform(call: &mut Call<'_, '_>) -> Result<Made> {
        let (x, name) = (operand(call, "self")?, call.name());
        let (shape, is_inverse) = (
            call.shape(x.0),
            name.starts_with("fft_i") || name == "_fft_c2r" || call.flag("forward")? == Some(false),
        );
        let (from_signal, to_signal) = (
            name.starts_with("fft_r") || call.is("onesided")?,
            name.starts_with("fft_ir") || name == "_fft_c2r",
        );
        let mut lengths = call.sizes("s")?.or(call.sizes("n")?).unwrap_or_default();
        let count = match name.chars().last() {
            Some('2') => 2,
            Some('n') if lengths.is_empty() => shape.len(),
            _ => lengths.len().max(1),
        };
        let axes = call
            .axes("dim", shape.len())?
            .unwrap_or_else(|| (shape.len().saturating_sub(count)..shape.len()).collect());
        lengths.resize(axes.len(), Dim::number(-1));
        for (at, (length, &axis)) in lengths
            .iter_mut()
            .zip(&axes)
            .enumerate()
            .filter(|(_, (length, _))| length.as_number() == Some(-1))
        {
            *length = views::length(&shape, axis)?;
            if to_signal && at + 1 == axes.len() {
                *length = call
                    .size("last_dim_size")?
                    .unwrap_or(length.plus(-1)?.mul(&2.into())?);
            }
        }
        // The power of the number of elements by which the sums are divided.
        let power = match (call.float("normalization")?, call.text("norm")) {
            (Some(code), _) => code / 2.0,
            (_, Some("ortho")) => 0.5,
            (_, norm) => f64::from((norm == Some("forward")) != is_inverse),
        };
        gives(call, x.0, &|t| {
            let (mut y, mut steps) = (
                lift(t, x),
                Vec::from_iter(axes.iter().zip(&lengths).enumerate()),
            );
            if !to_signal {
                steps.reverse();
            }
            for (at, (&axis, length)) in steps {
                y = match at + 1 == axes.len() {
                    true if to_signal => Complex::of(y.to_signal(axis, length)?),
                    true if from_signal => {
                        y.transform(axis, [length, &length.floor_div(2)?.plus(1)?], false)?
                    }
                    _ => y.transform(axis, [length; 2], is_inverse)?,
                };
            }
            y.map(&|y| Ok(y / y.like(&Dim::product(&lengths)?).pow(power)))
        })
    }

    /// A frame's size, the step between frames, and the window in the middle of one.
    fn frames(call: &mut Call<'_, '_>, seed: ValueId) -> Result<([Dim; 2], ValueId)> {
        let (size, window) = (
            call.size("n_fft").required()?,
            call.optional_tensor("window")?,
        );
        let (step, width) = (
            call.size("hop_length")?.unwrap_or(size.floor_div(4)?),
            call.size("win_length")?.unwrap_or(size.clone()),
        );
        let before = size.sub(&width)?.floor_div(2)?;
        let margins = [[before.clone(), size.sub(&width)?.sub(&before)?]];
        if call.is("align_to_window")? {
            return refuse("with `align_to_window`");
        }
        let window = call.term([seed], &|[x]| {
            Ok(x.maybe(window)
                .unwrap_or(x.like(1))
                .expand(dims![width])
                .pad(0, &margins, PadMode::Constant(0.0)))
        })?;
        Ok(([size, step], window))
    }

    fn stft(call: &mut Call<'_, '_>) -> Result<Made> {
        let x = operand(call, "self")?;
        let (([size, step], window), is_normalized) = (frames(call, x.0)?, call.is("normalized")?);
        let (is_one_sided, gives_pairs) = (
            call.flag("onesided")?.unwrap_or(x.1.is_none()),
            !call.scope.meta(call.place.name)?.dtype.is_complex(),
        );
        let is_centred = call
            .flag("center")?
            .unwrap_or(call.node.operator().ends_with("center"));
        let (margin, mode) = (
            if is_centred {
                size.floor_div(2)?
            } else {
                0.into()
            },
            joins::pad_mode(call.text("pad_mode").unwrap_or("reflect"))?,
        );
        gives(call, x.0, &|t| {
            let padded = lift(t, x)
                .map(&|x| Ok(x.pad(x.last(), &[[margin.clone(), margin.clone()]], mode)))?;
            let spectra = padded.spectrogram([&size, &step], Some(t.of(window)), is_one_sided)?;
            let spectra = spectra.map(&|y| {
                Ok(if is_normalized {
                    y / y.like(&size).sqrt()
                } else {
                    y
                }
                .transposed())
            })?;
            Ok(if gives_pairs {
                Complex::of(spectra.stacked()?)
            } else {
                spectra
            })
        })
    }

    fn istft(call: &mut Call<'_, '_>) -> Result<Made> {
        let x = operand(call, "self")?;
        let (([size, step], window), length) = (frames(call, x.0)?, call.size("length")?);
        let (power, is_centred) = (
            if call.is("normalized")? { 0.5 } else { 1.0 },
            call.flag("center")?.unwrap_or(true),
        );
        if call.is("return_complex")? {
            return refuse("with a complex result");
        }
        call.gives([x.0, window], &|[t, window]| {
            let last = t.last();
            let frames = lift(t, x)
                .map(&|x| Ok(x.transposed()))?
                .to_signal(last, &size)?
                / t.like(&size).pow(power)
                * window;
            let total = t.len(last)?.plus(-1)?.mul(&step)?.add(&size)?;
            let (positions, axis) = (
                t.frame_positions(&total, &size, &step)?,
                last.saturating_sub(1),
            );
            let sums = t
                .like(0)
                .expand([&t.shape()?[..axis], std::slice::from_ref(&total)].concat())
                .put(axis, positions, frames, Some(Binary::Add))?;
            let weights = t.like(0).expand(dims![total]).put(
                0,
                positions,
                window * window,
                Some(Binary::Add),
            )?;
            let margin = if is_centred {
                size.floor_div(2)?.negated()?
            } else {
                0.into()
            };
            let behind = length.as_ref().map_or(Ok(margin.clone()), |length| {
                length.sub(&total)?.sub(&margin)
            })?;
            Ok((sums / weights).pad(axis, &[[margin, behind]], PadMode::Constant(0.0)))
        })
    }
}

#[cfg(feature = "onnx")]
pub(crate) mod onnx {
    use crate::compose::fourier::Complex;
    use crate::onnx::translation::*;

    pub const TABLE: Table = &[
        ("HannWindow", "range cos", |c| window(c, &[0.5, -0.5])),
        ("HammingWindow", "range cos", |c| {
            let [alpha, beta] = if c.opset < 29 {
                [25.0 / 46.0, 21.0 / 46.0]
            } else {
                [0.54, 0.46]
            };
            let terms = [c.float("alpha", alpha)?, -c.float("beta", beta)?];
            window(c, &terms.map(f64::from))
        }),
        ("BlackmanWindow", "range cos", |c| {
            window(c, &[0.42, -0.5, 0.08])
        }),
        ("DFT", "matmul", transform),
        ("STFT", "gather matmul", |c| {
            let (step, window, is_one_sided) =
                (c.size(1, "step")?, c.optional(2), c.flag("onesided", true)?);
            let size = c
                .optional(3)
                .map(|_| c.size(3, "frame length"))
                .transpose()?;
            c.formula(&|[x]| {
                let size = size.clone().map_or_else(
                    || {
                        x.maybe(window)
                            .unwrap_or(x)
                            .len(usize::from(window.is_none()))
                    },
                    Ok,
                )?;
                let signal = if x.rank() == 2 {
                    Complex::of(x)
                } else {
                    complex(x)?
                };
                signal
                    .spectrogram([&size, &step], x.maybe(window), is_one_sided)?
                    .stacked()
            })
        }),
        ("MelWeightMatrix", "range", mel),
    ];

    fn float_result(call: &mut Call<'_, '_>) -> Result<DType> {
        Ok(element(call.int("output_datatype", 1)?)?.dtype())
    }

    fn window(call: &mut Call<'_, '_>, terms: &[f64]) -> Made {
        let (count, is_periodic, dtype) = (
            call.size(0, "size")?,
            call.flag("periodic", true)?,
            float_result(call)?,
        );
        call.gives([call.input(0)?], &|[x]| {
            Ok(x.cosine_window(&count, is_periodic, terms).cast(dtype))
        })
    }

    /// From a last axis of 1 or 2.
    fn complex(x: Term) -> Result<Complex> {
        let last = x.last();
        Ok(Complex {
            real: x.at(last, 0)?,
            imaginary: (x.len(last)?.size() != Some(1))
                .then(|| x.at(last, 1))
                .transpose()?,
        })
    }

    fn transform(call: &mut Call<'_, '_>) -> Made {
        let (x, is_inverse, is_one_sided) = (
            call.input(0)?,
            call.flag("inverse", false)?,
            call.flag("onesided", false)?,
        );
        let given = call
            .optional(2)
            .map(|id| call.numbers(id, "axis"))
            .transpose()?
            .and_then(|axes| axes.first().copied());
        let axis = resolve_axis(
            given.unwrap_or(call.int("axis", if call.opset < 20 { 1 } else { -2 })?),
            call.rank(x),
        )?;
        let length = call
            .optional(1)
            .map(|_| call.size(1, "length"))
            .transpose()?;
        call.formula(&|[x]| {
            let own = x.len(axis)?;
            let length = length.clone().unwrap_or(if is_inverse && is_one_sided {
                own.plus(-1)?.mul(&2.into())?
            } else {
                own
            });
            let y = match (is_inverse, is_one_sided) {
                (true, true) => complex(x)?.to_signal(axis, &length)?.between(0, 1)?,
                (false, true) => complex(x)?
                    .transform(axis, [&length, &length.floor_div(2)?.plus(1)?], false)?
                    .stacked()?,
                _ => complex(x)?
                    .transform(axis, [&length; 2], is_inverse)?
                    .stacked()?,
            };
            Ok(if is_inverse { y / &length } else { y })
        })
    }

    /// Triangles between bins that lie evenly on the mel scale.
    fn mel(call: &mut Call<'_, '_>) -> Made {
        let (bands, length, dtype) = (
            call.size(0, "number of bands")?,
            call.size(1, "length")?,
            float_result(call)?,
        );
        call.gives(
            [call.input(2)?, call.input(3)?, call.input(4)?],
            &|[rate, low, high]| {
                let [low, high] = [low, high].map(|hertz| (hertz / 700.0).map(Unary::Log1p));
                let (steps, points) = (low.range(bands.plus(2)?).float(), bands.plus(2)?);
                let hertz = (steps * (high - low) / &points + low).map(Unary::Expm1) * 700.0;
                let corners = (hertz * &length.plus(1)? / rate.float()).floor();
                let [start, peak, end] = [0, 1, 2].map(|first| {
                    bands
                        .plus(first)
                        .map(|end| corners.slice(0, Dim::number(first), end))
                });
                let (start, peak, end, bins) = (
                    start?,
                    peak?,
                    end?,
                    low.range(length.floor_div(2)?.plus(1)?)
                        .float()
                        .between(0, 1)?,
                );
                let slopes = ((bins - start) / (peak - start).max(1))
                    .only(bins.lt(peak), (end - bins) / (end - peak).max(1));
                Ok(slopes.max(0).unless(bins.eq(peak), 1).cast(dtype))
            },
        )
    }
}
