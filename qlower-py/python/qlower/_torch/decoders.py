"""Exports a causal or encoder-decoder model of transformers as a step that takes its cache and gives the next."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any
from unittest import mock

import torch
from torch.export import Dim, ExportedProgram

from .._native import Error
from . import caches

#: The state's inputs and outputs start with these.
_PAST, _PRESENT = "past_", "present_"
#: The names that transformers has had for a cache.
_KEYWORDS = ("cache", "past_key_values", "cache_params")
#: The sizes that a model is traced with. No guard of torch's may take one for another, or for 1.
_LENGTH, _CAPACITY = 3, 13
#: The length and the capacity of each call that checks an export. The last capacity is beyond most local windows.
_CALLS = ((1, 2), (4, 5), (1, 6), (1, 32), (7, 32), (2, 1100))
#: The error that a logit may have, as a share of their spread.
_TOLERANCE = 2e-3


@dataclass(frozen=True)
class Decoder:
    """A model, and how it is called for one sequence."""

    module: Any
    #: The name of the input that grows.
    tokens: str
    #: The encoder's inputs, and the axes of each that stay free, with any most that they may be.
    fixed: Mapping[str, torch.Tensor]
    free: Mapping[str, Mapping[int, int | None]]
    limit: int

    def export(self, *, with_positions: bool) -> tuple[ExportedProgram, caches.Tensors]:
        """The pure program, and its empty state. Some models must be given their positions and a mask."""
        forward = self.module.forward
        parameters = inspect.signature(forward).parameters
        keyword = next((name for name in _KEYWORDS if name in parameters), None)
        given = {**self.fixed, self.tokens: self._text(_LENGTH)}
        filled = forward(**given, use_cache=True, return_dict=True).get(keyword)
        if not caches.is_known(filled):
            raise Error("it keeps no `Cache` of transformers")
        empty, prefix = caches.zeros_like(filled, _CAPACITY), self.tokens.removesuffix("input_ids")

        def step(**inputs: torch.Tensor) -> dict[str, torch.Tensor]:
            state = {name: inputs.pop(_PAST + name) for name in empty}
            start, length = state[caches.POSITION], inputs[self.tokens].shape[1]
            if with_positions:
                places = caches.positions(state, length)
                inputs |= {prefix + name: it for name, it in places.items() if prefix + name in parameters}
            result = forward(
                **inputs, **{str(keyword): caches.holding(state, filled)}, use_cache=True, return_dict=True
            )
            state[caches.POSITION] = start + length
            shown = {name: it for name, it in result.items() if isinstance(it, torch.Tensor)}
            return {"logits": shown["logits"]} | shown | {_PRESENT + name: tensor for name, tensor in state.items()}

        inputs = given | {_PAST + name: tensor for name, tensor in empty.items()}
        step.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
            [inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for name in inputs]
        )
        capacity = {caches.POSITIONS: Dim("capacity")}
        shapes = {name: {axis: Dim.AUTO(max=most) for axis, most in self.free[name].items()} for name in self.fixed}
        shapes |= {self.tokens: {1: Dim.DYNAMIC}} | {
            _PAST + name: capacity if caches.grows(name) else {} for name in empty
        }
        # In the module's own place, so that its layers keep their paths.
        with mock.patch.object(self.module, "forward", step), _steady_rotations(self.module):
            program = torch.export.export(self.module, (), inputs, dynamic_shapes=shapes, strict=False)
        program._example_inputs = None
        return program, empty

    def declared(self, empty: caches.Tensors) -> dict[str, Any]:
        """What is state in the program, as `with_state` takes it."""
        return {
            "carried": [{"input": _PAST + name, "output": _PRESENT + name} for name in empty],
            "context": {"input": self.tokens, "axis": 1, "limit": self.limit},
            "fixed": list(self.fixed),
        }

    def check(self, state: caches.Tensors, pure: Callable[..., Any]) -> None:
        """Raises unless a text that is cut into calls of the export has the logits that the module gives it whole."""
        calls = [(length, min(capacity, self.limit)) for length, capacity in _CALLS]
        text = self._text(min(sum(length for length, _ in calls), self.limit))
        wanted = self.module(**self.fixed, **{self.tokens: text}, use_cache=False, return_dict=True)["logits"]
        start = 0
        for length, capacity in calls:
            if start + length > text.shape[1]:
                break
            past = {_PAST + name: it for name, it in caches.resized(state, capacity).items()}
            result = pure(**self.fixed, **{self.tokens: text[:, start : start + length]}, **past)
            state = {name: result[_PRESENT + name] for name in state}
            ours, theirs = result["logits"], wanted[:, start : start + length]
            spread = float(theirs[theirs.abs() < 1e6].std())
            if ours.shape != theirs.shape or not torch.allclose(ours, theirs, rtol=1e-4, atol=_TOLERANCE * spread):
                raise Error(
                    f"with a cache of fixed size, its logits for token {start + 1} differ from those without one"
                )
            start += length

    def _text(self, length: int) -> torch.Tensor:
        """Tokens from the middle of the vocabulary, since special ones lie at its ends."""
        decoder = self.module.get_output_embeddings()
        size = getattr(decoder, "out_features", None) or self.module.config.get_text_config(decoder=True).vocab_size
        return (size // 4 + torch.arange(length) * 7919 % max(size // 2, 1))[None]


@contextmanager
def _steady_rotations(module: Any) -> Iterator[None]:
    """Some rotary embeddings change their frequencies for a text that is longer than the context, which none is."""
    with ExitStack() as patches:
        for part in module.modules():
            if (kind := vars(part).get("rope_type")) is not None:
                steady = dict.fromkeys(kind, "default") if isinstance(kind, dict) else "default"
                patches.enter_context(mock.patch.object(part, "rope_type", steady))
        yield
