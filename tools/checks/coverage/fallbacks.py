"""For each program that qlower refuses, the form that the Python package would give it in its place."""

import subprocess
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from common.archives import save_archive
from qlower import Error
from qlower._torch import fallback

from . import programs
from .cases import FALLBACK


def generate(cases: Sequence[Path], runner: Path) -> None:
    programs.quietly_on_one_thread()
    for case in cases:
        if (case / "model.pt2").exists() and not (case / FALLBACK).exists():
            with tempfile.TemporaryDirectory() as scratch, suppress(Error):
                rewrite(case, runner, Path(scratch))


def rewrite(case: Path, runner: Path, scratch: Path) -> None:
    def run(model: Path) -> None:
        done = subprocess.run([runner, model, case, scratch], capture_output=True, text=True, check=False)
        if done.returncode == 1:
            raise Error(done.stderr)

    def accept(program: Any) -> None:
        save_archive(program, scratch / FALLBACK)
        run(scratch / FALLBACK)
        (case / FALLBACK).write_bytes((scratch / FALLBACK).read_bytes())

    try:
        run(case / "model.pt2")
    except Error as refusal:
        try:
            program = torch.export.load(case / "model.pt2")
        except Exception:
            # torch writes some programs that it cannot read.
            raise refusal from None
        fallback.retry(program, refusal, accept)
