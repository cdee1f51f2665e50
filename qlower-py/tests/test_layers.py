"""Recurrent layers, volumes, bags and experts: as in torch, in integers, at other sizes, and after saving."""

import numpy as np
import onnxruntime
import pytest
import torch
from torch import nn

import qlower
from support import assert_close


class Sequence(nn.Module):
    def __init__(self, kind, **options):
        super().__init__()
        self.layer = kind(32, 64, batch_first=True, **options)

    def forward(self, x):
        return self.layer(x)[0]


class Ragged(nn.Module):
    def __init__(self, mode):
        super().__init__()
        self.bag = nn.EmbeddingBag(99, 40, mode=mode)

    def forward(self, x):
        weights = x[0].sin() if self.bag.mode == "sum" else None
        return self.bag(x[0], torch.tensor([0, 2, 2, 3]), weights)


class Stacked(nn.Module):
    def __init__(self):
        super().__init__()
        self.experts = nn.Parameter(torch.randn(3, 32, 128))

    def forward(self, x):
        return (x[:, None] @ self.experts).sum(1)


class Routed(Stacked):
    def forward(self, x):
        rows = x.flatten(0, 1)
        # No row takes the last expert.
        choices, order = (rows[:, 0] > 0).long().sort(stable=True)
        ends = (choices[:, None] <= torch.arange(3)).sum(0).int()
        return torch.ops.transformers.grouped_mm_fallback(rows[order], self.experts, ends)[order.argsort()][None]


def steps(length):
    return torch.randn(1, length, 32)


def tokens(length):
    return torch.randint(0, 99, (1, length))


CASES = {
    "lstm": (lambda: Sequence(nn.LSTM, num_layers=2, bidirectional=True), steps),
    "gru": (lambda: Sequence(nn.GRU), steps),
    "rnn": (lambda: Sequence(nn.RNN, nonlinearity="relu"), steps),
    "volume": (lambda: nn.Conv3d(4, 8, 3, stride=2, padding=1), lambda length: torch.randn(1, 4, length, 6, 6)),
    "bags of one length": (lambda: nn.EmbeddingBag(99, 40, mode="sum"), tokens),
    "means of one length": (lambda: nn.EmbeddingBag(99, 40), tokens),
    "weighted bags": (lambda: Ragged("sum"), tokens),
    "ragged means": (lambda: Ragged("mean"), tokens),
    "stacked experts": (Stacked, steps),
    "routed experts": (Routed, steps),
}


@pytest.mark.parametrize("case", CASES)
def test_a_layer_runs_in_integers(case, tmp_path):
    import transformers.integrations.moe  # noqa: F401  (It defines the operator of the routed experts.)

    make, sample = CASES[case]
    module, data, x = make().eval(), [sample(length) for length in range(6, 14)], sample(17)
    q = qlower.quantize(module, data, search=False)
    assert q.summary().integer_mac_share > 0.99 or q.summary().macs == 0
    assert_close(q(x), module(x))

    q.save(tmp_path / "m.qmodel")
    assert (tmp_path / "m.qmodel").stat().st_size < 2 * sum(it.numel() for it in module.parameters()) + 9000
    assert torch.equal(qlower.load(tmp_path / "m.qmodel", backend="reference")(x), q(x))
    assert qlower.compare(module, q, data, time=0).sqnr_db > 25

    q.export(tmp_path / "m.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    assert_close(session.run(None, {session.get_inputs()[0].name: x.numpy()})[0], np.asarray(q(x)))


class Detector(nn.Module):
    def __init__(self):
        super().__init__()
        self.scores, self.boxes = nn.Linear(32, 1), nn.Linear(32, 4)

    def forward(self, x):
        return self.boxes(x[self.scores(x)[..., 0] > 0])


def test_an_output_whose_size_depends_on_the_data_is_quantized_and_compared():
    module, data = Detector().eval(), [steps(50) for _ in range(16)]
    plain = qlower.quantize(module, data, search=False)
    assert any(plain(x).shape != module(x).shape for x in data)
    searched = qlower.quantize(module, data)
    ratios = [qlower.compare(module, q, data, time=0).sqnr_db for q in (plain, searched)]
    assert ratios[0] < 25 < ratios[1]
