"""The search, and the user's own measure."""

import pytest
import torch
from torch import nn

import qlower


class TwoHeads(nn.Module):
    """One channel on the way to `weak` is so large that 8 bits leave the others nothing."""

    def __init__(self):
        super().__init__()
        self.before, self.weak, self.sound = nn.Linear(16, 16), nn.Linear(16, 4), nn.Linear(16, 4)
        with torch.no_grad():
            self.before.weight[0] *= 2000
            self.weak.weight[:, 0] /= 2000

    def forward(self, x):
        return {"weak": self.weak(nn.functional.gelu(self.before(x))), "sound": self.sound(x)}


@pytest.fixture(scope="module")
def x():
    return torch.rand(64, 16, generator=torch.Generator().manual_seed(0))


@pytest.fixture(scope="module")
def model(x):
    torch.manual_seed(0)
    return qlower.load(TwoHeads(), example=x)


def test_the_summary_says_what_was_raised(model, x):
    summary = qlower.quantize(model, x).summary()
    assert summary.accuracy.meets_target
    assert any("weak" in layers for layers in summary.accuracy.raised.layers.values())
    assert {layer.name: layer.precision for layer in summary.layers}["weak"].startswith("a16")
    with pytest.warns(qlower.AccuracyWarning, match="search=False"):
        assert qlower.quantize(model, x, search=False).summary().accuracy.raised is None


def test_advice_is_keywords_that_help_and_the_page_names_its_sources(model, x, tmp_path):
    path = tmp_path / "qlower compare --no-search.qmodel"
    with pytest.warns(qlower.AccuracyWarning):
        qlower.quantize(model, x, search=False).save(path)
    comparison = qlower.compare(model, qlower.load(path), x, time=0)
    assert [(it.flag, it.grade) for it in comparison.suggestions] == [("search=True", "good")]
    assert f"<dd>{path}</dd>" in comparison.to_html()
    assert "qlower.quantize" in repr(comparison)
    assert qlower.compare(model, path, x, time=0, advice=False).suggestions == []


def test_only_the_named_outputs_count(model, x):
    q = qlower.quantize(model, x, outputs="sound")
    assert q.summary().accuracy.raised is None
    assert qlower.compare(model, q, x, time=0).verdict.grade == "poor"
    assert qlower.compare(model, q, x, time=0, outputs=["sound"]).verdict.grade == "good"
    with pytest.raises(qlower.Error, match="no output"):
        qlower.quantize(model, x, outputs="absent")


def test_a_metric_is_kept_within_its_drop(model, x):
    def metric(candidate):
        return -(candidate(x)["weak"] - model(x)["weak"]).abs().max()

    loose, tight = (qlower.quantize(model, x, metric=metric, max_drop=drop) for drop in (1000, 0.01))
    assert metric(loose) < -0.01 <= metric(tight)
    assert tight.summary().accuracy.metric == [0, metric(tight)]
    for q, grade in [(loose, "poor"), (tight, "good")]:
        comparison = qlower.compare(model, q, x, time=0, metric=metric, max_drop=0.01)
        assert (comparison.verdict.grade, comparison.metric) == (grade, [0, metric(q)])


@pytest.mark.parametrize(
    ("metric", "error", "words"),
    [
        (lambda _: 1 / 0, ZeroDivisionError, "division"),
        (lambda _: None, TypeError, "one number"),
        (lambda _: float("nan"), qlower.Error, "finite"),
        ("accuracy", TypeError, "a function"),
    ],
)
def test_a_metrics_fault_is_raised(metric, error, words, model, x):
    with pytest.raises(error, match=words):
        qlower.quantize(model, x, metric=metric, max_drop=1)
