"""Lets the `generate` of transformers drive a quantized model.

It runs on a skeleton of the original, which has no weights, so whatever a model adds to the common loop stays. The
loop is given no cache. It hands over all tokens each time, and a row goes on from the state that has all but the last.
"""

import copy
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NoReturn

import numpy as np
import torch
import transformers
from transformers.modeling_outputs import BaseModelOutput, Seq2SeqLMOutput

from .._model import Model
from .._native import Error
from .._state import State

#: The number of an encoder's input, and the tokens that a state has read.
_Key = tuple[int, tuple[int, ...]]
_KNOWN = {"input_ids", "attention_mask", "decoder_input_ids", "decoder_attention_mask", "encoder_outputs"}
_HARMLESS = {"use_cache", "logits_to_keep", "return_dict", "num_frames"}


class _Rows:
    """The states of one call of `generate`."""

    def __init__(self, model: Model) -> None:
        self._model = model
        #: The latest inputs of the encoder, each with its number and its state.
        self._encoded: dict[tuple[Any, ...], tuple[int, State]] = {}
        self._count = 0
        self._states: dict[_Key, State] = {}

    def encode(self, inputs: dict[str, Any]) -> list[int]:
        """A number for each row. Whisper asks twice for the same, first to find its language."""
        signature = self._model._signature
        given = {it.name: inputs.get(it.name) for it in signature.parameters if not it.name.startswith("decoder_")}
        known, self._encoded, numbers = self._encoded, {}, []
        for row in signature.sequences((), given, only=signature.fixed):
            key = tuple((it.shape, it.tobytes()) for it in row)
            if key not in known:
                self._count += 1
                known[key] = self._count, self._model.new_state(*row)
            self._encoded[key] = known[key]
            numbers.append(known[key][0])
        return numbers

    def logits(self, rows: list[_Key]) -> torch.Tensor:
        """Those of the last token of each row."""
        parents = {key: (key[0], key[1][:-1]) for key in rows}
        heirs, old, results = Counter(parents.values()), self._states, {}
        self._states = {}
        for key, parent in parents.items():
            heirs[parent] -= 1
            if parent in old:
                state = old[parent].clone() if heirs[parent] else old.pop(parent)
            else:
                state = self._new_state(key[0])
            results[key] = self._model.step_last(state, np.array([key[1][state.position :]], np.int64))["logits"]
            self._states[key] = state
        return torch.from_numpy(np.concatenate([results[key] for key in rows]))

    def _new_state(self, number: int) -> State:
        if not number:
            return self._model.new_state()
        return next(state for own, state in self._encoded.values() if own == number).clone()


class _Encoder:
    """Its result only numbers the rows, and transformers repeats that for each beam."""

    def __init__(self, rows: _Rows) -> None:
        self._rows = rows

    def forward(self, **kwargs: Any) -> BaseModelOutput:
        return _Numbers(last_hidden_state=torch.tensor(self._rows.encode(kwargs))[:, None, None])

    __call__ = forward


@dataclass
class _Numbers(BaseModelOutput):  # type: ignore[misc]
    pass


class _Driver:
    """What a skeleton does otherwise than the original."""

    device, dtype = torch.device("cpu"), torch.float32
    config: Any
    main_input_name: str
    rows: _Rows

    def get_encoder(self, *_args: Any, **_kwargs: Any) -> _Encoder:
        return _Encoder(self.rows)

    def _prepare_cache_for_generation(self, *_args: Any, **_kwargs: Any) -> None:
        pass

    def _assisted_decoding(self, *_args: Any, **_kwargs: Any) -> NoReturn:
        raise Error("a quantized model cannot take back tokens, so generate without an assistant or prompt lookup")

    def _validate_model_kwargs(self, model_kwargs: dict[str, Any]) -> None:
        for name, value in model_kwargs.items():
            if value is not None and name not in {*_KNOWN, *_HARMLESS, self.main_input_name}:
                why = "; it has no attention weights, which word timestamps need too" * (name == "output_attentions")
                raise Error(f"a quantized model cannot generate with {name}{why}")

    def prepare_inputs_for_generation(self, input_ids: torch.Tensor, **kwargs: Any) -> dict[str, Any]:
        tokens = "decoder_input_ids" if self.config.is_encoder_decoder else "input_ids"
        return {name: kwargs.get(name) for name in _KNOWN} | {tokens: input_ids}

    def forward(self, attention_mask: Any = None, **inputs: Any) -> Seq2SeqLMOutput:
        encoded = inputs.get("encoder_outputs")
        if not self.config.is_encoder_decoder:
            numbers = [0] * len(inputs["input_ids"])
        elif encoded is None:
            numbers = self.rows.encode(inputs | {"attention_mask": attention_mask})
        elif isinstance(encoded, _Numbers):
            numbers = encoded.last_hidden_state.flatten().tolist()
        else:
            raise Error(f"a quantized model runs its own encoder; give {self.main_input_name}, not encoder_outputs")
        if self.config.is_encoder_decoder:
            tokens, mask = inputs["decoder_input_ids"], inputs.get("decoder_attention_mask")
        else:
            tokens, mask = inputs["input_ids"], attention_mask
        real = tokens if mask is None else [row[kept != 0] for row, kept in zip(tokens, mask, strict=True)]
        rows = [(number, tuple(row.tolist())) for number, row in zip(numbers, real, strict=True)]
        return Seq2SeqLMOutput(logits=self.rows.logits(rows))


class Loop:
    """The `generate` of a class of transformers, or only the common loop for a class that it does not have."""

    def __init__(self, name: str, config: Any, main_input: str) -> None:
        self._name, self._config, self._main_input = name, config, main_input

    @cached_property
    def _skeleton(self) -> Any:
        kind: Any = getattr(transformers, self._name, None)
        is_known = type(self._config) is getattr(kind, "config_class", None) and hasattr(kind, "generate")
        bases = (kind,) if is_known else (transformers.PreTrainedModel, transformers.GenerationMixin)
        config = copy.deepcopy(self._config)
        config._attn_implementation = "eager"
        with torch.device("meta"):
            model = bases[0](config)
        model.__class__ = type(self._name, (_Driver, *bases), {"main_input_name": self._main_input})
        return model.eval()

    def generate(self, quantized: Model, settings: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        # Each call has states of its own, so threads may share a model.
        model = copy.copy(self._skeleton)
        model.rows, model.generation_config = _Rows(quantized), settings
        return model.generate(*args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        return Loop, (self._name, self._config, self._main_input)
