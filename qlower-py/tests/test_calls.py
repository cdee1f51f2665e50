"""Calling a model, and what it says of itself."""

import tracemalloc

import numpy as np
import pytest
import torch
from torch import nn

import qlower
from support import DEMO, ROOT, assert_close, images


def test_tensors_give_tensors_and_arrays_give_arrays(two_inputs):
    image, extra = images(3).requires_grad_(), torch.randn(3, 4)
    tensor, array = two_inputs(image, extra), two_inputs(extra=extra.numpy(), image=image.detach().numpy())
    assert (type(tensor), type(array)) == (torch.Tensor, np.ndarray)
    assert np.array_equal(tensor, array)
    assert array.flags.writeable


def unaligned(x):
    array = np.frombuffer(b"\0" + x.numpy().tobytes(), np.float32, offset=1).reshape(x.shape)
    assert not array.flags.aligned
    return array


LAYOUTS = {
    "channels-last": lambda x: x.contiguous(memory_format=torch.channels_last),
    "strided": lambda x: x.repeat_interleave(2, 3)[..., ::2],
    "float64": lambda x: x.double(),
    "Fortran": lambda x: np.asfortranarray(x.numpy()),
    "big-endian": lambda x: x.numpy().astype(">f4"),
    "reversed": lambda x: x.flip(0).numpy()[::-1],
    "read-only": lambda x: np.frombuffer(x.numpy().tobytes(), np.float32).reshape(x.shape),
    "unaligned": unaligned,
    "lists": lambda x: x.tolist(),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_gives_the_same_bits(layout, one_input):
    x = images(3)
    assert np.array_equal(one_input(LAYOUTS[layout](x)), one_input(x))


def test_no_samples_give_no_results(one_input):
    assert one_input(images(0)).shape == (0, 5)


def test_a_contiguous_input_is_not_copied(one_input):
    x = images(400)

    def peak(value):
        tracemalloc.start()
        try:
            one_input(value)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert max(peak(x), peak(x.numpy())) < x.nbytes // 4 < x.nbytes <= peak(x.double())


def test_indices_are_converted_only_if_they_are_exact():
    model, ids = nn.Embedding(10, 4), torch.tensor([[1, 2, 9], [0, 4, 4]])
    q = qlower.load(model, example=ids)
    for same in (ids.int(), ids.float(), ids.to(torch.uint8)):
        assert torch.equal(q(same), model(ids))
    with pytest.raises(qlower.Error, match=r"cannot hold 0\.5"):
        q(ids / 2)
    with pytest.raises(qlower.Error, match="18"):
        q(ids * 2)


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda q, x, e: q(x), TypeError, r"takes \(image, extra\), but extra is missing"),
        (lambda q, x, e: q(x, e, e), TypeError, "3 arguments"),
        (lambda q, x, e: q(x, e, mask=e), TypeError, "'mask'"),
        (lambda q, x, e: q(x, e, image=x), TypeError, "twice"),
        (lambda q, x, e: q(x, "text"), TypeError, "'extra' must be a tensor"),
        (lambda q, x, e: q(x.to(torch.complex64), e), TypeError, "complex64"),
        (lambda q, x, e: q(x.to(torch.uint8), e), qlower.Error, "raw pixels"),
        (lambda q, x, e: q(x.permute(0, 2, 3, 1), e), qlower.Error, r"\[2, 8, 8, 3\].*permute"),
        (lambda q, x, e: q(x[0], e), qlower.Error, r"\[3, 8, 8\].*batch axis"),
        (lambda q, x, e: q(images(2, side=9), e), qlower.Error, "dynamic_shapes"),
        (lambda q, x, e: q(x, torch.zeros(3, 4)), qlower.Error, "extra"),
    ],
)
def test_a_wrong_call_is_refused_with_the_cause(call, kind, message, two_inputs):
    with pytest.raises(kind, match=message):
        call(two_inputs, images(2), torch.randn(2, 4))


def test_settings_change_no_bit(fashion, clothes):
    other = qlower.load(fashion, threads=3, backend="portable", compact=True)
    assert (other.threads, other.backend) == (3, "portable")
    assert fashion.backend == qlower.backends()[0]
    assert np.array_equal(other(clothes[:4]), fashion(clothes[:4]))
    for settings, message in [({"threads": 0}, "threads"), ({"backend": "fbgemm"}, "portable")]:
        with pytest.raises(qlower.Error, match=message):
            qlower.load(fashion, **settings)


def test_limits_bound_files_and_runs(fashion, clothes):
    with pytest.raises(qlower.Error, match="nodes"):
        qlower.load(DEMO / "fashion.pt2", limits={"nodes": 2})
    with pytest.raises(qlower.Error, match="max_arena_bytes"):
        qlower.load(fashion, limits={"max_arena_bytes": 16})(clothes[:1])
    with pytest.raises(qlower.Error, match="no limit"):
        qlower.load(fashion, limits={"speed": 1})


def test_faults_of_files_are_the_usual_exceptions(fashion, tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent\.qmodel"):
        qlower.load(tmp_path / "absent.qmodel")
    with pytest.raises(OSError, match="folder"):
        fashion.save(tmp_path / "folder" / "model.qmodel")
    with pytest.raises(ValueError, match=r"model\.qmodel"):
        fashion.save(tmp_path / "model.pt")
    fashion.save(tmp_path / "é.qmodel")
    (tmp_path / "cut.qmodel").write_bytes((tmp_path / "é.qmodel").read_bytes()[:-1])
    with pytest.raises(qlower.Error, match="damaged"):
        qlower.load(tmp_path / "cut.qmodel")


def test_a_panic_is_a_runtime_error_and_prints_nothing(capfd):
    with pytest.raises(RuntimeError, match=r"errors\.rs.*a test asked for it.*bug in qlower"):
        qlower._native.panic_for_test()
    assert capfd.readouterr().err == ""


def test_an_export_to_onnx_can_be_lowered_again(fashion, clothes, tmp_path):
    qlower.export(fashion, tmp_path / "model.onnx")
    assert_close(qlower.lower(tmp_path / "model.onnx")(clothes[:4]), fashion(clothes[:4]), decibels=35)


def test_an_archive_on_disk_keeps_its_nesting_too():
    case = ROOT / "testdata/pt2/encoder"
    with np.load(case / "input.npz") as inputs, np.load(case / "expected.npz") as expected:
        result = qlower.load(case / "model.pt2")(**inputs)
        assert list(result) == ["first", "embedding"]
        assert_close(result["embedding"], expected["embedding"], decibels=80)


def test_a_summary_has_the_facts_and_keeps_names_as_text():
    model = nn.Sequential()
    model.add_module("<b>", nn.Linear(64, 64))
    model.add_module("head", nn.Linear(64, 64))
    q = qlower.quantize(model, torch.randn(8, 64), keep_float="head")
    summary = q.summary()
    assert (summary.state, summary.integer_mac_share) == ("integer", 0.5)
    assert [layer.name for layer in summary.float_layers] == ["head"]
    assert "50.0% of 8.19 k multiply-adds" in repr(q)
    assert "<b>" in repr(summary)
    assert "&lt;b&gt;" in q._repr_html_()
    assert "<b>" not in q._repr_html_()


def test_a_key_that_the_example_lacked_is_refused():
    class Masked(nn.Module):
        def forward(self, batch):
            return batch["x"] * batch["mask"] if "mask" in batch else batch["x"] + 1

    x = torch.randn(2, 4)
    model = qlower.load(Masked(), example=({"x": x},))
    assert torch.equal(model({"x": x}), x + 1)
    with pytest.raises(TypeError, match="has the key 'mask'"):
        model({"x": x, "mask": x})


def test_any_byte_but_zero_is_true():
    class Masked(nn.Module):
        def forward(self, x, mask):
            return x * mask.float()

    x = torch.randn(2, 4)
    mask = ((x > 0).numpy().astype(np.uint8) * 255).view(bool)
    assert np.array_equal(qlower.load(Masked(), example=(x, x > 0))(x.numpy(), mask), x * (x > 0))


def test_a_model_never_replaces_its_source(one_input, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    one_input.export("m.onnx")
    before, quantized = (tmp_path / "m.onnx").read_bytes(), qlower.quantize("m.onnx", dynamic=True)
    monkeypatch.chdir(tmp_path.parent)
    with pytest.raises(qlower.Error, match="came from"):
        quantized.export(tmp_path / "m.onnx")
    assert (tmp_path / "m.onnx").read_bytes() == before


def test_the_preprocessing_is_stored_and_applied(one_input):
    pixels = np.random.default_rng(0).integers(0, 256, (20, 3, 8, 8), dtype=np.uint8)
    named = qlower.quantize(one_input, pixels, preprocess="inception")
    by_hand = qlower.quantize(one_input, (pixels.astype(np.float32) / 255 - 0.5) / 0.5)
    x = images(2)
    assert torch.equal(named(x), by_hand(x))
    assert "mean=0.5, std=0.5" in repr(named)
