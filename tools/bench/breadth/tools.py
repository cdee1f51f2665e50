"""Races what surrounds a run: quantizing, comparing, loading, reading images, and the functions on tensors."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch
from onnxruntime.quantization import qdq_loss_debug
from PIL import Image
from torch import nn
from torch.ao.quantization import HistogramObserver

import qlower
from bench import worker
from bench.worker import INPUT_NAME

from . import layers
from .race import Row, Track, timed
from .stacks import Sizes, Stack, pointwise, relu, repeated

SAMPLES = 16


def whole_jobs(track: Track, sizes: Sizes, folder: Path) -> Iterator[Row]:
    def depthwise(channels: int) -> nn.Module:
        return nn.Conv2d(channels, channels, 3, padding=1, groups=channels)

    stack = repeated((1, sizes(16, 256, 8), sizes(12, 20), sizes(12, 20)), depthwise, pointwise, relu, times=6)
    source, theirs, ours, data = (folder / name for name in ("float.onnx", "ort.onnx", "m.qmodel", "x.npy"))
    batches, case = [stack.draw().numpy() for _ in range(SAMPLES)], "x".join(map(str, stack.shape))
    layers.export(stack, source)
    np.save(data, np.concatenate(batches))
    engine = worker.onnx_runtime()

    def quantize() -> None:
        qlower.quantize(source, data, search=False, progress=False, threads=track.threads).save(ours)

    def compare_by_ort() -> None:
        found = []
        for model in (theirs, source):
            qdq_loss_debug.modify_model_output_intermediate_tensors(model, folder / "shown.onnx")
            found.append(qdq_loss_debug.collect_activations(str(folder / "shown.onnx"), layers.Reader(batches)))
        qdq_loss_debug.compute_activation_error(qdq_loss_debug.create_activation_matching(*found))

    def run_by_ort() -> None:
        run = engine.load(theirs, track.threads)
        np.save(folder / "y.npy", np.concatenate([run({INPUT_NAME: x[None]}) for x in np.load(data)]))

    command = track.command("quantize", source, "--calib", data, "--no-search", "-o", ours)
    by_ort = timed(partial(layers.quantize_by_ort, source, theirs, batches))
    yield from track.race("quantize", case, {"command": command, "python": timed(quantize)}, {"ort": by_ort})

    command = track.command("compare", source, ours, "--data", data, "--time=0")
    python = timed(lambda: qlower.compare(source, ours, data, time=0, progress=False, threads=track.threads))
    yield from track.race("compare", case, {"command": command, "python": python}, {"ort": timed(compare_by_ort)})

    python = timed(lambda: qlower.load(ours, threads=track.threads)(batches[0]))
    by_ort = timed(lambda: engine.load(theirs, track.threads)({INPUT_NAME: batches[0]}))
    yield from track.race("load and first run", case, {"python": python}, {"ort": by_ort})

    command = track.command("run", ours, "--input", data, "-o", folder / "y.npy")
    yield from track.race("run a file", case, {"command": command}, {"ort": timed(run_by_ort)})


def images(track: Track, sizes: Sizes, folder: Path) -> Iterator[Row]:
    """The model only averages each picture."""
    extent, side = (sizes(400, 2400), sizes(300, 1800)), 224
    source = folder / "mean.onnx"
    layers.export(Stack(nn.AdaptiveAvgPool2d(1), (1, 3, side, side)), source)

    def by_pillow(pictures: Path) -> None:
        for path in sorted(pictures.iterdir()):
            picture = Image.open(path).convert("RGB").resize((side, side), Image.Resampling.BILINEAR)
            ((np.asarray(picture, np.float32) / 255 - 0.5) / 0.5).transpose(2, 0, 1).copy()

    for kind in ("jpg", "png"):
        (pictures := folder / kind).mkdir(exist_ok=True)
        count = 4 if sizes.large else 32
        for index in range(count):
            coarse = np.random.default_rng(index).integers(
                256, size=(extent[1] // 8, extent[0] // 8, 3), dtype=np.uint8
            )
            Image.fromarray(coarse).resize(extent, Image.Resampling.BICUBIC).save(pictures / f"{index}.{kind}")
        flags = f"--resize={side}x{side}", "--mean=0.5", "--std=0.5"
        command = track.command("run", source, "--input", pictures, *flags, "-o", folder / "y.npy")
        case = f"{count} of {extent[0]}x{extent[1]}"
        yield from track.race(
            f"read {kind}", case, {"command": command}, {"pillow": timed(partial(by_pillow, pictures))}
        )


def tensors(track: Track, sizes: Sizes, _: Path) -> Iterator[Row]:
    x = torch.randn(sizes(10_000, 8_000_000))
    codes = torch.quantize_per_tensor(x, 0.02, 3, torch.qint8)

    def observe_by_torch() -> None:
        observer = HistogramObserver()
        observer(x)
        observer.calculate_qparams()

    pairs: dict[str, tuple[Callable[[], object], Callable[[], object]]] = {
        "quantize_per_tensor": (
            partial(qlower.quantize_per_tensor, x, 0.02, 3),
            partial(torch.quantize_per_tensor, x, 0.02, 3, torch.qint8),
        ),
        "dequantize_per_tensor": (partial(qlower.dequantize_per_tensor, codes.int_repr(), 0.02, 3), codes.dequantize),
        "Observer": (lambda: qlower.Observer().observe(x).qparams(), observe_by_torch),
    }
    for feature, (ours, theirs) in pairs.items():
        yield from track.race(feature, str(len(x)), {"python": timed(ours)}, {"torch": timed(theirs)})


RACES = {"whole jobs": whole_jobs, "images": images, "tensors": tensors}
