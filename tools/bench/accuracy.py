"""Measure the logits of each engine's file against float's, in the setting in which that file is timed.

Run as `python -m bench.accuracy`. Prints a row for each engine as JSON. What the peers and the float model
give is kept beside their files; qlower runs anew each time.
"""

import argparse
import contextlib
import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from bench import worker
from bench.cache import cached
from common import decibels, qlower


def peer_logits(engine: str, model: Path, samples: Path, threads: int) -> np.ndarray:
    def write(path: Path) -> None:
        run = worker.ENGINES[engine]().load(model, threads)
        # Each engine's result has the logits at index 0, and OpenVINO's next run overwrites them.
        results: Any = map(run, worker.one_by_one(worker.read_arrays(samples)))
        np.save(path, np.stack([np.asarray(result[0]).flatten() for result in results]))

    # OpenVINO's sums can saturate without VNNI.
    held_to = worker.held_to() if engine.startswith("openvino") else None
    name = f"{engine}-{held_to.lower()}" if held_to else engine
    return np.array(np.load(cached(model.with_name(f"{name}.logits.npy"), write)))


def qlower_logits(binary: Path, model: Path, samples: Path, threads: int) -> np.ndarray:
    with tempfile.TemporaryDirectory() as folder:
        logits = Path(folder, "logits.npy")
        qlower(binary, "run", model, "--input", samples, "--threads", threads, "-o", logits)
        return np.array(np.load(logits))


def facts(model: Path) -> dict[str, float]:
    """The file's size, with OpenVINO's weights, and what making it took if that is known."""
    parts, cost = [model, model.with_suffix(".bin")], model.with_suffix(".cost.json")
    size = {"bytes": sum(part.stat().st_size for part in parts if part.exists())}
    return {**size, **(json.loads(cost.read_text()) if cost.exists() else {})}


def score(logits: np.ndarray, reference: np.ndarray, labels: np.ndarray | None) -> dict[str, float | None]:
    ratio = decibels(reference, logits)
    return {
        "sqnr_db": ratio if np.isfinite(ratio) else None,
        "agreement": float(np.mean(logits.argmax(1) == reference.argmax(1))),
        "top1": None if labels is None else float(np.mean(logits.argmax(1) == labels)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("engines", nargs="+", metavar="ENGINE=FILE", help="an engine, and the file that it runs")
    parser.add_argument("--model", required=True, help="its name in the rows")
    parser.add_argument("--float", type=Path, required=True, help="the float .pt2")
    parser.add_argument("--samples", type=Path, required=True)
    parser.add_argument("--labels", type=Path)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--qlower", type=Path)
    args = parser.parse_args()

    labels = np.load(args.labels) if args.labels else None
    rows = []
    with contextlib.redirect_stdout(sys.stderr):
        reference = peer_logits("torch-float", args.float, args.samples, args.threads)
        for engine, file in (pair.split("=", 1) for pair in args.engines):
            if engine in worker.ENGINES:
                logits = peer_logits(engine, Path(file), args.samples, args.threads)
            else:
                logits = qlower_logits(args.qlower, Path(file), args.samples, args.threads)
            rows.append({"model": args.model, "engine": engine} | score(logits, reference, labels) | facts(Path(file)))
    print(json.dumps(rows))


if __name__ == "__main__":
    main()
