"""State in a module: buffers, which an export records, and plain attributes, which it would freeze."""

import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch.utils import _pytree as pytree

from .._native import Error, Model
from .._readings import Call


class Buffers:
    """Those of a module before any example has run."""

    def __init__(self, module: torch.nn.Module) -> None:
        self._module = module
        ready = ((name, it) for name, it in module.named_buffers() if not torch.nn.parameter.is_lazy(it))
        self._first = {name: it.detach().clone() for name, it in ready}

    def restore(self, model: Model) -> bool:
        """Gives those that are the state of `model` their first values again, and says if there are any."""
        carried = {it["input"].removeprefix("self.") for it in json.loads(model.state())["carried"]}
        names = carried & self._first.keys()
        for name in names:
            owner, _, own = name.rpartition(".")
            setattr(self._module.get_submodule(owner), own, self._first[name].clone())
        return bool(names)


def refuse_state(module: torch.nn.Module, call: Call, restore: Callable[[], object]) -> None:
    """Raises if a call in between changes the result of `call`, despite `restore`. A mere cache does not."""
    restore()
    before = _results(module, call)
    # A module may take only certain values. State that grows with each call then still shows.
    with suppress(Exception):
        _results(module, pytree.tree_map_only(torch.Tensor, _other, call))
    restore()
    after = _results(module, call)
    restore()
    if len(before) != len(after) or not all(map(_alike, before, after)):
        raise Error(
            f"this {type(module).__name__} gives another result when it is called again with the same input, so it "
            "keeps state between calls, which would be frozen. Keep it in a buffer (`register_buffer`) of a fixed "
            "shape, or take it as an argument of forward, and return it"
        )


def _results(module: torch.nn.Module, call: Call) -> list[torch.Tensor]:
    # Copies, as a module may write into its inputs, or return the very tensor that it keeps.
    args, kwargs = pytree.tree_map_only(torch.Tensor, torch.clone, call)
    leaves: list[Any] = pytree.tree_leaves(module(*args, **kwargs))
    return [leaf.clone() for leaf in leaves if isinstance(leaf, torch.Tensor)]


def _other(tensor: torch.Tensor) -> torch.Tensor:
    return tensor + 1 if tensor.is_floating_point() else tensor.flatten().roll(1).reshape(tensor.shape)


def _alike(first: torch.Tensor, second: torch.Tensor) -> bool:
    return first.shape == second.shape and bool(torch.allclose(first, second, rtol=1e-4, atol=1e-6, equal_nan=True))
