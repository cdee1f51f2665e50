"""Operators' attributes, between Python's values and the library's JSON."""

import json
import math
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from ._arrays import is_torch, to_numpy
from ._signature import DTYPES

_SHORT_DTYPES = {name: short for short, name in DTYPES.items()}


def dtype_name(value: object) -> str | None:
    """`int8` for `torch.int8`, `np.int8` and its dtype; `None` for anything that is no element type."""
    if is_torch(value, "dtype"):
        return str(value).removeprefix("torch.")
    if isinstance(value, np.dtype) or (isinstance(value, type) and issubclass(value, np.generic)):
        return str(np.dtype(value))
    return None


def short_dtype(value: Any) -> Any:
    """An element type as the library spells it, such as `i8`. Anything else stays as it is."""
    name = dtype_name(value) or value
    return _SHORT_DTYPES.get(name, name) if isinstance(name, str) else name


def encode(value: Any) -> Any:
    """An attribute, or a mapping of them, as plain data. An element type is spelled as a .pt2 has it."""
    if name := dtype_name(value):
        return f"torch.{name}"
    if isinstance(value, (np.ndarray, np.generic)) or is_torch(value, "Tensor"):
        value = to_numpy(value).tolist()
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    if isinstance(value, Mapping):
        return {key: encode(item) for key, item in value.items()}
    if isinstance(value, (tuple, list)):
        return [encode(item) for item in value]
    if value is None or isinstance(value, (bool, int, float, str)):
        return value
    raise TypeError(f"an attribute is a number, a string, a dtype, None or a list of those, not {type(value).__name__}")


def dumps(value: Any) -> str:
    return json.dumps(encode(value))


def decode(attributes: Mapping[str, Any]) -> dict[str, Any]:
    """The inverse of `encode`, but that element types stay text."""

    def decoded(value: Any) -> Any:
        if isinstance(value, dict):
            return float(value["float"])
        return [decoded(item) for item in value] if isinstance(value, list) else value

    return {name: decoded(value) for name, value in attributes.items()}


def as_argument(name: str, value: Any, *, for_torch: bool) -> Any:
    """A decoded attribute as a function wants it: an element type is torch's or NumPy's own."""
    if not isinstance(value, str):
        return value
    dtype = DTYPES.get(value) if "type" in name else None
    if value.startswith("torch.") and value.removeprefix("torch.") in (*_SHORT_DTYPES, "float16", "float64", "int16"):
        dtype = value.removeprefix("torch.")
    if dtype is None:
        return value
    return getattr(sys.modules["torch"], dtype) if for_torch else np.dtype(dtype)
