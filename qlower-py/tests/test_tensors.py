"""Single tensors, against PyTorch's own operators and observers."""

import pickle

import numpy as np
import pytest
import torch
import torchao.quantization.pt2e as pt2e

import qlower


@pytest.mark.parametrize(("dtype", "low", "high", "zero"), [(torch.int8, -127, 127, -3), (torch.uint8, 0, 255, 100)])
def test_codes_and_values_have_pytorchs_bits(dtype, low, high, zero):
    x = torch.cat([(torch.arange(-150, 150) + 0.5) * 0.3, torch.randn(9000) * 20]).view(30, -1).T
    arguments = (0.3, zero, low, high, dtype)
    codes = qlower.quantize_per_tensor(x, *arguments)
    assert codes.dtype == dtype
    assert torch.equal(codes, torch.ops.quantized_decomposed.quantize_per_tensor(x, *arguments))
    expected = torch.ops.quantized_decomposed.dequantize_per_tensor(codes, *arguments)
    assert torch.equal(qlower.dequantize_per_tensor(codes, 0.3, zero), expected)


def test_arrays_give_arrays_and_ties_go_to_even():
    codes = qlower.quantize_per_tensor(np.array([0.5, 1.5, 2.5, 1e9]), 1.0, dtype=np.int8)
    assert (codes.dtype, codes.tolist()) == (np.int8, [0, 2, 2, 127])
    assert qlower.dequantize_per_tensor(codes, 0.5, 2).tolist() == [-1, 0, 0, 62.5]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [((0.0,), "scale"), ((1.0, 200), "zero_point is 200"), ((1.0, 0, 5, -5), "qmin"), ((1.0, 0, 0, 1, "int4"), "int4")],
)
def test_parameters_that_make_no_sense_are_refused(arguments, message):
    with pytest.raises(qlower.Error, match=message):
        qlower.quantize_per_tensor(np.zeros(2), *arguments)


def test_minmax_chooses_what_pytorch_does():
    x = torch.randn(4, 6, 5) * torch.arange(1, 7)[:, None]
    theirs = pt2e.MinMaxObserver(dtype=torch.uint8)
    theirs(x)
    assert qlower.Observer("minmax").observe(x).qparams("uint8") == tuple(v.item() for v in theirs.calculate_qparams())
    theirs = pt2e.PerChannelMinMaxObserver(1, torch.int8, torch.per_channel_symmetric)
    theirs(x)
    ours = qlower.Observer("minmax", axis=-2).observe(x).qparams(symmetric=True)
    assert all(map(np.array_equal, ours, theirs.calculate_qparams()))


@pytest.mark.parametrize("method", ["mse", "entropy", "percentile"])
def test_merged_observers_agree_with_one_and_clip_the_tails(method):
    x = np.append(np.random.default_rng(0).laplace(size=200_000), 60)
    whole = qlower.Observer(method).observe(x).qparams()
    sent = pickle.loads(pickle.dumps(qlower.Observer(method).observe(x[:100])))
    assert qlower.Observer(method).observe(x[100:]).merge(sent).qparams() == whole
    assert whole[0] < qlower.Observer("minmax").observe(x).qparams()[0]


def test_an_observer_refuses_misuse():
    with pytest.raises(qlower.Error, match="minmax"):
        qlower.Observer("best")
    with pytest.raises(qlower.Error, match="no values"):
        qlower.Observer().qparams()
    with pytest.raises(qlower.Error, match="2 channels, but got 3"):
        qlower.Observer(axis=0).observe(np.ones((2, 3))).observe(np.ones((3, 2)))
