"""Runs the examples of docs/editing-python.md."""

import copy
import re
import runpy

import pytest

from qlower import _spellings
from support import ROOT, images

TEXT = (ROOT / "docs/editing-python.md").read_text(encoding="utf-8")


@pytest.mark.filterwarnings("error::qlower.PatternWarning")
def test_the_examples_run_in_order(pt2e_resnet, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "manual.py").write_text("\n".join(re.findall(r"^```python\n(.*?)^```", TEXT, re.MULTILINE | re.DOTALL)))

    runpy.run_path("manual.py", {"converted": copy.deepcopy(pt2e_resnet), "x": images(3, 16)})

    assert re.search(r"# (the match at .*), \.\.\.", TEXT)[1] in capsys.readouterr().out
    assert {path.name for path in tmp_path.glob("*.qmodel")} == {"fused.qmodel", "edited.qmodel", "defined.qmodel"}


def test_the_table_of_operators_is_that_of_the_package():
    table = TEXT.partition("| kind | operators |")[2].partition("\n\n")[0]
    assert set(re.findall(r"`(\w+)`", table)) == set(_spellings._ROWS)
