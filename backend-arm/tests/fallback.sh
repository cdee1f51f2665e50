#!/usr/bin/env bash
# Builds qlower with C compilers that refuse the Arm extensions, and checks what is left and what it says.
# On x86-64 Linux: bash tools/cross/run.sh arm bash backend-arm/tests/fallback.sh
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# The unoptimized build is quick, and does not replace the usual one.
qlower() {
    QEMU_CPU=max CC_aarch64_unknown_linux_gnu=$compiler cargo run --quiet --package qlower-cli \
        --target aarch64-unknown-linux-gnu --config profile.dev.package.backend-arm.opt-level=0 \
        -- "$@" >"$work/out" 2>"$work/err"
}

fail() {
    cat "$work/out" "$work/err" >&2
    echo "error: without $extension, $*" >&2
    exit 1
}

# check EXTENSION BACKENDS MISSING
check() {
    extension=$1 compiler=$work/gcc-without-$1
    cat >"$compiler" <<END
#!/bin/sh
case "\$*" in *+$extension*) echo "invalid feature modifier '$extension'" >&2; exit 1 ;; esac
exec aarch64-linux-gnu-gcc "\$@"
END
    chmod +x "$compiler"

    qlower backends || fail "qlower does not build or run"
    [ "$(cut -d' ' -f1 "$work/out" | xargs)" = "$2" ] || fail "the backends should be: $2"
    grep -q "note: this build lacks $3," "$work/err" || fail "a note should name $3"
    ! qlower bench demo/fashion.pt2 --backend "neon-$extension" || fail "neon-$extension should be refused"
    grep -q "C compiler, or choose one of: ${2// /, }" "$work/err" || fail "the refusal should list: $2"
    echo "without $extension: $2"
}

check i8mm "neon-dotprod neon portable reference" "neon-i8mm"
check dotprod "neon portable reference" "neon-i8mm and neon-dotprod"
