"""Modules that keep state in buffers."""

import copy

import onnxruntime
import pytest
import torch
from torch import nn
from torch.nn import functional

import qlower


class Streaming(nn.Module):
    """Writes one buffer in place, and assigns another, which does not start at zero."""

    def __init__(self):
        super().__init__()
        self.conv, self.cell = nn.Conv1d(4, 16, 3), nn.GRUCell(16, 16)
        self.tail, self.hidden = nn.Buffer(torch.zeros(1, 4, 2)), nn.Buffer(torch.randn(1, 16))

    def forward(self, x):
        joined = torch.cat([self.tail, x], 2)
        self.tail[:] = joined[:, :, -2:]
        self.hidden = self.cell(self.conv(joined).relu().mean(2), self.hidden)
        return self.hidden


class Cached(nn.Module):
    def __init__(self, write):
        super().__init__()
        self.project, self.write = nn.Linear(16, 64), write
        self.keys, self.values = (nn.Buffer(torch.zeros(1, 2, 40, 8)) for _ in range(2))
        self.position = nn.Buffer(torch.tensor(0))

    def forward(self, x):
        q, k, v = self.project(x).unflatten(2, (8, 8)).transpose(1, 2).split([4, 2, 2], 1)
        places = self.position + torch.arange(x.shape[1])
        for cache, new in ((self.keys, k), (self.values, v)):
            if self.write == "index_copy":
                cache.index_copy_(2, places, new)
            else:
                cache[:, :, places] = new
        self.position += x.shape[1]
        mask = torch.arange(40) <= places[:, None]
        return functional.scaled_dot_product_attention(q, self.keys, self.values, mask, enable_gqa=True)


def follows(module, model, pieces):
    module, state = copy.deepcopy(module), model.new_state()
    with torch.no_grad():
        pairs = [(module(x).flatten().clone(), model.step(state, x).flatten()) for x in pieces]
    return all((expected - actual).norm() < 0.05 * expected.norm() for expected, actual in pairs)


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_stream_starts_from_the_buffers_that_the_module_had(dynamic):
    module, pieces = Streaming(), list(torch.randn(40, 1, 4, 8))
    before = module.hidden.clone()
    model = qlower.quantize(module, pieces[:30], dynamic=dynamic)
    assert torch.equal(module.hidden, before)
    assert follows(module, model, pieces[30:])


@pytest.mark.parametrize("write", ["index_copy", "assignment"])
def test_a_cache_in_buffers_takes_any_pieces_until_it_is_full(write):
    module, x = Cached(write), torch.randn(1, 40, 16)
    model = qlower.quantize(module, [torch.randn(1, length, 16) for length in (5, 9, 30, 12, 7)])
    assert follows(module, model, x.split([7, 1, 1, 31], 1))
    whole, state = model.step(model.new_state(), x), model.new_state()
    assert torch.equal(whole, torch.cat([model.step(state, piece) for piece in x.split(3, 1)], 2))
    with pytest.raises(qlower.Error, match="holds 40 positions, and is full"):
        model.step(state, x[:, :1])


def test_an_export_has_the_state_as_inputs_and_outputs(tmp_path):
    x = torch.randn(1, 5, 16)
    model = qlower.quantize(Cached("index_copy"), example=x, dynamic=True)
    model.export(tmp_path / "cached.onnx")
    peer, state = onnxruntime.InferenceSession(tmp_path / "cached.onnx"), model.new_state()
    names = [port.name for port in peer.get_inputs()]
    carried = [torch.zeros(1, 2, 40, 8).numpy()] * 2 + [torch.tensor(0).numpy()]
    for piece in (x, x.flip(1)):
        y, *carried = peer.run(None, dict(zip(names, [piece.numpy(), *carried], strict=True)))
        assert torch.allclose(torch.from_numpy(y), model.step(state, piece), atol=0.05)


def test_in_torch_the_state_is_the_last_of_the_arguments_and_results():
    x = torch.randn(1, 5, 16)
    model = qlower.quantize(Cached("index_copy"), example=x, dynamic=True)
    module, state = model.to_torch(), model.new_state()
    carried = [torch.zeros(1, 2, 40, 8)] * 2 + [torch.tensor(0)]
    for piece in (x, x.flip(1)):
        y, *carried = module(piece, *carried)
        assert torch.equal(y, model.step(state, piece))
