//! The portable backend against the reference, and the reference against recorded and worked values.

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
