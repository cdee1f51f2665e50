//! The portable backend against the reference, and the reference against recorded and worked values.

mod mutants;
mod pytorch;
mod worked;

qkernels::conformance_tests!(
    portable,
    Some(qkernels::portable()),
    [
        "depthwise words",
        "float",
        "depthwise float",
        "reference",
        "winograd",
        "words"
    ]
);
