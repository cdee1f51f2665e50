"""One line from a PyTorch or ONNX model to a small, fast int8 model that gives the same bits on every CPU.

    q = qlower.quantize(model, loader)
    y = q(x)
    q.save("model.qmodel")
    q = qlower.load("model.qmodel", threads=2)

Only NumPy is needed. torch is imported when something of torch's is passed in.
"""

from importlib import import_module as _import_module
from types import ModuleType as _ModuleType

from ._api import compare, export, load, lower, quantize
from ._comparison import Comparison
from ._editing import PatternWarning
from ._graph import Graph, Grid, Node, Value
from ._kernels import KernelCheck, TorchKernel
from ._model import Model
from ._native import Error, __version__, backends
from ._patterns import Declined, Match, Matches, Pattern
from ._record import Record
from ._registration import register_with_torch as _register_with_torch
from ._signature import Port
from ._state import State
from ._summary import FloatLayer, Layer, Summary
from ._tensors import Observer, dequantize_per_tensor, quantize_per_tensor
from ._terms import op
from ._warnings import AccuracyWarning, DataWarning

__all__ = [
    "AccuracyWarning",
    "Comparison",
    "DataWarning",
    "Declined",
    "Error",
    "FloatLayer",
    "Graph",
    "Grid",
    "KernelCheck",
    "Layer",
    "Match",
    "Matches",
    "Model",
    "Node",
    "Observer",
    "Pattern",
    "PatternWarning",
    "Port",
    "Record",
    "State",
    "Summary",
    "TorchKernel",
    "Value",
    "__version__",
    "backends",
    "compare",
    "dequantize_per_tensor",
    "export",
    "load",
    "lower",
    "op",
    "quantize",
    "quantize_per_tensor",
]

_register_with_torch()


def __getattr__(name: str) -> _ModuleType:
    # It imports transformers.
    if name == "hf":
        return _import_module(".hf", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
