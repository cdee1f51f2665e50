//! Which backends there are.

#[cfg(target_arch = "aarch64")]
#[test]
fn the_expected_backends_run() {
    qkernels::conformance::harness::assert_expected(&backend_arm::available());
}

#[test]
fn the_backends_are_those_of_this_cpu_fastest_first() {
    #[cfg(neon)]
    let on_this_cpu = [
        ("neon-i8mm", std::arch::is_aarch64_feature_detected!("i8mm")),
        (
            "neon-dotprod",
            std::arch::is_aarch64_feature_detected!("dotprod"),
        ),
        ("neon", true),
    ];
    #[cfg(not(neon))]
    let on_this_cpu: [(&str, bool); 0] = [];
    let usable =
        |(name, present)| (present && !backend_arm::not_built().contains(&name)).then_some(name);
    assert_eq!(
        found(),
        Vec::from_iter(on_this_cpu.into_iter().filter_map(usable))
    );
}

fn found() -> Vec<&'static str> {
    backend_arm::available()
        .iter()
        .map(|backend| backend.name())
        .collect()
}
