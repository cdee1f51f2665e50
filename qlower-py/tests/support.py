"""Small models and checks that several test files share."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import torch
from torch import nn

ROOT = Path(__file__).resolve().parents[2]
DEMO = ROOT / "demo"


def convnet():
    return nn.Sequential(
        nn.Conv2d(3, 8, 3, padding=1),
        nn.BatchNorm2d(8),
        nn.ReLU(),
        nn.Dropout(0.5),
        nn.AdaptiveAvgPool2d(2),
        nn.Flatten(),
        nn.Linear(32, 5),
    )


def images(count, side=8):
    return torch.randn(count, 3, side, side)


class TwoInputs(nn.Module):
    def __init__(self):
        super().__init__()
        self.body, self.side = convnet(), nn.Linear(4, 5)

    def forward(self, image, extra):
        return self.body(image) + self.side(extra)


def tiny_classifier():
    from transformers import DistilBertConfig, DistilBertForSequenceClassification

    config = DistilBertConfig(vocab_size=50, dim=32, hidden_dim=64, n_layers=1, n_heads=2, initializer_range=0.2)
    return DistilBertForSequenceClassification(config)


def convert_with_pt2e(model, x):
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e
    from torchao.quantization.pt2e.quantizer import x86_inductor_quantizer as x86

    quantizer = x86.X86InductorQuantizer().set_global(x86.get_default_x86_inductor_quantization_config())
    prepared = prepare_pt2e(torch.export.export(model, (x,)).module(), quantizer)
    prepared(x)
    return convert_pt2e(prepared)


def assert_close(found, expected, decibels=25):
    """Within the error of 8 bits, and of the same type and shape."""
    assert type(found) is type(expected)
    found, expected = (np.asarray(x.detach() if isinstance(x, torch.Tensor) else x) for x in (found, expected))
    assert (found.shape, found.dtype) == (expected.shape, expected.dtype)
    assert np.square(found - expected).sum() * 10 ** (decibels / 10) < np.square(expected).sum()


def content(model, folder):
    """The bytes of the model's file."""
    model.save(folder / "model.qmodel")
    return (folder / "model.qmodel").read_bytes()


def python(*arguments, **options):
    """The standard output of a new interpreter, which must succeed."""
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=240, check=False, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout
