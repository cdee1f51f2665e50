"""Everything that can stand for a model."""

import os
import zipfile
from dataclasses import dataclass
from typing import Any

from . import _native
from ._arrays import is_torch
from ._data import Calibration
from ._interrupts import interruptibly
from ._model import Model, Settings


@dataclass(frozen=True)
class Hints:
    """The limits on a file, and what helps to export a module."""

    settings: Settings
    example: Any = None
    data: Calibration | None = None
    dynamic_shapes: Any = None
    #: Whether a file may run code of its own.
    trusted: bool = False
    #: Whether the `torch.fx.wrap` calls in a graph become users' operators. The quantizer would leave those in float.
    keeps_functions: bool = False
    #: Whether a model of transformers that generates is captured with its cache. None is where that can be done.
    cache: bool | None = None


def to_native(model: Any, hints: Hints) -> _native.Model:
    """Imports a path, a `Model`, or any kind of torch model."""
    if isinstance(model, Model):
        return model._native
    is_path = isinstance(model, (str, os.PathLike))
    if is_path and not _is_torchscript(model):
        return interruptibly(lambda _: _native.Model.load(model, hints.settings.native()))
    if is_path and not hints.trusted:
        raise _native.Error(
            f"{os.fspath(model)} is TorchScript, and reading it runs the code in it; "
            "if you know where it came from, add trusted=True"
        )
    if is_path or is_torch(model, "nn", "Module") or is_torch(model, "export", "ExportedProgram"):
        try:
            from ._torch import capture
        except ModuleNotFoundError as cause:
            if cause.name != "torch":
                raise
            raise _native.Error(f"{os.fspath(model)} is TorchScript, which only torch can read; install it") from None
        return capture.to_native(model, hints)
    if isinstance(model, dict):
        raise TypeError("the model is a dict, like a state_dict; load it into its nn.Module, and give that")
    raise TypeError(
        f"the model is a {type(model).__name__}; give an nn.Module, an ExportedProgram, a qlower.Model, "
        "or the path of a .pt2, .onnx, .qmodel or TorchScript file"
    )


def _is_torchscript(path: str | os.PathLike[str]) -> bool:
    # A pipe can be read only once, and the library has better words for a file that is missing or damaged.
    if not os.path.isfile(path):
        return False
    try:
        with zipfile.ZipFile(path) as archive:
            return any(name.partition("/")[2] == "constants.pkl" for name in archive.namelist())
    except (OSError, ValueError, NotImplementedError, zipfile.BadZipFile):
        return False
