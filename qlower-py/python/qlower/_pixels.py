"""The options for data that is images."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from ._model import StrPath

Levels: TypeAlias = float | Sequence[float] | None
Size: TypeAlias = int | tuple[int, int] | None


@dataclass
class Pixels:
    """How images become a model's input, and where their labels are."""

    preprocess: StrPath | None
    mean: Levels
    std: Levels
    raw_pixels: bool
    resize: Size | str
    crop: Size | str
    interpolation: str | None
    labels: StrPath | None

    def __post_init__(self) -> None:
        """The library takes lists of levels, and sizes as they are written on the command line."""
        self.mean, self.std = _levels(self.mean), _levels(self.std)
        self.resize, self.crop = _size(self.resize), _size(self.crop)

    def without_labels(self) -> "Pixels":
        return replace(self, labels=None)

    @property
    def explains_bytes(self) -> bool:
        return self.raw_pixels or any(given is not None for given in (self.preprocess, self.mean, self.std))


def _levels(levels: Levels) -> list[float] | None:
    return None if levels is None else [float(level) for level in np.ravel(levels)]


def _size(size: Size | str) -> str | None:
    return None if size is None else "x".join(map(str, np.ravel(size)))
