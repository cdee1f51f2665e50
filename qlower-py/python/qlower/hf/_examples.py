"""Examples as people have them, and the tensors that a processor makes of them."""

import itertools
import os
from collections.abc import Iterable, Mapping, Sized
from typing import Any, TypeAlias

import numpy as np
import torch
import transformers

from .._arrays import is_array
from .._native import Error

#: The keywords of one call of a model.
Call: TypeAlias = dict[str, Any]


def choose(examples: Any, most: int) -> list[Any]:
    """At most so many of them, without those that are missing."""
    if most < 1:
        raise Error(f"max_samples is {most}; give 1 or more")
    columns = getattr(examples, "column_names", getattr(examples, "columns", None))
    if columns is not None and not hasattr(examples, "column_name"):
        raise Error(f"the examples are a whole table; give one of its columns {list(columns)}, or zip two for pairs")
    is_indexed = isinstance(examples, Sized) and hasattr(examples, "__getitem__")
    if isinstance(examples, (str, bytes, Mapping)) or not (is_indexed or isinstance(examples, Iterable)):
        raise TypeError(f"the examples are one {type(examples).__name__}; give a list of about 100 typical inputs")
    if is_indexed:
        items, count = getattr(examples, "iloc", examples), min(most, len(examples))
        chosen = [items[index * len(examples) // count] for index in range(count)]
    else:
        chosen = list(itertools.islice(examples, most))
    # pandas marks what is missing with NaN or NA.
    chosen = [_plain(it) for it in chosen if not (it is None or isinstance(it, float) or type(it).__name__ == "NAType")]
    if not chosen:
        raise Error("there are no examples; give about 100 typical inputs. A generator can be read only once")
    return chosen


def _plain(example: Any) -> Any:
    if isinstance(example, os.PathLike):
        return os.fspath(example)
    if isinstance(example, np.ndarray) and example.dtype.kind in "UO":
        return example.tolist()
    if hasattr(example, "get_all_samples"):
        # A recording of `datasets`.
        return {"array": example["array"], "sampling_rate": example["sampling_rate"]}
    # A pipeline takes a dict apart.
    return dict(example) if isinstance(example, Mapping) else example


def is_pair(example: Any) -> bool:
    return isinstance(example, (tuple, list)) and len(example) == 2 and all(isinstance(it, str) for it in example)


def is_prepared(example: Any, main_input: str) -> bool:
    """Whether a processor has made it."""
    return isinstance(example, Mapping) and main_input in example


def prepare(example: Any, processor: Any, main_input: str, **settings: Any) -> Call:
    """`settings` are the processor's."""
    settings["return_tensors"] = "pt"
    if is_prepared(example, main_input):
        call = {name: torch.as_tensor(it) for name, it in example.items() if is_array(it) and _is_input(name, it)}
        is_single = call[main_input].ndim == {"pixel_values": 3, "input_features": 2}.get(main_input, 1)
        return {name: tensor[None] for name, tensor in call.items()} if is_single else call
    if main_input in ("input_values", "input_features"):
        listener = getattr(processor, "feature_extractor", processor)
        rate = listener.sampling_rate
        return dict(listener(_sound(example, rate), sampling_rate=rate, **settings))
    if isinstance(example, Mapping):
        return dict(processor(**example, **settings))
    if main_input == "pixel_values":
        is_pixels = isinstance(example, (np.ndarray, torch.Tensor))
        image = example if is_pixels else transformers.image_utils.load_image(example)
        return dict(getattr(processor, "image_processor", processor)(image, **settings))
    if not (isinstance(example, str) or is_pair(example)):
        raise TypeError(f"this model takes text, but an example is a {type(example).__name__}; give strings or pairs")
    tokenizer = getattr(processor, "tokenizer", processor)
    return dict(tokenizer(*(example if is_pair(example) else [example]), **{"truncation": True, **settings}))


def _is_input(name: str, array: Any) -> bool:
    """Of all labels, only a sequence of tokens may be of use: a decoder reads it."""
    return "label" not in name or (name == "labels" and np.ndim(array) > 0)


def _sound(example: Any, rate: int) -> Any:
    if isinstance(example, str):
        return transformers.audio_utils.load_audio(example, sampling_rate=rate)
    if not isinstance(example, Mapping):
        return np.asarray(example)
    if example.get("sampling_rate", rate) != rate:
        raise Error(f"a recording has {example['sampling_rate']} samples a second; resample it to the model's {rate}")
    return np.asarray(example["array" if "array" in example else "raw"])


def blanks(processor: Any, main_input: str) -> list[Call]:
    """The calls for two empty pictures or recordings of different sizes, or for two short texts."""
    if main_input == "pixel_values":
        from PIL import Image

        examples: list[Any] = [Image.new("RGB", size) for size in [(640, 480), (360, 500)]]
    elif main_input in ("input_values", "input_features"):
        examples = [np.zeros(length, np.float32) for length in (24_000, 16_000)]
    else:
        examples = ["one two three four", "one two three"]
    return [prepare(example, processor, main_input) for example in examples]


def with_other_sizes(calls: list[Call], processor: Any, main_input: str) -> list[Call]:
    """Adds a cropped call if the processor varies a size that the examples do not, so that it stays free."""
    if processor is None or main_input not in ("pixel_values", "input_values", "input_features"):
        return calls
    first, second = blanks(processor, main_input)
    cropped = dict(calls[0])
    for name, tensor in calls[0].items():
        if isinstance(first.get(name), torch.Tensor) and first[name].ndim == tensor.ndim:
            sizes = zip(tensor.shape, first[name].shape, second[name].shape, strict=True)
            cropped[name] = tensor[tuple(slice(size if a == b else size - max(size // 8, 1)) for size, a, b in sizes)]
    shapes = [call[main_input].shape[1:] for call in calls]
    lacks = any(
        len(set(seen)) == 1 and size != seen[0]
        for size, *seen in zip(cropped[main_input].shape[1:], *shapes, strict=True)
    )
    return [calls[0], cropped, *calls[1:]] if lacks else calls
