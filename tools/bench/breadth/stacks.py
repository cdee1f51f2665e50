"""Small stacks of ordinary layers, in seeded random shapes."""

import random
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import nn


class Sizes:
    """Draws each size from one of two ranges."""

    def __init__(self, seed: str, large: bool) -> None:
        self.random, self.large = random.Random(seed), large

    def __call__(self, small: int, large: int, step: int = 1) -> int:
        """Between the given size and half as much again."""
        least = large if self.large else small
        return self.random.randrange(least, least * 3 // 2 + 1, step)

    def channels(self) -> int:
        return self(16, 96, 8)

    def image(self) -> tuple[int, ...]:
        return (1, self.channels(), self(12, 44), self(12, 44))

    def sound(self) -> tuple[int, ...]:
        return (1, self(16, 192, 8), self(60, 900))

    def tokens(self) -> tuple[int, ...]:
        return (1, self(12, 200), self(32, 256, 32))


@dataclass(frozen=True)
class Stack:
    module: nn.Module
    shape: tuple[int, ...]
    #: The rows of the table that the input picks from, if it is no float.
    vocabulary: int | None = None
    #: Whether it has weights to quantize.
    has_weights: bool = True

    def draw(self) -> torch.Tensor:
        return torch.randint(self.vocabulary, self.shape) if self.vocabulary else torch.randn(self.shape)


class Function(nn.Module):
    def __init__(self, function: Callable[..., torch.Tensor], *parts: nn.Module) -> None:
        super().__init__()
        self.function, self.parts = function, nn.ModuleList(parts)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.function(x, *self.parts)


def repeated(shape: tuple[int, ...], *layers: Callable[[int], nn.Module], times: int = 3, axis: int = 1) -> Stack:
    """Each of `layers` is given the channels."""
    return Stack(nn.Sequential(*(layer(shape[axis]) for _ in range(times) for layer in layers)), shape)


def relu(_: int) -> nn.Module:
    return nn.ReLU()


def pointwise(channels: int) -> nn.Module:
    return nn.Conv2d(channels, channels, 1)


def depthwise(size: int, dilation: int = 1) -> Callable[[Sizes], Stack]:
    return lambda sizes: repeated(
        sizes.image(), lambda c: nn.Conv2d(c, c, size, padding=size // 2 * dilation, dilation=dilation, groups=c), relu
    )


def between_convolutions(layer: Callable[[int], nn.Module]) -> Callable[[Sizes], Stack]:
    return lambda sizes: repeated(sizes.image(), pointwise, layer, pointwise, times=1)


def first_layer(sizes: Sizes) -> Stack:
    layers = nn.Conv2d(3, sizes(16, 32, 8), 7, 2, 3), nn.ReLU(), nn.MaxPool2d(3, 2, 1)
    return Stack(nn.Sequential(*layers), (1, 3, sizes(32, 200), sizes(32, 200)))


def excitation(channels: int) -> nn.Module:
    gate = nn.Sequential(nn.AdaptiveAvgPool2d(1), pointwise(channels), nn.Sigmoid())
    return Function(lambda x, gate: x * gate(x), gate)


def attention(is_causal: bool) -> Callable[[Sizes], Stack]:
    def attend(x: torch.Tensor, split: nn.Module, join: nn.Module) -> torch.Tensor:
        batch, tokens, width = x.shape
        q, k, v = split(x).view(batch, tokens, 3, width // 32, 32).permute(2, 0, 3, 1, 4)
        heads = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=is_causal)
        result: torch.Tensor = x + join(heads.transpose(1, 2).reshape(batch, tokens, width))
        return result

    def layer(width: int) -> nn.Module:
        return Function(attend, nn.Linear(width, 3 * width), nn.Linear(width, width))

    return lambda sizes: repeated((1, sizes(12, 500), sizes(32, 192, 32)), nn.LayerNorm, layer, times=2, axis=2)


def recurrent(kind: Callable[..., nn.Module]) -> Callable[[Sizes], Stack]:
    def stack(sizes: Sizes) -> Stack:
        width, hidden = sizes(32, 192, 8), sizes(48, 256, 8)
        layer = Function(lambda x, layer: layer(x)[0], kind(width, hidden, batch_first=True))
        return Stack(layer, (sizes(1, 8), sizes(40, 60), width))

    return stack


def bags(sizes: Sizes) -> Stack:
    rows = sizes(1000, 60_000)
    layer = Function(lambda x, table: table(x).mean(1), nn.Embedding(rows, sizes(32, 96, 8)))
    return Stack(layer, (sizes(4, 200), sizes(16, 80)), vocabulary=rows)


STACKS: dict[str, Callable[[Sizes], Stack]] = {
    "first layer": first_layer,
    "conv 3x3": lambda sizes: repeated(sizes.image(), lambda c: nn.Conv2d(c, c, 3, padding=1), relu, times=2),
    "conv 1x1": lambda sizes: repeated(sizes.image(), pointwise, relu),
    "grouped": lambda sizes: repeated(sizes.image(), lambda c: nn.Conv2d(c, c, 3, padding=1, groups=c // 4), relu),
    "depthwise 3x3": depthwise(3),
    "depthwise 7x7": depthwise(7),
    "depthwise dilated": depthwise(3, 2),
    "conv 1-D": lambda sizes: repeated(sizes.sound(), lambda c: nn.Conv1d(c, c, 5, padding=2), relu, times=2),
    "depthwise 1-D": lambda sizes: repeated(sizes.sound(), lambda c: nn.Conv1d(c, c, 3, padding=1, groups=c), relu),
    "conv 3-D": lambda sizes: repeated(
        (1, sizes(8, 24, 8), sizes(4, 8), sizes(8, 24), sizes(8, 24)),
        lambda c: nn.Conv3d(c, c, 3, padding=1),
        relu,
        times=2,
    ),
    "transposed": lambda sizes: repeated(
        (1, sizes(16, 48, 8), sizes(6, 24), sizes(6, 24)), lambda c: nn.ConvTranspose2d(c, c, 2, 2), relu, times=2
    ),
    "max pool": between_convolutions(lambda _: nn.MaxPool2d(3, 2, 1)),
    "average pool": between_convolutions(lambda _: nn.AvgPool2d(3, 1, 1)),
    "bilinear": between_convolutions(lambda _: nn.Upsample(scale_factor=2, mode="bilinear")),
    "group norm": between_convolutions(lambda c: nn.Sequential(nn.GroupNorm(8, c), nn.SiLU())),
    "excitation": between_convolutions(excitation),
    "mlp": lambda sizes: repeated(sizes.tokens(), nn.LayerNorm, lambda c: nn.Linear(c, c), lambda _: nn.GELU(), axis=2),
    "one row": lambda sizes: repeated((1, sizes(64, 1024, 8)), lambda c: nn.Linear(c, c), relu),
    "attention": attention(is_causal=False),
    "causal attention": attention(is_causal=True),
    "lstm": recurrent(nn.LSTM),
    "gru": recurrent(nn.GRU),
    "embedding bag": bags,
    "softmax": lambda sizes: Stack(nn.Softmax(-1), (sizes(2, 24), sizes(500, 40_000)), has_weights=False),
}
