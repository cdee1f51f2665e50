"""Pattern functions: finding, fusing and replacing."""

from collections import Counter

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import nine
import qlower
from support import ROOT, assert_close, content, images, python

pytestmark = pytest.mark.filterwarnings("error::qlower.PatternWarning")
decomposed = torch.ops.quantized_decomposed


def operators(model):
    return Counter(node.op for node in model.graph.nodes)


def modules(model, pattern):
    return [match.module for match in model.find(pattern).found]


@pytest.mark.parametrize("lowered_first", [False, True])
def test_the_nine_patterns_leave_no_other_node_and_keep_the_bits(annotated_resnet, resnet, lowered_first, tmp_path):
    x = images(3, 16)
    qlower.lower(nine.fuse_with_qlower(resnet if lowered_first else annotated_resnet)).save(tmp_path / "nine.qmodel")

    loaded = qlower.load(tmp_path / "nine.qmodel")
    again = loaded.fuse(nine.tail)

    assert operators(loaded) == nine.COUNTS
    assert loaded.summary().integer_mac_share == 1
    (tail,) = (node for node in again.graph.nodes if node.op == "tail")
    assert [node.op for node in tail.body.nodes] == ["qavg_pool", "qflatten"]
    for model in (loaded, again, again.inline("tail"), again.inline()):
        assert torch.equal(model(x), resnet(x))
    assert operators(again.inline()) == operators(resnet)


def test_parameters_become_operands_and_attributes(resnet):
    stem, _ = resnet.find(nine.qconv_relu).found
    assert (stem.module, list(stem.operands)) == ("stem", ["x", "weight", "bias"])
    assert stem.attributes == {
        "x_scale": stem.operands["x"].grid.scale,
        "x_zero": stem.operands["x"].grid.zero_point,
        "w_scale": stem.operands["weight"].grid.scale,
        "stride": [2, 2],
        "padding": [1, 1],
        "scale": stem.result.grid.scale,
        "zero": -128,
    }
    (fused,) = (
        n for n in resnet.fuse(nine.qconv_relu, "mine", where=lambda m: m.module == "stem").graph.nodes if n.operands
    )
    assert (fused.op, fused.attributes, list(fused.operands)) == ("mine", stem.attributes, list(stem.operands))


def test_a_literal_must_be_equal_and_so_must_what_is_left_at_its_default(resnet):
    assert modules(resnet, lambda x, w, b: F.conv2d(x, w, b, padding=1)) == ["conv2"]
    assert modules(resnet, lambda x, w, b: torch.conv2d(x, w, b, (2, 2))) == ["shortcut"]
    assert modules(resnet, lambda x, w, b, s, p: F.conv2d(x, w, b, s, p)) == ["conv2", "shortcut"]
    assert modules(resnet, lambda x, w, s, p: F.conv2d(x, w, None, s, p)) == []
    assert modules(resnet, lambda x, w, b, s, p: F.conv1d(x, w, b, s, p)) == []
    assert modules(resnet, lambda x, w, b, both: F.conv2d(x, w, b, both, both)) == ["conv2"]
    assert modules(resnet, lambda x, w, b: F.linear(x.view(x.size(0), -1), w, b)) == ["fc"]


def test_a_users_operator_may_have_the_name_of_one_of_qlowers(resnet):
    def convolution(x, w, b, stride, padding):
        return F.conv2d(x, w, b, stride, padding)

    model = resnet.fuse(convolution, "conv", where=lambda match: match.module == "conv2")
    assert modules(model, convolution) == ["shortcut"]
    assert modules(model, lambda x, w, b: qlower.op("conv", x, w, b)) == ["conv2"]
    assert modules(model, lambda x: qlower.op("acme::absent", x=x.relu())) == []


class Spellings(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(3, 4, 2, padding="same", bias=False), nn.LayerNorm(4)

    def forward(self, x):
        y = F.avg_pool2d(F.leaky_relu(self.conv(x), 0.2), 2)
        tokens = self.norm(y.flatten(2).transpose(1, 2))
        scores = F.softmax(tokens @ tokens.permute(0, 2, 1) * 0.5, -1)
        joined = torch.cat([F.gelu(scores), F.hardtanh(scores, 0, 0.5)], -1)
        return joined.mean((1, -1), keepdim=True).reshape(-1, 1), F.normalize(tokens, dim=-1)


@pytest.fixture(scope="module")
def spellings():
    return qlower.load(Spellings(), example=images(2))


def in_place(x):
    x.clamp_(0, 0.5)
    return x


@pytest.mark.parametrize(
    ("pattern", "count"),
    [
        (lambda x: F.avg_pool2d(F.leaky_relu(x, 0.2), 2), 1),
        (lambda x: F.leaky_relu(x), 0),
        (lambda x: x.flatten(2).transpose(-1, -2), 1),
        (lambda x: torch.flatten(x, 1, 2).transpose(-1, -2), 0),
        (lambda x: x.transpose(0, 1), 0),
        (lambda x, w, b: F.layer_norm(x, [4], w, b), 1),
        (lambda x: torch.softmax(0.5 * (x @ x.permute(0, 2, 1)), dim=-1), 1),
        (lambda x: x * 0.25, 0),
        (lambda x: x.softmax(1), 0),
        (lambda x, top: torch.cat([F.gelu(x), x.clamp(0, top)], 2), 1),
        (lambda x: F.gelu(x, approximate="tanh"), 0),
        (lambda x: x.mean([-1, 1], True).view(-1, 1), 1),
        (lambda x, w, b, padding: F.conv2d(x, w, b, 1, padding), 0),
        (lambda x, w, b: qlower.op("conv", x, w, b, pad_after=[1, 1]), 1),
        (in_place, 1),
    ],
)
def test_each_spelling_matches_what_it_was_imported_as(spellings, pattern, count):
    matches = spellings.find(pattern)
    assert (len(matches.found), matches.declined) == (count, ())


def test_with_an_example_a_pattern_may_use_any_operator(spellings):
    def unit(x, axis):
        return F.normalize(x, dim=axis)

    with pytest.raises(qlower.Error, match=r"`normalize`.*qlower\.Pattern"):
        spellings.find(unit)
    fused, x = spellings.fuse(qlower.Pattern(unit, example=(torch.ones(2, 3, 5), -1))), images(3)
    (node,) = (node for node in fused.graph.nodes if node.op == "unit")
    assert len(node.body.nodes) > 2
    assert torch.equal(fused(x)[1], spellings(x)[1])


def test_a_declined_match_and_a_pattern_that_is_nowhere_are_told_of(resnet, tmp_path):
    def pool_and_conv(x, w, b):
        return F.conv2d(F.max_pool2d(x, 3, 2, 1), w, b, 2)

    found, (declined,) = resnet.find(pool_and_conv).found, resnet.find(pool_and_conv).declined
    assert (found, declined.layer) == ((), "shortcut")
    with pytest.warns(qlower.PatternWarning, match="'shortcut' is declined: its inner value .* is used outside"):
        assert content(resnet.fuse(pool_and_conv), tmp_path) == content(resnet, tmp_path)
    with pytest.warns(qlower.PatternWarning, match="matches nothing"):
        resnet.fuse(lambda x: x.tanh(), "tanh")
    with pytest.raises(qlower.Error, match="a lambda has no name"):
        resnet.fuse(lambda x: x.flatten(1))


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("conv", "a pattern is a function"),
        (lambda x: x, "must return one tensor"),
        (lambda x: (x.relu(), x.tanh()), "must return one tensor"),
        (lambda x, flag: x.relu() if flag else x, "cannot branch"),
        (lambda x, k: F.max_pool2d(x, [k, 2]), "`kernel` is made from its parameters"),
        (lambda x: x.view(x.shape[0], 4, -1), "the length of an axis only with shapes"),
        (lambda x, y: torch.where(x == 0, x, y), "a comparison"),
        (lambda x: x[:, 0], "indexing only with shapes"),
        (lambda x, y: torch.add(x, y, alpha=2), "`add` with these arguments"),
        (lambda *xs: xs[0].relu(), "must name each"),
        (lambda x: qlower.op("qlinear", x), r"takes the operands \['x', 'weight', 'bias'\]"),
    ],
)
def test_a_function_that_is_no_pattern_is_refused(fused_resnet, pattern, message):
    with pytest.raises((qlower.Error, TypeError), match=message):
        fused_resnet.find(pattern)


def test_a_replacement_gets_what_the_pattern_captured(resnet):
    def average(x, scale, zero, kernel, stride, padding):
        return nine.q(F.avg_pool2d(nine.dq(x, scale, zero), kernel, stride, padding), scale, zero)

    plain, named = resnet.replace(nine.qmax_pool, average), resnet.replace(nine.qmax_pool, average, "smooth")

    (pool,) = (node for node in plain.graph.nodes if node.op == "avg_pool")
    assert (pool.is_integer, pool.attributes["kernel"], pool.result.shape) == (True, [3, 3], ("batch", 8, 4, 4))
    assert operators(named)["smooth"] == 1
    x = images(5, 16)
    assert torch.equal(plain(x), named(x))
    assert not torch.equal(plain(x), resnet(x))


def test_a_replacement_that_calls_a_wrapped_function_gives_that_operator(resnet):
    model, x = resnet, images(3, 16)
    for pattern in (nine.qconv, nine.qflatten):
        model = model.replace(pattern, nine.REPLACEMENTS[pattern])
    model = model.replace(nine.qadd_relu, nine.qadd_relu)
    assert Counter(n.op for n in model.graph.nodes if n.is_user_operator) == {"qconv": 2, "qflatten": 1, "qadd_relu": 1}
    assert model.summary().integer_mac_share == 1
    assert torch.equal(model(x), resnet(x))


def test_a_replacement_that_does_not_fit_is_refused(resnet):
    with pytest.raises(qlower.Error, match=r"but its replacement gives i8\[batch, 16, 1, 1\]"):
        resnet.replace(nine.qflatten, lambda x: x)
    with pytest.raises(qlower.Error, match=r"takes \['x', 'other'\], but the operator has the operands \['x'\]"):
        resnet.replace(nine.qflatten, lambda x, other: x)
    with pytest.raises(qlower.Error, match=r"cannot trace <lambda> on operands like \(x: torch.int8\[2, 16, 1, 1\]\)"):
        resnet.replace(nine.qflatten, lambda x: x.view(7))


def test_scales_by_channel_are_captured_and_given_back():
    x = torch.randn(8, 6)
    model = qlower.lower(nine.converted(nn.Sequential(nn.Linear(6, 4, bias=False)), x, per_channel=True))

    def layer(x, xs, xz, weight, scales, zeros, bias, s, z):
        weight = decomposed.dequantize_per_channel(weight, scales, zeros, 0, -127, 127, torch.int8)
        return nine.q(F.linear(nine.dq(x, xs, xz), weight, bias), s, z)

    assert model.find(nine.qlinear).found == ()
    fused = model.fuse(layer)
    attributes = fused.graph.nodes[1].attributes
    assert (attributes["zeros"], attributes["bias"]) == ([0] * 4, None)
    assert np.array_equal(attributes["scales"], fused.graph.nodes[1].operands["weight"].grid.scale)
    assert torch.equal(model.replace(layer, layer)(x), model(x))
    assert_close(fused(x), model(x), decibels=100)


def test_the_example_fuses_saves_and_carries_on():
    output = python(ROOT / "qlower-py/examples/custom_op.py")
    assert "fused  1 x acme::head" in output
    assert "acme::quantize and its body differ in 0 of 784 elements" in output
    assert output.count("the same bits") == 4
