"""Fuses a quantized model into operators of one's own, saves it, and carries on in a new process.

    python qlower-py/examples/custom_op.py                      # quantizes the bundled model first
    python qlower-py/examples/custom_op.py pt2e.pt2 input.npy   # takes one that PT2E has quantized

The patterns are written in torch. The second process needs only NumPy.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import qlower

DEMO = Path(__file__).resolve().parents[2] / "demo"
ROUNDS = 200


def patterns() -> dict[str, Callable[..., Any]]:
    """On a lowered model a pattern need not spell out the conversions around an operator."""
    import torch
    import torch.ao.quantization.fx._decomposed  # Registers `quantized_decomposed`, as PT2E does.
    from torch import Tensor
    from torch.nn import functional as F

    decomposed = torch.ops.quantized_decomposed

    def conv(x: Tensor, weight: Tensor, bias: Tensor, stride: list[int], padding: list[int], groups: int) -> Tensor:
        return F.conv2d(x, weight, bias, stride, padding, 1, groups)

    def conv_relu(
        x: Tensor, weight: Tensor, bias: Tensor, stride: list[int], padding: list[int], groups: int, ceiling: float
    ) -> Tensor:
        return conv(x, weight, bias, stride, padding, groups).clamp(0, ceiling)

    def quantize(x: Tensor, scale: float, zero_point: int, qmin: int, qmax: int, dtype: torch.dtype) -> Tensor:
        return decomposed.quantize_per_tensor(x, scale, zero_point, qmin, qmax, dtype)

    def dequantize(x: Tensor, scale: float, zero_point: int, qmin: int, qmax: int, dtype: torch.dtype) -> Tensor:
        return decomposed.dequantize_per_tensor(x, scale, zero_point, qmin, qmax, dtype)

    return {
        "acme::conv_relu": conv_relu,
        "acme::conv": conv,
        "acme::max_pool": lambda x, kernel, stride, padding: F.max_pool2d(x, kernel, stride, padding),
        "acme::add_relu": lambda x, y: F.relu(x + y),
        "acme::add": lambda x, y: x + y,
        "acme::avg_pool": lambda x: F.adaptive_avg_pool2d(x, 1),
        "acme::flatten": lambda x: x.flatten(1),
        "acme::linear": lambda x, weight, bias: F.linear(x, weight, bias),
        "acme::quantize": quantize,
        "acme::dequantize": dequantize,
    }


def begin(plain: qlower.Model, folder: Path) -> None:
    model = plain
    for name, pattern in patterns().items():
        if found := model.find(pattern).found:
            model = model.fuse(pattern, name)
            print(f"fused {len(found):2} x {name}")
    if left := [node.op for node in model.graph.nodes if not node.is_user_operator]:
        sys.exit(f"no pattern took {left}")
    plain.save(folder / "plain.qmodel")
    model.save(folder / "fused.qmodel")


def head(x: Any, weight: Any, bias: Any) -> Any:
    flat = qlower.op("acme::flatten", qlower.op("acme::avg_pool", x))
    return qlower.op("acme::linear", flat, weight, bias)


def quantize_kernel(
    x: NDArray[np.float32], scale: float, zero_point: int, qmin: int, qmax: int, dtype: np.dtype[Any]
) -> NDArray[Any]:
    """PyTorch's rule, from the attributes that the pattern captured."""
    codes: NDArray[Any] = np.rint(x * np.float32(1 / scale)) + zero_point
    return codes.clip(qmin, qmax).astype(dtype)


def resume(folder: Path, x: NDArray[Any]) -> None:
    fused = qlower.load(folder / "fused.qmodel", threads=1)
    for name, count in Counter(node.op for node in fused.graph.nodes).items():
        print(f"found {count:2} x {name}")

    print(f"fused {len(fused.find(head).found):2} x acme::head")
    fused.fuse(head, "acme::head").save(folder / "edited.qmodel")
    edited = qlower.load(folder / "edited.qmodel", threads=1)

    with_kernel = edited.with_kernels({"acme::quantize": quantize_kernel})
    for check in with_kernel.check_kernels(x):
        print(f"the kernel for {check.operator} and its body differ in {check.differing} of {check.elements} elements")

    plain = qlower.load(folder / "plain.qmodel", threads=1)
    compare({"plainly lowered": plain, "fused": fused, "fused again": edited, "with the kernel": with_kernel}, x)


def compare(variants: dict[str, qlower.Model], x: NDArray[Any]) -> None:
    """Runs the variants in turn, so that a change in the machine's speed meets them all."""
    expected = variants["plainly lowered"](x).tobytes()
    times: dict[str, list[float]] = {name: [] for name in variants}
    for _ in range(ROUNDS):
        for name, model in variants.items():
            start = time.perf_counter()
            y = model(x)
            times[name].append(time.perf_counter() - start)
            if y.tobytes() != expected:
                sys.exit(f"{name}: the outputs differ")
    for name, seconds in times.items():
        print(f"{name:16}{statistics.median(seconds) * 1e3:8.3f} ms, the same bits")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", nargs="?", help="a model that PT2E has quantized")
    parser.add_argument("input", nargs="?", help="a .npy of its inputs")
    parser.add_argument("--resume", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.resume:
        resume(arguments.resume, np.load(arguments.resume / "input.npy"))
        return
    if arguments.model is None:
        model = qlower.quantize(DEMO / "fashion.pt2", DEMO / "calib.npz", progress=False)
        x = np.load(DEMO / "test.npz")[model.inputs[0].name]
    elif arguments.input is None:
        parser.error("give the model's inputs too")
    else:
        model, x = qlower.lower(arguments.model), np.load(arguments.input)
    with tempfile.TemporaryDirectory() as folder:
        begin(model, Path(folder))
        np.save(Path(folder, "input.npy"), x[:1].astype(np.float32))
        print("\nIn a new process:", flush=True)
        subprocess.run([sys.executable, __file__, "--resume", folder], check=True)


if __name__ == "__main__":
    main()
