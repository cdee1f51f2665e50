"""Tensors, arrays and containers of them, without importing torch."""

import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ._native import Error, check_spread
from ._record import Record

Array: TypeAlias = NDArray[Any]


def is_torch(value: object, *path: str) -> bool:
    """Whether `value` is an instance of the class at `path` in torch. If torch is not loaded, nothing is."""
    if type(value) is np.ndarray:
        return False
    kind: Any = sys.modules.get("torch")
    for name in path:
        kind = getattr(kind, name, None)
    return kind is not None and isinstance(value, kind)


def is_array(value: object) -> bool:
    """Whether `value` is a tensor, or an array or nested lists of numbers."""
    if isinstance(value, np.ndarray):
        return value.dtype.kind in "biufc"
    if isinstance(value, list):
        while isinstance(value, list) and value:
            value = value[0]
        return isinstance(value, (int, float))
    return is_torch(value, "Tensor")


def is_sequence(value: object) -> bool:
    """Whether `value` is a tuple or a list that holds things other than the numbers of one array."""
    return isinstance(value, (tuple, list)) and not is_array(value)


def to_numpy(value: Any) -> Array:
    """`value` as an array, which shares its memory if it is on the CPU."""
    if isinstance(value, np.ndarray):
        return value
    if is_torch(value, "Tensor"):
        if value.dtype is sys.modules["torch"].bfloat16:
            value = value.float()
        array: Array = value.numpy(force=True)
        return array
    try:
        return np.asarray(value)
    except ValueError as cause:
        raise Error("the rows of a list differ in length; pad them, as a tokenizer does with padding=True") from cause


def like(model: object, array: Array) -> Any:
    """`array` as a tensor if `model` is one."""
    return sys.modules["torch"].from_numpy(array) if is_torch(model, "Tensor") else array


def convert(value: Any, dtype: np.dtype[Any], name: str) -> Array:
    """`value` as an aligned, row-major array of `dtype`. It is copied only if it is not one already."""
    array = to_numpy(value)
    if array.dtype.kind == "b":
        # NumPy takes any byte but 0 for true, and Pillow gives 255.
        array = np.asarray(array.view(np.uint8) != 0)
    if array.dtype == dtype and (flags := array.flags).c_contiguous and flags.aligned:
        return array
    if array.dtype.kind not in "biuf":
        found = f"an array of {array.dtype}" if is_array(value) or array is value else type(value).__name__
        raise TypeError(f"{name} must be a tensor or an array of real numbers, not {found}")
    if array.dtype == np.uint8 and dtype.kind == "f":
        raise Error(f"{name} is uint8, like raw pixels, but must be float; convert and normalize it as for training")
    with np.errstate(invalid="ignore", over="ignore"):
        converted = np.array(array, dtype=dtype, order="C")
    if dtype.kind != "f" and not np.array_equal(converted, array):
        raise Error(f"{name} must be {dtype}, which cannot hold {array[converted != array].flat[0]}")
    return converted


def convert_input(value: Any, dtype: np.dtype[Any], name: str) -> Array:
    """As `convert`, and refuses wide numbers whose differences float32 would lose."""
    given = to_numpy(value)
    converted = convert(given if given.dtype.kind in "biuf" else value, dtype, name)
    if given.dtype != dtype and dtype.kind == "f":
        check_spread(np.require(given, np.float64, ["C", "A"]), name)
    return converted


def part_of_float64(value: Any, name: str, *, is_remainder: bool) -> Array:
    """`value` rounded to float32, or what that leaves over."""
    wide = convert(value, np.dtype(np.float64), name)
    rounded = convert(wide, np.dtype(np.float32), name)
    if not is_remainder:
        return rounded
    return np.subtract(wide, rounded, out=np.zeros_like(wide), where=np.isfinite(rounded)).astype(np.float32)


def arrays_in(nest: Any) -> Iterator[Any]:
    """The arrays in any nest of tuples, lists and mappings, in order."""
    if is_array(nest):
        yield nest
    elif isinstance(nest, (Mapping, tuple, list)):
        for item in nest.values() if isinstance(nest, Mapping) else nest:
            yield from arrays_in(item)


def batch_length(nest: Any) -> int:
    """The length of the first array of the highest rank, as lesser ones may be masks or settings."""
    main = max(map(to_numpy, arrays_in(nest)), key=np.ndim, default=np.empty(()))
    return len(main) if main.ndim else 0


def map_arrays(function: Callable[[Any], Any], nest: Any) -> Any:
    """A copy of `nest` with `function` applied to each array. Mappings become dicts, but for records."""
    if is_array(nest):
        return function(nest)
    if isinstance(nest, Mapping):
        return (Record if isinstance(nest, Record) else dict)({k: map_arrays(function, v) for k, v in nest.items()})
    if isinstance(nest, (tuple, list)):
        items = [map_arrays(function, item) for item in nest]
        return type(nest)(*items) if hasattr(nest, "_fields") else type(nest)(items)
    return nest


def describe(nest: Any) -> str:
    """The structure of `nest` for a message, such as `(float32[8, 3], int64[8])`."""
    most = 6
    if is_array(nest) and not isinstance(nest, list):
        return f"{str(nest.dtype).removeprefix('torch.')}{list(nest.shape)}"
    if isinstance(nest, Mapping):
        items, brackets = [f"{key!r}: {describe(nest[key])}" for key in list(nest)[: most + 1]], "{}"
    elif is_sequence(nest):
        items, brackets = [describe(item) for item in nest[: most + 1]], "()"
    else:
        return type(nest).__name__
    return brackets[0] + ", ".join(items if len(items) <= most else [*items[:most], "..."]) + brackets[1]
