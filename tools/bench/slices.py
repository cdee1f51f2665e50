"""Time PyTorch's quantize and dequantize functions on one thread, and print the medians as JSON."""

import argparse
import json
import statistics
import warnings
from collections.abc import Callable

import torch
import torch.ao.quantization.fx._decomposed  # Registers torch.ops.quantized_decomposed.

from bench.worker import time_runs

SCALE = 0.02
ZERO_POINT = 3


def functions(length: int) -> dict[tuple[str, str], Callable[[], object]]:
    """The operators that PT2E graphs call, and the faster ones of PyTorch's quantized tensors."""
    decomposed = torch.ops.quantized_decomposed
    parameters = (SCALE, ZERO_POINT, -128, 127, torch.int8)
    floats = torch.randn(length)
    codes = decomposed.quantize_per_tensor(floats, *parameters)
    quantized = torch.quantize_per_tensor(floats, SCALE, ZERO_POINT, torch.qint8)
    return {
        ("quantize_per_tensor", "torch-pt2e"): lambda: decomposed.quantize_per_tensor(floats, *parameters),
        ("quantize_per_tensor", "torch"): lambda: torch.quantize_per_tensor(floats, SCALE, ZERO_POINT, torch.qint8),
        ("dequantize_per_tensor", "torch-pt2e"): lambda: decomposed.dequantize_per_tensor(codes, *parameters),
        ("dequantize_per_tensor", "torch"): quantized.dequantize,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("lengths", type=int, nargs="+")
    parser.add_argument("--milliseconds", type=float, default=100)
    args = parser.parse_args()

    warnings.filterwarnings("ignore", message=".*deprecated.*")
    torch.set_num_threads(1)
    rows = []
    for length in args.lengths:
        for (function, by), run in functions(length).items():
            run()
            median = statistics.median(time_runs(run, args.milliseconds))
            rows.append({"function": function, "length": length, "by": by, "median_us": median * 1000})
    print(json.dumps(rows))


if __name__ == "__main__":
    main()
