"""A model of transformers from its name or its folder, for the command."""

from typing import Any

import transformers

from .. import _native
from .._model import Settings
from . import _capture, _examples, _models


def load(name: str) -> tuple[_native.Model, Any]:
    """The float model, and its tokenizer if it takes text."""
    transformers.logging.disable_progress_bar()
    config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
    architecture = next(iter(config.architectures or []), "AutoModel")
    kind: Any = getattr(transformers, architecture, None)
    if not (architecture == "AutoModel" or hasattr(kind, "main_input_name")):
        raise _native.Error(f"transformers has no {architecture}; load it yourself, for `qlower.hf.quantize`")
    model = kind.from_pretrained(name, config=config, trust_remote_code=False)
    if model.can_generate() and config.is_encoder_decoder:
        raise _native.Error("it needs a cache to generate, which a quantized model does not have")
    try:
        processor = _models.published_processor(model)
    except _native.Error:
        raise _native.Error("it has no tokenizer or processor; save that into its folder too") from None
    main = model.main_input_name
    calls = _examples.blanks(processor, main)
    if main == "pixel_values":
        # Image files feed a model with one input.
        calls = [{main: call[main]} for call in calls]
    native = _capture.capture(model, calls, _capture.Use(processor), Settings())
    return native, getattr(processor, "tokenizer", processor) if main == "input_ids" else None
