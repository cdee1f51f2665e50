"""Models with 4-bit weights, from a module to the other runtimes and back."""

import numpy as np
import onnx
import pytest
import torch
from torch import nn

import qlower
import tiny
from checks.onnx_agreement import run_onnxruntime, run_openvino
from support import assert_close


class Tied(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(101, 64)
        self.mlp = nn.Sequential(nn.Linear(64, 90), nn.GELU(), nn.Linear(90, 64))
        self.head = nn.Linear(64, 101, bias=False)
        self.head.weight = self.embed.weight

    def forward(self, ids):
        x = self.embed(ids)
        return self.head(x + self.mlp(x))


@pytest.fixture(scope="module")
def case():
    torch.manual_seed(0)
    model, ids = Tied().eval(), torch.randint(101, (8, 12))
    return model, ids, qlower.quantize(model, ids, weights=4)


def precisions(model):
    return [layer.precision for layer in model.summary().layers if layer.integer]


def test_four_bits_need_no_data(case):
    model, ids, _ = case
    quantized = qlower.quantize(model, example=ids, weights=4, search=False)
    assert precisions(quantized) == ["w4 by block"] + ["a8w4 by block"] * 3
    assert_close(quantized(ids), model(ids).detach(), decibels=18)
    with pytest.raises(qlower.Error, match="4 or 8 bits"):
        qlower.quantize(model, ids, weights=2)


def test_torch_runs_the_same_bits_and_gives_the_model_back(case):
    _, ids, quantized = case
    module = quantized.to_torch()
    assert torch.equal(module(ids), quantized(ids))
    assert precisions(qlower.lower(torch.export.export(module, (ids,)))) == precisions(quantized)


def test_a_weight_is_edited_by_its_real_values(case):
    model, _, quantized = case
    weight = next(node for node in quantized.graph.nodes if node.module == "mlp.2").inputs[1]
    assert_close(weight.real(), model.mlp[2].weight.detach().numpy(), decibels=18)
    edited = quantized.edit(weights={weight.name: weight.real() * 4})
    assert_close(edited.graph.values[weight.name].real(), weight.real() * 4, decibels=22)


@pytest.mark.parametrize("run", [run_onnxruntime, run_openvino])
def test_other_runtimes_run_the_export(case, tmp_path, run):
    _, ids, quantized = case
    path = tmp_path / "model.onnx"
    qlower.export(quantized, path)
    onnx.checker.check_model(path, full_check=True)
    assert onnx.TensorProto.UINT4 in {tensor.data_type for tensor in onnx.load(path).graph.initializer}
    ((result,),), _ = run(path, [[ids.numpy()]])
    assert_close(result, quantized(ids.numpy()), decibels=30)
    assert np.array_equal(qlower.lower(path)(ids.numpy()), quantized(ids.numpy()))


@pytest.mark.filterwarnings("ignore::qlower.AccuracyWarning")
def test_a_model_with_a_cache_generates_what_its_whole_text_predicts():
    torch.manual_seed(0)
    module, ids = tiny.causal(hidden_size=64, intermediate_size=96, vocab_size=70), torch.randint(4, 20, (4, 10))
    quantized = qlower.quantize(module, [{"input_ids": ids}], weights=4, progress=False)
    assert "a8w4 by block" in precisions(quantized)
    text = quantized.generate(ids[:1], max_new_tokens=6, eos_token_id=[])
    assert torch.equal(quantized(input_ids=text[:, :-1]).logits[:, 9:].argmax(-1), text[:, 10:])
