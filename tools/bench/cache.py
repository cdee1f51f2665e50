"""Files that are made once and kept."""

import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path


def cached(path: Path, write: Callable[[Path], object]) -> Path:
    """Have `write` make `path` unless it exists. An interrupted run leaves nothing that looks finished.

    Files that `write` puts beside its argument are kept too.
    """
    if path.exists():
        return path
    start = time.monotonic()
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".partial-") as staging:
        write(Path(staging, path.name))
        for file in sorted(Path(staging).iterdir(), key=lambda file: file.name == path.name):
            file.replace(path.parent / file.name)
    print(f"made {path} in {time.monotonic() - start:.0f} s", file=sys.stderr)
    return path
