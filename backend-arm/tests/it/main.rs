//! Each Arm backend that this CPU runs, against the reference.

#[cfg(neon)]
mod choices;
mod detection;

// Winograd runs everywhere, as it beats a product of words on weights beyond 8 bits.
#[cfg(neon)]
qkernels::conformance_tests!(this_cpu, backend_arm::available(), |name| match name {
    "neon" => &["byte pairs", "depthwise long words"],
    "neon-dotprod" => &[
        "bytes",
        "depthwise bytes",
        "int16 in halves",
        "signed bytes"
    ],
    _ => &[
        "byte matrices",
        "bytes",
        "depthwise bytes",
        "int16 in halves"
    ],
});
