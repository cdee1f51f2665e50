"""Quantizing and observing single tensors."""

import math
from typing import Any, Literal, TypeAlias

import numpy as np

from . import _native
from ._arrays import convert, like, to_numpy

Method: TypeAlias = Literal["mse", "minmax", "entropy", "percentile"]

_FLOAT = np.dtype(np.float32)
_CODES = {"int8": (-128, 127), "uint8": (0, 255)}


def quantize_per_tensor(
    values: Any,
    scale: float,
    zero_point: int = 0,
    quant_min: int | None = None,
    quant_max: int | None = None,
    dtype: Any = "int8",
) -> Any:
    """Rounds an array or a tensor to 8-bit codes, with the bits of torch's `quantized_decomposed` operator.

    `dtype` is int8 or uint8, as a name or as NumPy's or torch's type. The range of the codes defaults to all of it.
    """
    name, codes = _codes(dtype, quant_min, quant_max)
    array = convert(values, _FLOAT, "values")
    return like(values, _native.quantize_per_tensor(array, scale, zero_point, codes, name == "int8"))


def dequantize_per_tensor(codes: Any, scale: float, zero_point: int = 0) -> Any:
    """The float32 values that int8 or uint8 codes stand for: `(codes - zero_point) * scale`."""
    array = to_numpy(codes)
    if array.dtype.char not in "bB":
        raise TypeError(f"codes must be int8 or uint8, not {array.dtype}")
    return like(codes, _native.dequantize_per_tensor(convert(array, array.dtype, "codes"), scale, zero_point))


class Observer:
    """Gathers statistics of a stream of tensors in fixed memory, and chooses a scale and a zero point from them.

    The result does not depend on the order of the values, or on how they were shared out between observers that were
    then merged. Infinity and NaN are not counted.

    Args:
        method: "mse" for the least squared error, "minmax" to clip nothing, "entropy", or "percentile".
        percentile: The share of the values that "percentile" keeps.
        axis: Keeps statistics for each index along this axis, instead of for the whole tensor.
    """

    def __init__(self, method: Method = "mse", *, percentile: float = 99.99, axis: int | None = None) -> None:
        _native.Observer(1).parameters(method, percentile, _CODES["int8"], False)
        self.method, self.percentile, self.axis = method, percentile, axis
        self._statistics: _native.Observer | None = None

    def observe(self, values: Any) -> "Observer":
        """Takes an array or a tensor into account, and gives the observer."""
        array = convert(values, _FLOAT, "values")
        channels, stride = 1, array.size
        if self.axis is not None:
            if not -array.ndim <= self.axis < array.ndim:
                raise _native.Error(f"values of the shape {list(array.shape)} have no axis {self.axis}")
            channels, stride = array.shape[self.axis], math.prod(array.shape[self.axis % array.ndim + 1 :])
        if array.size:
            self._for_channels(channels).observe(array, stride)
        return self

    def merge(self, other: "Observer") -> "Observer":
        """Takes into account all that `other` has observed, and gives the observer."""
        if other is self:
            raise _native.Error("an observer cannot be merged with itself")
        if other._statistics is not None:
            self._for_channels(other._statistics.channels()).merge(other._statistics)
        return self

    def _for_channels(self, channels: int) -> _native.Observer:
        if self._statistics is None:
            self._statistics = _native.Observer(channels)
        if channels != self._statistics.channels():
            raise _native.Error(f"this observer has {self._statistics.channels()} channels, but got {channels}")
        return self._statistics

    def qparams(
        self,
        dtype: Any = "int8",
        *,
        symmetric: bool = False,
        quant_min: int | None = None,
        quant_max: int | None = None,
    ) -> tuple[Any, Any]:
        """The scale and the zero point: two numbers, or with `axis`, two arrays."""
        if self._statistics is None:
            raise _native.Error("this observer has seen no values; call observe first")
        codes = _codes(dtype, quant_min, quant_max)[1]
        pairs = self._statistics.parameters(self.method, self.percentile, codes, symmetric)
        if self.axis is None:
            return pairs[0]
        scales, zero_points = zip(*pairs, strict=True)
        return np.array(scales, np.float32), np.array(zero_points, np.int32)

    def __repr__(self) -> str:
        return f"qlower.Observer({self.method!r}, percentile={self.percentile}, axis={self.axis})"

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_statistics": self._statistics and self._statistics.to_bytes()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        content = state["_statistics"]
        vars(self).update(state, _statistics=content and _native.Observer.from_bytes(content))


def _codes(dtype: Any, low: int | None, high: int | None) -> tuple[str, tuple[int, int]]:
    name = getattr(dtype, "__name__", None) or str(dtype).removeprefix("torch.").removeprefix("q")
    if name not in _CODES:
        raise _native.Error(f"cannot quantize to {name}; choose int8 or uint8")
    return name, (_CODES[name][0] if low is None else low, _CODES[name][1] if high is None else high)
