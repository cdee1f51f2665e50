import numpy as np
import pytest
import torch

import qlower
from support import DEMO, TwoInputs, convnet, images


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def fashion():
    """The bundled model, quantized."""
    return qlower.quantize(DEMO / "fashion.pt2", DEMO / "calib.npz", max_samples=32)


@pytest.fixture(scope="session")
def clothes(fashion):
    """Inputs for the bundled model."""
    with np.load(DEMO / "calib.npz") as arrays:
        return arrays[fashion.inputs[0].name].astype(np.float32)


@pytest.fixture(scope="session")
def one_input():
    """A float model that is already captured, as that takes longer than quantizing it."""
    torch.manual_seed(1)
    return qlower.load(convnet(), example=images(2))


@pytest.fixture(scope="session")
def two_inputs():
    torch.manual_seed(2)
    return qlower.load(TwoInputs(), example=(images(2), torch.randn(2, 4)))
