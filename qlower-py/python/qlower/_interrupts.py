"""Lets Ctrl-C end long native work at once."""

import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import TypeVar

from ._progress import Report, ignore

_Result = TypeVar("_Result")

# On Windows a wait without a timeout does not see Ctrl-C.
_SECONDS = 0.1


def interruptibly(work: Callable[[Report], _Result], report: Report = ignore) -> _Result:
    """Python handles signals only on its main thread, so that waits while another works.

    Work that is given up ends at its next report. It must therefore write no file.
    """
    if threading.current_thread() is not threading.main_thread():
        return work(report)
    result: Future[_Result] = Future()
    given_up = threading.Event()

    def relay(stage: str, done: int, total: int | None) -> object:
        if given_up.is_set():
            raise KeyboardInterrupt
        return report(stage, done, total)

    def run() -> None:
        try:
            result.set_result(work(relay))
        except BaseException as error:
            result.set_exception(error)

    worker = threading.Thread(target=run, name="qlower", daemon=True)
    try:
        worker.start()
        while not result.done():
            wait([result], _SECONDS)
        worker.join()
    finally:
        given_up.set()
    return result.result()
