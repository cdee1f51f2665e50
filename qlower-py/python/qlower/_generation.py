"""Batches and streamers around the library's generator, which takes one sequence."""

import json
import math
import secrets
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from . import _native
from ._arrays import Array, is_torch, to_numpy
from ._state import State
from ._warnings import warn

if TYPE_CHECKING:
    from ._model import Model

#: Keywords of transformers that are accepted where they ask for what is done anyway.
_ALREADY = {"num_beams": 1, "num_return_sequences": 1, "use_cache": True, "return_dict_in_generate": False}


def changed(options: str, changes: Mapping[str, Any]) -> str:
    """Options, which are JSON, with a user's keywords."""
    plain: dict[str, Any] = {}
    for name, value in changes.items():
        if name in json.loads(options):
            plain[name] = value = value.tolist() if hasattr(value, "tolist") else value
            if isinstance(value, float) and not math.isfinite(value):
                raise _native.Error(f"{name} must be a finite number, not {value}")
        elif value is not None and (name not in _ALREADY or value != _ALREADY[name]):
            raise TypeError(
                f"there is no option {name!r}, only {', '.join(json.loads(options))}. "
                "For all that transformers offers, such as beam search, quantize the model with `qlower.hf`"
            )
    if isinstance(plain.get("eos_token_id"), int):
        plain["eos_token_id"] = [plain["eos_token_id"]]
    return _native.changed_generation_options(options, json.dumps(plain))


def generate(model: "Model", args: Sequence[Any], kwargs: dict[str, Any], state: State | None, streamer: Any) -> Any:
    signature = model._signature
    given = {it.name: kwargs.pop(it.name) for it in signature.parameters if it.name in kwargs}
    options = json.loads(changed(model._generation_options, kwargs))
    if options["do_sample"] and kwargs.get("seed") is None:
        options["seed"] = _new_seed()
    rows, padded, as_given = _sequences(model, args, given, state, options)
    if len(rows) > 1 and (streamer is not None or state is not None):
        raise _native.Error(f"a streamer or a state takes one sequence, but there are {len(rows)}")

    results, is_cut = [], False
    try:
        for row, (fixed, prompt) in enumerate(rows):
            own = json.dumps(options | {"seed": (options["seed"] + row) % (1 << 64)})
            native = _native.State(model._session(), fixed) if state is None else state._native
            tokens, was_cut = native.generate(prompt, own, _shown_by(streamer, as_given))
            results.append(tokens if padded is None else [*padded[row], *tokens[len(prompt) :]])
            is_cut |= was_cut
    finally:
        # Whoever reads a streamer on another thread would otherwise wait forever.
        if hasattr(streamer, "end"):
            streamer.end()
    if is_cut:
        limit = signature.state["context"]["limit"]
        warn(f"generation stopped early, since the model's context of {limit} tokens is full")
    pad = next(it for it in (options["pad_token_id"], *options["eos_token_id"], 0) if it is not None)
    longest = max(map(len, results))
    return as_given(np.array([tokens + [pad] * (longest - len(tokens)) for tokens in results], np.int64))


def _sequences(
    model: "Model", args: Sequence[Any], given: dict[str, Any], state: State | None, options: Mapping[str, Any]
) -> tuple[list[tuple[list[Array], list[int]]], Array | None, Callable[[Array], Any]]:
    """The fixed inputs and the prompt of each, the prompts as they were given, and what makes results of that kind."""
    signature = model._signature
    tokens = signature.state["context"]["input"]
    only = None if state is None else signature.varying
    given = signature.named(args, given, only)
    if given.get(tokens) is None and signature.fixed and state is None:
        only = signature.fixed
    values, places = signature.gather((), given, only), range(len(signature.inputs)) if only is None else only
    for at, array in ((at, to_numpy(values[at])) for at in places):
        if array.ndim != (rank := len(signature.inputs[at].shape)) or not len(array):
            name = signature.inputs[at].name
            raise _native.Error(f"{name} has the shape {list(array.shape)}; give {rank} axes, with the batch first")
    (place,), rows, pad = signature.varying, [], options["pad_token_id"]
    is_unmasked = signature.takes_masks and not signature.fixed and given.get("attention_mask") is None
    if is_unmasked and state is None and pad not in (None, *options["eos_token_id"]):
        # As in transformers, a token that serves only for padding needs no mask.
        real = np.logical_or.accumulate(to_numpy(values[place]) != pad, axis=1)
        given["attention_mask"] = real if real.any(1).all() else None
    for row in signature.sequences((), given, only):
        arrays = dict(zip(places, signature.some_arrays(row, places), strict=True))
        prompt = arrays.pop(place)[0].tolist() if place in arrays else []
        rows.append((list(arrays.values()), prompt))
    padded = to_numpy(values[place]) if place in places and np.size(to_numpy(values[place])) else None
    return rows, padded, sys.modules["torch"].from_numpy if any(is_torch(it, "Tensor") for it in values) else to_numpy


def _shown_by(streamer: Any, as_given: Callable[[Array], Any]) -> Callable[[list[int]], None] | None:
    """A streamer of transformers is first given the prompt, and a function only the new tokens."""
    if streamer is None:
        return None
    is_prompt = True

    def show(tokens: list[int]) -> None:
        nonlocal is_prompt
        if hasattr(streamer, "put"):
            streamer.put(as_given(np.array([tokens] if is_prompt else tokens, np.int64)))
        elif not is_prompt:
            streamer(tokens[0])
        is_prompt = False

    return show


def _new_seed() -> int:
    """From torch if it is in use, so that `torch.manual_seed` repeats a text as it does with transformers."""
    torch = sys.modules.get("torch")
    return secrets.randbits(62) if torch is None else int(torch.randint(1 << 62, ()))


def with_tokenizer(model: _native.Model, tokenizer: Any) -> _native.Model:
    """`tokenizer` is one of transformers or of tokenizers, or a processor that has one."""
    text = getattr(tokenizer, "tokenizer", tokenizer)
    backend = getattr(text, "backend_tokenizer", text)
    if not hasattr(backend, "to_str"):
        raise _native.Error(f"a {type(text).__name__} has no tokenizer.json, so a model cannot carry it")
    template = getattr(text, "chat_template", None) or getattr(tokenizer, "chat_template", None)
    special = {name: it for name, it in getattr(text, "special_tokens_map", {}).items() if isinstance(it, str)}
    return model.with_tokenizer(
        backend.to_str(), template.get("default") if isinstance(template, dict) else template, special
    )
