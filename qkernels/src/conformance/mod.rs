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

mod attention;
mod blocks;
mod dynamic;
mod elementwise;
mod epilogue;
mod float_conv;
#[cfg_attr(target_family = "wasm", path = "canary.rs")]
mod guard;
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

use proptest::prelude::*;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};

use crate::{Backend, Sharing};
use trial::{Cases, Threads, Trial};

macro_rules! families {
    ($($(#[$doc:meta])* $name:ident => $cases:expr,)*) => {
        /// A family of cases: one method of [`Backend`], or one kind of integer convolution.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Operator {
            $($(#[$doc])* $name,)*
        }

        impl Operator {
            /// Every family.
            pub const ALL: &[Self] = &[$(Self::$name),*];

            fn cases(self) -> Cases {
                match self {
                    $(Self::$name => $cases,)*
                }
            }
        }
    };
}

families! {
    /// Integer convolutions with any window and groups, first layers among them.
    Convolution => int_conv::on(shapes::convolutions()),
    /// Integer 3x3 convolutions of stride 1, which Winograd's algorithm may take.
    Convolution3x3 => int_conv::on(shapes::three_by_three()),
    /// Integer depthwise convolutions.
    Depthwise => int_conv::depthwise(),
    /// Integer linear layers and 1x1 convolutions.
    Linear => int_conv::on(shapes::linear()),
    /// Integer layers on and just past the bounds within which products can be summed in 16 bits.
    WordBounds => int_conv::at_word_bounds(),
    /// Integer layers on and just past the bounds within which Winograd's algorithm is exact.
    WinogradBounds => int_conv::at_winograd_bounds(),
    /// Float convolutions of all those shapes.
    FloatConvolution => float_conv::any(),
    Quantize => elementwise::quantize(),
    QuantizePlanes => elementwise::quantize_planes(),
    Dequantize => elementwise::dequantize(),
    Add => elementwise::add(),
    Lookup => elementwise::lookup(),
    MaxPool => pool::max(),
    AveragePool => pool::average(),
    Unary => vector::unary(),
    Binary => vector::binary(),
    Softmax => vector::softmax(),
    LayerNorm => vector::layer_norm(),
    Channelwise => vector::channelwise(),
    /// [`Backend::range`] and [`Backend::quantize_rows`].
    QuantizeRows => dynamic::rows(),
    MatMul => dynamic::products(),
    Attention => attention::any(),
    /// [`Backend::write_cache`] and [`Backend::attention_over_caches`].
    CachedAttention => attention::cached(),
    /// [`VectorKernels::copy`](crate::VectorKernels::copy).
    Copy => vector::copies(),
    /// Integer 1x1 convolutions with a scale and a zero point for each pixel, and a real result.
    ScaledPixels => int_conv::scaled_pixels(),
    /// [`Backend::word_conv`] with a scale for each sample.
    WordsBySample => word_conv::sharing(Sharing::Sample),
    /// [`Backend::word_conv`] with a scale for each pixel.
    WordsByPixel => word_conv::sharing(Sharing::Pixel),
    /// [`Backend::word_conv`] with a scale for each channel.
    WordsByChannel => word_conv::sharing(Sharing::Channel),
    QuantizeMinMax => dynamic::min_max(),
    WordScales => dynamic::peaks(),
    Mean => vector::means(),
    /// [`Backend::blocks`].
    Blocks => blocks::products(),
}

/// What a backend passed.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Report {
    /// The convolution kernels that the backend chose, each with its number of cases.
    pub kernels: BTreeMap<&'static str, u64>,
}

/// A case, shrunk, on which a backend and the reference differ.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "backend {backend} differs from the reference in {operator:?}{}: {difference}\n  case: {case}",
    kernel.map(|kernel| format!(" (kernel \"{kernel}\")")).unwrap_or_default()
)]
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
    search(backend, operator, cases, 0)
}

/// As [`check`], with other cases for each `seed`.
fn search(
    backend: &dyn Backend,
    operator: Operator,
    cases: u32,
    seed: u64,
) -> Result<Report, Failure> {
    let config = Config {
        cases,
        failure_persistence: None,
        max_shrink_iters: 1000,
        ..Config::default()
    };
    let key = [seed, operator as u64, 0, 0].map(u64::to_le_bytes);
    let generator = TestRng::from_seed(RngAlgorithm::ChaCha, key.as_flattened());
    let strategy = (operator.cases(), Threads::any(), any::<u64>().no_shrink());

    let state = RefCell::new((Report::default(), None));
    let outcome =
        TestRunner::new_with_rng(config, generator).run(&strategy, |(case, threads, seed)| {
            let (report, failure) = &mut *state.borrow_mut();
            let mut trial = Trial::new(backend, threads, seed);
            if let Err(difference) = trial.run(&case) {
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
            if let Some(kernel) = trial.kernel {
                *report.kernels.entry(kernel).or_default() += 1;
            }
            Ok(())
        });
    let (report, failure) = state.into_inner();
    failure.map_or(Ok(()), Err)?;
    outcome.expect("no case is rejected, and every panic is caught");
    Ok(report)
}
