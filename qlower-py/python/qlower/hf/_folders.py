"""Saving into a folder."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from .._model import StrPath
from .._native import Error

MODEL = "model.qmodel"
#: Each says that the model belongs in a pipeline, or among the modules of sentence-transformers.
PIPELINE, MODULES = "qlower_pipeline.json", "modules.json"
_FLOAT_WEIGHTS = ("model*.safetensors", "pytorch_model*.bin")


@contextmanager
def staged(folder: StrPath) -> Iterator[str]:
    """An empty folder, whose files replace those of `folder` once all are written."""
    if weights := [file for pattern in _FLOAT_WEIGHTS for file in Path(folder).glob(pattern)]:
        raise Error(f"{weights[0]} is a float model, whose configuration would be replaced; choose another folder")
    os.makedirs(folder, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder, prefix=".qlower-") as staging:
        yield staging
        if Path(folder, MODEL).exists():
            # An earlier save's would put this model into another's pipeline.
            for name in (PIPELINE, MODULES):
                Path(folder, name).unlink(missing_ok=True)
        for path in sorted(Path(staging).rglob("*")):
            target = Path(folder, path.relative_to(staging))
            if path.is_dir():
                target.mkdir(exist_ok=True)
            else:
                path.replace(target)
