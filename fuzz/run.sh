#!/usr/bin/env bash
# Fuzzes readers one after another, and stops at the first fault. Needs cargo-fuzz and Python.
#
#   bash fuzz/run.sh SECONDS [TARGET]...     the targets are pt2, onnx, qmodel and arrays
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")"
seconds=${1:?usage: fuzz/run.sh SECONDS [TARGET]...}
shift
[ $# -gt 0 ] || set -- pt2 onnx qmodel arrays

[ -f Cargo.lock ] || cp ../Cargo.lock .
if [ ! -d seeds ]; then
    # The golden files hold every operator, and so do their exports.
    mkdir -p target/exports
    for case in ../testdata/qmodel/*; do
        (cd .. && cargo run --quiet --package qlower-cli -- export "fuzz/$case/model.qmodel" -o "fuzz/target/exports/${case##*/}.onnx")
    done
    python3 seeds.py ../testdata target/exports seeds
fi
for target; do
    mkdir -p "corpus/$target"
    RUSTC_WRAPPER=$PWD/rustc.sh cargo fuzz run --fuzz-dir . --sanitizer none --codegen-units 16 \
        "$target" "corpus/$target" "seeds/$target" -- \
        -max_total_time="$seconds" -timeout=20 -max_len=65536 -print_final_stats=1
done
