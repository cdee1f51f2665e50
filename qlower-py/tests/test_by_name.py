"""The command on the folders of Hugging Face and timm models."""

import csv
import json

import numpy as np
import pytest
import timm
import torch

import qlower
import tiny
from qlower._hub import Hub


def command(*arguments):
    """In this process, which has imported the libraries already."""
    return qlower._native.command(["qlower", *map(str, arguments)], Hub())


@pytest.fixture
def photos(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "photos").mkdir()
    for number, picture in enumerate(pictures := tiny.pictures(8)):
        picture.save(f"photos/{number}.png")
    return pictures


def assert_predicts(expected, names):
    """From the file alone."""
    assert command("quantize", "model", "--calib", "photos", "--no-search", "-o", "m.qmodel") == 0
    assert command("run", "m.qmodel", "--input", "photos", "-o", "out.csv") == 0
    with open("out.csv") as file:
        rows = list(csv.DictReader(file))
    assert [row["name"] for row in rows] == [names[int(row["class"])] for row in rows]
    wanted = [own[int(row["class"])] for row, own in zip(rows, expected.softmax(1).tolist(), strict=True)]
    assert np.allclose([float(row["probability"]) for row in rows], wanted, atol=0.04)


def test_a_model_of_transformers_brings_its_preprocessing_and_classes(photos):
    model, processor = tiny.vit()
    tiny.saved("model", model, processor)
    assert_predicts(model(**processor(photos, return_tensors="pt")).logits, ["cat", "dog", "bird"])
    assert command("quantize", "model", "--dynamic", "-o", "model/config.json") == 1


def test_a_model_of_timm_does_too(photos):
    model = timm.create_model("test_vit", num_classes=3).eval()
    torch.nn.init.normal_(model.head.weight, std=0.2)
    timm.models._hub.save_for_hf(model, "model", model_config={"label_names": ["x", "y", "z"]}, safe_serialization=True)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    assert_predicts(model(torch.stack(list(map(transform, photos)))), "xyz")


def test_a_text_model_calibrates_on_lines(tmp_path, capfd):
    model = tiny.bert("ForSequenceClassification", ["LABEL_0", "LABEL_1"], problem_type="multi_label_classification")
    folder, lines, out = (
        tiny.saved(tmp_path / "model", model, tiny.tokenizer()),
        tmp_path / "a.txt",
        tmp_path / "m.qmodel",
    )
    lines.write_text("\r\n\r\n".join(tiny.texts(12)), encoding="utf-16")
    assert command("quantize", folder, "--calib", lines, "--no-search", "-o", out) == 0
    assert qlower.load(out).summary().to_dict()["classes"] == {"names": ["LABEL_0", "LABEL_1"], "multi_label": True}
    assert "on 12 samples" in capfd.readouterr().out
    assert command("run", folder, "--input", lines) == 0
    scores = model(**tiny.tokenizer()(tiny.texts(12)[1], return_tensors="pt")).logits.sigmoid()
    *place, _, share = capfd.readouterr().out.splitlines()[1].split()
    assert (place, share) == ([f"{lines},", "line", "3"], f"{scores.max():.1%}")
    assert command("quantize", folder, "--calib", lines, "-o", lines) == 1


def test_code_that_comes_with_a_model_is_not_run(tmp_path, capfd):
    config = {"model_type": "own", "architectures": ["Own"], "auto_map": {"AutoConfig": "own.Config"}}
    (tmp_path / "config.json").write_text(json.dumps(config))
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    assert command("inspect", tmp_path) == 1
    assert "custom code" in capfd.readouterr().err
    assert not (tmp_path / "ran").exists()


def test_an_unknown_name_is_refused(monkeypatch, capfd):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert command("inspect", "nobody/nothing") == 1
    assert "no such model" in capfd.readouterr().err
