"""Export models in the forms that a run of the matrix needs, keeping what the cache already holds.

Run as `python -m bench.export`. Prints each model's name, folder, sizes and evaluation data as JSON.
"""

import argparse
import contextlib
import json
import os
import sys
import time
from pathlib import Path
from typing import Any

from bench import images
from bench.models import MODELS, TRANSFORMERS

SYNTHETIC_CALIBRATION_COUNT = 16
PEER_FILES = ["ort_int8.onnx", "ort_dynamic.onnx", "openvino_int8.xml"]
FILES = ["float.pt2", "float.onnx", "pt2e.pt2", *PEER_FILES]
TRANSFORMER_FILES = ["float.pt2", "float.onnx", *PEER_FILES, "openvino_dynamic.xml", "torch_dynamic.pt"]
SCALING_FILES = ["batch_input.npy", "large_input.npy", "large.pt2"]


def recipes(model: str, folder: Path, data: Path, count: int) -> Any:
    """Importing the frameworks takes seconds, which a full cache can save."""
    if model in TRANSFORMERS:
        from bench.transformer_recipes import TransformerRecipes

        return TransformerRecipes(model, folder, data, count)
    from bench.recipes import Recipes

    return Recipes(MODELS[model], folder, data, count)


def make(maker: Any, file: str) -> None:
    """Beside a peer's quantized file go the seconds that it took, by the clock and on all cores together."""
    if file not in PEER_FILES:
        maker.make(file)
        return
    maker.make("float.onnx")
    start, cpu_start = time.perf_counter(), sum(os.times()[:4])
    path = maker.make(file)
    cost = {"quantize_seconds": time.perf_counter() - start, "quantize_cpu_seconds": sum(os.times()[:4]) - cpu_start}
    path.with_suffix(".cost.json").write_text(json.dumps(cost))


def folder_name(model: str, size: int, count: int, *, synthetic: bool) -> str:
    """Names all that shapes the files, so that runs with different options never take each other's."""
    calibration = "" if count == SYNTHETIC_CALIBRATION_COUNT else f"-calib{count}"
    return f"{model}-{size}{calibration}{'-synthetic' if synthetic else ''}"


def export(model: str, data: Path, args: argparse.Namespace) -> dict[str, object]:
    transformer, synthetic = TRANSFORMERS.get(model), args.images is None
    trained = transformer is not None or MODELS[model].pretrained
    classifies = trained and not synthetic and (transformer is None or transformer.takes_images)
    count = args.calib_count or (SYNTHETIC_CALIBRATION_COUNT if synthetic else images.count(data / "calib.npy"))
    if transformer and not classifies:
        count = transformer.calibration_count
    size = transformer.size if transformer else args.size
    folder = args.cache / folder_name(model, size, count, synthetic=synthetic)

    sources = {*args.files, *(["float.pt2"] if classifies else [])}
    wanted = [file for file in (TRANSFORMER_FILES if transformer else FILES) if file in sources]
    if transformer:
        # A transformer has a normalization of its own.
        wanted += ["calib.npz", "input.npz", *(["eval.npz"] if classifies else [])]
    else:
        wanted += ["calib.npy", "input.npy", *(SCALING_FILES if args.scaling else [])]
        if MODELS[model].also_per_channel and "pt2e.pt2" in wanted:
            wanted.append("pt2e_per_channel.pt2")
    if missing := [file for file in wanted if not (folder / file).exists()]:
        maker = recipes(model, folder, data, count)
        for file in missing:
            make(maker, file)

    evaluation, labels = folder / "eval.npz" if transformer else data / "eval.npy", data / "labels.npy"
    return {
        "name": model,
        "folder": str(folder),
        "transformer": transformer is not None,
        "trained": trained,
        "size": size,
        "large_size": images.large_size(size) if args.scaling and not transformer else None,
        "evaluation": str(evaluation) if classifies else None,
        "labels": str(labels) if labels.exists() else None,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("--images", type=Path, help="a folder with calib/ and eval/, each image named by its class")
    parser.add_argument("--models", nargs="+", choices=[*MODELS, *TRANSFORMERS], default=[*MODELS, *TRANSFORMERS])
    parser.add_argument("--files", nargs="*", default=FILES + TRANSFORMER_FILES, help="those that the engines read")
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--calib-count", type=int, help="by default all of calib/")
    parser.add_argument("--scaling", action="store_true", help="also a large batch, and ten times the pixels")
    args = parser.parse_args()
    if (args.calib_count is not None and args.calib_count < 2) or args.size < 32:
        parser.error("--calib-count must be 2 or more, and --size 32 or more")

    data = images.prepare(args.cache, args.images, args.size)
    with contextlib.redirect_stdout(sys.stderr):
        exported = [export(model, data, args) for model in args.models]
    print(json.dumps(exported))


if __name__ == "__main__":
    main()
