"""Progress on standard error."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeAlias

#: Is told the stage, the samples that it has finished, and their total if that is known.
Report: TypeAlias = Callable[[str, int, int | None], object]

_BAR_WIDTH = 30
_SECONDS_BETWEEN_REDRAWS = 0.2
_SECONDS_BETWEEN_LOG_LINES = 5.0


class _Display:
    """One line that is redrawn in a terminal or a notebook, and a line now and then in a log."""

    def __init__(self) -> None:
        self._redraws = "ipykernel" in sys.modules or sys.stderr.isatty()
        self._shown_at = time.monotonic()
        self._width = 0

    def __call__(self, stage: str, done: int, total: int | None) -> None:
        now = time.monotonic()
        pause = _SECONDS_BETWEEN_REDRAWS if self._redraws else _SECONDS_BETWEEN_LOG_LINES
        # A stage that has no steps is not heard of again.
        has_no_steps = total is None and done == 0
        if now - self._shown_at < pause and not (self._redraws and has_no_steps):
            return
        self._shown_at = now
        if total:
            line = f"qlower: {stage} [{'=' * (_BAR_WIDTH * min(done, total) // total):{_BAR_WIDTH}}] {done}/{total}"
        else:
            line = f"qlower: {stage} {done or ''}"
        print(f"\r{line:{self._width}}" if self._redraws else f"{line}\n", end="", file=sys.stderr, flush=True)
        self._width = len(line)

    def clear(self) -> None:
        if self._redraws and self._width:
            print(f"\r{'':{self._width}}\r", end="", file=sys.stderr, flush=True)


def ignore(stage: str, done: int, total: int | None) -> None:
    """Reports nothing."""


@contextmanager
def reporting(progress: bool | Report) -> Iterator[Report]:
    """Gives the function to report to, for the `progress` argument of a public function."""
    if callable(progress):
        yield progress
    elif not progress or sys.stderr is None:
        yield ignore
    else:
        display = _Display()
        try:
            yield display
        finally:
            display.clear()
