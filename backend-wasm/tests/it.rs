//! The backend against the reference: `bash tools/cross/run.sh wasm cargo test -p backend-wasm`.

#[cfg(target_arch = "wasm32")]
qkernels::conformance_tests!(simd128, backend_wasm::available(), |_| &[]);

#[test]
fn only_webassembly_has_the_backend() {
    let names = Vec::from_iter(
        backend_wasm::available()
            .iter()
            .map(|backend| backend.name()),
    );
    assert_eq!(
        names,
        Vec::from_iter(cfg!(target_arch = "wasm32").then_some("simd128"))
    );
}
