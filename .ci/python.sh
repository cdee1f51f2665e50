#!/usr/bin/env bash
# The Python side of .ci/run.
#
#   bash .ci/python.sh install    makes target/ci/python, with torch, Ray, other runtimes and the linters
#   bash .ci/python.sh check      lints all Python, and tests the package as qlower-py/develop.sh left it
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

environment=target/ci/python
uv_version=0.13.15

install() {
    [ -x "$environment/bin/pip" ] || python3 -m venv --clear "$environment"
    "$environment/bin/pip" install --quiet --disable-pip-version-check "uv==$uv_version"
    # Triton is a gigabyte that only compiles kernels for GPUs. OpenVINO runs without its telemetry.
    "$environment/bin/uv" pip install --quiet --python "$environment" --requirement qlower-py/tests/requirements.txt \
        --excludes <(printf '%s\n' triton openvino-telemetry)
    # A Ray node gives its agents only seconds to start, which is too little to compile them as well.
    "$environment/bin/python" -m compileall -qq "$environment"/lib/python*/site-packages/ray/{_common,_private,dashboard}
}

check() {
    export PATH="$PWD/$environment/bin:$PATH" PYTHONPATH="$PWD/qlower-py/python"
    set -x
    ruff check .
    ruff format --check .
    mypy
    mypy --config-file qlower-py/mypy.ini
    python -m mypy.stubtest --mypy-config-file qlower-py/mypy.ini --allowlist <(echo qlower._native.__all__) \
        qlower._native
    pytest --durations=5
}

case "$*" in
install | check) "$1" ;;
*) echo "usage: .ci/python.sh install|check" >&2 && exit 1 ;;
esac
