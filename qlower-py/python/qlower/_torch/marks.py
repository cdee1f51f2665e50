"""Keeps the calls of users' functions through `torch.export`, which would trace them away.

A function runs as usual, and then its result is marked with its name and its arguments. The importer makes all that
lies between those a user's operator; see qformats/src/pt2/own.rs.
"""

import functools
import inspect
import json
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import fx

from .. import _attributes
from .._arrays import arrays_in
from .._functions import Function, flattened, named_arguments, wrapped_replaced
from .._native import Error

_LIBRARY = torch.library.Library("qlower_trace", "FRAGMENT")
_LIBRARY.define("operator(Tensor result, Tensor[] operands, str mark) -> Tensor")
_LIBRARY.impl("operator", lambda result, operands, mark: result.clone(), "CompositeExplicitAutograd")


def run_marked(name: str, arguments: Mapping[str, Any], compute: Function) -> Any:
    """The result of `compute()`, which is marked if it is one tensor. So are the wrapped functions that it calls."""
    flat = flattened(arguments, torch.is_tensor)
    # Copies, which stay what they were if the function works in place.
    operands = {key: value.clone() for key, value in flat.items() if torch.is_tensor(value)}
    with wrapped_replaced(marking):
        result = compute()
    if not torch.is_tensor(result):
        return result
    attributes = {key: _attribute(value) for key, value in flat.items() if key not in operands}
    mark = {"operator": name, "operands": list(operands), "attributes": attributes}
    return torch.ops.qlower_trace.operator(result, list(operands.values()), json.dumps(mark))


def _attribute(value: Any) -> Any:
    """The body has no need of attributes, so one that has no plain value, such as a free size, may be only text."""
    if isinstance(value, (tuple, list)):
        return [_attribute(item) for item in value]
    try:
        return _attributes.encode(value) if not isinstance(value, Mapping) else str(value)
    except TypeError:
        return str(getattr(value, "__name__", value))


def marking(function: Function) -> Function:
    """`function`, but that it marks its result."""
    if getattr(function, "_qlower_marks", False):
        return function

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        arguments = named_arguments(function, args, kwargs)
        try:
            result = run_marked(function.__name__, arguments, lambda: function(*args, **kwargs))
        except Exception as cause:
            if isinstance(cause, Error) or not torch.compiler.is_compiling():
                raise
            first_line = str(cause).strip().partition("\n")[0]
            raise Error(
                f"torch.export cannot trace the wrapped function {function.__name__} ({first_line}); write it in "
                "torch's operators, or make it a torch.library operator and give that a kernel"
            ) from cause
        if not torch.is_tensor(result) and any(map(torch.is_tensor, arrays_in(result))):
            message = f"{function.__name__} does not return one tensor, so it is traced through and is no operator"
            place = function.__code__
            warnings.warn_explicit(message, UserWarning, place.co_filename, place.co_firstlineno, function.__module__)
        return result

    call._qlower_marks = True  # type: ignore[attr-defined]
    return call


def wrapped_calls(module: torch.nn.Module) -> list[tuple[fx.GraphModule, fx.Node]]:
    """The calls that `torch.fx.wrap` has kept in graphs, or that a pass has put there."""

    def is_users(node: fx.Node) -> bool:
        is_function = node.op == "call_function" and inspect.isfunction(node.target)
        return is_function and (node.meta.get("is_wrapped") or node.target.__module__.partition(".")[0] != "torch")

    parts = (part for part in module.modules() if isinstance(part, fx.GraphModule))
    return [(part, node) for part in parts for node in part.graph.nodes if is_users(node)]


@contextmanager
def calls_marked(module: torch.nn.Module) -> Iterator[None]:
    """For a while, the wrapped calls in `module` mark their results."""
    calls = [(part, node, node.target, node.meta) for part, node in wrapped_calls(module)]
    parts = {part for part, *_ in calls}
    try:
        for _, node, function, meta in calls:
            # With `is_wrapped`, the generated code would have fx hold on to the marking function for good.
            node.target, node.meta = marking(function), {**meta, "is_wrapped": False}
        for part in parts:
            part.recompile()
        yield
    finally:
        for _, node, function, meta in calls:
            node.target, node.meta = function, meta
        for part in parts:
            part.recompile()
