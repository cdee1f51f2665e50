"""Export models in every form that the matrix runs, keeping what the cache already holds.

Run from tools/ as `python -m bench.export`. Prints each model's name, folder and sizes as JSON.
"""

import argparse
import contextlib
import json
import sys
from pathlib import Path

from bench import images
from bench.models import MODELS, TRANSFORMERS, ModelSpec

DEFAULT_CALIBRATION_COUNT = 16
PEER_FILES = ["float.pt2", "float.onnx", "ort_int8.onnx", "ort_dynamic.onnx", "openvino_int8.xml"]
FILES = ["calib.npy", "input.npy", "pt2e.pt2", *PEER_FILES]
TRANSFORMER_FILES = ["calib.npz", "input.npz", *PEER_FILES, "openvino_dynamic.xml", "torch_dynamic.pt"]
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


def export_transformer(name: str, folder: Path, data: Path) -> None:
    missing = [file for file in TRANSFORMER_FILES if not (folder / file).exists()]
    if missing:
        from bench.transformer_recipes import TransformerRecipes

        recipes = TransformerRecipes(name, folder, data)
        for file in missing:
            recipes.make(file)


def folder_name(model: str, size: int, count: int, *, synthetic: bool) -> str:
    """Names all that shapes the files, so that runs with different options never take each other's."""
    calibration = "" if count == DEFAULT_CALIBRATION_COUNT else f"-calib{count}"
    return f"{model}-{size}{calibration}{'-synthetic' if synthetic else ''}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("--images", type=Path, help="a folder with calib/ and eval/, each image named by its class")
    parser.add_argument("--models", nargs="+", choices=[*MODELS, *TRANSFORMERS], default=[*MODELS, *TRANSFORMERS])
    parser.add_argument("--size", type=int, default=224)
    parser.add_argument("--calib-count", type=int, default=DEFAULT_CALIBRATION_COUNT)
    parser.add_argument("--scaling", action="store_true", help="also a large batch, and ten times the pixels")
    args = parser.parse_args()
    if args.calib_count < 2 or args.size < 32:
        parser.error("--calib-count must be 2 or more, and --size 32 or more")

    data = images.prepare(args.cache, args.images, args.size)
    large_size = images.large_size(args.size) if args.scaling else None
    exported = []
    synthetic = args.images is None
    for name in args.models:
        spec = TRANSFORMERS.get(name)
        size, count = (spec.size, spec.calibration_count) if spec else (args.size, args.calib_count)
        folder = args.cache / folder_name(name, size, count, synthetic=synthetic)
        with contextlib.redirect_stdout(sys.stderr):
            if spec:
                export_transformer(name, folder, data)
            else:
                export(MODELS[name], folder, data, count, scaling=args.scaling)
        sizes = {"size": size, "large_size": None if spec else large_size}
        exported.append({"name": name, "folder": str(folder), "transformer": spec is not None} | sizes)
    print(json.dumps(exported))


if __name__ == "__main__":
    main()
