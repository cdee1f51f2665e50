//! What [`conformance_tests!`](crate::conformance_tests) expands to.

use std::collections::BTreeSet;
use std::io::Write;
use std::sync::{Arc, OnceLock};

use super::{Failure, Operator, Report, search};
use crate::Backend;

/// Declares a module with a test for each [`Operator`], and one that each backend ran exactly its kernels.
///
/// Each test covers all of `$backends`, those that this CPU runs, so none passes for a backend that is
/// absent. `$kernels` gives, for a backend's name, the kernels that it has beyond the portable ones.
/// `CONFORMANCE_CASES` (256 for each test) and `CONFORMANCE_SEED` (0) in the environment widen the search.
#[macro_export]
macro_rules! conformance_tests {
    ($module:ident, $backends:expr, $kernels:expr) => {
        #[cfg(test)]
        mod $module {
            #[allow(unused_imports)]
            use super::*;

            static SUITE: $crate::conformance::harness::Suite =
                $crate::conformance::harness::Suite::new(|| Vec::from_iter($backends));

            $crate::conformance_tests!(@each
                convolution Convolution, convolution_3x3 Convolution3x3, depthwise Depthwise,
                linear Linear, word_bounds WordBounds, winograd_bounds WinogradBounds,
                float_convolution FloatConvolution, quantize Quantize, quantize_planes QuantizePlanes,
                dequantize Dequantize, add Add, lookup Lookup, max_pool MaxPool, average_pool AveragePool,
                unary Unary, binary Binary, softmax Softmax, layer_norm LayerNorm, channelwise Channelwise,
                quantize_rows QuantizeRows, matmul MatMul, scaled_pixels ScaledPixels,
                words_by_sample WordsBySample, words_by_pixel WordsByPixel, words_by_channel WordsByChannel,
                quantize_min_max QuantizeMinMax, word_scales WordScales, mean Mean, attention Attention, copy Copy,
                cached_attention CachedAttention, blocks Blocks
            );

            #[test]
            fn ceiling() {
                SUITE.assert_ceiling();
            }

            #[test]
            fn ran_every_kernel() {
                SUITE.assert_kernels($kernels);
            }
        }
    };
    (@each $($test:ident $operator:ident),*) => {$(
        #[test]
        fn $test() {
            SUITE.assert_conforms($crate::conformance::Operator::$operator);
        }
    )*};
}

/// The kernels of every tiled backend.
const PORTABLE_KERNELS: [&str; 11] = [
    "blocks",
    "depthwise float",
    "depthwise int16",
    "depthwise words",
    "float",
    "int16",
    "int16 by bytes",
    "int16 planes",
    "reference",
    "winograd",
    "words",
];

/// Fails unless `backends` has each that `QLOWER_EXPECT_BACKENDS` names.
pub fn assert_expected(backends: &[Arc<dyn Backend>]) {
    let found = Vec::from_iter(backends.iter().map(|backend| backend.name()));
    let expected = std::env::var("QLOWER_EXPECT_BACKENDS").unwrap_or_default();
    for name in expected.split([',', ' ']).filter(|name| !name.is_empty()) {
        assert!(
            found.contains(&name),
            "QLOWER_EXPECT_BACKENDS names {name}, which did not run; these did: {found:?}"
        );
    }
}

/// The outcomes of some backends, which their tests share.
pub struct Suite {
    backends: fn() -> Vec<Arc<dyn Backend>>,
    outcomes: [OnceLock<Result<Vec<Report>, Failure>>; Operator::ALL.len()],
}

impl Suite {
    pub const fn new(backends: fn() -> Vec<Arc<dyn Backend>>) -> Self {
        Self {
            backends,
            outcomes: [const { OnceLock::new() }; Operator::ALL.len()],
        }
    }

    /// Gives each backend's report.
    pub fn assert_conforms(&self, operator: Operator) -> &[Report] {
        let cases = setting("CONFORMANCE_CASES", 256);
        let seed = setting("CONFORMANCE_SEED", 0);
        let run = |backend: &Arc<_>| search(&**backend, operator, cases, seed);
        self.outcomes[operator as usize]
            .get_or_init(|| self.backends().iter().map(run).collect())
            .as_ref()
            .unwrap_or_else(|failure| panic!("{failure}"))
    }

    pub fn assert_ceiling(&self) {
        for backend in self.backends() {
            let ceiling = backend.measure_ceiling();
            assert!(ceiling.is_finite() && ceiling > 0.0, "{}", backend.name());
        }
    }

    pub fn assert_kernels(&self, own: fn(&str) -> &'static [&'static str]) {
        for (index, backend) in self.backends().iter().enumerate() {
            let reports = Operator::ALL
                .iter()
                .map(|&it| &self.assert_conforms(it)[index]);
            let ran = BTreeSet::from_iter(reports.flat_map(|report| report.kernels.keys()));
            let name = backend.name();
            // Unlike `eprintln!`, this shows when the test passes.
            _ = std::io::stderr()
                .write_all(format!("conformance of {name}: ran {ran:?}\n").as_bytes());
            let expected = own(name).iter().chain(&PORTABLE_KERNELS);
            assert_eq!(ran, expected.collect(), "{name}");
        }
    }

    fn backends(&self) -> Vec<Arc<dyn Backend>> {
        let backends = (self.backends)();
        assert!(
            !backends.is_empty(),
            "this CPU runs none of these backends, so nothing was tested"
        );
        backends
    }
}

fn setting<T: std::str::FromStr>(name: &str, default: T) -> T {
    std::env::var(name).map_or(default, |text| {
        text.parse()
            .unwrap_or_else(|_| panic!("{name} must be a whole number, not {text:?}"))
    })
}
