"""Class names and metadata, as people have them."""

import os
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

from . import _native

Names: TypeAlias = Iterable[str] | Mapping[int, str] | str | os.PathLike[str]


def described(
    model: _native.Model, classes: Names | None, multi_label: bool | None, metadata: Mapping[str, str] | None
) -> _native.Model:
    """`model` with whichever of these are given."""
    names = classes if classes is None or isinstance(classes, (str, os.PathLike)) else _listed(classes)
    model = model.with_classes(names, multi_label)
    for key, value in (metadata or {}).items():
        if not (isinstance(key, str) and isinstance(value, str)):
            raise TypeError(f"metadata holds strings, but {key!r} has {value!r}; convert it with str or json.dumps")
    return model.with_metadata(dict(metadata or {}))


def _listed(classes: Iterable[Any]) -> list[str]:
    if isinstance(classes, (set, frozenset)):
        raise TypeError("a set of classes has no order; give a list, with the name of class 0 first")
    if isinstance(classes, Mapping):
        by_number = {str(number): name for number, name in classes.items()}
        if by_number.keys() != set(map(str, range(len(classes)))):
            raise _native.Error("a dict of classes needs the numbers from 0 on as its keys, as `config.id2label` has")
        classes = [by_number[str(number)] for number in range(len(classes))]
    return [str(name) for name in classes]
