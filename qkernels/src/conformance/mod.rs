//! The property tests that hold any backend to [`Reference`](crate::Reference), bit for bit.
//!
//! ```
//! use qkernels::conformance::{Operator, check};
//!
//! let report = check(&*qkernels::portable(), Operator::Depthwise, 20)?;
//! assert!(report.kernels.contains_key("depthwise words"));
//! # Ok::<(), qkernels::conformance::Failure>(())
//! ```
//!
//! A case is a few sizes and choices, which shrink when it fails, and a seed for its data. The only
//! tolerance is that all NaNs are equal. [`conformance_tests!`](crate::conformance_tests) declares the
//! tests of a backend.

mod dynamic;
mod elementwise;
mod epilogue;
mod float_conv;
mod guard;
#[doc(hidden)]
pub mod harness;
mod int_conv;
mod operands;
mod pool;
mod random;
mod shapes;
mod trial;
mod vector;
mod word_conv;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngAlgorithm, TestError, TestRng, TestRunner};

use crate::{Backend, Sharing};
use trial::{Case, Threads, Trial};

/// A family of cases: one method of [`Backend`], or one kind of integer convolution.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Operator {
    /// Integer convolutions with any window and groups, first layers among them.
    Convolution,
    /// Integer 3x3 convolutions of stride 1, which Winograd's algorithm may take.
    Convolution3x3,
    /// Integer depthwise convolutions.
    Depthwise,
    /// Integer linear layers and 1x1 convolutions.
    Linear,
    /// Integer layers on and just past the bounds within which products can be summed in 16 bits.
    WordBounds,
    /// Integer layers on and just past the bounds within which Winograd's algorithm is exact.
    WinogradBounds,
    /// Float convolutions of all those shapes.
    FloatConvolution,
    /// [`Backend::quantize`].
    Quantize,
    /// [`Backend::quantize_planes`].
    QuantizePlanes,
    /// [`Backend::dequantize`].
    Dequantize,
    /// [`Backend::add`].
    Add,
    /// [`Backend::lookup`].
    Lookup,
    /// [`Backend::max_pool`].
    MaxPool,
    /// [`Backend::average_pool`].
    AveragePool,
    /// [`VectorKernels::unary`](crate::VectorKernels::unary).
    Unary,
    /// [`VectorKernels::binary`](crate::VectorKernels::binary).
    Binary,
    /// [`VectorKernels::softmax`](crate::VectorKernels::softmax).
    Softmax,
    /// [`VectorKernels::layer_norm`](crate::VectorKernels::layer_norm).
    LayerNorm,
    /// [`VectorKernels::channelwise`](crate::VectorKernels::channelwise).
    Channelwise,
    /// [`Backend::range`] and [`Backend::quantize_rows`].
    QuantizeRows,
    /// [`Backend::matmul`].
    MatMul,
    /// Integer 1x1 convolutions with a scale and a zero point for each pixel, and a real result.
    ScaledPixels,
    /// [`Backend::word_conv`] with a scale for each sample.
    WordsBySample,
    /// [`Backend::word_conv`] with a scale for each pixel.
    WordsByPixel,
    /// [`Backend::word_conv`] with a scale for each channel.
    WordsByChannel,
    /// [`VectorKernels::quantize_min_max`](crate::VectorKernels::quantize_min_max).
    QuantizeMinMax,
    /// [`VectorKernels::word_scales`](crate::VectorKernels::word_scales).
    WordScales,
    /// [`VectorKernels::mean`](crate::VectorKernels::mean).
    Mean,
}

impl Operator {
    /// Every family.
    pub const ALL: &[Self] = &[
        Self::Convolution,
        Self::Convolution3x3,
        Self::Depthwise,
        Self::Linear,
        Self::WordBounds,
        Self::WinogradBounds,
        Self::FloatConvolution,
        Self::Quantize,
        Self::QuantizePlanes,
        Self::Dequantize,
        Self::Add,
        Self::Lookup,
        Self::MaxPool,
        Self::AveragePool,
        Self::Unary,
        Self::Binary,
        Self::Softmax,
        Self::LayerNorm,
        Self::Channelwise,
        Self::QuantizeRows,
        Self::MatMul,
        Self::ScaledPixels,
        Self::WordsBySample,
        Self::WordsByPixel,
        Self::WordsByChannel,
        Self::QuantizeMinMax,
        Self::WordScales,
        Self::Mean,
    ];

    fn cases(self) -> BoxedStrategy<Box<dyn Case>> {
        fn boxed(
            cases: impl Strategy<Value: Case + 'static> + 'static,
        ) -> BoxedStrategy<Box<dyn Case>> {
            cases.prop_map(|case| Box::new(case) as _).boxed()
        }
        match self {
            Self::Convolution => boxed(int_conv::cases(shapes::convolutions())),
            Self::Convolution3x3 => boxed(int_conv::cases(shapes::three_by_three())),
            Self::Depthwise => boxed(int_conv::depthwise()),
            Self::Linear => boxed(int_conv::cases(shapes::linear())),
            Self::WordBounds => boxed(int_conv::at_word_bounds()),
            Self::WinogradBounds => boxed(int_conv::at_winograd_bounds()),
            Self::FloatConvolution => boxed(float_conv::cases()),
            Self::Quantize => boxed(elementwise::quantize()),
            Self::QuantizePlanes => boxed(elementwise::quantize_planes()),
            Self::Dequantize => boxed(elementwise::dequantize()),
            Self::Add => boxed(elementwise::add()),
            Self::Lookup => boxed(elementwise::lookup()),
            Self::MaxPool => boxed(pool::max()),
            Self::AveragePool => boxed(pool::average()),
            Self::Unary => boxed(vector::unary()),
            Self::Binary => boxed(vector::binary()),
            Self::Softmax => boxed(vector::softmax()),
            Self::LayerNorm => boxed(vector::layer_norm()),
            Self::Channelwise => boxed(vector::channelwise()),
            Self::QuantizeRows => boxed(dynamic::rows()),
            Self::MatMul => boxed(dynamic::products()),
            Self::ScaledPixels => boxed(int_conv::scaled_pixels()),
            Self::WordsBySample => boxed(word_conv::cases(Sharing::Sample)),
            Self::WordsByPixel => boxed(word_conv::cases(Sharing::Pixel)),
            Self::WordsByChannel => boxed(word_conv::cases(Sharing::Channel)),
            Self::QuantizeMinMax => boxed(dynamic::min_max()),
            Self::WordScales => boxed(dynamic::peaks()),
            Self::Mean => boxed(vector::means()),
        }
    }
}

impl fmt::Display for Operator {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(match self {
            Self::Convolution => "convolution",
            Self::Convolution3x3 => "3x3 convolution",
            Self::Depthwise => "depthwise convolution",
            Self::Linear => "linear",
            Self::WordBounds => "bounds of 16-bit sums",
            Self::WinogradBounds => "bounds of Winograd",
            Self::FloatConvolution => "float convolution",
            Self::Quantize => "quantize",
            Self::QuantizePlanes => "quantize planes",
            Self::Dequantize => "dequantize",
            Self::Add => "add",
            Self::Lookup => "lookup",
            Self::MaxPool => "max pool",
            Self::AveragePool => "average pool",
            Self::Unary => "float function",
            Self::Binary => "float arithmetic",
            Self::Softmax => "softmax",
            Self::LayerNorm => "layer norm",
            Self::Channelwise => "bytes by channel",
            Self::QuantizeRows => "quantize rows",
            Self::MatMul => "matmul",
            Self::ScaledPixels => "1x1 convolution scaled by pixel",
            Self::WordsBySample => "16-bit convolution by sample",
            Self::WordsByPixel => "16-bit convolution by pixel",
            Self::WordsByChannel => "16-bit convolution by channel",
            Self::QuantizeMinMax => "quantize between extremes",
            Self::WordScales => "scales of words",
            Self::Mean => "mean",
        })
    }
}

/// What a backend passed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Report {
    /// The cases that ran.
    pub cases: u64,
    /// The convolution kernels that the backend chose, each with its number of cases.
    pub kernels: BTreeMap<&'static str, u64>,
}

impl Report {
    fn merge(&mut self, other: &Self) {
        self.cases += other.cases;
        for (kernel, cases) in &other.kernels {
            *self.kernels.entry(kernel).or_default() += cases;
        }
    }
}

/// A case, shrunk, on which a backend and the reference differ.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "backend {backend} differs from the reference in {operator}{}: {difference}\n  case: {case}",
    kernel.map(|kernel| format!(" (kernel \"{kernel}\")")).unwrap_or_default()
)]
#[non_exhaustive]
pub struct Failure {
    /// The backend's name.
    pub backend: &'static str,
    /// The family of the case.
    pub operator: Operator,
    /// The convolution kernel that the backend chose.
    pub kernel: Option<&'static str>,
    /// The first wrong output, or the panic.
    pub difference: String,
    /// The sizes and choices, the threads, and the seed of the data.
    pub case: String,
}

/// Runs `cases` cases of one family. They are the same on every call.
pub fn check(backend: &dyn Backend, operator: Operator, cases: u32) -> Result<Report, Failure> {
    search(Trial::new(backend, false), operator, cases, 0)
}

/// As [`check`], with other cases for each `seed`.
fn search(trial: Trial<'_>, operator: Operator, cases: u32, seed: u64) -> Result<Report, Failure> {
    let backend = trial.backends()[1];
    let config = Config {
        cases,
        failure_persistence: None,
        max_shrink_iters: 1000,
        ..Config::default()
    };
    let key = [seed, operator as u64, 0, 0].map(u64::to_le_bytes);
    let generator = TestRng::from_seed(RngAlgorithm::ChaCha, key.as_flattened());
    let strategy = (operator.cases(), Threads::any(), any::<u64>().no_shrink());

    let state = RefCell::new((trial, Report::default(), None));
    let outcome =
        TestRunner::new_with_rng(config, generator).run(&strategy, |(case, threads, seed)| {
            let (trial, report, failure) = &mut *state.borrow_mut();
            if let Err(difference) = trial.run(&*case, threads, seed) {
                // Shrinking ends on the last case that failed.
                *failure = Some(Failure {
                    backend: backend.name(),
                    operator,
                    kernel: trial.kernel,
                    difference,
                    case: format!("{case:?}, threads: {threads:?}, data seed: {seed}"),
                });
                return Err(TestCaseError::fail("the backend differs"));
            }
            report.cases += 1;
            if let Some(kernel) = trial.kernel {
                *report.kernels.entry(kernel).or_default() += 1;
            }
            Ok(())
        });
    let (_, report, failure) = state.into_inner();
    match (failure, outcome) {
        (Some(failure), _) => Err(failure),
        (None, Ok(())) => Ok(report),
        (None, Err(TestError::Abort(reason) | TestError::Fail(reason, _))) => {
            unreachable!("no case is rejected, and every panic is caught: {reason}")
        }
    }
}
