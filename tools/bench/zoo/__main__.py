"""Export one model of each family, run it in qlower, float and quantized, and compare it with PyTorch.

Run as `python -m bench.zoo`. Prints a Markdown table, and exits with 1 if a model misses a bar.
"""

import argparse
import contextlib
import json
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from bench import images
from bench.zoo.models import ZOO
from common import decibels, qlower

FILES = ["float.pt2", "float.onnx", "calib.npz", "input.npz", "input.expected.npy", "eval.npz", "eval.expected.npy"]
FORMATS = ["pt2", "onnx"]
MODES = ["calib", "dynamic"]
LEAST_FLOAT_DB = 80


def export(name: str, folder: Path, photographs: Path) -> None:
    missing = [file for file in FILES if not (folder / file).exists()]
    if missing:
        # Importing the frameworks takes seconds, which a full cache can save.
        from bench.zoo.recipes import Recipes

        recipes = Recipes(ZOO[name], folder, photographs)
        with contextlib.redirect_stdout(sys.stderr):
            for file in missing:
                recipes.make(file)


def mean_cosine(expected: np.ndarray, actual: np.ndarray) -> float:
    lengths = np.linalg.norm(expected, axis=1) * np.linalg.norm(actual, axis=1)
    return float(np.mean((expected * actual).sum(1) / lengths))


def same_class(expected: np.ndarray, actual: np.ndarray) -> float:
    return float(np.mean(expected.argmax(1) == actual.argmax(1)))


# For the transformers, which have trained weights: a name, the measure, and its bar.
TASKS = {
    "minilm": ("cosine", mean_cosine, 0.99),
    "distilbert": ("same class", same_class, 0.98),
    "vit_b16": ("same class", same_class, 0.9),
}


@dataclass
class Check:
    """One model's row of the table."""

    binary: Path
    name: str
    folder: Path
    scratch: Path
    misses: list[str] = field(default_factory=list)

    def outputs(self, model: Path, data: str) -> tuple[np.ndarray, np.ndarray]:
        """PyTorch's, and qlower's."""
        qlower(self.binary, "run", model, "--input", self.folder / f"{data}.npz", "-o", self.scratch / "y.npy")
        return np.load(self.folder / f"{data}.expected.npy"), np.load(self.scratch / "y.npy")

    def require(self, what: str, value: float, least: float) -> None:
        if not value >= least:
            self.misses.append(f"{self.name}: {what} is {value:.4g}, below {least}")

    def in_float(self, form: str) -> str:
        agreement = decibels(*self.outputs(self.folder / f"float.{form}", "input"))
        self.require(f"the agreement of float.{form} in dB", agreement, LEAST_FLOAT_DB)
        return f"{agreement:.0f} dB"

    def quantized(self, form: str, mode: str) -> str:
        model = self.folder / f"{mode}.qmodel"
        flags = ["--dynamic"] if mode == "dynamic" else ["--calib", str(self.folder / "calib.npz")]
        if mode == "calib" and ZOO[self.name].checkpoint is None:
            # Random weights have no accuracy to keep.
            flags.append("--no-search")
        qlower(self.binary, "quantize", self.folder / f"float.{form}", *flags, "-o", model)
        share = json.loads(qlower(self.binary, "inspect", model, "--json"))["integer_mac_share"]
        self.require(f"the integer share with --{mode}", share, 0.9 if self.name in TASKS else 0.99)
        outputs = self.outputs(model, "eval")
        cell = f"{share:.1%}, {decibels(*outputs):.1f} dB"
        if self.name in TASKS:
            label, measure, least = TASKS[self.name]
            self.require(f"{label} with --{mode}", measure(*outputs), least)
            cell += f", {label} {measure(*outputs):.4f}"
        return cell

    def cell(self, form: str, mode: str | None) -> str:
        try:
            return self.quantized(form, mode) if mode else self.in_float(form)
        except RuntimeError as error:
            self.misses.append(f"{self.name}, float.{form}: {error}")
            return "failed"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--qlower", type=Path, required=True, help="the binary to check")
    parser.add_argument("--cache", type=Path, required=True, help="where the exported models are kept")
    parser.add_argument("--images", type=Path, help="a folder with calib/ and eval/ [default: synthetic images]")
    parser.add_argument("--models", nargs="+", choices=list(ZOO), default=list(ZOO))
    parser.add_argument("--modes", nargs="*", choices=MODES, default=MODES)
    parser.add_argument("--quantize-from", choices=FORMATS, default="pt2")
    args = parser.parse_args()

    photographs = images.prepare(args.cache, args.images, 224)
    columns = [(form, None) for form in FORMATS] + [(args.quantize_from, mode) for mode in args.modes]
    print("| model |", " | ".join(f"`--{mode}`" if mode else f"float .{form}" for form, mode in columns), "|")
    print("| --- " * (len(columns) + 1) + "|")
    misses = []
    for name in args.models:
        folder = args.cache / ("zoo" if args.images else "zoo-synthetic") / name
        export(name, folder, photographs)
        with tempfile.TemporaryDirectory() as scratch:
            check = Check(args.qlower, name, folder, Path(scratch))
            print(f"| {name} |", " | ".join(check.cell(*column) for column in columns), "|", flush=True)
        misses += check.misses
    if misses:
        sys.exit("\n".join(misses))


if __name__ == "__main__":
    main()
