name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  native:
    strategy:
      fail-fast: false
      matrix:
        include:
          - os: ubuntu-24.04
            backends: avx2
          - os: ubuntu-24.04-arm
            backends: neon,neon-dotprod
          - os: macos-15
            backends: neon,neon-dotprod
          - os: windows-2025
            backends: avx2
    runs-on: ${{ matrix.os }}
    timeout-minutes: 45
    env:
      QLOWER_EXPECT_BACKENDS: ${{ matrix.backends }}
    steps:
      - uses: actions/checkout@v7
      - run: rustup toolchain install 1.95 --profile minimal --component clippy && rustup default 1.95
      - run: cargo test --workspace
      - run: cargo clippy --workspace --all-targets -- -D warnings
      - run: cargo xtask parity --targets native --release

  emulated:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v7
      - run: rustup toolchain install 1.95 --profile minimal --component clippy,rustfmt && rustup default 1.95
      - run: rustup target add aarch64-unknown-linux-gnu aarch64-apple-darwin x86_64-pc-windows-gnu wasm32-unknown-unknown wasm32-wasip1
      - run: go install github.com/rhysd/actionlint/cmd/actionlint@latest && echo "$HOME/go/bin" >>"$GITHUB_PATH"
      - run: |
          sudo apt-get update
          sudo apt-get install -y --no-install-recommends libclang-dev qemu-user \
            gcc-aarch64-linux-gnu libc6-dev-arm64-cross gcc-mingw-w64-x86-64-win32 wine wine64 valgrind
      - run: bash .ci/run --all
