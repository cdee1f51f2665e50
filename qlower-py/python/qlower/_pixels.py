"""The options for data that is images."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from ._model import StrPath

Levels: TypeAlias = float | Sequence[float] | None
Size: TypeAlias = int | tuple[int, int] | None


@dataclass(frozen=True)
class Pixels:
    """How images become a model's input, and where their labels are. Sizes are written as on the command line."""

    preprocess: StrPath | None
    mean: list[float] | None
    std: list[float] | None
    raw_pixels: bool
    resize: str | None
    crop: str | None
    interpolation: str | None
    labels: StrPath | None

    @classmethod
    def from_keywords(
        cls,
        preprocess: StrPath | None,
        mean: Levels,
        std: Levels,
        raw_pixels: bool,
        resize: Size,
        crop: Size,
        interpolation: str | None,
        labels: StrPath | None,
    ) -> "Pixels":
        levels, sizes = (_levels(mean), _levels(std)), (_size(resize), _size(crop))
        return cls(preprocess, *levels, raw_pixels, *sizes, interpolation, labels)

    def without_labels(self) -> "Pixels":
        return replace(self, labels=None)

    @property
    def explains_bytes(self) -> bool:
        return self.raw_pixels or any(given is not None for given in (self.preprocess, self.mean, self.std))


def _levels(levels: Levels) -> list[float] | None:
    return None if levels is None else [float(level) for level in np.ravel(levels)]


def _size(size: Size) -> str | None:
    return None if size is None else "x".join(map(str, np.ravel(size)))
