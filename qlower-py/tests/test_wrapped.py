"""Modules that torch's own `replace_pattern` has rewritten."""

import copy
from collections import Counter

import pytest
import torch
from torch import fx, nn
from torch.nn import functional as F

import nine
import qlower
from support import assert_close, images


def test_each_of_the_nine_wrapped_functions_becomes_an_operator(pt2e_resnet, resnet, tmp_path):
    rewritten, x = nine.rewrite_with_torch(copy.deepcopy(pt2e_resnet)), images(3, 16)
    code = rewritten.code

    qlower.lower(rewritten).save(tmp_path / "nine.qmodel")

    loaded = qlower.load(tmp_path / "nine.qmodel")
    assert Counter(node.op for node in loaded.graph.nodes) == nine.COUNTS
    stem = loaded.graph.nodes[1]
    assert (list(stem.operands), stem.attributes["stride"]) == (["x", "weight", "bias"], [2, 2])
    assert [(node.op, node.is_integer) for node in stem.body.nodes] == [("conv", True)]
    assert loaded.summary().integer_mac_share == 1
    assert torch.equal(loaded(x), resnet(x))
    assert torch.equal(loaded.fuse(nine.tail)(x), resnet(x))
    assert len(loaded.find(nine.tail).found) == 1
    assert rewritten.code == code


@fx.wrap
def by_channel(x, xs, xz, weight, scales, zeros, bias, s, z):
    real = torch.ops.quantized_decomposed.dequantize_per_channel.default(
        weight, scales, zeros, 0, -127, 127, torch.int8
    )
    return nine.q(torch.ops.aten.linear.default(nine.dq(x, xs, xz), real, bias), s, z)


def test_scales_may_be_tensors_and_an_exported_program_may_be_rewritten_in_place():
    x = torch.randn(8, 6)
    converted = nine.converted(nn.Sequential(nn.Linear(6, 4)), x, per_channel=True)
    program = torch.export.export(converted, (x,))
    plain = qlower.lower(program)

    def call(x, xs, xz, weight, scales, zeros, bias, s, z):
        return by_channel(x, xs, xz, weight, scales, zeros, bias, s, z)

    fx.replace_pattern(program.graph_module, by_channel, call)
    model = qlower.lower(program)

    assert [node.op for node in model.graph.nodes] == ["quantize", "by_channel", "dequantize"]
    assert model.summary().integer_mac_share == 1
    assert torch.equal(model(x[:3]), plain(x[:3]))


@fx.wrap
def shrink(x, by=0.5):
    return x * by


@fx.wrap
def merge(parts, *, dtype):
    return shrink(parts[0].add_(parts[1])).to(dtype)


@fx.wrap
def halves(x):
    return x.chunk(2, 1)


class Wrapping(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(4, 8)

    def forward(self, x):
        return F.relu(merge([halves(self.layer(x))[0], x], dtype=torch.float32))


def test_wrapped_functions_nest_take_lists_and_work_in_place():
    module, x = fx.symbolic_trace(Wrapping()), torch.randn(3, 4)
    with pytest.warns(UserWarning, match="halves does not return one tensor"):
        model = qlower.load(module, example=x)

    merged, shrunk = (node for node in model.graph.walk() if node.is_user_operator)
    assert (list(merged.operands), merged.attributes) == (["parts.0", "parts.1"], {"dtype": "torch.float32"})
    assert [node.op for node in merged.body.nodes] == ["add", "shrink"]
    assert shrunk.attributes == {"by": 0.5}
    with torch.no_grad():
        assert_close(model(x), module(x), decibels=100)
    assert len(model.find(lambda a, b: F.relu(merge([a, b], dtype=torch.float32))).found) == 1

    quantized = qlower.quantize(module, torch.randn(16, 4))
    assert not any(node.is_user_operator for node in quantized.graph.nodes)


@fx.wrap
def to_codes(x, scale):
    return torch.round(x / scale).clamp(-128, 127).to(torch.int8)


@fx.wrap
def in_numpy(x):
    return torch.from_numpy(x.numpy() * 2)


def test_a_body_may_be_plain_arithmetic_but_must_be_torchs():
    module, x = fx.symbolic_trace(lambda x: to_codes(x, 0.1).float() * 0.1), torch.randn(3, 4)
    model = qlower.lower(module, example=x)
    assert model.graph.nodes[0].op == "to_codes"
    assert torch.equal(model(x), module(x))
    with pytest.raises(qlower.Error, match="cannot trace the wrapped function in_numpy"):
        qlower.lower(fx.symbolic_trace(lambda x: in_numpy(x)), example=x)
