"""Calibrate each engine on all of calib/, and measure its logits against float's on all of eval/.

Run from tools/ as `python -m bench.accuracy`. Prints a row for each model and engine as JSON. What the peers and the
float model give is kept in the cache; qlower runs anew each time.
"""

import argparse
import contextlib
import functools
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from bench import images, worker
from bench.cache import cached
from bench.models import MODELS, TRANSFORMERS

# The others have random weights, or take no images.
CLASSIFIERS = ["resnet18", "resnet50", "vit_b16"]
FLOAT = "torch-float"
QLOWER_FLAGS = {"qlower": [], "qlower-high": ["--effort", "high"], "qlower-dynamic": ["--dynamic"]}

Cost = dict[str, float]


def timed(work: Callable[[], object]) -> Cost:
    """The seconds that `work` takes by the clock, and on all cores together, its child processes included."""
    start, cpu_start = time.perf_counter(), sum(os.times()[:4])
    work()
    return {"quantize_seconds": time.perf_counter() - start, "quantize_cpu_seconds": sum(os.times()[:4]) - cpu_start}


class Classifier:
    """The files of one model, each made when it is first needed."""

    def __init__(self, name: str, folder: Path, data: Path, threads: int) -> None:
        self.name = name
        self.folder = folder
        self.data = data
        self.threads = threads

    @functools.cached_property
    def recipes(self) -> Any:
        count = len(np.load(self.data / "calib.npy", mmap_mode="r"))
        if self.name in TRANSFORMERS:
            from bench.transformer_recipes import TransformerRecipes

            return TransformerRecipes(self.name, self.folder, self.data, count)
        from bench.recipes import Recipes

        return Recipes(MODELS[self.name], self.folder, self.data, count)

    def file(self, name: str) -> Path:
        return self.folder / name if (self.folder / name).exists() else Path(self.recipes.make(name))

    def samples(self, split: str) -> Path:
        """A transformer has a normalization of its own."""
        common = self.data / f"{split}.npy"
        if self.name not in TRANSFORMERS:
            return common
        count = len(np.load(common, mmap_mode="r"))
        return cached(self.folder / common.name, lambda path: np.save(path, self.recipes.samples(split, count)["x"]))

    def peer_cost(self, source: str) -> Cost:
        def quantize(record: Path) -> None:
            # Neither the imports nor the export count, and a file left by an interrupted run would cost nothing.
            self.recipes.make("float.onnx")
            (self.folder / source).unlink(missing_ok=True)
            record.write_text(json.dumps(timed(lambda: self.recipes.make(source))))

        return dict(json.loads(cached(self.folder / f"{source}.cost.json", quantize).read_text()))

    def peer_logits(self, engine: str, source: str) -> Path:
        def write(path: Path) -> None:
            # OpenVINO is measured at its most accurate.
            runner = worker.open_vino("f32") if engine.startswith("openvino") else worker.ENGINES[engine]()
            run = runner.load(self.file(source), self.threads)
            batches = worker.one_by_one({worker.INPUT_NAME: np.load(self.samples("eval"))})
            # Each engine's result has the logits at index 0, and OpenVINO's next run overwrites them.
            results: Any = map(run, batches)
            np.save(path, np.stack([np.asarray(result[0]).flatten() for result in results]))

        return cached(self.folder / f"{engine}.logits.npy", write)

    def run_qlower(self, engine: str, binary: Path, backend: str | None) -> tuple[Cost, Path]:
        def qlower(*words: str | Path) -> None:
            options = ["--threads", str(self.threads), *(["--backend", backend] if backend else [])]
            done = subprocess.run([binary, *words, *options], capture_output=True, text=True, check=False)
            if done.returncode:
                sys.exit(f"{engine} failed on {self.name}:\n{done.stderr}")

        source, model = self.file("float.pt2"), self.folder / f"{engine}.qmodel"
        flags = QLOWER_FLAGS[engine] + ([] if engine == "qlower-dynamic" else ["--calib", str(self.samples("calib"))])
        cost = timed(lambda: qlower("quantize", source, "-o", model, *flags))
        logits = model.with_suffix(".logits.npy")
        qlower("run", model, "--input", self.samples("eval"), "-o", logits)
        return cost, logits


def score(logits: np.ndarray, reference: np.ndarray, labels: np.ndarray | None) -> dict[str, float | None]:
    signal = np.square(reference, dtype=np.float64).sum()
    noise = np.square(logits.astype(np.float64) - reference).sum()
    return {
        "sqnr_db": float(10 * np.log10(signal / noise)) if noise else None,
        "agreement": float(np.mean(logits.argmax(1) == reference.argmax(1))),
        "top1": None if labels is None else float(np.mean(logits.argmax(1) == labels)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engines", nargs="+", metavar="ENGINE=FILE", help="an engine, and the file that it starts from")
    parser.add_argument("--model", choices=CLASSIFIERS, required=True)
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("--images", type=Path, required=True)
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--qlower", type=Path)
    parser.add_argument("--backend")
    args = parser.parse_args()

    data = images.prepare(args.cache, args.images, args.size)
    labels = np.load(data / "labels.npy") if (data / "labels.npy").exists() else None
    model = Classifier(args.model, args.cache / f"{args.model}-{args.size}-accuracy", data, args.threads)
    rows = []
    with contextlib.redirect_stdout(sys.stderr):
        reference = np.load(model.peer_logits(FLOAT, "float.pt2"))
        for engine, source in (pair.split("=") for pair in args.engines):
            if engine in QLOWER_FLAGS:
                cost, logits = model.run_qlower(engine, args.qlower, args.backend)
            else:
                cost = {} if source.startswith("float.") else model.peer_cost(source)
                logits = model.peer_logits(engine, source)
            rows.append({"model": args.model, "engine": engine} | score(np.load(logits), reference, labels) | cost)
    print(json.dumps(rows))


if __name__ == "__main__":
    main()
