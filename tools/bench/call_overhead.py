"""Measures how much longer a call takes from Python than from Rust, with the installed package.

    python -m bench.call_overhead demo/fashion.pt2 demo/calib.npz

Both sides run the quantized model on the first sample, on one thread, in turns. Needs torch.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch

import qlower

ROUNDS = 7
SECONDS = 0.25


def rust_microseconds(model: Path, sample: Path) -> float:
    arguments = ["bench", str(model), "--input", str(sample), "--threads", "1", "--time", str(SECONDS), "--json"]
    report = subprocess.run([sys.executable, "-m", "qlower", *arguments], capture_output=True, check=True).stdout
    return float(json.loads(report)["median_ms"]) * 1e3


def python_microseconds(model: Any, inputs: dict[str, Any]) -> float:
    times, end = [], time.perf_counter() + SECONDS
    while (start := time.perf_counter()) < end:
        model(**inputs)
        times.append(time.perf_counter() - start)
    return statistics.median(times) * 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a float model")
    parser.add_argument("data", help="a .npz with an array for each input")
    args = parser.parse_args()

    model = qlower.quantize(args.model, args.data, max_samples=32, threads=1)
    with np.load(args.data) as data:
        arrays = {port.name: data[port.name][:1].astype(port.dtype) for port in model.inputs}
    tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
    with tempfile.TemporaryDirectory() as folder:
        saved, sample = Path(folder, "model.qmodel"), Path(folder, "sample.npz")
        model.save(saved)
        np.savez(sample, **arrays)
        rounds = [
            (rust_microseconds(saved, sample), python_microseconds(model, arrays), python_microseconds(model, tensors))
            for _ in range(ROUNDS)
        ]
    rust, numpy, pytorch = map(statistics.median, zip(*rounds, strict=True))
    print(f"Rust {rust:.1f} us; with arrays {numpy - rust:+.1f} us; with tensors {pytorch - rust:+.1f} us")


if __name__ == "__main__":
    main()
