"""Copies, threads, other processes, progress and Ctrl-C."""

import _thread
import copy
import io
import multiprocessing
import pickle
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import qlower
from support import DEMO, content, python


def test_a_model_pickles_and_copies_with_its_settings(fashion, clothes, tmp_path):
    model = qlower.load(fashion, threads=3)
    expected = model(clothes[:2])
    for other in (pickle.loads(pickle.dumps(model)), copy.deepcopy({"q": model})["q"], copy.copy(model)):
        assert other is not model
        assert other.threads == 3
        assert np.array_equal(other(clothes[:2]), expected)
        assert content(other, tmp_path) == content(model, tmp_path)


def test_threads_share_a_model(fashion, clothes):
    model, parts = qlower.load(fashion, threads=2), [clothes[start : 2 * start + 1] for start in range(12)] * 3
    with ThreadPoolExecutor(4) as pool:
        assert all(map(np.array_equal, pool.map(model, parts), map(fashion, parts)))


@pytest.fixture
def slow(fashion, clothes):
    """A model and an input that take many seconds, and a handler for Ctrl-C, which a job in the background lacks."""
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield qlower.load(fashion, threads=1, backend="reference"), np.tile(clothes, (10, 1, 1, 1))
    signal.signal(signal.SIGINT, previous)


def test_a_long_call_releases_the_gil_and_stops_on_ctrl_c(slow):
    model, x = slow
    expected = model(x[:1])
    # The timer's thread can only interrupt the call if the call lets it run.
    threading.Timer(0.2, _thread.interrupt_main).start()
    start = time.process_time()
    with pytest.raises(KeyboardInterrupt):
        model(x)
    assert time.process_time() - start < 2
    assert np.array_equal(model(x[:1]), expected)


def test_calibration_stops_on_ctrl_c(slow):
    reports = []

    def interrupt_soon(stage, done, total):
        if stage != "reading the data":
            reports.append(done)
            if len(reports) == 1:
                threading.Timer(0.05, _thread.interrupt_main).start()

    with pytest.raises(KeyboardInterrupt):
        qlower.quantize(DEMO / "fashion.pt2", slow[1], backend="reference", progress=interrupt_soon)
    assert max(reports) < len(slow[1])


def test_progress_is_drawn_on_a_terminal_and_then_cleared(clothes, monkeypatch):
    terminal = io.StringIO()
    monkeypatch.setattr(terminal, "isatty", lambda: True)
    monkeypatch.setattr(sys, "stderr", terminal)
    monkeypatch.setattr("qlower._progress._SECONDS_BETWEEN_REDRAWS", 0)
    qlower.quantize(DEMO / "fashion.pt2", clothes[:4], progress=False)
    assert terminal.getvalue() == ""
    qlower.quantize(DEMO / "fashion.pt2", clothes[:4])
    assert "] 4/4" in terminal.getvalue()
    assert terminal.getvalue().endswith(" \r")


def test_a_spawned_process_runs_a_model_and_sends_back_its_errors(fashion, clothes):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert np.array_equal(pool.apply_async(fashion, (clothes[:2],)).get(120), fashion(clothes[:2]))
        with pytest.raises(qlower.Error, match="shape"):
            pool.apply_async(fashion, (clothes[:2, :, :5],)).get(120)


FORKING = """
import multiprocessing, sys, threading, numpy as np, qlower

q = qlower.load(sys.argv[1], threads=2)
x = np.ones((1, *q.inputs[0].shape[1:]), np.float32)
expected = q(x)

def keep_running():
    while True:
        q(x)

def child():
    sys.exit(0 if np.array_equal(q(x), expected) else 1)

for _ in range(2):
    threading.Thread(target=keep_running, daemon=True).start()
for _ in range(20):
    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(60)
    print(process.exitcode, end="")
"""


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no fork")
def test_a_child_that_is_forked_while_other_threads_run_the_model_can_run_it(fashion, tmp_path):
    fashion.save(tmp_path / "model.qmodel")
    assert python("-c", FORKING, tmp_path / "model.qmodel") == "0" * 20
