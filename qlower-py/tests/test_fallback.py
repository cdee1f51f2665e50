"""Operators that the library does not know, which torch rewrites or computes."""

from contextlib import nullcontext

import pytest
import torch
from torch import nn
from torch._dynamo._trace_wrapped_higher_order_op import TransformGetItemToIndex

import qlower
from support import assert_close


class Around(nn.Module):
    """A linear layer and a function, which may read a constant matrix."""

    def __init__(self, function):
        super().__init__()
        self.layer, self.function = nn.Linear(6, 6), function
        self.register_buffer("matrix", torch.randn(6, 6) + 3 * torch.eye(6))

    def forward(self, x):
        return self.function(self.layer(x), self.matrix)


def changed_in_place(x, matrix):
    copy = matrix.clone()
    copy[0].mul_(2)
    return x @ torch.linalg.inv(copy)


REWRITTEN = {
    "a composite": lambda x, m: torch.linalg.multi_dot([x, m, m]),
    "a decomposition": lambda x, m: nn.functional.soft_margin_loss(x, m[0].expand_as(x), reduction="none"),
    "a constant": lambda x, m: x @ torch.linalg.matrix_exp(m / 8),
    "several constant results": lambda x, m: x @ torch.linalg.qr(m).Q + torch.linalg.eigh(m @ m.T).eigenvalues,
    "a constant that was changed in place": changed_in_place,
}


@pytest.mark.parametrize("case", REWRITTEN)
def test_what_a_file_cannot_hold_runs_from_python_at_any_batch(case, tmp_path):
    model, x = Around(REWRITTEN[case]).eval(), torch.randn(5, 6)
    program = torch.export.export(model, (x,))
    torch.export.save(program, tmp_path / "m.pt2")
    with pytest.raises(qlower.Error, match="does not support"):
        qlower.load(tmp_path / "m.pt2")
    before = str(program), list(program.constants)
    assert_close(qlower.load(program)(x), model(x), decibels=100)
    assert (str(program), list(program.constants)) == before
    assert_close(qlower.load(model, example=torch.randn(3, 6))(x), model(x), decibels=100)


@pytest.mark.parametrize("context", [nullcontext, TransformGetItemToIndex])
def test_a_mask_that_vmap_builds(context):
    def masked(x, _matrix):
        signs, columns = x[0] > 0, torch.arange(6)
        with context():
            return x * torch.vmap(lambda column: signs[column] | (column > 3))(columns)

    model, x = Around(masked), torch.randn(5, 6)
    assert_close(qlower.load(torch.export.export(model, (x,)))(x), model(x), decibels=100)


def test_the_other_layers_stay_whole_and_keep_their_names():
    quantized = qlower.quantize(Around(REWRITTEN["a decomposition"]), torch.randn(32, 6), search=False)
    assert [layer.name for layer in quantized.summary().layers if layer.op == "linear" and layer.integer] == ["layer"]


@pytest.mark.parametrize(
    ("function", "name"),
    [
        (lambda x, m: torch.linalg.svdvals(x), "aten.linalg_svdvals"),
        (lambda x, m: x + torch.poisson(m.abs()), "poisson"),
    ],
)
def test_what_torch_cannot_rewrite_is_refused_by_the_name_that_the_model_uses(function, name):
    with pytest.raises(qlower.Error, match=name):
        qlower.load(torch.export.export(Around(function), (torch.randn(6, 6),)))
