//! Each backend that this CPU runs, against the reference.

use std::sync::Arc;

use qkernels::{Backend, conformance_tests};

fn named(name: &str) -> Option<Arc<dyn Backend>> {
    backend_x86::available()
        .into_iter()
        .find(|backend| backend.name() == name)
}

conformance_tests!(
    avx2,
    named("avx2"),
    [
        "depthwise words",
        "float",
        "depthwise float",
        "reference",
        "split inputs",
        "split signed inputs",
        "split weights",
        "winograd",
        "words"
    ]
);
