"""Hugging Face and timm models by name or folder, for the command."""

import json
import os
import re
import sys
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from . import _native
from ._description import described
from ._model import Settings
from ._pixels import with_configuration
from ._sources import Hints, to_native


class Hub:
    """The command calls it. It runs no code that comes with a model."""

    def __init__(self) -> None:
        self._tokens: Callable[[str], Any] | None = None

    def model(self, name: str) -> _native.Model:
        try:
            with warnings.catch_warnings():
                warnings.showwarning = _note
                configuration = _configuration(name)
                return _from_timm(name) if "pretrained_cfg" in configuration else self._from_transformers(name)
        except ModuleNotFoundError as cause:
            way_out = f"to read it as a model's name or folder, `pip install {cause.name}`"
            raise _native.Error(f"{name} is no model file; {way_out}") from None
        except Exception as cause:
            raise _native.Error(f"{name}: {cause}") from None

    def _from_transformers(self, name: str) -> _native.Model:
        from .hf import _by_name

        model, self._tokens = _by_name.load(name)
        return model

    def tokens(self, text: str, folder: str) -> dict[str, list[int]]:
        """`folder` is that of a model's file, where `qlower.hf` puts the tokenizer."""
        if self._tokens is None and folder and os.path.isfile(os.path.join(folder, "tokenizer_config.json")):
            from transformers import AutoTokenizer

            self._tokens = partial(AutoTokenizer.from_pretrained(folder, trust_remote_code=False), truncation=True)
        if self._tokens is None:
            raise _native.Error("a .txt needs a text model's name, or its folder with the tokenizer; or give a .npz")
        return dict(self._tokens(text))


def _note(message: object, *_place: object, **_more: object) -> None:
    print("note:", re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", str(message)), file=sys.stderr)


def _configuration(name: str) -> Any:
    path = os.path.join(name, "config.json")
    if not os.path.isdir(name):
        from huggingface_hub import hf_hub_download

        try:
            path = hf_hub_download(name, "config.json")
        except OSError as cause:
            raise _native.Error(
                f"there is no such file, and no such model on the Hugging Face Hub ({type(cause).__name__}); "
                "a name is like google/vit-base-patch16-224 or timm/resnet18.a1_in1k"
            ) from None
    return json.loads(Path(path).read_bytes())


def _from_timm(name: str) -> _native.Model:
    import timm
    import torch

    module = timm.create_model(f"{'local-dir' if os.path.isdir(name) else 'hf-hub'}:{name}", pretrained=True)
    settings = module.pretrained_cfg
    model = to_native(module, Hints(Settings(), torch.zeros(2, *settings["input_size"])))
    names = settings.get("label_names")
    if names is None and (subset := timm.data.infer_imagenet_subset(module)):
        names = timm.data.ImageNetInfo(subset).label_descriptions()
    return described(with_configuration(model, json.dumps({"pretrained_cfg": settings})), names, None, None)
