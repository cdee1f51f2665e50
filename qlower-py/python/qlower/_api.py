"""The functions that make a model."""

from typing import Any

from . import _native
from ._comparison import Comparison
from ._data import Data, Pixels
from ._model import Model, Settings, StrPath
from ._progress import Report, reporting
from ._sources import Hints, to_native


def quantize(
    model: Any,
    data: Any = None,
    *,
    dynamic: bool = False,
    example: Any = None,
    dynamic_shapes: Any = None,
    max_samples: int | None = None,
    progress: bool | Report = True,
    threads: int | None = None,
    backend: str | None = None,
    compact: bool = False,
) -> Model:
    """Quantizes a float model to int8."""
    settings = Settings(threads, backend, compact)
    options = _native.Options(settings.native())
    if data is None and not dynamic:
        raise _native.Error("give typical inputs as `data`, or use dynamic=True, which needs none")
    samples = None if data is None else Data(data, Pixels(), max_samples)
    with reporting(progress) as report:
        native = to_native(model, Hints(example, samples, dynamic_shapes))
        native.check_quantizable()
        if dynamic or samples is None:
            return Model(native.quantize_dynamic(options), settings)
        return Model(native.quantize(samples.open(native, report), options, report), settings)


def lower(
    model: Any,
    *,
    example: Any = None,
    dynamic_shapes: Any = None,
    threads: int | None = None,
    backend: str | None = None,
    compact: bool = False,
) -> Model:
    """Turns a model that PT2E or ONNX tools quantized into integer operators, and keeps its scales.

    `model` is what `convert_pt2e` returned, as it is, or an ExportedProgram or the path of a .pt2 or .onnx file.
    The other arguments are those of `load`.
    """
    return Model(to_native(model, Hints(example, None, dynamic_shapes)).lower(), Settings(threads, backend, compact))


def load(
    model: Any,
    *,
    example: Any = None,
    dynamic_shapes: Any = None,
    threads: int | None = None,
    backend: str | None = None,
    compact: bool = False,
) -> Model:
    """Loads a model as it is, quantized or float. A .qmodel, a .pt2 and an .onnx need no torch.

    Args:
        model: A path, or anything else that `quantize` takes. A `Model` gives the same model with new settings.
        example: For a module or TorchScript, the arguments of one call: a tensor, a tuple, or a dict of keywords.
        dynamic_shapes: For a module, the sizes that stay free, as `torch.export.export` takes them.
        threads: The threads that one call uses. The default is every core that the process may use.
        backend: One of `backends()`. The default is the fastest.
        compact: Prefers kernels whose packed weights take less memory.

    No setting changes a bit of any result.
    """
    return Model(to_native(model, Hints(example, None, dynamic_shapes)), Settings(threads, backend, compact))


def compare(
    model: Any,
    quantized: Any,
    data: Any,
    *,
    layer_samples: int = 32,
    time: float = 0.5,
    example: Any = None,
    dynamic_shapes: Any = None,
    max_samples: int | None = None,
    progress: bool | Report = True,
    threads: int | None = None,
    backend: str | None = None,
    compact: bool = False,
) -> Comparison:
    """Measures how closely a quantized model follows its float original, whole and by layer.

    Args:
        model: The float model, in any form that `quantize` takes.
        quantized: What `quantize` or `lower` made of it, or its path.
        data: Inputs that were not used for calibration, in any form that `quantize` takes. With labels, both models'
            top-1 accuracy is measured.
        layer_samples: How many samples measure each layer. 0 leaves the layers out.
        time: For how many seconds the two models are timed. 0 leaves times out.

    The other arguments are those of `quantize`.
    """
    settings = Settings(threads, backend, compact).native()
    if layer_samples < 0:
        raise _native.Error(f"layer_samples is {layer_samples}; give 0 or more")
    samples = Data(data, Pixels(), max_samples)
    with reporting(progress) as report:
        original = to_native(model, Hints(example, samples, dynamic_shapes))
        result = to_native(quantized, Hints(example, samples, dynamic_shapes))
        original.check_comparable(result)
        opened = samples.open(original, report)
        return Comparison(*_native.compare((original, result), opened, settings, layer_samples, time, report))


def export(model: Any, path: StrPath) -> None:
    """Writes a `Model`, or the model in a file, as standard QDQ ONNX for other runtimes."""
    load(model).export(path)
