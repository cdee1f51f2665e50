"""Writing `.pt2` archives."""

import io
from pathlib import Path

import torch
from torch.export import Dim, ExportedProgram


def export_any_batch(model: torch.nn.Module, example: torch.Tensor) -> ExportedProgram:
    """Export with a symbolic batch. `example` needs two samples: torch takes a size of 1 as fixed."""
    # A slice would drag its whole storage into the archive, which keeps the example.
    return torch.export.export(model, (example.clone(),), dynamic_shapes=({0: Dim.DYNAMIC},))


def save_archive(program: ExportedProgram, path: Path) -> None:
    """Save without stack traces, which hold the paths of the exporting machine."""
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)
    # Saved to a path, the archive would name its top folder after that path.
    archive = io.BytesIO()
    torch.export.save(program, archive)
    path.write_bytes(archive.getvalue())
