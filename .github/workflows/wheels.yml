name: Wheels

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
