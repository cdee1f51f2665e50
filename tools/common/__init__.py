"""What the tools share."""

import subprocess
from pathlib import Path

import numpy as np

ROOT = Path(__file__).resolve().parents[2]


def qlower(binary: Path, *arguments: object) -> str:
    """What the command prints. If it fails, the exception has its message."""
    done = subprocess.run([binary, *map(str, arguments)], capture_output=True, text=True, check=False)
    if done.returncode:
        raise RuntimeError(f"qlower {' '.join(map(str, arguments))} failed:\n{done.stderr}")
    return done.stdout


def decibels(expected: np.ndarray, found: np.ndarray) -> float:
    """The signal-to-noise ratio, which is infinite for equal arrays."""
    if expected.shape != found.shape:
        raise ValueError(f"the result has the shape {found.shape}, not {expected.shape}")
    signal = expected.astype(np.float64)
    noise = np.sum((signal - found) ** 2)
    return float(10 * np.log10(np.sum(signal**2) / noise)) if noise else float("inf")
