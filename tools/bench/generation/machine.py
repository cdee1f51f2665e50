"""This machine's cores, and how fast they read memory. It needs Linux and a C compiler."""

import ctypes
import os
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

CORES = sorted(os.sched_getaffinity(0))
READS = 10


def _place(caller: list[int], others: list[int]) -> None:
    for thread in map(int, os.listdir("/proc/self/task")):
        with suppress(ProcessLookupError):
            os.sched_setaffinity(thread, caller if thread == threading.get_native_id() else others)


@contextmanager
def own_core() -> Iterator[None]:
    """Keeps the threads that exist off the caller's core. A virtual machine's kernel may leave two busy ones on one."""
    _place(CORES[:1], CORES[1:])
    try:
        yield
    finally:
        _place(CORES, CORES)


def read_bandwidth(threads: int, size: int) -> float:
    """Bytes a second, at best, over a buffer of `size` bytes that is read again and again."""
    with tempfile.TemporaryDirectory() as folder:
        source, library = Path(__file__).with_name("bandwidth.c"), Path(folder, "bandwidth.so")
        subprocess.run(["cc", "-O2", "-march=native", "-shared", "-fPIC", source, "-o", library], check=True)
        read_all = ctypes.CDLL(str(library)).read_all

    def read(part: np.ndarray, core: int) -> None:
        os.sched_setaffinity(0, [core])
        for _ in range(READS):
            read_all(ctypes.c_void_p(part.ctypes.data), ctypes.c_size_t(part.nbytes))

    def rate() -> float:
        start = time.perf_counter()
        list(pool.map(read, parts, CORES))
        return READS * size / (time.perf_counter() - start)

    parts = np.array_split(np.ones(size, np.uint8), threads)
    with ThreadPoolExecutor(threads) as pool:
        return max(rate() for _ in range(5))
