"""PyTorch's operators give PyTorch's results. To test a spelling, add a case."""

import pytest
import torch

import qlower

CASES = {
    "cumprod": lambda x: x.cumprod(2),
    "cumsum": lambda x: x.cumsum(1),
    "cumsum of integers": lambda x: (x * 9).long().cumsum(-1),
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
    torch.testing.assert_close(model(x), module(x))
