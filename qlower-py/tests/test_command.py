"""The package beside the command, and without torch."""

import inspect
import json
import re
import subprocess
import sys

import numpy as np
import pytest

import qlower
from support import DEMO, content, python


def command(*arguments):
    return python("-m", "qlower", *arguments)


WITHOUT_TORCH = """
import sys, numpy as np, qlower

folder = sys.argv[1]
x = np.load(f"{folder}/x.npy")
np.save(f"{folder}/python.npy", qlower.load(f"{folder}/model.qmodel", threads=2)(x))
print(qlower.quantize(f"{folder}/float.qmodel", [(x, np.zeros(len(x), int))]))
assert "torch" not in sys.modules
"""


def test_a_saved_file_gives_the_same_bits_without_torch_and_from_the_command(one_input, tmp_path):
    x = np.random.default_rng(0).standard_normal((5, 3, 8, 8), np.float32)
    q = qlower.quantize(one_input, x)
    q.save(tmp_path / "model.qmodel")
    one_input.save(tmp_path / "float.qmodel")
    np.save(tmp_path / "x.npy", x)
    command("run", tmp_path / "model.qmodel", "--input", tmp_path / "x.npy", "-o", tmp_path / "command.npy")
    assert "100% of" in python("-c", WITHOUT_TORCH, tmp_path)
    for name in ("command.npy", "python.npy"):
        assert np.load(tmp_path / name).tobytes() == q(x).tobytes()


@pytest.mark.parametrize(
    ("flags", "options"),
    [
        ("", {}),
        ("--percentile 99.5 --per-tensor", {"percentile": 99.5, "per_tensor": True}),
        ("--observer minmax --effort high", {"observer": "minmax", "effort": "high"}),
        ("--dynamic", {"dynamic": True}),
        ("--no-search", {"search": False}),
        ("--max-kl 1e-6", {"max_kl": 1e-6}),
    ],
)
def test_options_give_the_file_that_their_flags_give(flags, options, one_input, tmp_path):
    one_input.save(tmp_path / "float.qmodel")
    x = np.random.default_rng(0).standard_normal((5, 3, 8, 8), np.float32)
    np.save(tmp_path / "x.npy", x)
    data = ["--calib", tmp_path / "x.npy"]
    command("quantize", tmp_path / "float.qmodel", *data, *flags.split(), "-o", tmp_path / "command.qmodel")
    assert content(qlower.quantize(one_input, x, **options), tmp_path) == (tmp_path / "command.qmodel").read_bytes()


def test_keywords_override_a_config_file_and_nonsense_is_refused(one_input, tmp_path):
    x = np.random.default_rng(0).standard_normal((5, 3, 8, 8), np.float32)
    (tmp_path / "options.toml").write_text('observer = "minmax"\nper-tensor = true\n')
    q = qlower.quantize(one_input, x, config=tmp_path / "options.toml", per_tensor=False)
    assert content(q, tmp_path) == content(qlower.quantize(one_input, x, observer="minmax"), tmp_path)
    for options, message in [
        ({"observer": "best"}, "entropy"),
        ({"percentile": 20}, "above 50"),
        ({"min_sqnr": float("nan")}, "min_sqnr"),
        ({"keep_float": ["absent"]}, "absent"),
        ({"max_drop": 1}, "label"),
    ]:
        with pytest.raises(qlower.Error, match=message):
            qlower.quantize(one_input, x, **options)


@pytest.mark.parametrize("function", [qlower.quantize, qlower.lower, qlower.compare])
def test_every_flag_has_a_keyword(function):
    flags = re.findall(r"^ +(?:-\w, )?--(?:no-)?([a-z-]+)", command(function.__name__, "--help"), re.MULTILINE)
    elsewhere = {"calib", "output", "help", "json", "html"}
    names = {{"limit": "limits"}.get(flag, flag.replace("-", "_")) for flag in set(flags) - elsewhere}
    assert names
    assert names <= set(inspect.signature(function).parameters)


def test_a_comparison_has_the_figures_of_the_command(fashion, clothes, tmp_path):
    x = clothes[:6]
    labels = qlower.load(DEMO / "fashion.pt2")(x).argmax(1)
    labels[0] = (labels[0] + 1) % 10
    fashion.save(tmp_path / "model.qmodel")
    np.savez(tmp_path / "data.npz", x=x, labels=labels)
    batches = [(x[:4], labels[:4]), (x[4:], labels[4:])]

    comparison = qlower.compare(DEMO / "fashion.pt2", fashion, batches, layer_samples=2, time=0)

    arguments = ["--data", tmp_path / "data.npz", "--layer-samples", 2, "--time", 0, "--json"]
    expected = json.loads(command("compare", DEMO / "fashion.pt2", tmp_path / "model.qmodel", *arguments))
    assert comparison.to_dict()["layers"] == expected["layers"]
    assert comparison.sqnr_db == expected["sqnr_db"]
    assert comparison.top1.float == 5 / 6
    assert comparison.verdict.text[:20] in repr(comparison)
    assert comparison.layers[1].name in comparison.to_html()


def test_the_command_exits_with_1_on_a_refusal(tmp_path):
    arguments = [sys.executable, "-m", "qlower", "inspect", tmp_path / "absent"]
    done = subprocess.run(arguments, capture_output=True, text=True, check=False)
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.startswith("error: ")


def test_hints_are_keywords_and_a_name_like_a_flag_stays(tmp_path):
    path = tmp_path / "--mean 5 --dynamic qlower lower.pt2"
    path.write_bytes(bytes(100))
    with pytest.raises(qlower.Error, match=r'--mean 5 --dynamic qlower lower\.pt2.*`limits=\{"file_bytes": N\}`'):
        qlower.load(path, limits={"file_bytes": 1})
