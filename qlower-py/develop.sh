#!/usr/bin/env bash
# Builds the extension in the dev profile, or in $PROFILE, and puts it into the package's source folder.
# Then `PYTHONPATH=qlower-py/python` makes the package importable. Off Linux, use `maturin develop`.
#
#   bash qlower-py/develop.sh [ARGUMENTS FOR CARGO BUILD]
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

# The stable ABI needs no interpreter, and looking for one rebuilds the bindings whenever PATH changes.
export PYO3_NO_PYTHON=1
[ $# -gt 0 ] || set -- --package qlower-py
cargo build ${PROFILE:+--profile "$PROFILE"} --features qlower-py/python "$@"
# A new file, since a running Python may have the old one mapped.
rm -f qlower-py/python/qlower/_native.abi3.so
cp "${CARGO_TARGET_DIR:-target}/${PROFILE:-debug}"/libqlower_native.so qlower-py/python/qlower/_native.abi3.so
