"""Runs ONNX's own node tests for every operator that qlower reads, and exports each model again.

    cargo build -p qlower --example onnx_cases
    python -m checks.onnx_node_tests target/debug/examples/onnx_cases FOLDER [--verbose]

Cases are generated into FOLDER once. Inputs that are parameters, such as a shape or a scale, become
initializers. Each export must pass the full check and give the expected outputs in ONNX Runtime.
The exit status is 1 if any result is wrong.
"""

import argparse
import collections
import importlib
import json
import pkgutil
import re
import subprocess
import sys
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper

from common import ROOT

# The first input that is a parameter; all after it are too.
PARAMETERS = {
    **dict.fromkeys(["ConstantOfShape", "Range"], 0),
    **dict.fromkeys(["Reshape", "Expand", "Tile", "Squeeze", "Unsqueeze", "Slice", "Split", "Pad", "Resize"], 1),
    **dict.fromkeys(["CumSum", "Dropout", "QuantizeLinear", "DequantizeLinear", "QLinearConv", "QLinearMatMul"], 1),
    **dict.fromkeys(["ConvInteger", "MatMulInteger"], 1),
}
# qlower computes these in float32, so they agree only to the precision of their own type.
PRECISION = {"float16": 2.0**-9, "bfloat16": 2.0**-6}


def claimed() -> set[str]:
    """The standard operators that the manual lists, and Constant, which becomes no operator."""
    names = re.findall(r"`(\w+)`", (ROOT / "docs/operators.md").read_text(encoding="utf-8"))
    return {name for name in names if onnx.defs.has(name)} | {"Constant"}


def node_cases(operators: set[str]) -> list[Any]:
    package = importlib.import_module("onnx.backend.test.case.node")
    wanted = {name.lower() for name in operators} | {"rangeop"}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for module in pkgutil.iter_modules(package.__path__):
            if module.name.replace("_", "") in wanted:
                importlib.import_module(f"{package.__name__}.{module.name}")
    cases = [case for case in package._NodeTestCases if "_expanded" not in case.name]
    return [case for case in cases if case.model.graph.node[0].op_type in operators]


def as_array(value: Any) -> Any:
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else value


def save(path: Path, value: Any) -> None:
    """Writes what NumPy's format can hold. qlower refuses the other cases before it reads an array."""
    if isinstance(value, np.ndarray | np.generic):
        if value.dtype.name in ("float16", "bfloat16", "float64"):
            value = value.astype(np.float32)
        if value.dtype.name.removeprefix("u") in ("float32", "bool", "int8", "int16", "int32", "int64"):
            np.save(path, value)


def write_case(case: Any, folder: Path) -> None:
    folder.mkdir(parents=True)
    graph = case.model.graph
    node = graph.node[0]
    inputs, outputs = ([as_array(value) for value in values] for values in case.data_sets[0])
    first = 1 if node.op_type.startswith("Reduce") else PARAMETERS.get(node.op_type, len(node.input))
    fed = []
    for port, value in zip(list(graph.input), inputs, strict=True):
        if port.name in node.input[first:]:
            graph.initializer.append(numpy_helper.from_array(np.asarray(value), port.name))
            graph.input.remove(port)
        else:
            fed.append(value)
    onnx.save(case.model, folder / "model.onnx")
    for kind, values in (("input", fed), ("expected", outputs)):
        for index, value in enumerate(values):
            save(folder / f"{kind}_{index}.npy", value)
    loose = max(PRECISION.get(getattr(value, "dtype", np.dtype(bool)).name, 0.0) for value in outputs)
    facts = {"operator": node.op_type, "outputs": len(outputs), "rtol": max(case.rtol, loose)}
    (folder / "case.json").write_text(json.dumps(facts | {"atol": max(case.atol, loose / 8)}))


def mismatch(folder: Path, facts: dict[str, Any], outputs: list[Any]) -> str | None:
    if len(outputs) != facts["outputs"]:
        return f"{len(outputs)} outputs"
    for index, found in enumerate(outputs):
        expected = np.load(folder / f"expected_{index}.npy")
        if (found.shape, found.dtype) != (expected.shape, expected.dtype):
            return f"{found.dtype}{found.shape} for {expected.dtype}{expected.shape}"
        if found.dtype.kind == "f":
            close = np.isclose(found, expected, facts["rtol"], facts["atol"], equal_nan=True)
        else:
            close = found == expected
        if not np.all(close):
            return f"output {index} has {found[~close][:4]} for {expected[~close][:4]}"
    return None


def export_mismatch(folder: Path, facts: dict[str, Any]) -> str | None:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    options.add_session_config_entry("session.x64quantprecision", "1")
    try:
        onnx.checker.check_model(folder / "exported.onnx", full_check=True)
        session = onnxruntime.InferenceSession(folder / "exported.onnx", options)
        feed = {port.name: np.load(folder / f"input_{i}.npy") for i, port in enumerate(session.get_inputs())}
        return mismatch(folder, facts, session.run(None, feed))
    except Exception as error:
        return str(error)[:300]


def judge(folder: Path) -> tuple[str, str]:
    if (folder / "refusal.txt").exists():
        return "refused", " ".join((folder / "refusal.txt").read_text().split("model.onnx: ")[-1].split())
    facts = json.loads((folder / "case.json").read_text())
    if fault := mismatch(folder, facts, [np.load(path) for path in sorted(folder.glob("output_*.npy"))]):
        return "wrong", fault
    if fault := export_mismatch(folder, facts):
        return "passed, but its export differs", fault
    return "passed", ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("runner", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--verbose", action="store_true", help="also list the refusals")
    args = parser.parse_args()
    operators = claimed()
    if not args.folder.exists():
        for case in node_cases(operators):
            write_case(case, args.folder / case.name)
    for pattern in ("output_*.npy", "refusal.txt", "exported.onnx"):
        for stale in args.folder.glob(f"*/{pattern}"):
            stale.unlink()
    subprocess.run([args.runner, args.folder], check=True)

    counts: collections.Counter[str] = collections.Counter()
    shown = set()
    for folder in sorted(args.folder.iterdir()):
        verdict, detail = judge(folder)
        counts[verdict] += 1
        if verdict.startswith("passed"):
            shown.add(json.loads((folder / "case.json").read_text())["operator"])
        if detail and (args.verbose or verdict != "refused"):
            print(f"{verdict}: {folder.name}: {detail}")
    print(f"onnx {onnx.__version__}, {len(operators)} operators, {counts.total()} cases: {dict(counts)}")
    print("operators without a passing case:", ", ".join(sorted(operators - shown)) or "none")
    sys.exit(1 if counts["wrong"] or operators - shown else 0)


if __name__ == "__main__":
    main()
