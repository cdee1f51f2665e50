"""Load one model in one peer, and time it when asked. `qlower bench --paced` speaks the same protocol.

Prints a line of JSON once loaded. Then each line read is a number of milliseconds: the model runs for that long,
at least once, and a JSON line lists each run's milliseconds.
"""

import argparse
import functools
import itertools
import json
import os
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

# Of a model whose input is a lone array.
INPUT_NAME = "x"

Arrays = dict[str, np.ndarray]
Run = Callable[[Arrays], object]


def read_arrays(path: Path) -> Arrays:
    loaded = np.load(path)
    return dict(loaded) if path.suffix == ".npz" else {INPUT_NAME: loaded}


def one_by_one(arrays: Arrays) -> list[Arrays]:
    """Each sample as a batch of one."""
    count = len(next(iter(arrays.values())))
    return [{name: array[index : index + 1] for name, array in arrays.items()} for index in range(count)]


@dataclass(frozen=True)
class Engine:
    """A framework that has been imported. Importing is not counted as loading."""

    version: str
    load: Callable[[Path, int], Run]


def pytorch(*, pickled: bool = False) -> Engine:
    import torch
    import torch.export

    def load(path: Path, threads: int) -> Run:
        torch.set_num_threads(threads)
        # The pickle is the matrix's own: torch.export cannot hold the modules that `quantize_dynamic` makes.
        module = torch.load(path, weights_only=False) if pickled else torch.export.load(path).module()
        module = module.to(memory_format=torch.channels_last)

        def tensor(array: np.ndarray) -> torch.Tensor:
            layout = torch.channels_last if array.ndim == 4 else torch.contiguous_format
            return torch.from_numpy(array).contiguous(memory_format=layout)

        def run(batch: Arrays) -> object:
            with torch.inference_mode():
                return module(*map(tensor, batch.values()))

        return run

    return Engine(torch.__version__, load)


def onnx_runtime(*, exact: bool = False) -> Engine:
    import onnxruntime

    def load(path: Path, threads: int) -> Run:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        if exact:
            options.add_session_config_entry("session.x64quantprecision", "1")
        session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        return lambda batch: session.run(None, batch)

    return Engine(onnxruntime.__version__, load)


def held_to() -> str | None:
    """The instruction set beyond which oneDNN, and so OpenVINO, may not go."""
    return os.environ.get("ONEDNN_MAX_CPU_ISA")


def open_vino() -> Engine:
    """By default OpenVINO runs float layers in bfloat16 where the CPU has it."""
    import openvino

    def load(path: Path, threads: int) -> Run:
        settings = {"INFERENCE_NUM_THREADS": threads, "PERFORMANCE_HINT": "LATENCY"}
        if held_to():
            # It would go by the CPU alone, and then find no kernels for bfloat16.
            settings["INFERENCE_PRECISION_HINT"] = "f32"
        if held_to() == "AVX2":
            # The same for quantizing at run time, which needs VNNI.
            settings["DYNAMIC_QUANTIZATION_GROUP_SIZE"] = 0
        if threads > 1:
            # For latency it would otherwise leave a core's second hardware thread unused, and run fewer than asked.
            settings["ENABLE_HYPER_THREADING"] = True
        request = openvino.Core().compile_model(path, "CPU", settings).create_infer_request()
        return lambda batch: request.infer(batch, share_inputs=True, share_outputs=True)

    return Engine(openvino.__version__, load)


def xnnpack() -> Engine:
    import importlib.metadata

    import torch
    from executorch.extension.pybindings import portable_lib
    from executorch.runtime import Runtime

    def load(path: Path, threads: int) -> Run:
        portable_lib._unsafe_reset_threadpool(threads)
        method = Runtime.get().load_program(path).load_method("forward")
        return lambda batch: method.execute(list(map(torch.from_numpy, batch.values())))

    return Engine(importlib.metadata.version("executorch"), load)


ENGINES: dict[str, Callable[[], Engine]] = {
    "torch-float": pytorch,
    "torch-dynamic": functools.partial(pytorch, pickled=True),
    "ort-float": onnx_runtime,
    "ort-int8": onnx_runtime,
    "ort-exact": functools.partial(onnx_runtime, exact=True),
    "ort-dynamic": onnx_runtime,
    "openvino-int8": open_vino,
    "openvino-dynamic": open_vino,
    "xnnpack-int8": xnnpack,
}


def resident_kib() -> int | None:
    status = Path("/proc/self/status")
    lines = status.read_text().splitlines() if status.exists() else []
    return next((int(line.split()[1]) for line in lines if line.startswith("VmRSS:")), None)


def time_runs(run: Callable[[], object], milliseconds: float) -> list[float]:
    times = []
    deadline = time.perf_counter() + milliseconds / 1000
    while True:
        start = time.perf_counter()
        run()
        end = time.perf_counter()
        times.append((end - start) * 1000)
        if end >= deadline:
            return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engine", choices=list(ENGINES))
    parser.add_argument("model", type=Path)
    parser.add_argument("--input", type=Path, required=True)
    parser.add_argument("--threads", type=int, required=True)
    args = parser.parse_args()

    interpreter_kib = resident_kib()
    batches = itertools.cycle(one_by_one(read_arrays(args.input)))
    engine = ENGINES[args.engine]()
    start = time.perf_counter()
    run = engine.load(args.model, args.threads)
    load_ms = (time.perf_counter() - start) * 1000
    print(json.dumps({"load_ms": load_ms, "version": engine.version, "interpreter_kib": interpreter_kib}), flush=True)
    for line in sys.stdin:
        print(json.dumps(time_runs(lambda: run(next(batches)), float(line))), flush=True)


if __name__ == "__main__":
    main()
