"""The options for data that is images."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeAlias

import numpy as np

from . import _native
from ._model import StrPath

Levels: TypeAlias = float | Sequence[float] | None
Size: TypeAlias = int | tuple[int, int] | None


@dataclass
class Pixels:
    """How images become a model's input, and where their labels are."""

    preprocess: StrPath | None = None
    mean: Levels = None
    std: Levels = None
    raw_pixels: bool = False
    resize: Size | str = None
    crop: Size | str = None
    interpolation: str | None = None
    labels: StrPath | None = None

    def __post_init__(self) -> None:
        """The library takes lists of levels, and sizes as they are written on the command line."""
        self.mean, self.std = _levels(self.mean), _levels(self.std)
        self.resize, self.crop = _size(self.resize), _size(self.crop)

    def without_labels(self) -> "Pixels":
        return replace(self, labels=None)

    @property
    def explains_bytes(self) -> bool:
        return self.raw_pixels or any(given is not None for given in (self.preprocess, self.mean, self.std))


def with_configuration(model: _native.Model, text: str) -> _native.Model:
    """`model` with the preprocessing that a Hugging Face or timm configuration describes, if qlower has its steps."""
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "config.json")).write_text(text, encoding="utf-8")
        try:
            return model.with_preprocessing(Pixels(path), model)
        except _native.Error:
            # Whoever then gives it images is asked how to prepare them.
            return model


def _levels(levels: Levels) -> list[float] | None:
    return None if levels is None else [float(level) for level in np.ravel(levels)]


def _size(size: Size | str) -> str | None:
    return None if size is None else "x".join(map(str, np.ravel(size)))
