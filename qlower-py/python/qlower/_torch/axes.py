"""Which axes of a module's inputs stay free. Each list here has a set of axes for each array of a call."""

from collections.abc import Sequence
from typing import Any, TypeAlias

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind
from torch.utils import _pytree as pytree

from .._arrays import arrays_in, batch_length, to_numpy
from .._readings import Call

Axes: TypeAlias = set[int]


def _shapes(call: Call) -> list[tuple[int, ...]]:
    return [to_numpy(array).shape for array in arrays_in(call)]


def _alike(calls: Sequence[Call]) -> list[Call]:
    """Those with as many arrays as the first, of the same ranks."""
    ranks = [list(map(len, _shapes(call))) for call in calls]
    return [call for call, ours in zip(calls, ranks, strict=True) if ours == ranks[0]]


def likely(call: Call, varied: Sequence[Axes]) -> list[Axes]:
    """The batch, tokens, and both sides of an image or a mask of which one is `varied`."""
    batch = batch_length(call)

    def axes(array: Any, varied: Axes) -> Axes:
        free = {0} if array.shape[:1] == (batch,) else set()
        is_whole, sides = array.dtype.kind in "iub", {array.ndim - 2, array.ndim - 1}
        if array.ndim == 2 and is_whole:
            free.add(1)
        if varied & sides and (array.ndim == 4 or (array.ndim == 3 and is_whole)):
            free |= sides
        return free

    return [axes(to_numpy(array), ours) for array, ours in zip(arrays_in(call), varied, strict=True)]


def varying(calls: Sequence[Call]) -> list[Axes]:
    """The axes whose lengths differ between the calls, other than the batch."""
    calls = _alike(calls)
    batches = tuple(map(batch_length, calls))
    return [
        {
            axis
            for axis, lengths in enumerate(zip(*shapes, strict=True))
            if len(set(lengths)) > 1 and (axis, lengths) != (0, batches)
        }
        for shapes in zip(*map(_shapes, calls), strict=True)
    ]


def best_example(calls: Sequence[Call], free: Sequence[Axes]) -> Call:
    """The first in which no `free` axis is shorter than 2, since `torch.export` would fix it."""

    def short_axes(call: Call) -> int:
        return sum(shape[axis] < 2 for shape, axes in zip(_shapes(call), free, strict=True) for axis in axes)

    return min(_alike(calls), key=short_axes)


def free_in(program: ExportedProgram) -> list[Axes]:
    names = {spec.arg.name for spec in program.graph_signature.input_specs if spec.kind == InputKind.USER_INPUT}
    values = [node.meta.get("val") for node in program.graph.nodes if node.name in names]
    return [
        {axis for axis, size in enumerate(value.shape) if not str(size).isdigit()}
        for value in values
        if isinstance(value, torch.Tensor)
    ]


def covers(free: Sequence[Axes], wanted: Sequence[Axes]) -> bool:
    return all(ours >= theirs for ours, theirs in zip(free, wanted, strict=False))


def _by_parameter(module: torch.nn.Module, call: Call, free: Sequence[Axes]) -> Any:
    shapes = torch.export.ShapesCollection()
    for tensor, axes in zip(arrays_in(call), free, strict=True):
        if axes:
            shapes[tensor] = dict.fromkeys(sorted(axes), torch.export.Dim.AUTO)
    return shapes.dynamic_shapes(module, call.args, call.kwargs)


def dynamic_shapes(module: torch.nn.Module, call: Call, free: Sequence[Axes], given: Any) -> Any:
    """The user's own, or else `free`, for `torch.export.export`. Those that the module needs fixed become fixed."""
    if isinstance(given, dict):
        # torch wants an entry for each argument, even for one that qlower added.
        return {**_by_parameter(module, call, free), **given}
    return given or (_by_parameter(module, call, free) if any(free) else None)


def source(module: torch.nn.Module, call: Call, free: Sequence[Axes]) -> str:
    """The Python that gives `free` as `dynamic_shapes`."""
    shapes = _by_parameter(module, call, free)
    named = {name: nest for name, nest in shapes.items() if any(leaf is not None for leaf in pytree.tree_leaves(nest))}
    return repr(named).replace(repr(torch.export.Dim.AUTO), "torch.export.Dim.AUTO")
