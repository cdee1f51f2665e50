//! Each backend that this CPU runs, against the reference.

#![cfg(target_arch = "x86_64")]

qkernels::conformance_tests!(this_cpu, backend_x86::available(), |name| match name {
    "avx2" => &[
        "crossed words",
        "int16 crossed",
        "split inputs",
        "split signed inputs",
        "split weights"
    ],
    "avx512" => &["split inputs", "split signed inputs", "split weights"],
    "avx512-vnni" if std::arch::x86_64::__cpuid(0).ebx.to_le_bytes() == *b"Auth" => &[
        "bytes",
        "depthwise bytes",
        "int16 crossed",
        "int16 in halves",
        "sliding bytes"
    ],
    _ => &[
        "bytes",
        "depthwise bytes",
        "int16 in halves",
        "sliding bytes"
    ],
});

#[test]
fn the_expected_backends_run() {
    qkernels::conformance::harness::assert_expected(&backend_x86::available());
}

#[test]
fn the_backends_are_those_of_this_cpu_fastest_first() {
    let expected = [
        ("avx512-vnni", is_x86_feature_detected!("avx512vnni")),
        ("avx-vnni", is_x86_feature_detected!("avxvnni")),
        ("avx512", is_x86_feature_detected!("avx512bw")),
        ("avx2", is_x86_feature_detected!("avx2")),
    ];
    let expected = expected
        .into_iter()
        .filter_map(|(name, present)| present.then_some(name));
    let found = backend_x86::available()
        .into_iter()
        .map(|backend| backend.name());
    assert_eq!(Vec::from_iter(found), Vec::from_iter(expected));
}
