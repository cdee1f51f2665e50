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
        "depthwise int16",
        "int16 planes",
        "depthwise words",
        "float",
        "int16",
        "depthwise float",
        "reference",
        "split inputs",
        "split signed inputs",
        "split weights",
        "winograd",
        "words",
        "crossed words"
    ]
);

const VNNI_KERNELS: [&str; 12] = [
    "bytes",
    "depthwise bytes",
    "depthwise float",
    "depthwise int16",
    "int16 planes",
    "depthwise words",
    "float",
    "int16",
    "reference",
    "sliding bytes",
    "winograd",
    "words",
];

conformance_tests!(avx_vnni, named("avx-vnni"), VNNI_KERNELS);
conformance_tests!(avx512_vnni, named("avx512-vnni"), VNNI_KERNELS);

#[cfg(target_arch = "x86_64")]
#[test]
fn the_backends_are_those_of_this_cpu_fastest_first() {
    let expected = [
        ("avx512-vnni", is_x86_feature_detected!("avx512vnni")),
        ("avx-vnni", is_x86_feature_detected!("avxvnni")),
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
