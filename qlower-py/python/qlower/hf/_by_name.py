"""A model of transformers from its name or its folder, for the command."""

from collections.abc import Callable
from typing import Any

import torch
import transformers

from .. import _native
from .._model import Settings
from . import _capture, _examples, _models


def load(name: str) -> tuple[_native.Model, Callable[[str], dict[str, list[int]]] | None]:
    """The float model and, if it takes text, what makes its inputs of one."""
    transformers.logging.disable_progress_bar()
    config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
    architecture = next(iter(config.architectures or []), "AutoModel")
    kind: Any = getattr(transformers, architecture, None)
    if not (architecture == "AutoModel" or hasattr(kind, "main_input_name")):
        raise _native.Error(f"transformers has no {architecture}; load it yourself, for `qlower.hf.quantize`")
    model = kind.from_pretrained(name, config=config, dtype=torch.float32, trust_remote_code=False)
    try:
        processor = _models.published_processor(model)
    except _native.Error:
        raise _native.Error("it has no tokenizer or processor; save that into its folder too") from None
    main = model.main_input_name
    calls = _examples.blanks(processor, main)
    if main == "pixel_values":
        # Image files feed a model with one input.
        calls = [{main: call[main]} for call in calls]
    if main == "input_ids" and model.can_generate():
        calls = [{main: call[main]} for call in calls]
    native = _capture.capture(model, _capture.completed(model, calls), _capture.Use(processor, cache=None), Settings())
    # Only a decoder's tokens need the float model any longer.
    decoding = model if model.config.is_encoder_decoder else None

    def tokens(text: str) -> dict[str, list[int]]:
        (call,) = _capture.completed(decoding, [_examples.prepare(text, processor, main)])
        return {name: tensor[0].tolist() for name, tensor in call.items()}

    return native, tokens if main == "input_ids" else None
