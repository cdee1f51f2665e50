"""Time every feature on a small and a large input beside its peers, and print the rows as JSON."""

import argparse
import dataclasses
import json
import logging
import sys
import warnings
from collections.abc import Iterator
from contextlib import redirect_stdout
from pathlib import Path

import onnxruntime
import torch

from . import layers, tools
from .race import Row, Track
from .stacks import STACKS, Sizes


def rows(track: Track, folder: Path, seed: int, wanted: str) -> Iterator[Row]:
    for name in (name for name in [*STACKS, *tools.RACES] if wanted in name):
        print(f"timing {name}", file=sys.stderr)
        for size in ("small", "large"):
            torch.manual_seed(seed)
            sizes, own = Sizes(f"{seed} {name}", size == "large"), folder / f"{name} {size}".replace(" ", "-")
            own.mkdir(parents=True, exist_ok=True)
            if name in STACKS:
                yield from layers.race_stack(track, name, STACKS[name](sizes), own)
            else:
                yield from tools.RACES[name](track, sizes, own)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path, help="the qlower command")
    parser.add_argument("folder", type=Path, help="where the models and the data are left")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", default="", help="only the races whose name has this text")
    parser.add_argument("--backend")
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument("--round-ms", type=float, default=20)
    args = parser.parse_args()

    warnings.simplefilter("ignore")
    logging.disable()
    onnxruntime.set_default_logger_severity(3)
    torch.set_num_threads(1)
    track = Track(args.binary, args.backend, 1, args.rounds, args.round_ms)
    with redirect_stdout(sys.stderr):
        found = [dataclasses.asdict(row) for row in rows(track, args.folder, args.seed, args.only)]
    print(json.dumps(found))


if __name__ == "__main__":
    main()
