"""The torch operators that `to_torch` uses: `NAME(Tensor[] operands, SymInt[] sizes, str node)`.

They are all alike, since `node` says what one computes, body and all; qformats/src/torch_call.rs defines it. The name
is for readers. So an operator is defined when it is first looked up, as `torch.export.load` does, and a process needs
to know no user's names beforehand.
"""

import functools
import json
import keyword
import re
import threading
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from .. import _native
from .._arrays import convert
from .._graph import Node
from .._model import Settings
from .._signature import DTYPES

_OWN, _USERS = "qlower", "qlower_user"
_SCHEMA = "(Tensor[] operands, SymInt[] sizes, str node) -> Tensor"
_LOCK = threading.RLock()


def for_node(node: Node) -> Any:
    """Such as `torch.ops.qlower.int_conv_relu.default`, or `qlower_user.acme__conv` for a user's "acme::conv"."""
    name = re.sub(r"\W", "_", node.op, flags=re.ASCII)
    if node.is_integer and "integer" in node.definition:
        follower = node.definition["integer"].get("activation")
        if clamp := node.definition["integer"].get("clamp"):
            follower = "relu" if clamp == {"min": 0, "max": "inf"} else "clamp"
        name = f"int_{name}_{follower}" if follower else f"int_{name}"
    # A namespace has an attribute `name` of its own.
    if not name[0].isalpha() or keyword.iskeyword(name) or name == "name":
        name = f"op_{name}"
    return getattr(getattr(torch.ops, _USERS if node.is_user_operator else _OWN), name).default


class _Namespace(torch._ops._OpNamespace):  # type: ignore[misc]
    # An archive names an operator after the module of its namespace.
    __module__ = torch._ops._OpNamespace.__module__

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._defined: set[str] = set()
        self._library: Any = None

    def __getattr__(self, name: str) -> Any:
        with _LOCK:
            if name[:1].isalpha() and name.isascii() and name.isidentifier() and name not in self._defined:
                self._defined.add(name)
                self._library = self._library or torch.library.Library(self.name, "FRAGMENT")
                self._library.define(name + _SCHEMA)
                self._library.impl(name, _run, "CompositeExplicitAutograd")
                torch.library.register_fake(f"{self.name}::{name}", _infer, lib=self._library)
            return super().__getattr__(name)


@functools.lru_cache(maxsize=1024)
def _outline(node: str) -> dict[str, Any]:
    """The symbols, the operands and the result's type."""
    return {key: value for key, value in json.loads(node).items() if key != "node"}


def _infer(operands: Sequence[torch.Tensor], sizes: Sequence[Any], node: str) -> torch.Tensor:
    outline = _outline(node)
    lengths = dict(zip(outline["symbols"], sizes, strict=True))

    def evaluated(shape: Sequence[int | str]) -> list[Any]:
        return [_native.evaluate_size(str(size), lengths) for size in shape]

    # So that export learns which free sizes are one and the same.
    for operand, kind in zip(operands, outline["operands"], strict=True):
        if "computed" in kind:
            _require_shape(operand, evaluated(kind["computed"][1]))
    return torch.empty(evaluated(outline["shape"]), dtype=getattr(torch, DTYPES[outline["dtype"]]), device="cpu")


def _require_shape(tensor: torch.Tensor, shape: Sequence[Any]) -> None:
    for given, wanted in [(tensor.dim(), len(shape)), *zip(tensor.shape, shape, strict=False)]:
        torch._check(given == wanted, lambda: f"an operand's shape is {list(tensor.shape)}, but must be {shape}")


def _run(operands: Sequence[torch.Tensor], sizes: Sequence[int], node: str) -> torch.Tensor:
    weights, constants, inputs = [], [], []
    for position, (operand, kind) in enumerate(zip(operands, _outline(node)["operands"], strict=True)):
        if "computed" in kind:
            inputs.append(convert(operand, np.dtype(DTYPES[kind["computed"][0]]), f"operand {position}"))
        else:
            weights.append(operand)
            constants.append(operand.contiguous().numpy(force=True))
    # Packed weights last as long as the module's buffer does.
    known = _prepared().setdefault(weights[0], {}) if weights else {}
    if node not in known or not known[node].has(constants):
        known[node] = _prepare(node, constants)
    return torch.from_numpy(known[node].run(sizes, inputs))


@functools.cache
def _prepared() -> Any:
    from torch.utils.weak import WeakIdKeyDictionary

    return WeakIdKeyDictionary()


def _prepare(node: str, constants: Sequence[Any]) -> _native.PreparedNode:
    kernels = {name: kernel for name in _opaque_names(json.loads(node)["node"]) if (kernel := _registered(name))}
    # Each node would otherwise keep threads of its own.
    return _native.PreparedNode(node, constants, Settings(threads=1, kernels=kernels).native())


def _opaque_names(step: Mapping[str, Any]) -> Iterator[str]:
    if isinstance(step["op"], dict) and "custom" in step["op"] and "result" not in step:
        yield step["op"]["custom"]["name"]
    for value in step.get("body", ()):
        if "node" in value:
            yield from _opaque_names(value["node"])


def _registered(name: str) -> Any:
    """The `torch.library` operator that an opaque node came from, if this process has it."""
    parts = re.fullmatch(r"([a-zA-Z]\w*)::(\w+)(?:\.(\w+))?", name)
    if parts is None or parts[1] in (_OWN, _USERS):
        return None
    return getattr(getattr(getattr(torch.ops, parts[1]), parts[2], None), parts[3] or "default", None)


for _name in (_OWN, _USERS):
    setattr(torch.ops, _name, _Namespace(_name))
