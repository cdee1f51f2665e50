"""Pipelines of transformers."""

import enum
import json
import sys
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from .._model import StrPath
from .._native import Error
from . import _capture, _examples
from ._folders import PIPELINE, staged
from ._stand_in import QuantizedModel

_LOADERS = {
    "tokenizer": "AutoTokenizer",
    "image_processor": "AutoImageProcessor",
    "feature_extractor": "AutoFeatureExtractor",
    "processor": "AutoProcessor",
}
#: Where a pipeline keeps the arguments that it was made with. Its own `save_pretrained` drops them.
_SETTINGS = ("_preprocess_params", "_forward_params", "_postprocess_params", "_batch_size", "_num_workers")
#: Likewise, in one that generates.
_GENERATION = "_generate_kwargs"


def quantize(original: Any, examples: list[Any], arguments: dict[str, Any], options: dict[str, Any]) -> Any:
    model = original.model
    generates = bool(original._pipeline_calls_generate and model.can_generate())
    if isinstance(original, transformers.TextClassificationPipeline):
        examples = [{"text": it[0], "text_pair": it[1]} if _examples.is_pair(it) else it for it in examples]
    if isinstance(original, (transformers.TextClassificationPipeline, transformers.FeatureExtractionPipeline)):
        arguments = {"truncation": True, **arguments}

    def run(module: torch.nn.Module) -> None:
        pipeline = _on_cpu(_capture.replaced(original, model, module))
        for example in examples:
            pipeline(example, **arguments)

    def select(outputs: dict[str, Any], call: _examples.Call) -> dict[str, Any]:
        if isinstance(original, transformers.TokenClassificationPipeline):
            return {**outputs, "logits": _capture.without_padding(outputs["logits"], call)}
        return outputs

    processor = original.image_processor or original.feature_extractor or (original.tokenizer if generates else None)
    calls = (_capture.record_generation if generates else _capture.record)(model, run)
    quantized = _capture.quantize(model, calls, _capture.Use(processor, select, cache=generates), options)
    return _saving(_on_cpu(_capture.replaced(original, model, quantized)))


def _on_cpu(pipeline: Any) -> Any:
    pipeline.device = torch.device("cpu")
    return pipeline


def _saving(pipeline: Any) -> Any:
    pipeline.save_pretrained = partial(_save, pipeline)
    return pipeline


def _save(pipeline: Any, save_directory: StrPath, **_options: Any) -> None:
    kind = type(pipeline)
    if getattr(transformers, kind.__name__, None) is not kind:
        raise Error(f"a {kind.__name__} is your own, and could not be loaded; call `.model.save_pretrained`")
    parts = {name: part for name in _LOADERS if (part := getattr(pipeline, name)) is not None}
    settings = {
        name: _stored(name, getattr(pipeline, name)) for name in (*_SETTINGS, _GENERATION) if hasattr(pipeline, name)
    }
    text = json.dumps({"class": kind.__name__, "task": pipeline.task, "parts": list(parts), "settings": settings})
    with staged(save_directory) as staging:
        for part in (pipeline.model, *parts.values()):
            part.save_pretrained(staging)
        Path(staging, PIPELINE).write_text(text, encoding="utf-8")


def _stored(name: str, value: Any) -> Any:
    if isinstance(value, enum.Enum):
        return {"enum": type(value).__name__, "value": value.value}
    if isinstance(value, np.ndarray):
        return {"ndarray": value.tolist()}
    if isinstance(value, dict):
        return {key: _stored(key, item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [_stored(name, item) for item in value]
    if not (value is None or isinstance(value, (str, int, float))):
        raise Error(f"the pipeline's {name} is a {type(value).__name__}, which cannot be saved; give it in each call")
    return value


def load(folder: Path, model: QuantizedModel, trust_remote_code: bool) -> Any:
    try:
        text = (folder / PIPELINE).read_text(encoding="utf-8")
        kind = getattr(transformers, json.loads(text)["class"])
        if not issubclass(kind, transformers.Pipeline):
            raise TypeError(f"{kind} is no pipeline")
        saved = json.loads(text, object_hook=partial(_restored, sys.modules[kind.__module__]))
        loaders = {name: getattr(transformers, _LOADERS[name]) for name in saved["parts"]}
        task, settings = saved["task"], {name: saved["settings"][name] for name in _SETTINGS}
        settings |= {name: value for name, value in saved["settings"].items() if name == _GENERATION}
    except (ValueError, LookupError, TypeError, AttributeError) as cause:
        raise Error(
            f"{folder / PIPELINE} is damaged, or needs another transformers ({cause}); save it again"
        ) from cause
    parts = {name: it.from_pretrained(folder, trust_remote_code=trust_remote_code) for name, it in loaders.items()}
    pipeline = kind(model=model, task=task, device="cpu", **parts)
    vars(pipeline).update(settings)
    return _saving(pipeline)


def _restored(module: Any, value: dict[str, Any]) -> Any:
    if value.keys() == {"ndarray"}:
        return np.array(value["ndarray"])
    if value.keys() != {"enum", "value"}:
        return value
    kind = getattr(module, value["enum"])
    if not issubclass(kind, enum.Enum):
        raise TypeError(f"{kind} is no enumeration")
    return kind(value["value"])
