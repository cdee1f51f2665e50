"""Measures how closely qlower and other runtimes agree on a model's first output.

    python tools/onnx_agreement.py QLOWER MODEL.onnx INPUT     # qlower against ONNX Runtime
    python tools/onnx_agreement.py QLOWER MODEL.qmodel INPUT   # the export against qlower

INPUT is a .npy or a .npz. Each sample runs alone, so that ranges taken at run time see the same values everywhere.
"""

import argparse
import collections
import json
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

LEVELS = onnxruntime.GraphOptimizationLevel
Samples = list[list[Any]]


def decibels(expected: Any, found: Any) -> str:
    noise = np.sum((expected.astype(np.float64) - found) ** 2)
    return f"{10 * np.log10(np.sum(expected.astype(np.float64) ** 2) / noise):.1f} dB" if noise else "equal"


def qlower(binary: Path, *arguments: object) -> str:
    return subprocess.run([binary, *map(str, arguments)], check=True, stdout=subprocess.PIPE, text=True).stdout


def run_qlower(binary: Path, model: Path, data: Path, folder: Path) -> Any:
    qlower(binary, "run", model, "--input", data, "--threads", 1, "-o", folder / "y.npz")
    return next(iter(np.load(folder / "y.npz").values()))


def read_samples(data: Path, model: Path) -> Samples:
    arrays = np.load(data)
    names = [port.name for port in onnx.load(model, load_external_data=False).graph.input]
    columns = [arrays] if isinstance(arrays, np.ndarray) else [arrays[name] for name in names]
    return [[column[index : index + 1] for column in columns] for index in range(len(columns[0]))]


def run_onnxruntime(model: Path, samples: Samples, level: Any, exact: bool, optimized: Path | None = None) -> Any:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = level
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    options.add_session_config_entry("session.x64quantprecision", str(int(exact)))
    if optimized:
        options.optimized_model_filepath = str(optimized)
    session = onnxruntime.InferenceSession(model, options)
    names = [port.name for port in session.get_inputs()]
    return np.concatenate([session.run(None, dict(zip(names, sample, strict=True)))[0] for sample in samples])


def run_openvino(model: Path, samples: Samples) -> tuple[Any, collections.Counter[str]]:
    import openvino

    settings = {"INFERENCE_NUM_THREADS": 1, "INFERENCE_PRECISION_HINT": "f32"}
    compiled = openvino.Core().compile_model(str(model), "CPU", settings)
    result = np.concatenate([compiled(sample)[0] for sample in samples])
    layers = [operation.get_rt_info() for operation in compiled.get_runtime_model().get_ops()]
    kinds = [(layer["layerType"].astype(str), layer["runtimePrecision"].astype(str)) for layer in layers]
    return result, collections.Counter(" ".join(kind) for kind in kinds if kind[0] in ("Convolution", "FullyConnected"))


def check_import(binary: Path, model: Path, data: Path, folder: Path) -> None:
    samples = read_samples(data, model)
    expected = run_onnxruntime(model, samples, LEVELS.ORT_DISABLE_ALL, exact=True)
    own = model
    if any("Quantize" in node.op_type for node in onnx.load(model, load_external_data=False).graph.node):
        own = folder / "lowered.qmodel"
        qlower(binary, "lower", model, "-o", own)
        print("integer share:", json.loads(qlower(binary, "inspect", own, "--json"))["integer_mac_share"])
    found = []
    for sample in samples:
        names = [port.name for port in onnx.load(model, load_external_data=False).graph.input]
        np.savez(folder / "x.npz", **dict(zip(names, sample, strict=True)))
        found.append(run_qlower(binary, own, folder / "x.npz", folder))
    print("against ONNX Runtime unoptimized:")
    print("  qlower:", decibels(expected, np.concatenate(found)))
    for name, exact in (("exact", True), ("default", False)):
        optimized = run_onnxruntime(model, samples, LEVELS.ORT_ENABLE_ALL, exact)
        print(f"  ONNX Runtime optimized, {name}:", decibels(expected, optimized))


def check_export(binary: Path, model: Path, data: Path, folder: Path) -> None:
    exported, optimized = folder / "exported.onnx", folder / "optimized.onnx"
    print(qlower(binary, "export", model, "-o", exported), end="")
    onnx.checker.check_model(exported, full_check=True)
    samples, expected = read_samples(data, exported), run_qlower(binary, model, data, folder)
    print("against qlower:")
    for name, exact in (("exact", True), ("default", False)):
        found = run_onnxruntime(exported, samples, LEVELS.ORT_ENABLE_ALL, exact, optimized)
        print(f"  ONNX Runtime, {name}:", decibels(expected, found))
        print("   ", dict(collections.Counter(node.op_type for node in onnx.load(optimized).graph.node)))
    found, kernels = run_openvino(exported, samples)
    print("  OpenVINO:", decibels(expected, found), dict(kernels))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("qlower", "model", "input"):
        parser.add_argument(name, type=Path)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        check = check_import if args.model.suffix == ".onnx" else check_export
        check(args.qlower, args.model, args.input, Path(folder))


if __name__ == "__main__":
    main()
