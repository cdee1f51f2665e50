"""The examples of docs/python.md, and the things that it says the reader has."""

import re
from collections import OrderedDict

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from support import ROOT, convnet, images

TEXT = (ROOT / "docs/python.md").read_text(encoding="utf-8")
BLOCKS = re.findall(r"^```python\n(.*?)^```", TEXT, re.MULTILINE | re.DOTALL)
RECIPES = re.findall(r"\| `(qlower\.\w+\(.*\))` \|$", TEXT, re.MULTILINE)


def readers_names():
    model = nn.Sequential(OrderedDict(body=convnet(), head=nn.Linear(5, 4)))
    model.body[4] = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(8, 32, 1))
    loader = DataLoader(TensorDataset(images(20), torch.arange(20) % 4), batch_size=8)
    return {"model": model, "loader": loader, "x": images(3)}
