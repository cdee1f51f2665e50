"""Runs a case, and says how it went. Each has a process of its own, so a crash or a hang costs only that case."""

import re
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from common import decibels

from .cases import FALLBACK, Facts, load_arrays

PASSED = "passed"
PASSED_IN_PYTHON = "passed from Python"
REFUSED = "refused"
NOT_QUANTIZED = "right in float, but not quantized"
EXPORT_DIFFERS = "passed, but its export differs"
WRONG = "wrong"
DISPUTED = "differs for a known reason"

#: The cases whose expected result qlower does not give, and why.
KNOWN = {
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": "ONNX Runtime differs from it too",
    "test_log1p_near_negative_one_float64": "its float64 input is -1 in float32",
    **dict.fromkeys(
        (f"transformers-{family}" for family in ("axk2", "glm_moe_dsa", "mistral_large4")),
        "its topk meets ties, whose order PyTorch leaves open",
    ),
}

LEAST_INTEGER_SHARE = 0.9
SECONDS = 300


@dataclass(frozen=True)
class Judge:
    runner: Path
    quantizes: bool
    exports: bool

    def verdict(self, case: Path) -> tuple[str, str]:
        """One of the verdicts above, and its detail."""
        verdict, detail = self._of_model(next(case.glob("model.*")))
        if verdict == WRONG and case.name in KNOWN:
            return DISPUTED, KNOWN[case.name]
        if verdict == REFUSED and (case / FALLBACK).exists():
            second, fault = self._of_model(case / FALLBACK)
            if second != REFUSED:
                return (PASSED_IN_PYTHON, detail) if second == PASSED else (second, f"from Python: {fault}")
        return verdict, detail

    def _of_model(self, model: Path) -> tuple[str, str]:
        case, facts = model.parent, Facts.load(model.parent)
        quantizes = self.quantizes and facts.decibels is not None
        flags = ["--quantize"] * quantizes + ["--export"] * self.exports
        with tempfile.TemporaryDirectory() as folder:
            results = Path(folder)
            command: list[Path | str] = [self.runner, model, case, results, *flags]
            try:
                done = subprocess.run(command, capture_output=True, text=True, timeout=SECONDS, check=False)
            except subprocess.TimeoutExpired:
                return WRONG, f"no result in {SECONDS} s"
            message = done.stderr.strip().removeprefix(f"{model}: ")
            if done.returncode not in (0, 1):
                return WRONG, f"crashed ({done.returncode}): {' '.join(message.split())[:300]}"
            outputs = load_arrays(results, "output")
            if done.returncode and not outputs:
                return REFUSED, message
            if fault := mismatch(facts, load_arrays(case, "expected"), outputs):
                return WRONG, fault
            if self.exports and not (results / "exported.onnx").exists():
                return EXPORT_DIFFERS, message
            if self.exports and (fault := export_mismatch(facts, case, results / "exported.onnx")):
                return EXPORT_DIFFERS, fault
            if done.returncode:
                return NOT_QUANTIZED, message
            if quantizes and (share := float((results / "integer_mac_share.txt").read_text())) < LEAST_INTEGER_SHARE:
                return NOT_QUANTIZED, f"{share:.0%} of the multiply-adds are in integers"
        return PASSED, ""


def mismatch(facts: Facts, expected: list[Any], outputs: list[Any]) -> str | None:
    if len(outputs) != len(expected):
        return f"{len(outputs)} outputs for {len(expected)}"
    for index, (found, wanted) in enumerate(zip(outputs, expected, strict=True)):
        if (found.shape, found.dtype) != (wanted.shape, wanted.dtype):
            return f"output {index} is {found.dtype}{found.shape} for {wanted.dtype}{wanted.shape}"
        if found.dtype.kind != "f":
            close = found == wanted
        elif facts.decibels is None:
            # An expected 0 beside large values may hold the rounding of the test's own sums.
            noise = 2**-24 * np.abs(wanted[np.abs(wanted) < 1e3]).max(initial=0)
            close = np.isclose(found, wanted, facts.rtol, max(facts.atol, noise), equal_nan=True)
        else:
            # Masks hold infinities or the largest floats, which would drown all else.
            plain = np.abs(wanted) < 1e30
            if not (ratio := decibels(wanted[plain], found[plain])) >= facts.decibels:
                return f"output {index} has {ratio:.1f} dB"
            close = plain | np.isclose(found, wanted, equal_nan=True)
        if not np.all(close):
            return f"output {index} has {found[~close][:4]} for {wanted[~close][:4]}"
    return None


def export_mismatch(facts: Facts, case: Path, exported: Path) -> str | None:
    # They take longer to import than most runs take.
    import onnx
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    options.add_session_config_entry("session.x64quantprecision", "1")
    try:
        onnx.checker.check_model(exported, full_check=True)
        session = onnxruntime.InferenceSession(exported, options)
        feed = dict(zip((port.name for port in session.get_inputs()), load_arrays(case, "input"), strict=True))
        return mismatch(facts, load_arrays(case, "expected"), session.run(None, feed))
    except Exception as error:
        return str(error)[:300]


def causes(refusal: str) -> set[str]:
    """What a refusal names, without the places, names and numbers of its own case."""
    listed = [line.strip().rpartition(" in ")[0] for line in refusal.splitlines() if line.startswith("  ")]
    lines = listed or refusal.splitlines()[:1]
    return {re.sub(r"`[^`]*`|\"[^\"]*\"|\[[^]]*\]|(?<![\w.])-?\d+\b", "_", line)[:200] for line in lines}
