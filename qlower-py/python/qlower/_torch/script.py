"""TorchScript, through the converter that comes with torch."""

import os

import torch

from .._native import Error
from .._readings import Call

_WAY_OUT = "give the nn.Module that it was made from, or use a version of torch that still has it"


def load(path: str | os.PathLike[str]) -> torch.nn.Module:
    """Reads a file from `torch.jit.save`. It is a program that torch will run, so it must be trusted."""
    reader = getattr(torch.jit, "load", None) or getattr(getattr(torch.jit, "_serialization", None), "load", None)
    if reader is None:
        raise Error(f"{os.fspath(path)} is TorchScript, and torch {torch.__version__} has no reader for it; {_WAY_OUT}")
    try:
        with open(path, "rb") as file:
            module: torch.nn.Module = reader(file, map_location="cpu")
    except RuntimeError as cause:
        raise Error(f"{os.fspath(path)}: torch cannot read this TorchScript file: {cause}") from cause
    return module


def convert(module: torch.jit.ScriptModule, call: Call) -> torch.nn.Module:
    """A module that `torch.export` can capture, with the same names for its inputs."""
    try:
        from torch._export.converter import TS2EPConverter
    except ImportError:
        raise Error(f"torch {torch.__version__} has no converter for TorchScript; {_WAY_OUT}") from None
    converter = TS2EPConverter(module, call.args)
    names = [argument.name for argument in module.forward.schema.arguments[1:]]
    # The weights follow the inputs.
    inputs = [value for value in converter.ts_graph.inputs() if not isinstance(value.type(), torch.ClassType)]
    for value, name in zip(inputs, names, strict=False):
        value.setDebugName(name)
    converted: torch.nn.Module = converter.convert().module()
    return converted
