"""Measures how closely qlower and other runtimes agree on a model's first output.

    python -m checks.onnx_agreement QLOWER MODEL.onnx INPUT                        # qlower against ONNX Runtime
    python -m checks.onnx_agreement QLOWER MODEL.qmodel INPUT [--signed-weights]   # the export against qlower

INPUT is a .npy or a .npz. Each sample runs alone, so that ranges taken at run time see the same values everywhere.
The tests of the export run models through the functions here.
"""

import argparse
import collections
import json
import os
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from common import decibels, qlower

# Neither runtime may report its use. OpenVINO's reports come from its converter, which is optional.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.modules["openvino.tools.ovc"] = None  # type: ignore[assignment]

import onnxruntime  # noqa: E402

LEVELS = onnxruntime.GraphOptimizationLevel
Samples = list[list[Any]]


def run_qlower(binary: Path, model: Path, data: Path, folder: Path) -> Any:
    qlower(binary, "run", model, "--input", data, "--threads", 1, "-o", folder / "y.npz")
    return next(iter(np.load(folder / "y.npz").values()))


def read_samples(data: Path, model: Path) -> Samples:
    arrays = np.load(data)
    names = [port.name for port in onnx.load(model, load_external_data=False).graph.input]
    columns = [arrays] if isinstance(arrays, np.ndarray) else [arrays[name] for name in names]
    return [[column[index : index + 1] for column in columns] for index in range(len(columns[0]))]


def run_onnxruntime(
    model: Path, samples: Samples, level: Any = LEVELS.ORT_ENABLE_ALL, exact: bool = False
) -> tuple[Samples, collections.Counter[str]]:
    """Each sample's outputs, and the operators that ran."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = level
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    options.add_session_config_entry("session.x64quantprecision", str(int(exact)))
    with tempfile.TemporaryDirectory() as folder:
        options.optimized_model_filepath = os.path.join(folder, "optimized.onnx")
        session = onnxruntime.InferenceSession(model, options)
        kernels = collections.Counter(node.op_type for node in onnx.load(options.optimized_model_filepath).graph.node)
    names = [port.name for port in session.get_inputs()]
    return [session.run(None, dict(zip(names, sample, strict=True))) for sample in samples], kernels


def run_openvino(model: Path, samples: Samples, **settings: str) -> tuple[Samples, collections.Counter[str]]:
    """Each sample's outputs, and the precisions of the layers. On one thread OpenVINO would hide its errors."""
    import openvino

    compiled = openvino.Core().compile_model(str(model), "CPU", settings)
    results = [list(compiled(sample).to_tuple()) for sample in samples]
    layers = [operation.get_rt_info() for operation in compiled.get_runtime_model().get_ops()]
    kinds = [(layer["layerType"].astype(str), layer["runtimePrecision"].astype(str)) for layer in layers]
    wanted = ("Convolution", "FullyConnected")
    return results, collections.Counter(" ".join(kind) for kind in kinds if kind[0] in wanted)


def first_output(results: Samples) -> Any:
    return np.concatenate([outputs[0] for outputs in results])


def check_import(binary: Path, model: Path, data: Path, folder: Path) -> None:
    samples = read_samples(data, model)
    expected = first_output(run_onnxruntime(model, samples, LEVELS.ORT_DISABLE_ALL, exact=True)[0])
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
    print(f"  qlower: {decibels(expected, np.concatenate(found)):.1f} dB")
    for name, exact in (("exact", True), ("default", False)):
        optimized = first_output(run_onnxruntime(model, samples, exact=exact)[0])
        print(f"  ONNX Runtime optimized, {name}: {decibels(expected, optimized):.1f} dB")


def check_export(binary: Path, model: Path, data: Path, folder: Path, *flags: str) -> None:
    exported = folder / "exported.onnx"
    print(qlower(binary, "export", model, "-o", exported, *flags), end="")
    onnx.checker.check_model(exported, full_check=True)
    samples, expected = read_samples(data, exported), run_qlower(binary, model, data, folder)
    runs = {
        "ONNX Runtime": run_onnxruntime(exported, samples),
        "OpenVINO": run_openvino(exported, samples),
        "OpenVINO, f32": run_openvino(exported, samples, INFERENCE_PRECISION_HINT="f32"),
    }
    print("against qlower:")
    for name, (results, kernels) in runs.items():
        print(f"  {name}: {decibels(expected, first_output(results)):.1f} dB", dict(kernels))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("qlower", "model", "input"):
        parser.add_argument(name, type=Path)
    args, flags = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as folder:
        if args.model.suffix == ".onnx":
            check_import(args.qlower, args.model, args.input, Path(folder))
        else:
            check_export(args.qlower, args.model, args.input, Path(folder), *flags)


if __name__ == "__main__":
    main()
