"""The functions that make a model."""

import json
import math
import os
import reprlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, Literal, TypeVar

from . import _native
from ._comparison import Comparison
from ._data import Data, NewSize, calibration
from ._description import Names, described
from ._interrupts import interruptibly
from ._model import Model, Settings, StrPath, kernels_of
from ._pixels import Levels, Pixels, Size
from ._progress import Report, reporting
from ._sources import Hints, to_native
from ._tensors import Method
from ._warnings import AccuracyWarning, warn

_READING_THE_MODEL = "reading the model"
_Result = TypeVar("_Result")


def quantize(
    model: Any,
    data: Any = None,
    *,
    dynamic: bool | None = None,
    example: Any = None,
    dynamic_shapes: Any = None,
    cache: bool | None = None,
    trusted: bool = False,
    weights: Literal[4, 8] | None = None,
    effort: Literal["normal", "high"] | None = None,
    keep_float: str | Sequence[str] | None = None,
    search: bool | None = None,
    min_sqnr: float | None = None,
    max_kl: float | None = None,
    max_drop: float | None = None,
    metric: Callable[[Model], float] | None = None,
    outputs: str | Sequence[str] | None = None,
    observer: Method | None = None,
    percentile: float | None = None,
    per_tensor: bool | None = None,
    equalize: bool | None = None,
    bias_correction: bool | None = None,
    config: StrPath | None = None,
    max_samples: int | None = None,
    labels: StrPath | None = None,
    preprocess: StrPath | None = None,
    mean: Levels = None,
    std: Levels = None,
    raw_pixels: bool = False,
    resize: Size = None,
    crop: Size = None,
    interpolation: Literal["bilinear", "bicubic"] | None = None,
    classes: Names | None = None,
    multi_label: bool | None = None,
    metadata: Mapping[str, str] | None = None,
    progress: bool | Report = True,
    threads: int | None = None,
    backend: str | None = None,
    compact: bool = False,
    limits: Mapping[str, int] | None = None,
) -> Model:
    """Quantizes a float model to int8, and raises the precision of the layers that need more.

    Args:
        model: An nn.Module, ExportedProgram, GraphModule, ScriptModule or float `Model`, or the path of a .pt2, .onnx
            or TorchScript file. A module is taken as in eval mode, and is left as it was.
        data: About 100 typical inputs: a DataLoader or any other iterable of batches, a dataset, one batch, or the path
            of a .npy, a .npz or a folder of images. A batch is the model's input, `(input, label)`,
            `((first, second), label)`, or a dict of inputs by name. It is read once.
        dynamic: Takes the range of each activation at run time. It needs no data, but is measured and improved with
            it. Without data, a module needs `example`.
        example: For a module, the arguments of one call: a tensor, a tuple, or a dict of keywords. The default is the
            first batch.
        dynamic_shapes: For a module, the sizes that stay free, as `torch.export.export` takes them. The default is
            the batch, the length of token inputs, and any size that differs between the batches.
        cache: Whether a causal or encoder-decoder model of transformers is captured with its cache, which lets it
            `generate`. By default it is, wherever that can be done.
        weights: The bits of the weights of linear layers and embeddings. With 4 they are stored in blocks, and those
            that need it most get a few more. That needs no data, but gains much by it.
        effort: "high" spends longer on rounding the weights.
        keep_float: Module paths whose layers stay in float, such as "head" or "blocks.*.mlp".
        search: Whether the precision of layers is raised where the result misses its target, as it is by default.
        min_sqnr: In place of the default target, a signal-to-noise ratio on the data, in decibels.
        max_kl: Likewise, the most KL divergence that an output of scores may have.
        max_drop: Likewise, the most that `metric` may lose, in its own units. With no metric, the most points of top-1
            accuracy, for which the data must have labels.
        metric: A function that scores a model on data of its own; higher is better. It is given a `Model`, which is
            called like the module: first the float one, and then each that is tried.
        outputs: The names of the outputs that matter, as `Model.outputs` has them. The default is all.
        observer: How the range of each activation is chosen. The default is "mse".
        percentile: The share of values that the observer "percentile" keeps.
        per_tensor: Gives each weight tensor one scale, instead of one for each output channel.
        equalize: Whether channels are rescaled between layers where that lessens the noise, as they are by default.
        bias_correction: Whether biases make up for the mean error of rounded weights, as they do by default.
        config: A TOML file of the options from `weights` on, and `dynamic`. Keywords override it.
        max_samples: Stops reading the data after so many samples. The default is all.
        labels: For data that is a path, a file of class numbers.
        preprocess: How images become the input: "imagenet", "clip", "inception", "unit", "raw", or the path of a
            Hugging Face or timm configuration. The next six override it. The result stores them all.
        mean: Subtracted from images and uint8 data, once they are scaled to 0..1. One value, or one for each channel.
        std: What they are then divided by.
        raw_pixels: The model takes pixels from 0 to 255.
        resize: For image files, the shorter side or (height, width) that they are scaled to.
        crop: For image files, the size of the centre crop, if the model takes any size.
        interpolation: For image files, "bilinear" or "bicubic".
        classes: The names of the classes, for the result to store: a list, a dict by number, or the path of a file.
        multi_label: A sample may have several classes, so the command gives each a probability of its own.
        metadata: Strings of your own for the result to store, by key.
        progress: Whether long work is shown on standard error, or a function to call with (stage, done, total).

    `trusted`, `threads`, `backend`, `compact` and `limits` are those of `load`. The last four apply to calibration and
    to the result.

    Raises:
        Error: The model, the data or an option was refused. The message names the cause and the way out.
    """
    settings = Settings(threads, backend, compact, limits, kernels_of(model))
    changes = _as_json(
        dynamic=dynamic,
        weights=weights,
        effort=effort,
        keep_float=_names(keep_float),
        search=search,
        outputs=_names(outputs),
        max_kl=_finite("max_kl", max_kl),
        min_sqnr=_finite("min_sqnr", min_sqnr),
        max_drop=_finite("max_drop", max_drop),
        observer=observer,
        percentile=_finite("percentile", percentile),
        per_tensor=per_tensor,
        equalize=equalize,
        bias_correction=bias_correction,
    )
    options = _native.Options(config, changes, _on_native(metric, settings), settings.native())
    if data is None and options.needs_data():
        raise _native.Error("give typical inputs as `data`, or use dynamic=True, which needs none")
    if data is None:
        options.check_without_data()
    pixels = Pixels(preprocess, mean, std, raw_pixels, resize, crop, interpolation, labels)
    samples = None if data is None else calibration(data, pixels, max_samples)
    with reporting(progress) as report:

        def work() -> _native.Model:
            report(_READING_THE_MODEL, 0, None)
            native = to_native(model, Hints(settings, example, samples, dynamic_shapes, trusted, cache=cache))
            native.check_quantizable()
            native = described(native.with_preprocessing(pixels, native), classes, multi_label, metadata)
            if samples is None:
                without_data = native.quantize_dynamic
                return interruptibly(lambda _: without_data(options))
            held = _native.Handover(samples.with_its_inputs(native, settings))
            del native
            return samples.quantize(held, options, settings, report)

        native = _again_at_each_new_size(work)
    if warning := native.warning():
        warn(warning, AccuracyWarning)
    return Model(native, settings)


def _again_at_each_new_size(work: Callable[[], _Result]) -> _Result:
    while True:
        with suppress(NewSize):
            return work()


def _names(names: str | Sequence[str] | None) -> list[str] | None:
    return None if names is None else [names] if isinstance(names, str) else list(names)


def _on_native(metric: Callable[[Model], float] | None, settings: Settings) -> Callable[[_native.Model], float] | None:
    if metric is None:
        return None
    if not callable(metric):
        raise TypeError(f"metric must be a function that takes a model and gives a number, not {metric!r}")

    def score(native: _native.Model) -> float:
        result = metric(Model(native, settings))
        try:
            return float(result)
        except (TypeError, ValueError):
            raise TypeError(f"the metric must give one number, not {reprlib.repr(result)}") from None

    return score


def _as_json(**options: object) -> str:
    return json.dumps({name: value for name, value in options.items() if value is not None})


def _finite(name: str, number: float | None) -> float | None:
    if number is not None and not math.isfinite(number):
        raise _native.Error(f"{name} must be a finite number, not {number}")
    return None if number is None else float(number)


def lower(
    model: Any,
    *,
    example: Any = None,
    dynamic_shapes: Any = None,
    cache: bool | None = None,
    trusted: bool = False,
    preprocess: StrPath | None = None,
    mean: Levels = None,
    std: Levels = None,
    raw_pixels: bool = False,
    resize: Size = None,
    crop: Size = None,
    interpolation: Literal["bilinear", "bicubic"] | None = None,
    classes: Names | None = None,
    multi_label: bool | None = None,
    metadata: Mapping[str, str] | None = None,
    threads: int | None = None,
    backend: str | None = None,
    compact: bool = False,
    limits: Mapping[str, int] | None = None,
) -> Model:
    """Turns a model that another tool quantized into integer operators, and keeps its scales.

    `model` is a module as one of PyTorch's or torchao's recipes left it, an ExportedProgram, or the path of a .pt2 or
    .onnx file. A module needs `example`, unless it comes from `convert_pt2e`.
    The preprocessing, the classes and the metadata are stored as by `quantize`.
    The other arguments are those of `load`.
    """
    settings = Settings(threads, backend, compact, limits, kernels_of(model))
    pixels = Pixels(preprocess, mean, std, raw_pixels, resize, crop, interpolation, None)
    native = to_native(
        model, Hints(settings, example, None, dynamic_shapes, trusted, keeps_functions=True, cache=cache)
    )
    native = described(native.with_preprocessing(pixels, native), classes, multi_label, metadata)
    return Model(native.lower(), settings)


def load(
    model: Any,
    *,
    example: Any = None,
    dynamic_shapes: Any = None,
    cache: bool | None = None,
    trusted: bool = False,
    loop: bool = False,
    threads: int | None = None,
    backend: str | None = None,
    compact: bool = False,
    limits: Mapping[str, int] | None = None,
) -> Model:
    """Loads a model as it is, quantized or float. A .qmodel, a .pt2 and an .onnx need no torch.

    Args:
        model: A path, or anything else that `quantize` takes. A `Model` gives the same model with new settings.
        example: For a module or TorchScript, the arguments of one call: a tensor, a tuple, or a dict of keywords.
        dynamic_shapes: For a module, the sizes that stay free, as `torch.export.export` takes them.
        cache: As for `quantize`.
        trusted: Lets torch read a TorchScript file, which runs the code in it.
        loop: Cuts the samples of a call into runs of the model's fixed batch, and pads the last with repeats. That
            changes the results of operators that mix samples.
        threads: The threads that one call uses. The default is every core that the process may use.
        backend: One of `backends()`. The default is the fastest.
        compact: Prefers kernels whose packed weights take less memory.
        limits: Bounds on what a file or a run may demand, by name, such as {"max_arena_bytes": 1 << 30}.

    No other setting changes a bit of any result.
    """
    settings = Settings(threads, backend, compact, limits, kernels_of(model), loop)
    return Model(
        to_native(model, Hints(settings, example, None, dynamic_shapes, trusted, keeps_functions=True, cache=cache)),
        settings,
    )


def compare(
    model: Any,
    quantized: Any,
    data: Any,
    *,
    metric: Callable[[Model], float] | None = None,
    max_drop: float | None = None,
    outputs: str | Sequence[str] | None = None,
    layer_samples: int = 32,
    time: float = 0.5,
    advice: bool = True,
    example: Any = None,
    dynamic_shapes: Any = None,
    trusted: bool = False,
    max_samples: int | None = None,
    labels: StrPath | None = None,
    preprocess: StrPath | None = None,
    mean: Levels = None,
    std: Levels = None,
    raw_pixels: bool = False,
    resize: Size = None,
    crop: Size = None,
    interpolation: Literal["bilinear", "bicubic"] | None = None,
    progress: bool | Report = True,
    threads: int | None = None,
    backend: str | None = None,
    compact: bool = False,
    limits: Mapping[str, int] | None = None,
) -> Comparison:
    """Measures how closely a quantized model follows its float original, whole and by layer.

    Args:
        model: The float model, in any form that `quantize` takes.
        quantized: What `quantize` or `lower` made of it, or its path.
        data: Inputs that were not used for calibration, in any form that `quantize` takes. With labels, both models'
            top-1 accuracy is measured.
        metric: A function that scores a model, as for `quantize`. Both models' scores are reported.
        max_drop: The most that the metric, or else top-1 accuracy in points, may lose. It then decides the verdict.
        outputs: The names of the outputs that are measured and graded. The default is all.
        layer_samples: How many samples measure each layer. 0 leaves the layers out.
        time: For how many seconds the two models are timed. 0 leaves times out.
        advice: Whether a model that is not good gets suggestions. To measure them, the float model is quantized up to
            three times on a few of the samples.

    The other arguments are those of `quantize`.
    """
    settings = Settings(threads, backend, compact, limits, kernels_of(model, quantized))
    if layer_samples < 0:
        raise _native.Error(f"layer_samples is {layer_samples}; give 0 or more")
    request = {
        "names": [_name_of(model), _name_of(quantized)],
        "outputs": _names(outputs) or [],
        "metric": _on_native(metric, settings),
        "max_drop": _finite("max_drop", max_drop),
        "layer_samples": layer_samples,
        "time": time,
        "advice": bool(advice),
    }
    pixels = Pixels(preprocess, mean, std, raw_pixels, resize, crop, interpolation, labels)
    samples = Data(data, pixels, max_samples)
    with reporting(progress) as report:

        def work() -> Comparison:
            report(_READING_THE_MODEL, 0, None)
            hints = Hints(settings, example, samples, dynamic_shapes, trusted)
            second = samples.with_its_inputs(to_native(quantized, hints), settings)
            # A language model is captured as the quantized one was.
            alike = replace(hints, cache=None if json.loads(second.state())["context"] else False)
            first = samples.with_its_inputs(to_native(model, alike), settings)
            first.check_comparable(second)
            opened = samples.open(first.with_preprocessing(pixels, second), settings, report)
            measure = partial(_native.compare, (first, second), opened, settings.native(), request)
            return Comparison(*interruptibly(measure, report))

        return _again_at_each_new_size(work)


def _name_of(model: Any) -> str | None:
    """A `Model` knows its own file."""
    if isinstance(model, (str, os.PathLike)):
        return os.fsencode(model).decode(errors="replace")
    return None if isinstance(model, Model) else f"{type(model).__name__}, in memory"


def export(model: Any, path: StrPath) -> None:
    """Writes a `Model`, or the model in a file, as standard QDQ ONNX for other runtimes."""
    load(model).export(path)
