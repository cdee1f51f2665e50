"""The inputs that a module is exported with, and which of their sizes stay free."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import torch
from torch.utils import _pytree as pytree

from .._arrays import arrays_in, batch_length, map_arrays, to_numpy
from .._readings import Call
from .graph_module import EXAMPLES

Axes: TypeAlias = set[int]


def to_tensors(call: Call, *, bytes_as_floats: bool) -> Call:
    """`call` with a contiguous tensor of its own for each array, and every float a float32."""

    def to_tensor(value: Any) -> torch.Tensor:
        array = to_numpy(value)
        is_float = array.dtype.kind == "f" or (bytes_as_floats and array.dtype == np.uint8)
        dtype = np.dtype(np.float32) if is_float else array.dtype.newbyteorder("=")
        return torch.from_numpy(np.array(array, dtype=dtype, order="C"))

    result: Call = map_arrays(to_tensor, call)
    return result


def varying_axes(calls: Sequence[Call]) -> list[Axes]:
    """For each array of a call: its batch, its tokens, and any axis whose length differs between the calls."""
    batch = batch_length(calls[0])

    def axes(first: Any, *others: Any) -> Axes:
        array = to_numpy(first)
        free = {0} if array.shape[:1] == (batch,) else set()
        if array.ndim == 2 and array.dtype.kind in "iub":
            free.add(1)
        for other in others:
            lengths = zip(array.shape, to_numpy(other).shape, strict=False)
            free.update(axis for axis, (ours, theirs) in enumerate(lengths) if ours != theirs)
        return free

    arrays = [list(arrays_in(call)) for call in calls]
    return [axes(*same) for same in zip(*(found for found in arrays if len(found) == len(arrays[0])), strict=True)]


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


def dynamic_shapes(module: torch.nn.Module, call: Call, axes: Sequence[Axes]) -> Any:
    """`axes` in the form that `torch.export.export` takes. Those that the module needs fixed become fixed."""
    if not any(axes):
        return None
    shapes = torch.export.ShapesCollection()
    for tensor, free in zip(arrays_in(call), axes, strict=True):
        shapes[tensor] = dict.fromkeys(sorted(free), torch.export.Dim.AUTO)
    return shapes.dynamic_shapes(module, call.args, call.kwargs)
