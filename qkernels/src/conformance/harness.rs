//! What [`conformance_tests!`](crate::conformance_tests) expands to.

use std::io::Write;
use std::sync::{Arc, OnceLock};

use super::trial::Trial;
use super::{Failure, Operator, Report, guard, search};
use crate::Backend;

/// Declares a module with a test for each [`Operator`](crate::conformance::Operator), one that the
/// backend ran exactly the listed kernels, and one with all inputs and outputs against guard pages.
///
/// ```
/// qkernels::conformance_tests!(reference, Some(std::sync::Arc::new(qkernels::Reference)), ["reference"]);
/// ```
///
/// The backend is an `Option`; where the CPU cannot run it, the tests say so on standard error.
/// `CONFORMANCE_CASES` (256 for each test) and `CONFORMANCE_SEED` (0) in the environment widen the search.
#[macro_export]
macro_rules! conformance_tests {
    ($module:ident, $backend:expr, $kernels:expr) => {
        #[cfg(test)]
        mod $module {
            #[allow(unused_imports)]
            use super::*;

            static SUITE: $crate::conformance::harness::Suite =
                $crate::conformance::harness::Suite::new(stringify!($module), || $backend);

            $crate::conformance_tests!(@each
                convolution Convolution, convolution_3x3 Convolution3x3, depthwise Depthwise,
                linear Linear, word_bounds WordBounds, winograd_bounds WinogradBounds,
                float_convolution FloatConvolution, quantize Quantize, quantize_planes QuantizePlanes,
                dequantize Dequantize, add Add, lookup Lookup, max_pool MaxPool, average_pool AveragePool,
                unary Unary, binary Binary, softmax Softmax, layer_norm LayerNorm, channelwise Channelwise,
                quantize_rows QuantizeRows, matmul MatMul, scaled_pixels ScaledPixels,
                words_by_sample WordsBySample, words_by_pixel WordsByPixel, words_by_channel WordsByChannel,
                quantize_min_max QuantizeMinMax, word_scales WordScales, mean Mean
            );

            #[test]
            fn ceiling() {
                SUITE.assert_ceiling();
            }

            #[test]
            fn guard_pages() {
                SUITE.assert_stays_in_bounds();
            }

            #[test]
            fn ran_every_kernel() {
                SUITE.assert_kernels(&$kernels);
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

/// The outcomes of one backend, which its tests share.
pub struct Suite {
    name: &'static str,
    backend: fn() -> Option<Arc<dyn Backend>>,
    outcomes: [OnceLock<Result<Report, Failure>>; Operator::ALL.len()],
}

impl Suite {
    pub const fn new(name: &'static str, backend: fn() -> Option<Arc<dyn Backend>>) -> Self {
        Self {
            name,
            backend,
            outcomes: [const { OnceLock::new() }; Operator::ALL.len()],
        }
    }

    pub fn assert_conforms(&self, operator: Operator) {
        if let Some(backend) = (self.backend)() {
            self.report(&*backend, operator);
        }
    }

    pub fn assert_ceiling(&self) {
        if let Some(backend) = (self.backend)() {
            let ceiling = backend.measure_ceiling();
            assert!(ceiling.is_finite() && ceiling > 0.0, "{ceiling}");
        }
    }

    /// A read or a write past a slice ends the process with a signal.
    pub fn assert_stays_in_bounds(&self) {
        let Some(backend) = (self.backend)() else {
            return;
        };
        if !guard::AVAILABLE {
            return self.announce("guard pages NOT RUN, as they need a Unix system");
        }
        let (cases, seed) = (
            setting("CONFORMANCE_CASES", 256) / 4,
            !setting("CONFORMANCE_SEED", 0u64),
        );
        for &operator in Operator::ALL {
            if let Err(failure) = search(Trial::new(&*backend, true), operator, cases, seed) {
                panic!("{failure}");
            }
        }
    }

    pub fn assert_kernels(&self, expected: &[&str]) {
        let Some(backend) = (self.backend)() else {
            return self.announce("NOT RUN, as this CPU lacks its instructions");
        };
        let mut all = Report::default();
        for &operator in Operator::ALL {
            all.merge(self.report(&*backend, operator));
        }
        self.announce(&format!("ran {} cases, {:?}", all.cases, all.kernels));
        let mut expected = expected.to_vec();
        expected.sort_unstable();
        assert_eq!(Vec::from_iter(all.kernels.into_keys()), expected);
    }

    fn report(&self, backend: &dyn Backend, operator: Operator) -> &Report {
        let outcome = self.outcomes[operator as usize].get_or_init(|| {
            let cases = setting("CONFORMANCE_CASES", 256);
            search(
                Trial::new(backend, false),
                operator,
                cases,
                setting("CONFORMANCE_SEED", 0),
            )
        });
        outcome
            .as_ref()
            .unwrap_or_else(|failure| panic!("{failure}"))
    }

    /// Unlike `eprintln!`, this shows when the test passes.
    fn announce(&self, what: &str) {
        let line = format!("conformance of {}: {what}\n", self.name);
        _ = std::io::stderr().write_all(line.as_bytes());
    }
}

fn setting<T: std::str::FromStr>(name: &str, default: T) -> T {
    std::env::var(name).map_or(default, |text| {
        text.parse()
            .unwrap_or_else(|_| panic!("{name} must be a whole number, not {text:?}"))
    })
}
