"""Records what PyTorch's quantize and dequantize operators give, for qkernels' tests.

python tools/record_quantize.py > qkernels/tests/pytorch.txt
"""

import argparse
import itertools
from collections.abc import Iterable

import numpy as np
import torch
import torch.ao.quantization.fx._decomposed  # Registers the operators.

OPERATORS = torch.ops.quantized_decomposed
GRIDS = [
    (torch.uint8, 0, 255),
    (torch.int8, -128, 127),
    (torch.uint8, 3, 101),
    (torch.int8, -7, 93),
]
SPECIAL = [np.nan, np.inf, -np.inf, -0.0, 1e-42, 3e38, -3e38, 2.0**31]


def near_ties(random: np.random.Generator, steps: torch.Tensor, scales: torch.Tensor) -> torch.Tensor:
    """Values within two floats of the tie above each of `steps`, and some special ones."""
    values = ((steps + 0.5) * scales.double()).float()
    nudges = torch.from_numpy(random.integers(-2, 3, values.shape, dtype=np.int32))
    values = (values.view(torch.int32) + nudges).view(torch.float32)
    places = random.choice(values.numel(), len(SPECIAL), replace=False)
    values.view(-1)[places] = torch.tensor(SPECIAL)
    return values


def bits(values: torch.Tensor) -> list[str]:
    words = values.contiguous().view(torch.int32).flatten().tolist()
    return [f"{word & 0xFFFFFFFF:x}" for word in words]


def record(
    random: np.random.Generator,
    kind: str,
    grid: tuple[torch.dtype, int, int],
    shape: list[int],
    axis: int,
    first_scale: float,
) -> str:
    dtype, low, high = grid
    channels = 1 if kind == "tensor" else shape[axis]
    scales = torch.tensor(
        [first_scale, *10 ** random.uniform(-4, 1, channels - 1)],
        dtype=torch.float32 if kind == "f32" else torch.float64,
    )
    zeros = torch.from_numpy(random.integers(low, high + 1, channels))
    along = [channels if index == axis else 1 for index in range(len(shape))]
    steps = torch.from_numpy(random.integers(low - 4, high + 4, shape)) - zeros.view(along)
    values = near_ties(random, steps, scales.view(along))
    if kind == "tensor":
        per_tensor = (scales.item(), zeros.item(), low, high, dtype)
        codes = OPERATORS.quantize_per_tensor(values, *per_tensor)
        restored = OPERATORS.dequantize_per_tensor(codes, *per_tensor)
    else:
        per_channel = (scales, zeros, axis, low, high, dtype)
        codes = OPERATORS.quantize_per_channel(values, *per_channel)
        restored = OPERATORS.dequantize_per_channel(codes, *per_channel)
    fields: list[Iterable[object]] = [
        [kind, "u8" if dtype == torch.uint8 else "i8"],
        [low, high],
        [axis, *shape],
        scales.tolist(),
        zeros.tolist(),
        bits(values),
        codes.flatten().tolist(),
        bits(restored),
    ]
    return "|".join(" ".join(map(str, field)) for field in fields)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=1, help="later rounds take random scales")
    parser.add_argument("--length", type=int, default=13, help="the size of the last axis")
    arguments = parser.parse_args()
    random = np.random.default_rng(0)
    print(f"# Recorded from PyTorch {torch.__version__} by tools/record_quantize.py.")
    print("# scales' type, codes' type|qmin, qmax|axis, shape|scales|zero points", end="")
    print("|bits of the input|codes|bits of the dequantized codes")
    cases = itertools.product(range(arguments.rounds), ["tensor", "f32", "f64"], GRIDS)
    for index, (round_, kind, grid) in enumerate(cases):
        scale = 0.3 if round_ == 0 else 10 ** random.uniform(-8, 4)
        print(record(random, kind, grid, [2, 3, arguments.length], index % 3, scale))


if __name__ == "__main__":
    main()
