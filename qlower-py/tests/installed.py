"""Checks an installed package where there is nothing else but NumPy.

python qlower-py/tests/installed.py demo
"""

import importlib.util
import pickle
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import numpy as np

import qlower

demo = Path(sys.argv[1])
assert importlib.util.find_spec("torch") is None
assert {"py.typed", "_native.pyi"} <= {path.name for path in Path(qlower.__file__).parent.iterdir()}

q = qlower.quantize(demo / "fashion.pt2", demo / "calib.npz", max_samples=64)
x = np.load(demo / "calib.npz")[q.inputs[0].name]
assert np.mean(q(x).argmax(1) == qlower.load(demo / "fashion.pt2")(x).argmax(1)) > 0.95

with tempfile.TemporaryDirectory() as folder:
    model, result = Path(folder, "model.qmodel"), Path(folder, "y.npy")
    q.save(model)
    command = Path(sysconfig.get_path("scripts"), "qlower")
    subprocess.run([command, "run", model, "--input", demo / "calib.npz", "-o", result], check=True)
    for y in (np.load(result), qlower.load(model, threads=2)(x), pickle.loads(pickle.dumps(q))(x)):
        assert y.tobytes() == q(x).tobytes()
print(q)
