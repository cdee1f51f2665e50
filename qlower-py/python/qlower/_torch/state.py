"""Finding state that `torch.export` would freeze, since the module keeps it in plain attributes."""

from contextlib import suppress
from typing import Any

import torch
from torch.utils import _pytree as pytree

from .._native import Error
from .._readings import Call


def refuse_state(module: torch.nn.Module, call: Call) -> None:
    """Raises if a call in between changes the result of `call`. A mere cache does not."""
    before = _results(module, call)
    # A module may take only certain values. State that grows with each call then still shows.
    with suppress(Exception):
        _results(module, pytree.tree_map_only(torch.Tensor, _other, call))
    after = _results(module, call)
    if len(before) != len(after) or not all(map(_alike, before, after)):
        raise Error(
            f"this {type(module).__name__} gives another result when it is called again with the same input, so it "
            "keeps state between calls, which would be frozen. Take the state as an argument of forward, and return it"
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
