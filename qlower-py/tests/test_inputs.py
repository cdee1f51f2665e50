"""Inputs with a default, recurrent states, and float64 that float32 cannot hold, in Python and in the command."""

import os
import subprocess
import sys

import numpy as np
import onnx
import pytest
import torch
from onnx import numpy_helper
from torch import nn

import qlower
from support import assert_close, python

RANDOM = np.random.default_rng(0)
WEIGHT = RANDOM.normal(size=(8, 4)).astype(np.float32)
X = RANDOM.normal(size=(32, 8)).astype(np.float32)
GAIN = np.array([3], np.float32)
# No float32 holds these.
EPOCHS = 1_700_000_031.7 + np.arange(8)


def save_onnx(path, text, **initializers):
    model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 19]> {text}')
    model.graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in initializers.items())
    onnx.save(model, path)
    return path


def run(model, folder, **arrays):
    np.savez(folder / "data.npz", **arrays)
    python("-m", "qlower", "run", model, "--input", folder / "data.npz", "-o", folder / "y.npy")
    return np.load(folder / "y.npy")


@pytest.fixture
def with_defaults(tmp_path):
    text = "g (float[1] gain, float[b,8] x, float[8,4] w) => (float[b,4] y) { p = MatMul(x, w) y = Mul(p, gain) }"
    return save_onnx(tmp_path / "m.onnx", text, gain=np.ones(1, np.float32), w=WEIGHT)


def test_a_value_replaces_a_default(with_defaults, tmp_path):
    model = qlower.load(with_defaults)
    assert_close(model(X, gain=GAIN), X @ WEIGHT * 3, 100)
    assert_close(model(X, gain=GAIN, w=-WEIGHT), X @ WEIGHT * -3, 100)
    assert_close(model(X), X @ WEIGHT, 100)
    assert_close(run(with_defaults, tmp_path, x=X, gain=GAIN), X @ WEIGHT * 3, 100)
    assert_close(run(with_defaults, tmp_path, x=X), X @ WEIGHT, 100)


def test_a_default_that_the_data_has_stays_an_input_and_the_others_are_quantized(with_defaults, tmp_path):
    np.savez(tmp_path / "c.npz", x=X, gain=GAIN)
    python("-m", "qlower", "quantize", with_defaults, "--calib", tmp_path / "c.npz", "-o", tmp_path / "q.qmodel")
    in_python = [qlower.quantize(with_defaults, data) for data in (tmp_path / "c.npz", [{"x": X, "gain": GAIN}])]
    for quantized in (qlower.load(tmp_path / "q.qmodel"), *in_python):
        assert quantized.summary().integer_mac_share == 1
        assert_close(quantized(X, gain=GAIN - 1), X @ WEIGHT * 2)
    assert qlower.compare(with_defaults, in_python[0], {"x": X, "gain": GAIN}, time=0).sqnr_db > 30


def test_a_value_for_a_default_that_is_fixed_is_refused(with_defaults, tmp_path):
    quantized, model = qlower.quantize(with_defaults, X), qlower.load(with_defaults)
    quantized.save(tmp_path / "q.qmodel")
    os.utime(with_defaults, (0, 0))
    for fixed in (quantized, qlower.load(tmp_path / "q.qmodel"), model):
        with pytest.raises(qlower.Error, match='"gain" is fixed at its default'):
            fixed(X, gain=GAIN)
    np.savez(tmp_path / "d.npz", x=X, gain=GAIN)
    command = [sys.executable, "-m", "qlower", "run", "q.qmodel", "--input", "d.npz", "-o", "y.npy"]
    package = {"PYTHONPATH": os.path.dirname(qlower.__path__[0])}
    done = subprocess.run(command, cwd=tmp_path, env=os.environ | package, capture_output=True, text=True, check=False)
    assert (done.returncode, '"gain" is fixed at its default' in done.stderr) == (1, True)


def test_a_recurrent_state_is_not_taken_for_the_samples(tmp_path):
    text = "g (float[b,8] x, float[2,b,4] state) => (float[2,b,4] y) { p = MatMul(x, w) y = Add(p, state) }"
    path, state = save_onnx(tmp_path / "m.onnx", text, w=WEIGHT), X.reshape(2, 32, 4)
    np.savez(tmp_path / "c.npz", x=X, state=state)
    for data in (tmp_path / "c.npz", [{"x": X[i : i + n], "state": state[:, i : i + n]} for i, n in ((0, 1), (1, 31))]):
        quantized = qlower.quantize(path, data)
        assert not quantized.summary().notices
        assert_close(quantized(X[:5], state[:, :5]), X[:5] @ WEIGHT + state[:, :5])
    assert_close(run(path, tmp_path, x=X, state=state), X @ WEIGHT + state, 100)


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function
        self.register_buffer("epochs", torch.from_numpy(EPOCHS))
        self.register_buffer("least", torch.full((8,), torch.finfo(torch.float64).min, dtype=torch.float64))

    def forward(self, x):
        return self.function(self, x)


def save_program(path, function, x):
    torch.export.save(torch.export.export(Function(function), (torch.from_numpy(x),)), path)
    return path


@pytest.mark.parametrize("form", ["onnx", "buffer", "number"])
def test_timestamps_less_an_epoch_keep_their_differences(form, tmp_path):
    x, weight = EPOCHS + 10 * X.astype(np.float64), WEIGHT.astype(np.float64)
    if form == "onnx":
        text = "g (double[b,8] x) => (double[b,4] y) { d = Sub(x, t) y = MatMul(d, w) }"
        path, expected = save_onnx(tmp_path / "m.onnx", text, t=EPOCHS, w=weight), (x - EPOCHS) @ weight
    else:
        shift = (lambda m, x: x - m.epochs) if form == "buffer" else (lambda m, x: 1_700_000_031.7 - x)
        path = save_program(tmp_path / "m.pt2", lambda m, x: shift(m, x) @ torch.from_numpy(weight), x)
        expected = shift(Function(None), torch.from_numpy(x)).numpy() @ weight
    expected = expected.astype(np.float32)
    assert_close(qlower.load(path)(x), expected, 100)
    assert_close(run(path, tmp_path, x=x), expected, 100)
    whole = x.astype(np.int64)
    assert np.array_equal(run(path, tmp_path, x=whole), qlower.load(path)(whole.astype(np.float64)))
    np.save(tmp_path / "x.npy", x)
    for data in (x, tmp_path / "x.npy"):
        qlower.quantize(path, data).save(tmp_path / "q.qmodel")
        assert_close(run(tmp_path / "q.qmodel", tmp_path, x=x), expected)


def test_timestamps_that_are_also_read_whole_are_refused(tmp_path):
    x = EPOCHS + X.astype(np.float64)
    path = save_program(tmp_path / "m.pt2", lambda m, x: (x - m.epochs) + x.sin(), x)
    with pytest.raises(qlower.Error, match="lose their differences"):
        qlower.load(path)(x)


@pytest.mark.parametrize("least", [lambda m: torch.finfo(torch.float64).min, lambda m: m.least])
def test_a_mask_of_the_least_float64_is_not_nan(least, tmp_path):
    def masked(module, x):
        return (x + (x < 0).double() * least(module)).softmax(-1)

    x = X.astype(np.float64)
    expected = masked(Function(None), torch.from_numpy(x)).float().numpy()
    assert_close(qlower.load(save_program(tmp_path / "m.pt2", masked, x))(x), expected, 100)
