"""The inputs that a module is exported with."""

from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from .._arrays import map_arrays, to_numpy
from .._readings import Call
from .axes import Axes
from .graph_module import EXAMPLES


def to_tensors(call: Call, *, bytes_as_floats: bool) -> Call:
    """`call` with a contiguous tensor of its own for each array, and every float a float32."""

    def to_tensor(value: Any) -> torch.Tensor:
        array = to_numpy(value)
        is_float = array.dtype.kind == "f" or (bytes_as_floats and array.dtype == np.uint8)
        dtype = np.dtype(np.float32) if is_float else array.dtype.newbyteorder("=")
        return torch.from_numpy(np.array(array, dtype=dtype, order="C"))

    result: Call = map_arrays(to_tensor, call)
    return result


def traced(module: torch.nn.Module) -> tuple[Call, list[Axes]] | None:
    """The inputs that a graph from `torch.export` was traced with, as its nodes record them."""
    if isinstance(module, torch.fx.GraphModule) and EXAMPLES in module.meta:
        tensors = [torch.zeros(shape, dtype=getattr(torch, dtype)) for shape, dtype, _ in module.meta[EXAMPLES]]
        return Call(tuple(tensors), {}), [set(free) for *_, free in module.meta[EXAMPLES]]
    spec = getattr(getattr(getattr(module, "graph", None), "_codegen", None), "pytree_info", None)
    if not isinstance(module, torch.fx.GraphModule) or spec is None:
        return None
    placeholders = [node for node in module.graph.nodes if node.op == "placeholder"]
    if not all("val" in node.meta for node in placeholders):
        return None
    leaves, axes = [], []
    for value in (node.meta["val"] for node in placeholders):
        if isinstance(value, torch.Tensor):
            sizes = [size if isinstance(size, int) else size.node.hint for size in value.shape]
            axes.append({axis for axis, size in enumerate(value.shape) if not isinstance(size, int)})
            value = torch.zeros(sizes, dtype=value.dtype)
        leaves.append(value)
    args, kwargs = pytree.tree_unflatten(leaves, spec.in_spec)
    return Call(args, kwargs), axes
