"""The operators of PyTorch's quantized engines, restated as float operators between roundings that can be exported.

A quantized tensor becomes the float tensor of its real values, and its grid is remembered beside it.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
import torch.ao.quantization.fx._decomposed  # Registers the operators of `quantized_decomposed`.
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree
from torch.utils.weak import WeakIdKeyDictionary

from .._native import Error

#: The engines take no smaller scale at run time.
_SMALLEST_SCALE = 6.1e-5


class Grid(NamedTuple):
    """The scale and zero point of a tensor, and the type of its codes."""

    scale: float
    zero_point: int
    dtype: torch.dtype

    @property
    def limits(self) -> tuple[int, int]:
        """The lowest and the highest code."""
        info = torch.iinfo(self.dtype)
        return info.min, info.max


class Weight(nn.Module):  # type: ignore[misc]
    """Stands for a quantized tensor or a packed weight, with the bias and settings that were packed with it."""

    def __init__(self, weight: Tensor, bias: Tensor | None = None, **settings: Any) -> None:
        super().__init__()
        self.settings, self.axis = settings, None
        scales = zero_points = None
        if weight.is_quantized and weight.qscheme() == torch.per_tensor_affine:
            scales, zero_points = torch.tensor([weight.q_scale()]), torch.tensor([weight.q_zero_point()])
        elif weight.is_quantized:
            scales, zero_points = weight.q_per_channel_scales().float(), weight.q_per_channel_zero_points()
            self.axis = weight.q_per_channel_axis()
        self.register_buffer("codes", (weight.int_repr() if weight.is_quantized else weight).contiguous())
        self.register_buffer("scales", scales)
        self.register_buffer("zero_points", zero_points)
        self.register_buffer("bias", None if bias is None else bias.detach())

    def real(self) -> Tensor:
        """The weight's values."""
        codes: Any = self.codes
        if self.scales is None:
            return codes.float()
        ops, info = torch.ops.quantized_decomposed, torch.iinfo(codes.dtype)
        rest = info.min, info.max, codes.dtype
        result: Tensor = (
            ops.dequantize_per_tensor.tensor(codes, self.scales, self.zero_points, *rest)
            if self.axis is None
            else ops.dequantize_per_channel(codes, self.scales, self.zero_points, self.axis, *rest)
        )
        return result


class Table(nn.Module):  # type: ignore[misc]
    """Stands for a packed embedding table, whose rows each have a scale and an offset that is no whole step."""

    def __init__(self, packed: Any) -> None:
        super().__init__()
        table = torch.ops.quantized.embedding_bag_unpack(packed)
        scales, zero_points = table.q_per_channel_scales().float(), table.q_per_channel_zero_points().float()
        steps = table.dequantize() / scales[:, None] + zero_points[:, None]
        codes = steps.nan_to_num().round().clamp(0, 255).to(torch.uint8)
        self.steps = Weight(torch._make_per_channel_quantized_tensor(codes, scales.double(), (0 * scales).long(), 0))
        self.register_buffer("offsets", -(scales * zero_points)[:, None])

    def rows(self, indices: Tensor) -> Tensor:
        """The real values of some rows."""
        offsets: Any = self.offsets
        return functional.embedding(indices, self.steps.real()) + functional.embedding(indices, offsets)

    def bags(self, indices: Tensor, starts: Tensor | None, *settings: Any) -> Tensor:
        """Sums of rows. `settings` are those of `quantized.embedding_bag_byte`."""
        _, _, is_pruned, weights, _, has_end = settings
        if is_pruned:
            raise Error("an embedding bag with pruned rows cannot be read; quantize it without pruning")
        offsets: Any = self.offsets
        total = partial(functional.embedding_bag, mode="sum", per_sample_weights=weights, include_last_offset=has_end)
        return total(indices, self.steps.real(), starts) + total(indices, offsets, starts)


def _convolve(x: Tensor, weight: Weight) -> Tensor:
    axes, settings, real = x.dim() - 2, dict(weight.settings), weight.real()
    # A packed 1-D convolution is a 2-D one.
    real = real.squeeze(2) if real.dim() > x.dim() else real
    name = "conv_transpose" if settings.pop("transpose") else "conv"
    if name == "conv":
        del settings["output_padding"]
    settings = {key: value if key == "groups" else value[-axes:] for key, value in settings.items()}
    result: Tensor = getattr(functional, f"{name}{axes}d")(x, real, weight.bias, **settings)
    return result


def _linear(x: Tensor, weight: Weight) -> Tensor:
    bias: Any = weight.bias
    return functional.linear(x, weight.real(), bias)


def _round_trip(x: Tensor, grid: Sequence[Tensor], highest: int) -> Tensor:
    ops = torch.ops.quantized_decomposed
    codes = ops.quantize_per_tensor.tensor(x, *grid, 0, highest, torch.uint8)
    result: Tensor = ops.dequantize_per_tensor.tensor(codes, *grid, 0, highest, torch.uint8)
    return result


def _dynamic(layer: Callable[[Tensor, Weight], Tensor], x: Tensor, weight: Weight, reduce_range: bool) -> Tensor:
    highest = 127 if reduce_range and torch.backends.quantized.engine != "qnnpack" else 255
    grid = torch.ops.quantized_decomposed.choose_qparams.tensor(x, 0, highest, _SMALLEST_SCALE, torch.uint8)
    result = layer(_round_trip(x, grid, highest), weight)
    # The engines leave a convolution's result on the grid of its input.
    return _round_trip(result, grid, 255) if layer is _convolve else result


def _batch_norm(x: Tensor, weight: Tensor, bias: Tensor, mean: Tensor, variance: Tensor, eps: float) -> Tensor:
    return functional.batch_norm(x, mean, variance, weight, bias, eps=eps)


_CONVOLUTIONS = [f"{kind}{axes}d" for kind in ("conv", "conv_transpose") for axes in (1, 2, 3)]

#: By name, less any `_relu`: the float function of an operator's arguments without its result's scale and zero point.
_FLOAT_FORMS: dict[str, Callable[..., Tensor]] = {
    **dict.fromkeys(_CONVOLUTIONS, _convolve),
    **dict.fromkeys(["batch_norm", "batch_norm1d", "batch_norm2d", "batch_norm3d"], _batch_norm),
    "conv2d_add": lambda x, other, weight: _convolve(x, weight) + other,
    "linear": _linear,
    "linear_leaky": lambda x, weight, slope: functional.leaky_relu(_linear(x, weight), slope),
    "linear_tanh": lambda x, weight: _linear(x, weight).tanh(),
    "linear_dynamic": partial(_dynamic, _linear),
    "linear_dynamic_fp16": _linear,
    **{f"{name}_dynamic": partial(_dynamic, _convolve) for name in _CONVOLUTIONS},
    **dict.fromkeys(["embedding_byte", "embedding_4bit"], lambda table, indices, _: table.rows(indices)),
    **dict.fromkeys(["embedding_bag_byte", "embedding_bag_4bit"], Table.bags),
    "add": torch.add,
    "mul": torch.mul,
    "matmul": torch.matmul,
    "cat": torch.cat,
    "relu6": lambda x, _: functional.relu6(x),
    "clamp": torch.clamp,
    "threshold": functional.threshold,
    "hardswish": functional.hardswish,
    "elu": torch.ops.aten.elu,
    "celu": functional.celu,
    "leaky": lambda x, slope, _: functional.leaky_relu(x, slope),
    "prelu": lambda x, weight: functional.prelu(x, weight.real()),
    "sigmoid": torch.sigmoid,
    "softmax": torch.softmax,
    "layer_norm": functional.layer_norm,
    "group_norm": functional.group_norm,
    "instance_norm": lambda x, weight, bias, eps: functional.instance_norm(x, weight=weight, bias=bias, eps=eps),
    "max_pool1d": functional.max_pool1d,
    "max_pool2d": functional.max_pool2d,
}

#: The width of the range that these functions' results are given, and whether 0 is its middle.
_FIXED_RANGES = {"sigmoid": (1, False), "hardsigmoid": (1, False), "tanh": (2, True)}


def _bound(operator: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    """The arguments by name, in the order of the operator's schema."""
    packet = getattr(operator, "overloadpacket", operator)
    schema = getattr(packet, "new" if "new" in packet.overloads() else "default")._schema
    given = dict(zip((argument.name for argument in schema.arguments), args, strict=False)) | kwargs
    return {argument.name: given.get(argument.name, argument.default_value) for argument in schema.arguments}


class Simulation(TorchFunctionMode):  # type: ignore[misc]
    """While it is entered, no tensor is quantized, and each has the values that it would stand for."""

    def __init__(self) -> None:
        super().__init__()
        self._grids = WeakIdKeyDictionary()

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: dict[str, Any] | None = None) -> Any:
        kwargs, name = kwargs or {}, getattr(func, "__name__", "")
        if func is torch.quantize_per_tensor:
            return self._quantize(*args, **kwargs)
        if str(func).startswith("quantized."):
            return self._engine(str(func).split(".")[1], func, args, kwargs)
        grid = self._grid_among((args, kwargs))
        if grid is None:
            return func(*args, **kwargs)
        if name == "dequantize":
            return args[0].clone()
        if name == "int_repr":
            return ((args[0] / grid.scale).round() + grid.zero_point).to(
                {torch.quint8: torch.uint8, torch.qint8: torch.int8}.get(grid.dtype, torch.int32)
            )
        facts = {"is_quantized": True, "q_scale": grid.scale, "q_zero_point": grid.zero_point}
        if (asked := func.__self__.__name__ if name == "__get__" else name) in facts:
            return facts[asked]
        if name.rstrip("_") in _FIXED_RANGES:
            (width, is_centred), lowest = _FIXED_RANGES[name.rstrip("_")], grid.limits[0]
            grid = Grid(width / 256, lowest + 128 * is_centred, grid.dtype)
        # Any other function that takes a quantized tensor gives one on the same grid.
        return pytree.tree_map_only(Tensor, partial(self._round, grid=grid), func(*args, **kwargs))

    def _grid_among(self, arguments: Any) -> Grid | None:
        tensors = (leaf for leaf in pytree.tree_leaves(arguments) if isinstance(leaf, Tensor))
        return next((self._grids[tensor] for tensor in tensors if tensor in self._grids), None)

    def _round(self, x: Tensor, grid: Grid) -> Tensor:
        if x.is_floating_point():
            x = torch.fake_quantize_per_tensor_affine(x, grid.scale, grid.zero_point, *grid.limits)
            self._grids[x] = grid
        return x

    def _quantize(self, input: Tensor, scale: float, zero_point: int, dtype: torch.dtype) -> Tensor:
        return self._round(input, Grid(float(scale), int(zero_point), dtype))

    def _engine(self, name: str, operator: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Tensor:
        plain, grid = name.replace("_relu", ""), self._grid_among((args, kwargs))
        numbers = [value for value in args[:2] if not isinstance(value, Tensor)]
        if grid and plain.removesuffix("_scalar") in ("add", "mul") and numbers:
            x = next(value for value in args if isinstance(value, Tensor))
            result, grid = _with_number(plain.removesuffix("_scalar"), x, grid, float(numbers[0]))
        elif plain in _FLOAT_FORMS:
            arguments = _bound(operator, args, kwargs)
            scale, zero_point = (
                next((arguments.pop(key) for key in keys if key in arguments), None)
                for keys in (
                    ("output_scale", "Y_scale_i", "scale"),
                    ("output_zero_point", "Y_zero_point_i", "zero_point"),
                )
            )
            if grid and scale is not None:
                grid = Grid(float(scale), int(zero_point or 0), grid.dtype)
            result = _FLOAT_FORMS[plain](*arguments.values())
        else:
            raise Error(f"the operator quantized::{name} cannot be read; leave its layer out when converting the model")
        result = result.relu() if plain != name and "leaky" not in name else result
        return self._round(result, grid) if grid else result


def _with_number(name: str, x: Tensor, grid: Grid, number: float) -> tuple[Tensor, Grid]:
    """The engines keep the codes where they can, and move the grid."""
    (lowest, highest), (scale, zero_point, dtype) = grid.limits, grid
    if name == "mul":
        zero_point = zero_point if number > 0 else lowest + highest - zero_point
        return x * number, Grid(scale * abs(number), zero_point, dtype) if number else Grid(1.0, 0, dtype)
    steps = round(number / scale)
    moved = zero_point - steps
    width = max(highest, moved) - min(lowest, moved)
    return x + steps * scale, Grid(scale * width / (highest - lowest), min(max(moved, lowest), highest), dtype)
