"""A model as a part of a larger module, and what it says of itself."""

import copy
import io
import pickle

import numpy as np
import pytest
import torch
from torch import nn

import qlower
from support import assert_close, content, images


@pytest.fixture(scope="module")
def backbone(one_input):
    torch.manual_seed(0)
    return qlower.quantize(one_input, images(32))


def around(part):
    torch.manual_seed(0)
    return nn.Sequential(nn.Conv2d(3, 3, 1), part, nn.Linear(5, 2))


def test_a_head_learns_on_it_and_a_layer_before_it_is_not_silently_frozen(backbone):
    net, x = around(backbone.as_module()), images(4)
    assert torch.equal(net(x), net[2](backbone(net[0](x))))
    with pytest.raises(qlower.Error, match="freeze the layers before it"):
        net(x).sum().backward()
    net[0].requires_grad_(False)
    net.zero_grad()
    net.train()(x).sum().backward()
    assert net[2].weight.grad.any()


def test_it_is_saved_copied_and_converted_with_the_rest(backbone, one_input):
    net, x, file = around(backbone.as_module()), images(4), io.BytesIO()
    torch.save(net.state_dict(), file)
    other = around(qlower.quantize(one_input, dynamic=True).as_module())
    assert not torch.equal(other(x), net(x))
    other.load_state_dict(torch.load(io.BytesIO(file.getvalue())))
    for same in (other, copy.deepcopy(net), pickle.loads(pickle.dumps(net)), torch.compile(net, backend="eager")):
        assert torch.equal(same(x), net(x))
    assert_close(copy.deepcopy(net).double()(x.double()), net(x).double())


def test_classes_and_metadata_are_stored(one_input, tmp_path):
    q = qlower.quantize(one_input, dynamic=True, classes=dict(enumerate("abcde")), metadata={"owner": "us", "x": "y"})
    q.with_metadata({"x": ""}).save(tmp_path / "m.qmodel")
    loaded = qlower.load(tmp_path / "m.qmodel")
    assert (loaded.classes, loaded.metadata, q.metadata["x"]) == (list("abcde"), {"owner": "us"}, "y")
    (tmp_path / "names.txt").write_text("\n".join("vwxyz"))
    assert qlower.lower(q, classes=tmp_path / "names.txt").classes == q.with_classes(np.array(list("vwxyz"))).classes
    for classes, words in [(["a"], "1 class names"), ({"a": 0}, "numbers from 0"), (set("abcde"), "no order")]:
        with pytest.raises((qlower.Error, TypeError), match=words):
            q.with_classes(classes)
    with pytest.raises(TypeError, match="holds strings"):
        q.with_metadata({"epochs": 3})


def test_a_large_model_leaves_its_graph_on_disk_once_it_runs(tmp_path):
    q = qlower.quantize(nn.Embedding(35_000, 1024), dynamic=True, example=torch.zeros(2, 3, dtype=torch.long))
    before, x = content(q, tmp_path), torch.tensor([[7, 34_999]])
    q = qlower.load(tmp_path / "model.qmodel")
    y = q(x)
    assert isinstance(q._held, qlower._native.Shelf)
    (tmp_path / "model.qmodel").write_bytes(b"gone")
    with pytest.raises(qlower.Error, match="came from"):
        q.save(tmp_path / "model.qmodel")
    (tmp_path / "other").mkdir()
    assert content(q, tmp_path / "other") == before
    assert torch.equal(copy.deepcopy(q)(x), y)
