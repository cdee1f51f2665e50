"""Export models in every form that the matrix runs, keeping what the cache already holds.

Run from tools/ as `python -m bench.export`. Prints each model's name, folder and sizes as JSON.
"""

import argparse
import contextlib
import json
import sys
from pathlib import Path

from bench import images
from bench.models import MODELS, ModelSpec

DEFAULT_CALIBRATION_COUNT = 16
FILES = ["calib.npy", "input.npy", "float.pt2", "pt2e.pt2", "float.onnx", "ort_int8.onnx", "openvino_int8.xml"]
SCALING_FILES = ["batch_input.npy", "large_input.npy", "large.pt2"]


def export(spec: ModelSpec, folder: Path, data: Path, count: int, *, scaling: bool) -> None:
    wanted = FILES + (["pt2e_per_channel.pt2"] if spec.also_per_channel else []) + (SCALING_FILES if scaling else [])
    missing = [name for name in wanted if not (folder / name).exists()]
    if missing:
        # Importing the frameworks takes seconds, which a full cache can save.
        from bench.recipes import Recipes

        recipes = Recipes(spec, folder, data, count)
        for name in missing:
            recipes.make(name)


def folder_name(model: str, size: int, count: int, *, synthetic: bool) -> str:
    """Names all that shapes the files, so that runs with different options never take each other's."""
    calibration = "" if count == DEFAULT_CALIBRATION_COUNT else f"-calib{count}"
    return f"{model}-{size}{calibration}{'-synthetic' if synthetic else ''}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("--images", type=Path, help="a folder with calib/ and eval/, each image named by its class")
    parser.add_argument("--models", nargs="+", choices=list(MODELS), default=list(MODELS))
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--calib-count", type=int, default=DEFAULT_CALIBRATION_COUNT)
    parser.add_argument("--scaling", action="store_true", help="also a large batch, and ten times the pixels")
    args = parser.parse_args()
    if args.calib_count < 2 or args.size < 32:
        parser.error("--calib-count must be 2 or more, and --size 32 or more")

    data = images.prepare(args.cache, args.images, args.size)
    large_size = images.large_size(args.size) if args.scaling else None
    exported = []
    for name in args.models:
        folder = args.cache / folder_name(name, args.size, args.calib_count, synthetic=args.images is None)
        with contextlib.redirect_stdout(sys.stderr):
            export(MODELS[name], folder, data, args.calib_count, scaling=args.scaling)
        exported.append({"name": name, "folder": str(folder), "size": args.size, "large_size": large_size})
    print(json.dumps(exported))


if __name__ == "__main__":
    main()
