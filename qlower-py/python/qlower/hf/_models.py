"""Bare models of transformers."""

import copy
import inspect
from typing import Any

import transformers

from .._native import Error
from . import _capture, _examples
from ._stand_in import QuantizedModel


def quantize(
    model: Any, examples: list[Any], processor: Any, arguments: dict[str, Any], options: dict[str, Any]
) -> QuantizedModel:
    # Truncating changes a tokenizer.
    processor = copy.deepcopy(processor)
    main = model.main_input_name
    if processor is None and not all(_examples.is_prepared(example, main) for example in examples):
        processor = published_processor(model)
    own = {*inspect.signature(model.forward).parameters, *_capture.CONFIGURED}
    flags = {name: value for name, value in arguments.items() if name in own}
    settings = {name: value for name, value in arguments.items() if name not in own}
    calls = [_examples.prepare(example, processor, main, **settings) | flags for example in examples]
    use = _capture.Use(processor, notes={"has_processor": processor is not None}, cache=None)
    quantized = _capture.quantize(model, calls, use, options)
    quantized.processor = processor
    return quantized


def published_processor(model: Any) -> Any:
    way_out = f"no tokenizer or processor was found for this {type(model).__name__}; give it as `processor`"
    if not model.name_or_path:
        raise Error(way_out)
    try:
        processor = transformers.AutoProcessor.from_pretrained(model.name_or_path, trust_remote_code=False)
    except (OSError, ValueError) as cause:
        raise Error(way_out) from cause
    # Without its files, a tokenizer is made up that knows no word.
    if hasattr(processor, "all_special_ids") and len(processor) <= len(set(processor.all_special_ids)):
        raise Error(way_out)
    return processor
