"""Runs the examples of docs/python.md. The one for Ray runs in test_ray.py."""

import pytest

import manual
import qlower
from support import assert_close, convert_with_pt2e, tiny_classifier


def test_the_examples_run_in_order(tmp_path, monkeypatch):
    from tokenizers import Tokenizer, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    words = ["[PAD]", "a", "fine", "dull", "film"]
    core = Tokenizer(models.WordLevel({word: number for number, word in enumerate(words)}, "[PAD]"))
    core.pre_tokenizer = pre_tokenizers.Whitespace()
    names = manual.readers_names() | {
        "classifier": tiny_classifier(),
        "tokenizer": PreTrainedTokenizerFast(tokenizer_object=core, pad_token="[PAD]"),
        "texts": ["a fine film", "a dull dull film", "dull"] * 4,
    }
    monkeypatch.chdir(tmp_path)
    blocks = [block for block in manual.BLOCKS if "qlower.ray" not in block]
    assert len(blocks) == len(manual.BLOCKS) - 1

    for block in blocks:
        exec(block, names)

    assert {path.name for path in tmp_path.iterdir()} == {"model.qmodel", "model.onnx"}
    assert (names["y"].shape, names["logits"].shape) == ((1, 4), (1, 2))
    assert_close(names["rounded"], names["x"])


@pytest.mark.parametrize("line", sorted(set(manual.RECIPES)))
def test_each_recipes_line_gives_a_model_that_follows_the_float_one(line):
    assert len(manual.RECIPES) == 6
    names = manual.readers_names()
    model, x = names["model"].eval(), names["x"]
    if "converted" in line:
        names["converted"] = convert_with_pt2e(model, x)
    q = eval(line, {"qlower": qlower, **names})
    assert q.summary().state == "integer"
    assert_close(q(x), model(x))
