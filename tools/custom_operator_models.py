"""Models with operators from torch.library, for make_test_archives.py."""

import torch
from torch import Tensor, nn


@torch.library.custom_op("demo::blend", mutates_args=())
def blend(x: Tensor, others: list[Tensor], mask: Tensor | None, gain: float, order: list[int], mode: str) -> Tensor:
    return x * gain + others[order[0]] - others[order[1]]


@blend.register_fake
def _(x: Tensor, others: list[Tensor], mask: Tensor | None, gain: float, order: list[int], mode: str) -> Tensor:
    return torch.empty_like(x)


@torch.library.custom_op("demo::both_signs", mutates_args=())
def both_signs(x: Tensor) -> tuple[Tensor, Tensor]:
    return x.clone(), -x


@both_signs.register_fake
def _(x: Tensor) -> tuple[Tensor, Tensor]:
    return torch.empty_like(x), torch.empty_like(x)


class Blended(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.first, self.last = nn.Linear(4, 4), nn.Linear(4, 3)
        self.shift = nn.Parameter(torch.randn(4))

    def forward(self, x: Tensor) -> Tensor:
        return self.last(blend(self.first(x), [x, self.shift], None, 0.5, [0, 1], "plain"))


class TwoResults(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        positive, negative = both_signs(x)
        return positive * negative
