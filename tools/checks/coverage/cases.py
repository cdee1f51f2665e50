"""A case is a folder: a model, `input_N.npy`, `expected_N.npy` and `case.json`."""

import dataclasses
import json
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np

#: A line for each operator or family that was tried: its name, a tab, and why it has no case if it has none.
JOURNAL = "journal.tsv"
#: Marks a part of which everything was tried.
COMPLETE = "complete"
#: The model as the Python package rewrites it when qlower refuses an operator.
FALLBACK = "fallback.pt2"
# qlower computes these in float32, so they agree only to the precision of their own type.
PRECISION = {"float16": 2.0**-9, "bfloat16": 2.0**-6}


@dataclasses.dataclass
class Facts:
    """What `case.json` holds."""

    operator: str
    rtol: float = 0.0
    atol: float = 0.0
    #: For a whole model, which is also quantized: the signal-to-noise ratio that stands in for the tolerances.
    decibels: float | None = None
    #: A group that is also counted on its own.
    group: str | None = None
    #: Why the case is outside what qlower is for.
    apart: str | None = None
    held_out: bool = False

    def save(self, folder: Path) -> None:
        """Comes last, since it makes the folder a case."""
        (folder / "case.json").write_text(json.dumps(dataclasses.asdict(self)))

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls(**json.loads((folder / "case.json").read_text()))


def widened(array: Any) -> Any:
    """`array` in the element type in which qlower holds it."""
    name = array.dtype.name
    if "float" in name:
        with np.errstate(over="ignore"):
            return array.astype(np.float32)
    wider = {"int2": "int8", "int4": "int8", "uint2": "uint8", "uint4": "uint8"}
    wider |= {"int16": "int32", "uint16": "int32", "uint32": "int64", "uint64": "int64"}
    return array.astype(wider.get(name, name))


def save_arrays(folder: Path, kind: str, arrays: Iterable[Any]) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for index, array in enumerate(arrays):
        np.save(folder / f"{kind}_{index}.npy", np.asarray(widened(np.asarray(array)), order="C"))


def load_arrays(folder: Path, kind: str) -> list[Any]:
    return [np.load(folder / f"{kind}_{index}.npy") for index in range(len(list(folder.glob(f"{kind}_*.npy"))))]


def journal(part: Path) -> dict[str, str]:
    lines = (part / JOURNAL).read_text().splitlines() if (part / JOURNAL).exists() else []
    return {name: outcome for name, _, outcome in (line.partition("\t") for line in lines)}


def generate_each(part: Path, names: Sequence[str], limit: int | None, write: Callable[[str], str]) -> None:
    """Calls `write` for those of the first `limit` names that no earlier run tried. It says why it wrote nothing."""
    part.mkdir(parents=True, exist_ok=True)
    tried = journal(part)
    with (part / JOURNAL).open("a", buffering=1) as log:
        for name in names[:limit]:
            if name not in tried:
                log.write(f"{name}\t{' '.join(write(name).split())[:200]}\n")
    if names[:limit] == names:
        (part / COMPLETE).touch()
