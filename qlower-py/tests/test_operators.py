"""PyTorch's operators give PyTorch's results. To test a spelling, add a case."""

import pytest
import torch
import torch.nn.functional as F

import qlower


def through(view):
    def change(x):
        y = x.clone()
        view(y).mul_(2)
        return y

    return change


def order(x):
    return x.argsort(-1)


BIG = 2**24 + 1
CASES = {
    "cumprod": lambda x: x.cumprod(2),
    "cumsum": lambda x: x.cumsum(1),
    "cumsum of integers": lambda x: (x * 9).long().cumsum(-1),
    "cummax": lambda x: x.cummax(2).indices,
    "a change through einsum": through(lambda y: torch.einsum("abcd->bacd", y)[0]),
    "a change through ravel": through(lambda y: y.ravel()[::3]),
    "a change through a diagonal": through(lambda y: y.diagonal(1, 2, 3)),
    "floor_divide of floats": lambda x: torch.floor_divide(x.abs().ceil(), 0.1),
    "fmod of large floats": lambda x: torch.fmod(x * 1e8, 7.0),
    "large integers": lambda x: ((x * 9).long() + BIG).clamp(min=BIG).abs().pow(2),
    "a product of integers": lambda x: ((x * 9).long() + BIG) @ order(x).mT,
    "log1p and expm1": lambda x: ((x * 1e-9).log1p() + (x * 1e-9).expm1()) * 1e9,
    "hypot": lambda x: torch.hypot(x / (x > 0), x.flip(0).sqrt()).nan_to_num(-1),
    "nearest": lambda x: F.interpolate(x, scale_factor=1.15),
    "bicubic": lambda x: F.interpolate(x, (7, 6), mode="bicubic"),
    "antialiased": lambda x: F.interpolate(x, (2, 3), mode="bilinear", antialias=True),
    "grid_sample": lambda x: F.grid_sample(x, x[..., :2], padding_mode="reflection", align_corners=False),
    "3-D convolution": lambda x: F.conv3d(x[:, None], torch.arange(36.0).sin().view(2, 1, 2, 3, 3), padding=1),
    "3-D pooling": lambda x: F.max_pool3d(x, 2, ceil_mode=True) + F.avg_pool3d(x, 2, ceil_mode=True),
    "stft": lambda x: torch.stft(x.flatten(1), 16, 4, window=torch.hann_window(16), return_complex=True).abs(),
    "fft": lambda x: torch.fft.irfft2(torch.fft.rfft2(x) * (2 + 1j), s=(4, 5)),
    "sort": lambda x: x.round().sort(dim=2, descending=True, stable=True).indices,
    "topk": lambda x: x.topk(2, 1, largest=False).values,
    "gather": lambda x: x.gather(3, order(x)),
    "scatter_add": lambda x: x.scatter_add(3, order(x) // 2, x),
    "scatter_reduce": lambda x: x.scatter_reduce(3, order(x) // 2, x, "mean", include_self=False),
    "index_put": lambda x: x.index_put((order(x)[0, 0, 0] % 2,), x[0], accumulate=True),
    "unfold": lambda x: F.fold(F.unfold(x, 2, padding=1), (4, 5), 2, padding=1).unfold(3, 2, 2),
    "a mask": lambda x: x[x > 0].cumsum(0),
    "nonzero": lambda x: (x > 1).nonzero(),
    "unique": lambda x: x.round().unique(),
    "cond": lambda x: torch.cond(x[0, 0, 0, 0] > 0, torch.sin, torch.cos, (x,)),
    "while_loop": lambda x: torch.while_loop(lambda y: y.abs().max() < 99, lambda y: (y * 2,), (x,))[0],
    "autocast": torch.autocast("cpu", enabled=False)(lambda x: x @ x.mT),
    "no_grad": torch.no_grad()(lambda x: x.tanh()),
}


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


@pytest.mark.parametrize("case", CASES)
def test_an_operator_gives_torchs_result(case):
    module, x = Function(CASES[case]), torch.randn(2, 3, 4, 5, generator=torch.Generator().manual_seed(0))
    model = qlower.load(torch.export.export(module, (x,)))
    for y in x, -x:
        torch.testing.assert_close(model(y), module(y))
