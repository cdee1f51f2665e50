#!/usr/bin/env bash
# Uses the last commit as others would, from outside the checkout: packages it, installs the command
# from a git URL, and builds new projects on single crates. Builds are kept in target/packages.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$root/target}/packages CARGO_INCREMENTAL=0 CARGO_PROFILE_DEV_DEBUG=false
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
source=$work/source
git clone --quiet "$root" "$source"
cd "$work"

fail() {
    echo "$*" >&2
    exit 1
}

package() {
    (cd "$source" && cargo package --workspace --locked)
    for crate in qkernels qquantize qlower qlower-cli; do
        local files
        files=$(tar -tf "$CARGO_TARGET_DIR/package/$crate"-[0-9]*.crate)
        for file in README.md LICENSE-MIT LICENSE-APACHE; do
            [[ $files == *"/$file"* ]] || fail "the package $crate lacks $file"
        done
    done
}

install() {
    cargo install --git "file://$source" --locked --debug --root installed qlower-cli
    installed/bin/qlower quantize "$source/demo/fashion.pt2" --calib "$source/demo/calib.npz" -o model.qmodel
    installed/bin/qlower run model.qmodel --input "$source/demo/test.npz" -o results.npy | tee run.txt
    grep -qE '(8[5-9]|9[0-9])\.[0-9]+%' run.txt || fail "the quantized model is not accurate"
}

# project CRATE ABSENT: runs the program on standard input in a new project that depends on CRATE
# alone, without its default features. No dependency may match the pattern ABSENT.
project() {
    cargo new --quiet --vcs none "uses-$1"
    cat >"uses-$1/src/main.rs"
    echo "$1 = { git = \"file://$source\", default-features = false }" >>"uses-$1/Cargo.toml"
    local manifest=(--manifest-path "uses-$1/Cargo.toml") dependencies
    cargo run "${manifest[@]}"
    dependencies=$(cargo tree "${manifest[@]}" --edges normal,build --prefix none)
    ! grep -E "^($2)" <<<"$dependencies" || fail "$1 brings the crates above"
}

projects() {
    project qkernels 'qgraph|serde|proptest' <<'END'
fn main() -> Result<(), qkernels::Error> {
    let mut codes = [0u8; 3];
    qkernels::quantize_per_tensor(&[-1.0, 0.3, 100.0], 0.25, 128, 0..=255, &mut codes)?;
    assert_eq!(codes, [124, 129, 255]);
    Ok(())
}
END
    project qobserve 'qgraph|qkernels|serde' <<'END'
use qobserve::{Histogram, Observer, RangeMethod, Scheme};

fn main() -> Result<(), qobserve::Error> {
    let mut histogram = Histogram::default();
    histogram.observe(&[0.0, 25.5]);
    let params = histogram.params(RangeMethod::MinMax, &Scheme::affine(0, 255)?)?;
    assert_eq!((params.scale as f32, params.zero_point), (0.1, 0));
    Ok(())
}
END
    project qquantize 'qlower|image|prost|clap|proptest' <<'END'
fn main() -> Result<(), qquantize::Error> {
    let options = qquantize::QuantizeOptions::from_toml("dynamic = true")?;
    let quantized = qquantize::quantize_dynamic(&Default::default(), &options)?;
    assert!(quantized.notices[0].starts_with("nothing was quantized"));
    Ok(())
}
END
    project qlower 'qquantize|toml|image|png|zune|prost|clap|proptest' <<'END'
use qlower::{Model, SessionOptions, Tensor};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let session = Model::load("model.qmodel")?.session(&SessionOptions::default())?;
    let outputs = session.run(&[Tensor::new([1, 1, 28, 28], vec![0f32; 784])?])?;
    assert_eq!(outputs[0].shape(), [1, 10]);
    Ok(())
}
END
}

features() {
    for set in qlower: qlower:onnx qlower:images qlower:quantize qkernels: qobserve:; do
        (cd "$source" && cargo clippy --package "${set%:*}" --no-default-features --features "${set#*:}" -- -D warnings)
    done
}

for check in ${*:-package install projects features}; do
    printf '\n== [%d s] %s\n' "$SECONDS" "$check"
    "$check"
done
