"""Inputs of other sizes than the example's, and numbers that float32 cannot hold."""

import numpy as np
import pytest
import torch
from torch import nn

import qlower
from support import assert_close

AUTO = torch.export.Dim.AUTO


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def exported(function, length, free=AUTO, **options):
    shapes = ({0: AUTO, 1: free},)
    return qlower.load(
        torch.export.export(Function(function), (torch.randn(3, length),), None, dynamic_shapes=shapes, **options)
    )


def check(model, function, right, refused):
    for length in right:
        for x in (torch.randn(1, length), torch.randn(5, length)):
            torch.testing.assert_close(model(x), function(x))
    for length in refused:
        with pytest.raises(qlower.Error, match=f"x_dim1 is {length}"):
            model(torch.randn(5, length))


def halved_if_even(x):
    return x / 2 if x.shape[1] % 2 == 0 else x + 1


CASES = {
    "a branch": (lambda x: x[:, -16:] * 2 if x.shape[1] > 16 else x + 1, 8, [1, 16], [17]),
    "its other side": (lambda x: x[:, -16:] * 2 if x.shape[1] > 16 else x + 1, 20, [17, 40], [8, 16]),
    "a remainder": (halved_if_even, 8, [2, 20], [1, 7]),
    "a quotient": (lambda x: x + 1 if 10 / x.shape[1] > 0.8 else x - 1, 8, [1, 12], [13]),
    "a head": (lambda x: x[:, :16].softmax(1), 8, [1, 8, 16, 40], []),
    "a tail": (lambda x: x[:, -16:].mean(1), 8, [1, 8, 16, 40], []),
    "a head that was reached": (lambda x: x[:, :16] * 2, 20, [16, 17, 40], [8]),
    "a head whose length is used": (lambda x: x[:, :16].reshape(-1, 1, x[:, :16].shape[1]), 8, [1, 15], [17]),
    "shifts": (lambda x: x[:, 1:] - x[:, :-1], 8, [2, 3, 40], []),
}


@pytest.mark.parametrize("case", CASES)
def test_a_size_is_refused_only_where_the_graph_may_differ_from_the_module(case):
    function, length, right, refused = CASES[case]
    check(exported(function, length), function, right, refused)


def test_assertions_and_declared_ranges_are_guards_too():
    deferred = exported(halved_if_even, 8, prefer_deferred_runtime_asserts_over_guards=True)
    check(deferred, halved_if_even, [2, 20], [7])
    check(exported(torch.relu, 8, torch.export.Dim("n", min=4, max=32)), torch.relu, [4, 32], [3, 33])


def test_the_guards_of_nested_arguments_stay_in_a_saved_model(tmp_path):
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.table, self.head = nn.Embedding(50, 16), nn.Linear(16, 4)

        def forward(self, input):
            ids = input["Ids"][0]
            return self.head(self.table(ids if ids.shape[1] % 2 else ids[:, 1:]).mean(1))

    model, odd = Model(), {"Ids": [torch.randint(50, (8, 5))]}
    qlower.quantize(model, example=({"Ids": [torch.randint(50, (2, 7))]},), dynamic=True).save(tmp_path / "m.qmodel")
    q = qlower.load(tmp_path / "m.qmodel")
    assert_close(q(odd), model(odd))
    with pytest.raises(qlower.Error, match="is 6"):
        q({"Ids": [torch.randint(50, (8, 6))]})


def test_a_model_that_mixes_samples_is_calibrated_on_the_batches_given():
    model = nn.Sequential(nn.Linear(8, 16), nn.ReLU(), Function(lambda x: x.sum(0, keepdim=True)), nn.Linear(16, 4))
    sets = [torch.randn(size, 8) for size in (20, 30, 25, 30) * 8]
    q = qlower.quantize(model, sets, search=False)
    assert_close(q(sets[1]), model(sets[1]))


@pytest.mark.parametrize("dtype", [np.float64, np.int64])
def test_timestamps_are_refused_in_calls_and_in_files(dtype, tmp_path):
    model, numbers = qlower.load(nn.Linear(4, 4), example=torch.zeros(2, 4)), np.arange(80, dtype=dtype).reshape(20, 4)
    np.save(tmp_path / "t.npy", numbers + 1_700_000_000)
    assert np.array_equal(model(numbers), model(numbers.astype(np.float32)))
    with pytest.raises(qlower.Error, match="lose their differences"):
        model(np.load(tmp_path / "t.npy"))
    with pytest.raises(qlower.Error, match="lose their differences"):
        qlower.quantize(model, tmp_path / "t.npy")
