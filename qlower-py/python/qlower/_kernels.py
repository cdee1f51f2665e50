"""Kernels that are Python functions."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import numpy as np

from . import _attributes
from ._arrays import Array, convert, is_torch
from ._functions import Caller, Function, is_annotated_tensor, is_torch_operator, name_of, parameters_of
from ._signature import DTYPES


@dataclass(frozen=True)
class TorchKernel:
    """A kernel that is to get torch tensors and dtypes, although no parameter is annotated as `torch.Tensor`."""

    function: Function


@dataclass(frozen=True)
class KernelCheck:
    """How a kernel's results at one node compare with the body's, on the same operands."""

    operator: str
    #: The node's module path, or the name of its result.
    layer: str
    elements: int
    #: The elements that have other bits. Any two NaNs are alike.
    differing: int
    #: In steps, for codes.
    largest_difference: float

    @property
    def is_exact(self) -> bool:
        """Whether the kernel gave the body's bits."""
        return self.differing == 0


Kernels = Mapping[str, Function | TorchKernel]


class Adapter:
    """A kernel as the library calls it."""

    def __init__(self, kernel: Function | TorchKernel) -> None:
        function = kernel.function if isinstance(kernel, TorchKernel) else kernel
        if not callable(function):
            raise TypeError(f"a kernel is a function, not {type(function).__name__}")
        self._torch = import_module("torch") if function is not kernel or _wants_tensors(function) else None
        self._call = Caller(function, for_torch=self._torch is not None)
        self._label = f"the result of the kernel {name_of(function)}"

    def __call__(self, names: Sequence[str], arrays: Sequence[Array], attributes: str, dtype: str) -> Array:
        operands: list[Any] = list(map(self._torch.from_numpy, arrays) if self._torch else arrays)
        result = self._call(dict(zip(names, operands, strict=True)), _attributes.decode(json.loads(attributes)))
        return convert(result, np.dtype(DTYPES[dtype]), self._label)


def _wants_tensors(function: Function) -> bool:
    is_torchs = str(getattr(function, "__module__", "")).partition(".")[0] == "torch"
    if is_torchs or is_torch_operator(function) or is_torch(function, "nn", "Module"):
        return True
    return any(map(is_annotated_tensor, parameters_of(function)))
