"""Building the models in PyTorch."""

import numpy as np
import timm
import torch

from bench.models import ModelSpec


def build(spec: ModelSpec, calib: np.ndarray) -> torch.nn.Module:
    """In eval mode, and the same one each time."""
    torch.manual_seed(0)
    model = timm.create_model(spec.timm_name, pretrained=spec.pretrained)
    if not spec.pretrained:
        fit_batch_norms(model, calib)
    return model.eval()


def fit_batch_norms(model: torch.nn.Module, batch: np.ndarray) -> None:
    """With random weights and default statistics the activations vanish, and nothing is left to quantize."""
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm1d | torch.nn.BatchNorm2d):
            module.momentum = None
    with torch.no_grad():
        model.train()(torch.from_numpy(batch))
