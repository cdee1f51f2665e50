"""Calibration data in each form that people have it."""

import itertools

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import qlower
from support import assert_close, content, convnet

X, EXTRA = torch.randn(11, 3, 8, 8, generator=torch.Generator().manual_seed(3)), torch.linspace(-1, 1, 44).view(11, 4)
Y = torch.arange(11) % 5


def batches(*tensors):
    return zip(*(tensor.split(4) for tensor in tensors), strict=True)


def one_buffer():
    buffer = torch.empty(1, 3, 8, 8)
    return (buffer.copy_(sample) for sample in X)


ONE_INPUT = {
    "loader of pairs": lambda: DataLoader(TensorDataset(X, Y), batch_size=4, shuffle=True),
    "loader of inputs": lambda: DataLoader(TensorDataset(X), batch_size=4),
    "loader of tensors": lambda: DataLoader(X, batch_size=4),
    "dataset": lambda: TensorDataset(X, Y),
    "generator": lambda: (x for x in X.split(4)),
    "generator that reuses its buffer": one_buffer,
    "with labels and names": lambda: ((x, y, ["name"] * len(y)) for x, y in batches(X, Y)),
    "with a dict as the target": lambda: [(x, {"boxes": y}) for x, y in batches(X, Y)],
    "dicts with other keys": lambda: [{"pixels": x, "label": y, "id": "a"} for x, y in batches(X, Y)],
    "tensor": lambda: X,
    "array of float64": lambda: X.numpy().astype(np.float64),
    "inputs and labels": lambda: (X, Y),
    "list of batches": lambda: list(X.split(4)),
    "list of samples": lambda: list(X.numpy()),
    "channels-last strides": lambda: [X.contiguous(memory_format=torch.channels_last)],
}

TWO_INPUTS = {
    "((image, extra), label)": lambda: (((x, e), y) for x, e, y in batches(X, EXTRA, Y)),
    "loader of those": lambda: DataLoader([((x, e), int(y)) for x, e, y in zip(X, EXTRA, Y, strict=True)], 4),
    "[image, extra]": lambda: DataLoader(TensorDataset(X, EXTRA), batch_size=4),
    "[image, extra, label]": lambda: DataLoader(TensorDataset(X, EXTRA, Y), batch_size=4),
    "dicts": lambda: [{"extra": e, "labels": y, "image": x} for x, e, y in batches(X, EXTRA, Y)],
    "(dict, label)": lambda: [({"extra": e, "image": x}, y) for x, e, y in batches(X, EXTRA, Y)],
    "one dict": lambda: {"image": X, "extra": EXTRA},
    "one pair": lambda: ((X, EXTRA), Y),
}


@pytest.mark.parametrize("form", ONE_INPUT)
def test_each_form_of_one_input_gives_the_same_file(form, one_input, tmp_path):
    expected = content(qlower.quantize(one_input, [X]), tmp_path)
    assert content(qlower.quantize(one_input, ONE_INPUT[form]()), tmp_path) == expected


@pytest.mark.parametrize("form", TWO_INPUTS)
def test_each_form_of_two_inputs_gives_the_same_file(form, two_inputs, tmp_path):
    expected = content(qlower.quantize(two_inputs, (X, EXTRA)), tmp_path)
    assert content(qlower.quantize(two_inputs, TWO_INPUTS[form]()), tmp_path) == expected


@pytest.mark.parametrize(
    "form", ["dataset", "generator that reuses its buffer", "dicts with other keys", "list of samples"]
)
def test_a_module_is_captured_from_the_first_batches_and_none_is_lost(form, one_input, tmp_path):
    torch.manual_seed(1)
    q = qlower.quantize(convnet(), ONE_INPUT[form]())
    assert content(q, tmp_path) == content(qlower.quantize(one_input, X), tmp_path)


def test_a_file_of_arrays_serves_as_data_and_as_the_example(one_input, tmp_path):
    np.savez(tmp_path / "data.npz", pictures=X.numpy(), labels=Y.numpy())
    torch.manual_seed(1)
    q = qlower.quantize(convnet(), tmp_path / "data.npz")
    assert content(q, tmp_path) == content(qlower.quantize(one_input, X), tmp_path)
    with pytest.raises(qlower.Error, match="example="):
        qlower.quantize(convnet(), tmp_path)


def test_an_array_that_is_copied_in_parts_gives_the_same_file(two_inputs, tmp_path, monkeypatch):
    whole = content(qlower.quantize(two_inputs, (X, EXTRA)), tmp_path)
    monkeypatch.setattr("qlower._batches._BYTES_AT_ONCE", 2500)
    assert content(qlower.quantize(two_inputs, (X, EXTRA)), tmp_path) == whole


def test_max_samples_ends_an_endless_stream(one_input, tmp_path):
    q = qlower.quantize(one_input, itertools.cycle(X.split(4)), max_samples=6)
    assert content(q, tmp_path) == content(qlower.quantize(one_input, X[:6]), tmp_path)


class Masked(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(4, 3)

    def forward(self, x, mask=None):
        return self.head(x if mask is None else x * mask)


def test_a_second_item_that_could_be_an_input_or_a_label_is_refused_with_both_fixes():
    model, mask = Masked(), (EXTRA > 0).float()
    with pytest.raises(qlower.Error, match=r"ambiguous.*\(\(x, mask\),\).*\(\(x,\), label\)"):
        qlower.quantize(model, [(EXTRA, mask)])
    assert_close(qlower.quantize(model, [((EXTRA, mask),)])(EXTRA, mask), model(EXTRA, mask))
    assert_close(qlower.quantize(model, [((EXTRA,), mask)])(EXTRA), model(EXTRA))
    # Class numbers are no mask that this model can use.
    assert_close(qlower.quantize(model, [(EXTRA, Y)])(EXTRA), model(EXTRA))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ((X, X), "ambiguous"),
        ([{"left": X, "right": X}], r"give each batch as .*\{'input': \.\.\.\}"),
        (iter([]), "no samples"),
        ([X, X[:, :2]], r"batch 1 .*\[11, 2, 8, 8\]"),
        ([{"input": X}, {"other": X}], "batch 1 .* unlike the first"),
        ([X.to(torch.uint8)], "uint8.*normalize"),
        ([X, X / 0], "sample 11"),
        (["a text"], "no tensor or array"),
        (3.5, "DataLoader"),
    ],
)
def test_data_that_cannot_be_used_is_refused_with_the_cause(data, message, one_input):
    with pytest.raises((qlower.Error, TypeError), match=message):
        qlower.quantize(one_input, data)


def test_a_batch_that_the_module_rejects_is_refused_with_the_modules_own_error():
    with pytest.raises(qlower.Error, match=r"float32\[2, 5, 8, 8\].*channels"):
        qlower.quantize(convnet(), [torch.zeros(2, 5, 8, 8)])


def test_an_error_of_the_loader_reaches_the_caller_as_it_is(one_input):
    def failing():
        yield from X.split(1)
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        qlower.quantize(one_input, failing())


def test_pixels_are_normalized_when_asked_and_warned_of_when_not(one_input, tmp_path):
    pixels = torch.randint(0, 256, (6, 3, 8, 8), dtype=torch.uint8)
    with pytest.warns(qlower.DataWarning, match=r"mean=\(0.5,0.5,0.5\)"):
        q = qlower.quantize(one_input, pixels, mean=0.5, std=0.25)
    normalized = (pixels / 255 - 0.5) / 0.25
    assert torch.equal(q(normalized), qlower.quantize(one_input, normalized)(normalized))
    with pytest.warns(qlower.DataWarning, match="raw_pixels=True") as caught:
        qlower.quantize(one_input, pixels.float())
    assert caught[0].filename == __file__
    qlower.quantize(one_input, pixels.float(), raw_pixels=True)
