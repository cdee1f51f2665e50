"""Times contenders in interleaved rounds."""

import json
import statistics
import subprocess
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from bench.worker import time_runs

#: Runs for so many milliseconds, at least once, and gives the milliseconds of each run.
Contender = Callable[[float], list[float]]


def timed(run: Callable[[], object]) -> Contender:
    return lambda milliseconds: time_runs(run, milliseconds)


@dataclass(frozen=True)
class Row:
    feature: str
    case: str
    interface: str
    ms: float
    peer: str
    peer_ms: float
    #: ONNX Runtime's better mode, where it ran.
    ort_ms: float | None


@dataclass(frozen=True)
class Track:
    """What all races share."""

    binary: Path
    backend: str | None
    threads: int
    rounds: int
    round_ms: float

    def race(self, feature: str, case: str, ours: Mapping[str, Contender], peers: Mapping[str, Contender]) -> list[Row]:
        """A row for each of qlower's interfaces."""
        contenders = {**ours, **peers}
        times: dict[str, list[float]] = {name: [] for name in contenders}
        for run in contenders.values():
            run(0)
        for _ in range(self.rounds):
            for name, run in contenders.items():
                found = run(self.round_ms)
                # A turn's first run finds the caches cold.
                times[name] += found[1:] or found
        medians = {name: statistics.median(found) for name, found in times.items()}
        fastest = min(peers, key=medians.__getitem__)
        ort = min((medians[name] for name in peers if name.startswith("ort")), default=None)
        return [Row(feature, case, name, medians[name], fastest, medians[fastest], ort) for name in ours]

    def flags(self) -> list[str]:
        return [f"--threads={self.threads}", *([f"--backend={self.backend}"] if self.backend else [])]

    def command(self, *words: str | Path) -> Contender:
        """A whole run of the command, from start to exit."""
        return timed(lambda: subprocess.run([self.binary, *words, *self.flags()], check=True, capture_output=True))

    @contextmanager
    def session(self, model: Path, inputs: Path, batch: int) -> Iterator[Contender]:
        """Rust's `Session::run`, as `qlower bench` times it."""
        words: list[str | Path] = [self.binary, "bench", "--paced", model, "--input", inputs, f"--batch={batch}"]
        with subprocess.Popen([*words, *self.flags()], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as it:
            assert it.stdin and it.stdout
            requests, answers = it.stdin, it.stdout
            answers.readline()

            def run(milliseconds: float) -> list[float]:
                print(int(milliseconds), file=requests, flush=True)
                times: list[float] = json.loads(answers.readline())
                return times

            yield run
