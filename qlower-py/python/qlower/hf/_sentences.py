"""Embedders and cross-encoders of sentence-transformers. Their modules stay, around a quantized transformer."""

import functools
import json
from pathlib import Path
from typing import Any

import torch
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.base.modules import Dense, Transformer
from sentence_transformers.sentence_transformer.modules import Pooling

from .. import _api
from .._model import StrPath
from .._native import Error
from .._torch.module import Module
from . import _capture, _examples
from ._folders import staged
from ._stand_in import QuantizedModel

_POOLED = "pooled"
#: The options of `qlower.quantize` that suit a layer on its own.
_FOR_ANY_LAYER = ("dynamic", "weights", "effort", "search", "threads", "backend", "compact", "progress")


def quantize(original: Any, examples: list[Any], arguments: dict[str, Any], options: dict[str, Any]) -> Any:
    first, *others = original
    text = getattr(first, "modality_config", {}).get("text", {})
    if not isinstance(first, Transformer) or original.backend != "torch" or text.get("method") != "forward":
        raise Error(f"this {type(original).__name__} must start with one transformer for text, on the backend 'torch'")
    is_cross = isinstance(original, CrossEncoder)
    if any(_examples.is_pair(example) != is_cross for example in examples):
        wanted = "a pair of strings, such as (query, passage)" if is_cross else "one text"
        raise Error(f"each example for a {type(original).__name__} must be {wanted}")
    # What each dense layer gets, by its position.
    rows: dict[int, list[torch.Tensor]] = {at: [] for at, part in enumerate(original) if isinstance(part, Dense)}

    def run(module: torch.nn.Module) -> None:
        host = _capture.replaced(original, first.model, module).cpu().float()
        for position, seen in rows.items():
            host[position].linear.register_forward_pre_hook(lambda _, args, seen=seen: seen.append(args[0]))
        (host.predict if is_cross else host.encode)(examples, **{"show_progress_bar": False, **arguments})

    calls = _capture.record(first.model, run)
    quantized = _capture.quantize(first.model, calls, _use(text["method_output_name"], others), dict(options))
    fast = _capture.replaced(original, first.model, quantized).cpu().float()
    shared = {name: value for name, value in options.items() if name in _FOR_ANY_LAYER}
    for position, seen in rows.items():
        fast[position].linear = _api.quantize(fast[position].linear, seen, **shared).as_module()
    if is_cross:
        # They name layers that are gone.
        fast.keep_in_fp32_modules = []
    return _saving(fast)


def _saving(fast: Any) -> Any:
    fast.save = functools.partial(_save, fast)
    return fast


def _save(fast: Any, path: StrPath, *args: Any, **kwargs: Any) -> None:
    with staged(path) as staging:
        type(fast).save(fast, staging, *args, **kwargs)


def _use(output: Any, others: list[Any]) -> _capture.Use:
    """Only the output that the next module reads is kept. Accuracy is that of the embedding, where that is plain."""
    is_pooled = isinstance(output, str) and bool(others) and isinstance(others[0], Pooling)
    mode = others[0].pooling_mode if is_pooled else None

    def select(outputs: dict[str, Any], call: _examples.Call) -> dict[str, Any]:
        if not is_pooled or "attention_mask" not in call or outputs.get("hidden_states") is not None:
            return outputs
        tokens, mask = outputs[output], call["attention_mask"][..., None].float()
        kept = {output: _capture.without_padding(tokens, call)}
        if mode in ("mean", "cls"):
            # A sum has the relative error of the mean.
            kept[_POOLED] = tokens[:, 0] if mode == "cls" else (tokens * mask).sum(1)
        return kept

    return _capture.Use(None, select, _POOLED)


def load(folder: Path, model: QuantizedModel, trust_remote_code: bool) -> Any:
    class Body(Transformer):  # type: ignore[misc]
        def _load_model(self, _name: Any, _task: Any, config: Any, *_args: Any, **_kwargs: Any) -> QuantizedModel:
            model.config = config
            return model

    class Head(Dense):  # type: ignore[misc]
        # The keys of its configuration are taken from the signature.
        @functools.wraps(Dense.__init__)  # type: ignore[misc]
        def __init__(self, *args: Any, **kwargs: Any) -> None:
            super().__init__(*args, **kwargs)
            self.linear = Module(None)

    bases = {Body: Transformer, Head: Dense}
    config = json.loads((folder / "config_sentence_transformers.json").read_text(encoding="utf-8"))
    kind = CrossEncoder if config.get("model_type") == "CrossEncoder" else SentenceTransformer
    classes = {f"{base.__module__}.{base.__name__}": ours for ours, base in bases.items()}
    fast = kind._load_with_module_classes(
        str(folder), classes, device="cpu", local_files_only=True, trust_remote_code=trust_remote_code
    )
    # They are saved and pickled under the names of their classes.
    del fast._module_classes
    for part in fast:
        part.__class__ = bases.get(type(part), type(part))
    return _saving(fast)
