import numpy as np
import pytest
import torch

import nine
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


@pytest.fixture(scope="session")
def pt2e_resnet():
    """What `convert_pt2e` gives for a small ResNet."""
    torch.manual_seed(3)
    return nine.converted(nine.ResNet(), images(8, 16))


@pytest.fixture(scope="session")
def annotated_resnet(pt2e_resnet):
    return qlower.load(pt2e_resnet)


@pytest.fixture(scope="session")
def resnet(annotated_resnet):
    return qlower.lower(annotated_resnet)


@pytest.fixture(scope="session")
def fused_resnet(resnet):
    return nine.fuse_with_qlower(resnet)
