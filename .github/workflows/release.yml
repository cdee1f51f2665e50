# Builds all that users install. A tag also gets a draft release with those files; nothing goes to a registry.
name: Release

on:
  push:
    branches: [main]
    tags: ["v*"]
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
        # The oldest Linux, since a program needs the C library that it was built with.
        include:
          - { os: ubuntu-22.04, platform: linux-x86_64 }
          - { os: ubuntu-22.04-arm, platform: linux-aarch64 }
          - { os: macos-15, platform: macos-aarch64 }
          - { os: windows-2025, platform: windows-x86_64 }
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    env:
      PLATFORM: ${{ matrix.platform }}
    steps:
      - uses: actions/checkout@v7
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - name: Build the command, and use it
        run: |
          cargo install --locked --no-track --path qlower-cli --root target/command
          cp LICENSE-* target/command
          target/command/bin/qlower backends --check
          target/command/bin/qlower run demo/fashion.qmodel --input demo/pictures/bag.png --top 1 | grep Bag
      - name: Build the C library, and use it
        run: |
          cargo xtask c-example
          cmake -S target/c/share/qlower/example -B target/example -DCMAKE_PREFIX_PATH="$PWD/target/c"
          cmake --build target/example --config Release
      - name: Pack both
        run: |
          mkdir dist
          mv target/command "qlower-$PLATFORM"
          mv target/c "qlower-c-$PLATFORM"
          for name in "qlower-$PLATFORM" "qlower-c-$PLATFORM"; do tar -czf "dist/$name.tar.gz" "$name"; done
      - uses: actions/upload-artifact@v7
        with:
          name: native-${{ matrix.platform }}
          path: dist/*

  npm:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v7
      - run: rustup toolchain install 1.95 --profile minimal --target wasm32-unknown-unknown && rustup default 1.95
      - run: cargo xtask wasm && npm pack ./target/npm
      - uses: actions/upload-artifact@v7
        with:
          name: npm
          path: qlower-*.tgz

  npm-use:
    needs: npm
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, macos-15, windows-2025]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v7
        with:
          sparse-checkout: demo
      - uses: actions/download-artifact@v7
        with:
          name: npm
      - name: Use the one package on each system
        run: |
          npm install --prefix . ./qlower-*.tgz
          node --input-type=module - <<'END' | grep Bag
          import { readFileSync } from "node:fs";
          import { load } from "qlower";
          const model = await load("demo/fashion.qmodel");
          console.log(model.top(model.run(model.prepareImage(readFileSync("demo/pictures/bag.png"))), 1));
          END

  wheel:
    strategy:
      fail-fast: false
      matrix:
        include:
          - os: ubuntu-24.04
          - os: ubuntu-24.04-arm
          - os: macos-15
            # Ray supports clusters of several nodes only on Linux.
            pytest: --ignore qlower-py/tests/test_ray.py
          - os: windows-2025
            pytest: --ignore qlower-py/tests/test_ray.py
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.10"
      - uses: PyO3/maturin-action@v1
        with:
          rust-toolchain: "1.95"
          manylinux: "2_28"
          args: --profile python --out dist
      - uses: actions/upload-artifact@v7
        with:
          name: wheel-${{ matrix.os }}
          path: dist/*.whl

      - name: Use the wheel on the oldest Python, with NumPy alone
        run: |
          python -m pip install dist/*.whl
          python qlower-py/tests/installed.py demo

      - uses: actions/setup-python@v7
        with:
          python-version: "3.13"
      - name: Test the same wheel with torch
        run: |
          python -m pip install --index-url https://download.pytorch.org/whl/cpu --no-deps "$(grep '^torch==' "$PINS" | tr -d '\r')"
          grep -v "$LEFT_OUT" "$PINS" >requirements.txt
          python -m pip install dist/*.whl --requirement requirements.txt
          python -m pytest ${{ matrix.pytest }}
        env:
          PINS: qlower-py/tests/requirements.txt
          LEFT_OUT: ${{ matrix.pytest && '^ray' || '^#' }}

  from-source:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 0
      - uses: actions/setup-python@v7
        with:
          python-version: "3.14"
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - run: python -m pip install "git+file://$GITHUB_WORKSPACE@$GITHUB_SHA"
      - run: python qlower-py/tests/installed.py demo

  draft:
    if: github.ref_type == 'tag'
    needs: [native, npm-use, wheel, from-source]
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v7
        with:
          path: dist
          merge-multiple: true
      - run: gh release create "$GITHUB_REF_NAME" dist/* --draft --verify-tag --repo "$GITHUB_REPOSITORY"
        env:
          GH_TOKEN: ${{ github.token }}
