"""Calibration and evaluation images as normalized NCHW arrays."""

import hashlib
import math
import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from bench.cache import cached

MEAN = np.array([0.485, 0.456, 0.406], np.float32)
STD = np.array([0.229, 0.224, 0.225], np.float32)
SAMPLE_COUNT = 4
SYNTHETIC_COUNT = 100
LARGEST_STRIDE = 32


def prepare(cache: Path, source: Path | None, size: int) -> Path:
    """The folder of calib.npy, eval.npy, sample.npy (the first few of eval) and, if there are labels, labels.npy."""
    if source is None:
        print("no --images folder: using synthetic images, which serve for speed only", file=sys.stderr)
        folder = cache / f"images-{size}-synthetic"
        cached(folder / "calib.npy", lambda path: np.save(path, synthetic(size, seed=0)))
        cached(folder / "eval.npy", lambda path: np.save(path, synthetic(size, seed=1)))
    else:
        folder = cache / f"images-{size}"
        calibration, evaluation = list_images(source / "calib"), list_images(source / "eval")
        require_same_images(folder, calibration + evaluation)
        cached(folder / "calib.npy", lambda path: np.save(path, read(calibration, size)))
        cached(folder / "eval.npy", lambda path: np.save(path, read(evaluation, size)))
        classes = [file.stem.split("_")[0] for file in evaluation]
        if all(name.isdecimal() for name in classes):
            cached(folder / "labels.npy", lambda path: np.save(path, np.array(list(map(int, classes)), np.int64)))
    cached(folder / "sample.npy", lambda path: np.save(path, first(folder / "eval.npy", SAMPLE_COUNT)))
    return folder


def large_size(size: int) -> int:
    """The side of an image with about ten times the pixels."""
    return round(size * math.sqrt(10) / LARGEST_STRIDE) * LARGEST_STRIDE


def count(path: Path) -> int:
    return len(np.load(path, mmap_mode="r"))


def first(path: Path, count: int) -> np.ndarray:
    return np.array(np.load(path, mmap_mode="r")[:count])


def list_images(folder: Path) -> list[Path]:
    files = sorted(file for file in folder.glob("*") if file.suffix.lower() in {".jpg", ".jpeg", ".png"})
    if len(files) < SAMPLE_COUNT:
        sys.exit(
            f"{folder} holds {len(files)} images; --images needs calib/ and eval/ with {SAMPLE_COUNT} or more each"
        )
    return files


def require_same_images(folder: Path, files: list[Path]) -> None:
    """Cached models were calibrated on the cached images, so other images need another cache."""
    digest = hashlib.sha256()
    for file in files:
        digest.update(file.name.encode() + file.read_bytes())
    record = cached(folder / "images.sha256", lambda path: path.write_text(digest.hexdigest()))
    if record.read_text() != digest.hexdigest():
        sys.exit(f"{folder.parent} was made from other images; delete it, or name another folder with --cache")


def read(files: list[Path], size: int) -> np.ndarray:
    images = []
    for file in files:
        with Image.open(file) as image:
            images.append(ImageOps.fit(image.convert("RGB"), (size, size), Image.Resampling.BICUBIC))
    return normalize(images)


def synthetic(size: int, seed: int) -> np.ndarray:
    """Smooth patches of colour, which excite a network more as a photograph does than white noise would."""
    patches = np.random.default_rng(seed).integers(0, 256, (SYNTHETIC_COUNT, 14, 14, 3), np.uint8)
    return normalize([Image.fromarray(patch).resize((size, size), Image.Resampling.BICUBIC) for patch in patches])


def normalize(images: list[Image.Image]) -> np.ndarray:
    return np.stack(
        [((np.asarray(image, np.float32) / 255 - MEAN) / STD).transpose(2, 0, 1).copy() for image in images]
    )
