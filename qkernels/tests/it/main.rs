//! The portable backend against the reference, and the reference against recorded and worked values.

mod mutants;
mod pytorch;
mod worked;
mod worked_words;

qkernels::conformance_tests!(
    portable,
    Some(qkernels::portable()),
    [
        "depthwise int16",
        "int16 planes",
        "depthwise words",
        "float",
        "int16",
        "depthwise float",
        "reference",
        "winograd",
        "words"
    ]
);
