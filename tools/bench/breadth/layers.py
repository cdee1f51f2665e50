"""Races the stacks in float, int8 and dynamic int8."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime.quantization as ort
import torch

import qlower
from bench import worker
from bench.worker import INPUT_NAME, Arrays

from .race import Contender, Row, Track, timed
from .stacks import Stack

CALIBRATION_RUNS = 4


class Reader(ort.CalibrationDataReader):
    def __init__(self, batches: list[np.ndarray]) -> None:
        self.batches = iter(batches)

    def get_next(self) -> Arrays | None:
        return next(({INPUT_NAME: batch} for batch in self.batches), None)


def export(stack: Stack, path: Path) -> None:
    torch.onnx.export(stack.module.eval(), (stack.draw(),), path, input_names=[INPUT_NAME], dynamo=False)


def quantize_by_ort(source: Path, path: Path, batches: list[np.ndarray]) -> None:
    ort.quantize_static(source, path, Reader(batches), per_channel=True, activation_type=ort.QuantType.QUInt8)


def race_stack(track: Track, name: str, stack: Stack, folder: Path) -> Iterator[Row]:
    """A quantized stack meets each peer's float mode too, which is often the faster."""
    source, inputs, x = folder / "float.onnx", folder / "x.npy", stack.draw().numpy()
    static, dynamic = folder / "ort_int8.onnx", folder / "ort_dynamic.onnx"
    batches = [stack.draw().numpy() for _ in range(CALIBRATION_RUNS)]
    export(stack, source)
    np.save(inputs, x)

    def peer(engine: Callable[[], worker.Engine], path: Path) -> Contender:
        return timed(partial(engine().load(path, track.threads), {INPUT_NAME: x}))

    def race(mode: str, path: Path) -> list[Row]:
        model = qlower.load(path, threads=track.threads, backend=track.backend)
        with track.session(path, inputs, len(x)) as session:
            ours = {"rust": session, "python": timed(partial(model, x))}
            return track.race(f"{name}, {mode}", "x".join(map(str, x.shape)), ours, peers)

    peers = {"ort-float": peer(worker.onnx_runtime, source), "openvino-float": peer(worker.open_vino, source)}
    yield from race("float", source)
    if not stack.has_weights:
        return
    ort.quantize_dynamic(source, dynamic, weight_type=ort.QuantType.QUInt8 if x.ndim > 3 else ort.QuantType.QInt8)
    peers["ort-dynamic"] = peer(worker.onnx_runtime, dynamic)
    qlower.quantize(source, dynamic=True).save(folder / "dynamic.qmodel")
    yield from race("dynamic", folder / "dynamic.qmodel")

    quantize_by_ort(source, static, batches)
    peers["ort-int8"] = peer(worker.onnx_runtime, static)
    try:
        peers["openvino-int8"] = peer(worker.open_vino, static)
    except RuntimeError:
        print(f"OpenVINO cannot load ONNX Runtime's int8 {name}")
    # Random weights have no accuracy to search for.
    qlower.quantize(source, batches, search=False, progress=False).save(folder / "int8.qmodel")
    yield from race("int8", folder / "int8.qmodel")
