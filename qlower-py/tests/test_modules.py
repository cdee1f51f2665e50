"""Each kind of torch model, from the object to its results."""

import copy
import dataclasses
import pickle
import threading
from typing import NamedTuple

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.utils import prune
from torch.utils.data import DataLoader, TensorDataset

import qlower
from support import ROOT, TwoInputs, assert_close, content, convert_with_pt2e, convnet, images, tiny_classifier


def test_a_module_in_training_mode_is_quantized_as_in_eval_mode_and_left_alone(tmp_path):
    model, x = convnet(), images(37)
    model[1].running_var.fill_(2.0)
    model[3].eval()
    state, modes = copy.deepcopy(model.state_dict()), [part.training for part in model.modules()]
    loader = DataLoader(TensorDataset(x, torch.arange(37) % 5), batch_size=16)

    q = qlower.quantize(model, loader)

    assert [part.training for part in model.modules()] == modes
    assert all(torch.equal(value, state[name]) for name, value in model.state_dict().items())
    assert q.inputs[0].shape == ("batch", 3, 8, 8)
    assert q.summary().integer_mac_share == 1
    model.eval()
    for count in (1, 37):
        assert_close(q(x[:count]), model(x[:count]))
    assert content(q, tmp_path) == content(qlower.quantize(model, loader), tmp_path)


def test_a_module_that_cannot_be_copied_gets_its_modes_back():
    model, x = convnet(), images(8)
    model.lock = threading.Lock()
    model[3].eval()
    q = qlower.quantize(model, x)
    assert [part.training for part in model] == [True, True, True, False, True, True, True]
    assert_close(q(x), model.eval()(x))


def test_a_pruned_module_keeps_the_weight_that_its_hook_computed():
    model, x = prune.l1_unstructured(nn.Linear(6, 3), "weight", 0.5), torch.randn(20, 6)
    weight = model.weight
    q = qlower.quantize(model, x)
    assert model.weight is weight
    assert_close(q(x), model(x))


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16])
def test_a_module_of_another_float_type_keeps_it(dtype):
    model, x = nn.Linear(6, 3).to(dtype), torch.randn(20, 6, dtype=dtype)
    assert_close(qlower.quantize(model, [x])(x), model(x).float())
    assert model.weight.dtype == dtype


def test_a_wrapped_module_is_unwrapped():
    model, x = nn.Sequential(nn.Linear(6, 3)), torch.randn(20, 6)
    q = qlower.quantize(torch.compile(nn.DataParallel(model), backend="eager"), x)
    assert "0" in [layer.name for layer in q.summary().layers]
    assert_close(q(x), model(x))


def test_a_path_a_program_and_a_module_give_the_same_file(tmp_path):
    model, data = TwoInputs().eval(), (images(10), torch.randn(10, 4))
    program = torch.export.export(model, data)
    torch.export.save(program, tmp_path / "model.pt2")
    q = qlower.quantize(program, data)
    assert content(qlower.quantize(tmp_path / "model.pt2", data), tmp_path) == content(q, tmp_path)
    for other in (model, program.module(), torch.fx.symbolic_trace(model)):
        assert torch.equal(qlower.quantize(other, data)(*data), q(*data))


def test_a_graph_that_was_captured_in_training_mode_runs_as_in_eval_mode():
    model, x = convnet(), images(6)
    graph = torch.export.export(model, (x,)).module()
    code = graph.code
    assert_close(qlower.load(graph)(x), model.eval()(x), decibels=80)
    assert graph.code == code


def test_dynamic_quantization_needs_only_an_example():
    model, x = convnet().eval(), images(9)
    q = qlower.quantize(model, dynamic=True, example=torch.zeros(1, 3, 8, 8))
    assert q.summary().integer_mac_share == 1
    assert_close(q(x), model(x))
    with pytest.raises(qlower.Error, match="example="):
        qlower.quantize(model, dynamic=True)
    with pytest.raises(qlower.Error, match="dynamic=True"):
        qlower.quantize(model)


def test_a_module_that_needs_its_batch_size_takes_any_number_of_samples():
    class Rigid(nn.Module):
        def __init__(self):
            super().__init__()
            self.head = nn.Linear(6, 3)

        def forward(self, x):
            return self.head(x.reshape(4, 6))

    model, x = Rigid(), torch.randn(14, 2, 3)
    q = qlower.quantize(model, DataLoader(x, batch_size=4))
    assert_close(q(x[:7]), model.head(x[:7].flatten(1)))


def test_a_batch_that_stays_fixed_is_the_loaders_and_loops_only_on_request():
    class Centred(nn.Module):
        def forward(self, x):
            return x - sum(x[row] for row in range(len(x))) / len(x)

    x = torch.randn(6, 4)
    q = qlower.quantize(Centred(), DataLoader(x, batch_size=3))
    assert_close(q(x[3:]), Centred()(x[3:]))
    with pytest.raises(qlower.Error, match=r"exactly 3 .* loop=True"):
        q(x)
    assert_close(qlower.load(q, loop=True)(x)[3:], Centred()(x[3:]))


def test_a_frozen_transformer_is_captured_under_inference_mode():
    model, x = nn.TransformerEncoderLayer(16, 2, 32, batch_first=True).requires_grad_(False), torch.randn(9, 5, 16)
    with torch.inference_mode():
        q = qlower.quantize(model, x)
    assert_close(q(x), model.eval()(x))


def test_axes_that_vary_in_the_data_or_are_named_stay_free():
    model, x = nn.Conv2d(3, 4, 3), images(3, side=12)
    assert_close(qlower.quantize(model, [images(9, side=8), images(9, side=10)])(x), model(x))
    shapes = (dict.fromkeys((0, 2, 3), torch.export.Dim.AUTO),)
    assert_close(qlower.quantize(model, [images(20)], dynamic_shapes=shapes)(x), model(x))


class Pair(NamedTuple):
    low: torch.Tensor
    high: torch.Tensor


@dataclasses.dataclass
class Scores:
    logits: torch.Tensor
    rest: tuple


class Nested(nn.Module):
    def __init__(self):
        super().__init__()
        self.head = nn.Linear(4, 3)

    def forward(self, pair, *, Shift, times=1):
        y = self.head(pair[0] + pair[1]["b"]) * times + Shift
        return {"scores": Scores(y, (y + 1,)), 7: [y * 2, None], "pair": Pair(y - 1, y + 2)}


def test_nested_arguments_and_results_keep_their_shape_after_saving(tmp_path):
    model, pair, shift = Nested(), (torch.randn(30, 4), {"b": torch.randn(30, 4)}), torch.randn(30, 3)
    qlower.quantize(model, [{"pair": pair, "Shift": shift, "times": 3}]).save(tmp_path / "nested.qmodel")
    q = qlower.load(tmp_path / "nested.qmodel")

    found, expected = pickle.loads(pickle.dumps(q(pair, Shift=shift, times=3))), model(pair, Shift=shift, times=3)

    assert list(found) == ["scores", 7, "pair"]
    assert_close(found["scores"].logits, expected["scores"].logits)
    assert found["scores"][0] is found["scores"]["logits"]
    assert type(found["scores"].rest) is tuple
    assert type(found[7]) is list
    assert found[7][1] is None
    assert_close(found["pair"].high, expected["pair"].high)
    assert torch.equal(q(Shift=shift, pair=pair, times=3)[7][0], found[7][0])
    with pytest.raises(qlower.Error, match="times was fixed at 3"):
        q(pair, Shift=shift, times=2)
    with pytest.raises(TypeError, match=r"pair\[1\]\['b'\] is missing"):
        q((pair[0], {}), Shift=shift)
    with pytest.raises(TypeError, match=r"takes \(pair, \*, Shift, times=...\), but got 2 arguments by position"):
        q(pair, shift)


def test_a_hugging_face_classifier_takes_what_its_tokenizer_gives():
    from transformers import BatchEncoding

    model = tiny_classifier()

    def tokens(count, length):
        mask = (torch.arange(length) < torch.randint(2, length + 1, (count, 1))).long()
        ids = torch.randint(1, 50, (count, length)) * mask
        return BatchEncoding({"input_ids": ids, "token_type_ids": ids * 0, "attention_mask": mask})

    q = qlower.quantize(model, ({**tokens(8, 9), "labels": torch.ones(8).long(), "text": ["a"] * 8} for _ in range(4)))

    batch = tokens(5, 14)
    logits = q(**batch).logits
    assert_close(logits, model.eval()(**batch).logits, decibels=20)
    assert torch.equal(q(batch["input_ids"], batch["attention_mask"])[0], logits)
    assert np.array_equal(q(**{key: value.tolist() for key, value in batch.items()})["logits"], logits)


def test_what_convert_pt2e_returns_is_lowered_as_it_is():
    x = images(16)
    converted = convert_with_pt2e(convnet().eval(), x)

    q = qlower.lower(converted)

    assert q.summary().integer_mac_share == 1
    assert_close(q(x), converted(x), decibels=40)
    assert torch.equal(q(x[:3]), q(x)[:3])
    with pytest.raises(qlower.Error, match="use `lower`"):
        qlower.quantize(converted, x)


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("kind", ["script", "trace"])
def test_torchscript_works_as_an_object_and_as_a_file(kind, tmp_path):
    from torch.jit._script import script
    from torch.jit._trace import trace

    model, image, extra = TwoInputs(), images(12), torch.randn(12, 4)
    scripted = script(model) if kind == "script" else trace(model.eval(), (image, extra))
    scripted.save(str(tmp_path / "model.pt"))
    with pytest.raises(qlower.Error, match="trusted=True"):
        qlower.load(tmp_path / "model.pt", example=(image, extra))
    source = scripted if kind == "script" else tmp_path / "model.pt"
    q = qlower.quantize(source, [(image, extra)], trusted=kind == "trace")
    assert scripted.training == (kind == "script")
    assert_close(q(image=image[:5], extra=extra[:5]), model.eval()(image[:5], extra[:5]))


def test_what_cannot_be_captured_is_refused_with_the_reason():
    class Branching(nn.Module):
        def forward(self, x):
            return x if x.sum() > 0 else -x

    class Spectral(nn.Module):
        def forward(self, x):
            return torch.special.bessel_j0(x)

    x = torch.randn(2, 4)
    with pytest.raises(qlower.Error, match="cannot capture this Branching"):
        qlower.quantize(Branching(), [x])
    with pytest.raises(qlower.Error, match="bessel_j0"):
        qlower.quantize(Spectral(), [x])
    with pytest.raises(TypeError, match="state_dict"):
        qlower.quantize(convnet().state_dict(), [x])
    with pytest.raises(qlower.Error, match="state_dict"):
        qlower.load(ROOT / "testdata/refused/state_dict.pt")
    with pytest.raises(qlower.Error, match="use `quantize`"):
        qlower.lower(nn.Linear(4, 2), example=x)


class Remembering(nn.Module):
    def __init__(self, kind):
        super().__init__()
        self.layer, self.kind, self.previous, self.calls = nn.Linear(4, 3), kind, torch.zeros(4), 0

    def forward(self, x):
        y = self.layer(x + {"previous": self.previous, "calls": self.calls, "nothing": 0}[self.kind])
        self.previous, self.calls = x.mean(0), self.calls + 1
        return y


@pytest.mark.parametrize("kind", ["previous", "calls"])
def test_state_in_a_plain_attribute_is_refused(kind):
    with pytest.raises(qlower.Error, match="keeps state between calls"):
        qlower.load(Remembering(kind), example=torch.zeros(2, 4))


def test_an_attribute_that_no_result_depends_on_is_no_state():
    model, x = Remembering("nothing"), torch.randn(5, 4)
    assert_close(qlower.load(model, example=x)(x), model(x))


def test_an_input_that_only_a_later_batch_has_is_refused():
    class Masked(nn.Linear):
        def forward(self, x, mask=None):
            return super().forward(x if mask is None else x * mask)

    batches = [{"x": torch.randn(8, 4)}, {"x": torch.randn(8, 4), "mask": torch.ones(8, 4)}]
    with pytest.raises(qlower.Error, match="batch 1 of the data has 'mask', unlike the first"):
        qlower.quantize(Masked(4, 3), batches)


def test_a_flag_may_be_omitted_only_if_it_was_fixed_at_its_default(tmp_path):
    class Flagged(nn.Linear):
        def forward(self, x, negate=False):
            return -super().forward(x) if negate else super().forward(x)

    model, x = Flagged(4, 3), torch.randn(8, 4)
    assert_close(qlower.load(model, example={"x": x, "negate": False})(x), model(x))
    qlower.quantize(model, [x], example={"x": x, "negate": True}).save(tmp_path / "negated.qmodel")
    negated = qlower.load(tmp_path / "negated.qmodel")
    assert_close(negated(x, negate=True), -model(x))
    with pytest.raises(TypeError, match="did not leave negate at its default"):
        negated(x)
