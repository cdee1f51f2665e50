"""Runs the Python that qlower prints for each file that is no model, exactly as it is printed.

Usage: python -m checks.advice PATH_TO_QLOWER

The advice must give an archive that qlower reads, and that computes what the original model does.
"""

import contextlib
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import numpy as np
import torch

from fixtures.archive_models import small_classifier
from fixtures.make_archives import TESTDATA, build


def check(qlower: Path, file: Path) -> None:
    refusal = subprocess.run([qlower, "inspect", file], capture_output=True, text=True)
    advice = "\n".join(line for line in refusal.stderr.splitlines() if line.startswith("    "))
    assert refusal.returncode == 1 and advice, refusal.stderr
    exec(textwrap.dedent(advice), {"MyModel": small_classifier})

    images = torch.randn(2, 3, 224, 224)
    np.save("x.npy", images.numpy())
    subprocess.run([qlower, "run", "exported.pt2", "--input", "x.npy", "-o", "y.npy"], check=True)
    expected = build(small_classifier)(images).detach().numpy()
    np.testing.assert_allclose(np.load("y.npy"), expected, rtol=1e-3, atol=1e-5)


def main() -> None:
    qlower = Path(sys.argv[1]).resolve()
    for file in sorted((TESTDATA / "refused").iterdir()):
        if file.suffix != ".pt2" and file.name != "tensor.pt":
            with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
                check(qlower, file)
            print(f"{file.name}: the advice works")


if __name__ == "__main__":
    main()
