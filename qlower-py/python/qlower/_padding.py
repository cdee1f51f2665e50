"""A model with a cache takes one sequence at a time, and no mask. These take a padded batch apart, and join results."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ._arrays import Array, to_numpy
from ._native import Error

if TYPE_CHECKING:
    from ._signature import Port

#: Which tokens are real, by the position of their input.
Masks = Mapping[int, Array]


def real_tokens(name: str, mask: Any, tokens: Any) -> Array:
    given, shape = to_numpy(mask), to_numpy(tokens).shape
    if given.shape != shape or given.ndim != 2:
        raise Error(
            f"{name} has the shape {list(given.shape)}; give that of its tokens, {list(shape)}, as [batch, length]"
        )
    if not np.isin(given, (0, 1)).all():
        raise Error(f"{name} must hold only 1 for a token and 0 for padding")
    real: Array = given != 0
    if not real.any(1).all():
        raise Error(f"row {real.any(1).argmin()} of {name} is all padding; give at least one token")
    return real


def rows(values: Sequence[Any], masks: Masks) -> Iterator[list[Array]]:
    """Each sample of a batch as a batch of one, without its padding."""
    arrays = list(map(to_numpy, values))
    if len(sizes := {array.shape[:1] for array in arrays}) != 1 or () in sizes:
        raise Error(f"the inputs have the shapes {[list(it.shape) for it in arrays]}; give each a row for each sample")
    for row in range(len(arrays[0])):
        yield [(array[row][masks[at][row]] if at in masks else array[row])[None] for at, array in enumerate(arrays)]


def joined(
    results: Sequence[Sequence[Array]], masks: Masks, inputs: Sequence["Port"], outputs: Sequence["Port"]
) -> list[Array]:
    """The outputs of the `rows` as those of their batch, with zeros for the padding."""
    by_axis = {inputs[at].shape[1]: mask for at, mask in masks.items()}

    def join(port: "Port", parts: Sequence[Array]) -> Array:
        mask = by_axis.get(port.shape[1]) if len(port.shape) > 1 else None
        if mask is None:
            return np.concatenate(parts)
        padded = np.zeros((*mask.shape, *parts[0].shape[2:]), parts[0].dtype)
        for row, part in enumerate(parts):
            padded[row, mask[row]] = part[0]
        return padded

    return [join(port, parts) for port, *parts in zip(outputs, *results, strict=True)]
