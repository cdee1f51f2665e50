"""Every axis that varies in the data stays free, or the error says what to do."""

import pytest
import torch
from torch import nn

import qlower
from support import assert_close, convnet


def pictures(*sizes):
    return [torch.randn(2, 3, *size) for size in sizes]


@pytest.mark.parametrize("example", [None, torch.zeros(1, 3, 8, 8)])
def test_axes_that_vary_only_late_in_a_generator_stay_free_and_no_sample_is_lost(example):
    model, data = convnet().eval(), pictures(*[(8, 8)] * 10, (8, 12), (8, 8), (10, 8), (8, 8))
    late = qlower.quantize(model, iter(data), example=example, search=False)
    (x,) = pictures((14, 6))
    assert_close(late(x), model(x))
    assert torch.equal(late(x), qlower.quantize(model, data[::-1], search=False)(x))
    assert qlower.compare(model, late, iter(data), time=0, advice=False).samples == 28


def test_both_sides_of_an_image_stay_free_if_one_varies():
    quantized = qlower.quantize(convnet(), pictures((8, 10), (8, 12)), search=False)
    assert quantized.inputs[0].shape == ("batch", 3, "input_dim2", "input_dim3")


def test_tokens_that_cannot_stay_free_give_a_warning():
    class Model(nn.Module):
        def forward(self, ids):
            # Only an export with a free length has the operator that is refused.
            return ids * 2.0 if isinstance(ids.shape[1], int) else torch.linalg.svdvals(ids * 2.0)

    with pytest.warns(UserWarning, match="axis 1 of ids cannot stay free"):
        assert qlower.load(Model(), example=torch.ones(3, 5, dtype=torch.long)).inputs[0].shape == ("batch", 5)


def test_a_first_batch_of_length_one_and_keys_in_another_order():
    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(4, 4)

        def forward(self, steps, extra):
            return self.layer(steps).mean(1) + extra

    model = Model()
    data = [{"extra": torch.randn(8, 4), "steps": torch.randn(8, length, 4)} for length in (1, 5, 3)]
    quantized = qlower.quantize(model, data, search=False)
    assert [port.shape for port in quantized.inputs] == [("batch", "steps_dim1", 4), ("batch", 4)]
    assert_close(quantized(**data[0]), model(**data[0]))


class PlainWidth(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = convnet()

    def forward(self, image, gain=1.0):
        return self.body(image) * gain / len(range(image.shape[3]))


def test_an_axis_that_cannot_stay_free_gives_the_dynamic_shapes_to_paste():
    model = PlainWidth().eval()
    with pytest.raises(qlower.Error, match="axis 3 of image varies in the data, but cannot stay free") as refusal:
        qlower.quantize(model, pictures((8, 8), (10, 12)))
    pasted = eval(str(refusal.value).rpartition("dynamic_shapes=")[2])
    quantized = qlower.quantize(model, pictures((8, 8), (10, 8)), dynamic_shapes=pasted, search=False)
    assert quantized.inputs[0].shape == ("batch", 3, "image_dim2", 8)


def test_a_late_batch_that_the_module_refuses_is_named():
    with pytest.raises(qlower.Error, match="batch 9 of the data"):
        qlower.quantize(nn.Linear(4, 4), [torch.randn(2, 4)] * 9 + [torch.randn(2, 5)])


def test_a_cache_among_the_results_is_left_out():
    from transformers import WhisperConfig, WhisperModel

    class Wrapper(nn.Module):
        def __init__(self):
            super().__init__()
            sizes = {"vocab_size": 50, "num_mel_bins": 8, "d_model": 12, "max_source_positions": 5, "pad_token_id": 0}
            parts = {"encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 8, "decoder_ffn_dim": 8}
            self.whisper = WhisperModel(WhisperConfig(**sizes, **parts))

        def forward(self, sound, ids):
            return self.whisper(sound, decoder_input_ids=ids)

    model, call = Wrapper().eval(), (torch.randn(3, 8, 10), torch.randint(50, (3, 7)))
    expected = model(*call)
    assert "past_key_values" in expected
    found = qlower.load(model, example=(torch.randn(2, 8, 10), torch.randint(50, (2, 4))))(*call)
    assert "past_key_values" not in found
    assert_close(found.last_hidden_state, expected.last_hidden_state, decibels=80)


def test_the_nodes_of_a_graph_stay_free_though_two_of_them_cannot_run_alone():
    class Network(nn.Linear):
        def forward(self, x, edges):
            h = super().forward(x)
            return torch.zeros_like(h).index_add(0, edges[1], h[edges[0]])

    model = Network(16, 16)
    graphs = [(torch.randn(n, 16), torch.randint(n, (2, e))) for n, e in [(10, 30), (7, 11), (12, 20), (9, 14)]]
    quantized = qlower.quantize(model, [(graph,) for graph in graphs[:3]], search=False)
    assert_close(quantized(*graphs[3]), model(*graphs[3]))
