//! Each Arm backend that this CPU runs, against the reference.

#[cfg(neon)]
mod choices;
mod detection;

use std::sync::Arc;

use qkernels::Backend;

fn named(name: &str) -> Option<Arc<dyn Backend>> {
    backend_arm::available()
        .into_iter()
        .find(|backend| backend.name() == name)
}

#[cfg(neon)]
mod conformance {
    use qkernels::conformance_tests;

    use super::named;

    /// Winograd is among them everywhere, as it beats a product of words on weights beyond 8 bits.
    fn kernels(own: &[&'static str]) -> Vec<&'static str> {
        let shared = [
            "depthwise float",
            "depthwise int16",
            "int16 planes",
            "depthwise words",
            "float",
            "int16",
            "reference",
            "winograd",
            "words",
        ];
        [own, &shared].concat()
    }

    conformance_tests!(
        neon,
        named("neon"),
        kernels(&["byte pairs", "depthwise long words"])
    );
    conformance_tests!(
        neon_dotprod,
        named("neon-dotprod"),
        kernels(&["bytes", "depthwise bytes", "signed bytes"])
    );
    conformance_tests!(
        neon_i8mm,
        named("neon-i8mm"),
        kernels(&["byte matrices", "bytes", "depthwise bytes"])
    );
}
