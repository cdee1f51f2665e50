"""What takes the place of a model of transformers."""

import importlib
import json
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import GenerationConfig
from transformers.utils import ModelOutput

from .._model import Model, StrPath
from .._native import Error
from .._torch.module import Module
from . import _generating
from ._folders import MODEL, staged

NOTE = "qlower.hf"
#: What a model takes these inputs to be everywhere, if they are left out.
FILLS = {"attention_mask": 1, "pixel_mask": 1, "token_type_ids": 0}


def filled(name: str, main: Any) -> torch.Tensor:
    """One of `FILLS`, for this main input."""
    shape = (main.shape[0], *main.shape[2:]) if name == "pixel_mask" else main.shape[:2]
    return torch.full(shape, FILLS[name])


class QuantizedModel(Module):
    """Has the calls, the results, the `config` and the class's name of the model that it was made from.

    `quantized` is its `qlower.Model`. `processor` is the tokenizer or processor of a bare model, and is saved with it.
    """

    device, dtype = torch.device("cpu"), torch.float32
    output_modalities = ("text",)

    def __init__(self, quantized: Model, config: Any, notes: dict[str, Any]) -> None:
        super().__init__(quantized)
        self.config, self.notes = config, notes
        self.processor: Any = None
        self.main_input_name, self.name_or_path = notes["main_input"], config.name_or_path
        self.input_modalities = {"input_ids": "text", "pixel_values": "image"}.get(self.main_input_name, "audio")
        self._inputs = {port.name for port in quantized.inputs}
        # Much code asks a model's first parameter for its device.
        self.empty = torch.nn.Parameter(torch.empty(0), requires_grad=False)
        self._result = _result_class(*notes["result"])
        self._loop = _generating.Loop(type(self).__name__, config, self.main_input_name)

    @staticmethod
    def of(quantized: Model, config: Any, generation_config: Any = None) -> "QuantizedModel":
        try:
            notes = json.loads(quantized._native.note(NOTE) or "")
            model: QuantizedModel = _named(notes["class"])(quantized, config, notes)
        except (ValueError, LookupError, TypeError) as cause:
            raise Error(f"this {MODEL} was not made by qlower.hf; read it with `qlower.load`") from cause
        if model.can_generate():
            model.generation_config = generation_config or GenerationConfig.from_model_config(config)
        return model

    def forward(self, /, *args: Any, return_dict: bool | None = None, **kwargs: Any) -> Any:
        notes = self.notes
        if len(args) > len(notes["parameters"]) or kwargs.keys() & notes["parameters"][: len(args)]:
            raise TypeError(f"{type(self).__name__} got too many arguments by position")
        given = dict(zip(notes["parameters"], args, strict=False)) | kwargs
        given = {name: value for name, value in given.items() if value is not None}
        if self.can_generate():
            given.pop("use_cache", None)
        for name, fixed in (notes["defaults"] | notes["flags"]).items():
            value = given.pop(name, notes["defaults"].get(name))
            if isinstance(value, torch.Tensor) or value != fixed:
                raise Error(
                    f"this model was quantized with {name}={fixed!r}; "
                    f"for {value!r}, quantize it with arguments={{{name!r}: {value!r}}}"
                )
        if "labels" in given:
            raise Error("a quantized model computes no loss; leave `labels` out, and compute it from the logits")
        for name in notes["optional"] if self.main_input_name in given else ():
            if name in self._inputs and name not in given:
                given[name] = filled(name, given[self.main_input_name])
            elif name not in self._inputs and name in given and (given[name] == FILLS[name]).all():
                del given[name]
        longest = getattr(self.config, "max_position_embeddings", None)
        try:
            outputs = super().forward(**given)
        except Error as refusal:
            if longest and "input_ids" in given and (length := np.shape(given["input_ids"])[-1]) > longest:
                raise Error(f"{length} tokens are over this model's {longest}; give truncation=True") from refusal
            raise
        result = self._result(**{name: value for name, value in outputs.items() if name != notes["judge"]})
        return result if (self.config.return_dict if return_dict is None else return_dict) else result.to_tuple()

    def can_generate(self) -> bool:
        return self.quantized._cannot_generate is None

    def generate(self, *args: Any, **kwargs: Any) -> Any:
        """That of transformers, with its arguments and results. It neither takes nor gives a cache."""
        if not self.can_generate():
            raise Error(self.quantized._cannot_generate)
        return self._loop.generate(self.quantized, self.generation_config, args, kwargs)

    def save_pretrained(self, save_directory: StrPath, **_options: Any) -> None:
        """Writes the model, its configuration and any processor, for `qlower.hf.from_pretrained`."""
        with staged(save_directory) as staging:
            self.quantized.save(Path(staging, MODEL))
            self.config.save_pretrained(staging)
            if self.can_generate():
                self.generation_config.save_pretrained(staging)
            if self.processor is not None:
                self.processor.save_pretrained(staging)

    def __reduce__(self) -> tuple[Any, ...]:
        return _blank, (type(self).__name__,), self.__getstate__()


@cache
def _named(name: str) -> type[QuantizedModel]:
    """A pipeline goes by the name of a model's class."""
    return type(name, (QuantizedModel,), {"__module__": __package__})


def _blank(name: str) -> QuantizedModel:
    return object.__new__(_named(name))


def _result_class(module: str, name: str) -> Any:
    """The names come from a file, which may choose nothing but a result of transformers."""
    if module == "transformers.modeling_outputs" or module.startswith("transformers.models."):
        with suppress(ImportError, AttributeError, TypeError):
            kind = getattr(importlib.import_module(module), name)
            if issubclass(kind, ModelOutput):
                return kind
    return ModelOutput
