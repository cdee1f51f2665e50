"""Text as tokens, and qlower's files."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

import qlower
from bench.cache import cached

THREADS = (1, 2)


def chunks(tokenizer: Any, text: Path, count: int, length: int) -> torch.Tensor:
    """The first tokens of a text, in rows."""
    tokens = tokenizer(text.read_text(encoding="utf-8"), add_special_tokens=False, verbose=False).input_ids
    return torch.tensor(tokens[: count * length]).view(count, length)


def quantized(model: Any, data: Callable[[], Any], folder: Path, weights: int = 8) -> Path:
    """With every option but `weights` at its default."""

    def write(path: Path) -> None:
        qlower.quantize(model, list(data()), weights=weights, progress=False).save(path)

    return cached(folder / f"qlower-{weights}.qmodel", write)
