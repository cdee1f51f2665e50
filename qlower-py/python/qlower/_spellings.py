"""What torch's operators stand for in a pattern.

Each row has the signature of a torch function, and states it in the graph's operators and attributes. It serves every
spelling of that name: `torch.relu`, `F.relu`, `x.relu()`, `x.relu_()` and `torch.ops.aten.relu.default`.
"""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from ._terms import Length, Term, content, needs_example, users_op
from ._terms import own_op as op

_TORCH_NAMESPACES = ("aten", "quantized_decomposed")


def _each(value: Any, axes: int) -> Any:
    """A setting for each spatial axis, of which torch takes one for all."""
    if isinstance(value, Term):
        return value
    values = list(value) if isinstance(value, (tuple, list)) else [value]
    return values * axes if len(values) == 1 else values


def _window(axes: int, stride: Any, padding: Any, dilation: Any) -> dict[str, Any]:
    if isinstance(padding, str) and padding != "valid":
        raise needs_example(f"padding={padding!r}")
    padding = _each(0 if isinstance(padding, str) else padding, axes)
    steps = {"stride": _each(stride, axes), "dilation": _each(dilation, axes)}
    return {"rank": axes + 2, "pad_before": padding, "pad_after": padding, **steps}


def _conv(
    axes: int,
    input: Any,
    weight: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: Any = 1,
) -> Any:
    return op("conv", input, weight, bias, groups=groups, **_window(axes, stride, padding, dilation))


def _convolution(
    input: Any,
    weight: Any,
    bias: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    transposed: Any,
    output_padding: Any,
    groups: Any,
) -> Any:
    if transposed is True:
        raise needs_example("a transposed convolution")
    geometry = {"stride": stride, "pad_before": padding, "pad_after": padding, "dilation": dilation}
    return op("conv", input, weight, bias, groups=groups, **geometry)


def _pool(axes: int, kernel_size: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: Any) -> dict[str, Any]:
    stride = stride if isinstance(stride, Term) or stride else kernel_size
    return {"kernel": _each(kernel_size, axes), "ceil_mode": ceil_mode, **_window(axes, stride, padding, dilation)}


def _max_pool(
    axes: int,
    input: Any,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: Any = False,
    return_indices: Any = False,
) -> Any:
    return op("max_pool", input, **_pool(axes, kernel_size, stride, padding, dilation, ceil_mode))


def _avg_pool(
    axes: int,
    input: Any,
    kernel_size: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: Any = False,
    count_include_pad: Any = True,
) -> Any:
    window = _pool(axes, kernel_size, stride, padding, 1, ceil_mode)
    return op("avg_pool", input, count_include_pad=count_include_pad, **window)


def _adaptive_avg_pool(axes: int, input: Any, output_size: Any) -> Any:
    return op("adaptive_avg_pool", input, rank=axes + 2, size=_each(output_size, axes))


def _per_tensor(
    name: str,
    input: Any,
    scale: Any,
    zero_point: Any,
    quant_min: Any,
    quant_max: Any,
    dtype: Any,
    out_dtype: Any = None,
) -> Any:
    codes = {"qmin": quant_min, "qmax": quant_max, "dtype": dtype}
    return op(name, input, per_channel=False, scale=scale, zero_point=zero_point, **codes)


def _per_channel(
    name: str,
    input: Any,
    scales: Any,
    zero_points: Any,
    axis: Any,
    quant_min: Any,
    quant_max: Any,
    dtype: Any,
    out_dtype: Any = None,
) -> Any:
    codes = {"qmin": quant_min, "qmax": quant_max, "dtype": dtype}
    zero_point = {} if zero_points is None else {"zero_point": zero_points}
    return op(name, input, per_channel=True, scale=scales, axis=axis, **zero_point, **codes)


def _clamp(input: Any, min: Any = None, max: Any = None) -> Any:
    return op("clamp", input, min=-math.inf if min is None else min, max=math.inf if max is None else max)


def _unary(name: str, input: Any, inplace: Any = False) -> Any:
    return op(name, input)


def _binary(name: str, input: Any, other: Any) -> Any:
    return op(name, input, other)


def _softmax(name: str, input: Any, dim: Any, _stacklevel: Any = None, dtype: Any = None) -> Any:
    return op(name, input, axis=dim)


def _reduction(name: str, input: Any, dim: Any, keepdim: Any = False) -> Any:
    return op(name, input, axes=_each(dim, 1), keep_dims=keepdim)


def _listed(items: Sequence[Any]) -> Any:
    """The sizes of `x.view(2, 3)` or of `x.view((2, 3))`."""
    return _each(items[0], 1) if len(items) == 1 else items


def _flatten(input: Any, start_dim: Any = 0, end_dim: Any = -1) -> Any:
    return op("reshape", input, flattens=True, start_dim=start_dim, end_dim=end_dim)


def _reshape(input: Any, *shape: Any) -> Any:
    if content(_listed(shape)) == [Length(content(input), 0), -1]:
        return _flatten(input, 1)
    return op("reshape", input, shape=_listed(shape))


_UNARY = "relu relu6 sigmoid tanh silu hardswish hardsigmoid neg abs exp sqrt erf log sin cos floor round softplus"

_ROWS: dict[str, Callable[..., Any]] = {
    **{name: partial(_unary, name) for name in _UNARY.split()},
    **{name: partial(_binary, name) for name in ("add", "sub", "mul", "div", "pow", "remainder", "matmul")},
    **{name: partial(_softmax, name) for name in ("softmax", "log_softmax")},
    **{f"conv{axes}d": partial(_conv, axes) for axes in (1, 2)},
    **{f"max_pool{axes}d": partial(_max_pool, axes) for axes in (1, 2)},
    **{f"avg_pool{axes}d": partial(_avg_pool, axes) for axes in (1, 2)},
    **{f"adaptive_avg_pool{axes}d": partial(_adaptive_avg_pool, axes) for axes in (1, 2)},
    **{f"{name}_per_tensor": partial(_per_tensor, name) for name in ("quantize", "dequantize")},
    **{f"{name}_per_channel": partial(_per_channel, name) for name in ("quantize", "dequantize")},
    **{name: lambda input, *args, **kwargs: input for name in ("clone", "contiguous", "detach", "dropout")},
    **dict.fromkeys(("reshape", "view"), _reshape),
    "bmm": partial(_binary, "matmul"),
    "cat": lambda tensors, dim=0: op("concat", *tensors, axis=dim),
    "clamp": _clamp,
    "clamp_max": lambda input, max: _clamp(input, max=max),
    "clamp_min": lambda input, min: _clamp(input, min=min),
    "convolution": _convolution,
    "elu": lambda input, alpha=1.0, inplace=False: op("elu", input, alpha=alpha),
    "flatten": _flatten,
    "gelu": lambda input, approximate="none": op("gelu_tanh" if approximate == "tanh" else "gelu", input),
    "hardtanh": lambda input, min_val=-1.0, max_val=1.0, inplace=False: _clamp(input, min_val, max_val),
    "layer_norm": lambda input, normalized_shape, weight=None, bias=None, eps=1e-5, cudnn_enable=True: op(
        "layer_norm", input, weight, bias, epsilon=eps
    ),
    "leaky_relu": lambda input, negative_slope=0.01, inplace=False: op("leaky_relu", input, slope=negative_slope),
    "linear": lambda input, weight, bias=None: op("linear", input, weight, bias),
    "maximum": partial(_binary, "max"),
    "mean": partial(_reduction, "mean"),
    "minimum": partial(_binary, "min"),
    "mm": partial(_binary, "matmul"),
    "permute": lambda input, *dims: op("permute", input, axes=_listed(dims)),
    "sum": partial(_reduction, "sum"),
    "transpose": lambda input, dim0, dim1: op("permute", input, swaps=[dim0, dim1]),
    "where": lambda condition, input, other: op("where", condition, input, other),
}


def find(name: str) -> Callable[..., Any]:
    """The row for a function or a method, in place or not."""
    if name.strip("_") not in _ROWS:
        raise needs_example(f"`{name}`")
    return _ROWS[name.strip("_")]


def apply(name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    row = find(name)
    try:
        inspect.signature(row).bind(*args, **kwargs)
    except TypeError as cause:
        raise needs_example(f"`{name}` with these arguments ({cause})") from None
    result = row(*args, **kwargs)
    if args and isinstance(args[0], Term) and (name.endswith("_") or kwargs.get("inplace") is True):
        args[0]._content = result._content
    return result


def apply_function(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    """A function of torch's, or an operator under `torch.ops`. One that is not PyTorch's own is a user's."""
    if not type(function).__module__.startswith("torch._ops"):
        return apply(function.__name__.removeprefix("__").removesuffix("__"), args, kwargs)
    namespace, name, *_ = str(function).split(".")
    if namespace in _TORCH_NAMESPACES:
        return apply(name, args, kwargs)
    overload = function if hasattr(function, "_schema") else function.default
    given = {argument.name: value for argument, value in zip(overload._schema.arguments, args, strict=False)}
    return users_op(overload.name(), {**given, **kwargs})
