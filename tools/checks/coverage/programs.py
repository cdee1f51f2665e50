"""Writes a PyTorch module as a case."""

import contextlib
import io
import logging
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch.export import ExportedProgram

from common.archives import save_archive

from .cases import save_arrays


def quietly_on_one_thread() -> None:
    warnings.simplefilter("ignore")
    logging.disable()
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)


def as_array(value: Any) -> Any:
    """A complex result is expected as pairs of floats."""
    tensor = torch.as_tensor(value).detach().resolve_conj().resolve_neg()
    tensor = torch.view_as_real(tensor) if tensor.is_complex() else tensor
    return (tensor.float() if tensor.is_floating_point() else tensor).numpy()


def export(module: torch.nn.Module, inputs: Sequence[Any], expected: Sequence[Any], folder: Path) -> ExportedProgram:
    # A failed export prints its graph.
    with contextlib.redirect_stderr(io.StringIO()):
        program = torch.export.export(module, tuple(tensor.clone() for tensor in inputs))
    save_arrays(folder, "input", map(as_array, inputs))
    save_arrays(folder, "expected", map(as_array, expected))
    save_archive(program, folder / "model.pt2")
    return program


def cause(error: BaseException) -> str:
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0]}"
