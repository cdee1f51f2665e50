#!/usr/bin/env bash
# Runs a command with Cargo set up for another platform, on an x86-64 Linux host.
#
#   bash tools/cross/run.sh arm cargo test -p qkernels      # under QEMU; QEMU_CPU picks the CPU
#   bash tools/cross/run.sh windows cargo run -p qlower-cli # under Wine
#   bash tools/cross/run.sh wasm cargo test -p backend-wasm # WebAssembly with files, under Node
#   bash tools/cross/run.sh web cargo clippy -p qlower-c    # WebAssembly as the npm package has it
#   bash tools/cross/run.sh macos cargo check               # there is no SDK to link with
#   bash tools/cross/run.sh arm start debug/parity          # a program that is already built
#   bash tools/cross/run.sh x86 start /path/to/program      # a native program, under QEMU
#
# Toolchains and builds go into $QLOWER_CROSS_CACHE, by default target/cross. Debian packages are
# installed when run as root; anybody else is told the command.
set -euo pipefail

here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
cache=${QLOWER_CROSS_CACHE:-$here/../../target/cross}
# The workspace's oldest supported Rust, for which conda-forge has the other standard libraries.
rust_version=1.94.0

# shellcheck source=tools/cross/packages.sh
source "$here/packages.sh"

rust_has() {
    [ -d "$(rustc --print target-libdir --target "$1" 2>/dev/null)" ]
}

# use_conda_rust TRIPLE PACKAGE: puts conda-forge's Rust first on the path, with PACKAGE in it.
use_conda_rust() {
    local prefix=$cache/rust action=install
    if ! compgen -G "$prefix/conda-meta/$2-$rust_version-*.json" >/dev/null; then
        command -v micromamba >/dev/null ||
            fail "Rust has no standard library for $1; run \`rustup target add $1\`, or install micromamba"
        [ -d "$prefix/conda-meta" ] || action=create
        micromamba "$action" --quiet --yes --prefix "$prefix" --channel conda-forge --no-deps \
            "rust=$rust_version" "rust-std-x86_64-unknown-linux-gnu=$rust_version" "$2=$rust_version" >&2
    fi
    export PATH=$prefix/bin:$PATH
    # An outer Cargo or rustup would otherwise lead back to its own compiler.
    unset CARGO RUSTC RUSTDOC RUSTUP_TOOLCHAIN LD_LIBRARY_PATH
}

# Each has its own folder, as their settings would make Cargo rebuild the macros that they shared.
use_target() {
    export CARGO_BUILD_TARGET=$1 CARGO_TARGET_DIR=$cache/$1
    programs=$CARGO_TARGET_DIR/$1
}

setup_x86() {
    need_packages qemu-x86_64:qemu-user
    runner=(qemu-x86_64)
    programs=$PWD
}

setup_arm() {
    local triple=aarch64-unknown-linux-gnu root=/usr/aarch64-linux-gnu
    need_packages qemu-aarch64:qemu-user aarch64-linux-gnu-gcc:gcc-aarch64-linux-gnu \
        $root/lib/crt1.o:libc6-dev-arm64-cross
    rust_has $triple || use_conda_rust $triple rust-std-$triple
    use_target $triple
    runner=(qemu-aarch64 -L "$root")
    export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=aarch64-linux-gnu-gcc
    export CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER=${runner[*]}
}

setup_macos() {
    local triple=aarch64-apple-darwin
    rust_has $triple || use_conda_rust $triple rust-std-$triple
    use_target $triple
    runner=(fail "macOS programs cannot run here:")
}

setup_web() {
    local triple=wasm32-unknown-unknown
    rust_has $triple || use_conda_rust $triple rust-std-$triple
    use_target $triple
    runner=(fail "only JavaScript can call this:")
}

setup_wasm() {
    local triple=wasm32-wasip1 libc=/usr/lib/wasm32-wasi
    need_packages node:nodejs
    if ! rust_has $triple; then
        # conda-forge has this standard library only as source.
        need_packages $libc/libc.a:wasi-libc
        use_conda_rust $triple rust-src
        export RUSTC_BOOTSTRAP=1 CARGO_UNSTABLE_BUILD_STD=std,panic_abort
        export CARGO_TARGET_WASM32_WASIP1_RUSTFLAGS="-Clink-self-contained=no -L$libc -Clink-arg=$libc/crt1-command.o"
    fi
    use_target $triple
    runner=(node --no-warnings "$here/wasi.mjs")
    export CARGO_TARGET_WASM32_WASIP1_RUNNER=${runner[*]}
}

setup_windows() {
    local triple=x86_64-pc-windows-gnu libraries=$cache/wine-libraries
    need_packages x86_64-w64-mingw32-gcc:gcc-mingw-w64-x86-64-win32 wine:wine
    if ! rust_has $triple; then
        # conda-forge has this standard library only as source.
        use_conda_rust $triple rust-src
        export RUSTC_BOOTSTRAP=1 CARGO_UNSTABLE_BUILD_STD=std,panic_unwind
    fi
    use_target $triple
    if [ "$here/process_prng.c" -nt "$libraries/bcryptprimitives.dll" ]; then
        mkdir -p "$libraries"
        x86_64-w64-mingw32-gcc -shared -o "$libraries/bcryptprimitives.dll" "$here/process_prng.c" -ladvapi32
    fi
    # Wine translates file names by the locale.
    export LC_ALL=C.UTF-8 WINEPREFIX=$cache/wine WINEPATH=Z:$libraries WINEDEBUG=-all
    export WINEDLLOVERRIDES='mscoree,mshtml,winemenubuilder.exe='
    runner=(wine)
    export CARGO_TARGET_X86_64_PC_WINDOWS_GNU_RUNNER=wine
}

# start PROGRAM ARGUMENTS...: a relative path starts in the platform's build folder.
start() {
    local program=$1
    shift
    [[ $program = /* ]] || program=$programs/$program
    "${runner[@]}" "$program" "$@"
}

[[ $# -ge 2 && $1 =~ ^(x86|arm|macos|wasm|web|windows)$ ]] || fail "usage: tools/cross/run.sh x86|arm|macos|wasm|web|windows COMMAND..."
[ "$(uname -sm)" = "Linux x86_64" ] || fail "other platforms are emulated on x86-64 Linux only"
mkdir -p "$cache"
cache=$(cd "$cache" && pwd)
"setup_$1"
shift
"$@"
