"""What a float model's decoder reads as it generates, which is what it is calibrated on."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
import transformers

TOKENS = "decoder_input_ids"
#: The most tokens that are generated for a sample, as float models are slow.
_NEW_TOKENS = 64


@dataclass(frozen=True)
class Transcript:
    """One sequence."""

    #: The model's inputs, among which are all of its tokens.
    call: dict[str, torch.Tensor]
    #: What the decoder began with. None stands for a token that the model was asked for first, such as a language.
    start: list[int | None]


@contextmanager
def recording(module: Any, limit: int, new_tokens: int = _NEW_TOKENS) -> Iterator[list[Transcript]]:
    """Keeps the first sequence of each run of the common loop, inside whatever a model's own `generate` adds to it."""
    transcripts: list[Transcript] = []
    # The lengths that the decoder was called with before that.
    asked: list[int] = []

    class Recorder(transformers.GenerationMixin):  # type: ignore[misc]
        def generate(self, inputs: Any = None, generation_config: Any = None, *args: Any, **kwargs: Any) -> Any:
            given = {module.main_input_name: inputs} | kwargs
            names = (module.main_input_name, "attention_mask")
            call = {name: given[name][:1] for name in names if isinstance(given.get(name), torch.Tensor)}
            chosen, start = list(asked), given.get(TOKENS)
            length = 1 if start is None else start.shape[1]
            new = max(min(new_tokens, limit - length), 1) if module.config.is_encoder_decoder else 1
            quick = {
                "max_new_tokens": new,
                "max_length": None,
                "min_length": 0,
                "min_new_tokens": None,
                "do_sample": False,
            }
            kwargs |= quick | {"num_beams": 1, "num_return_sequences": 1}
            if generation_config is not None:
                generation_config = type(generation_config).from_dict(generation_config.to_dict())
                kwargs = generation_config.update(**kwargs)
            result = super().generate(inputs, generation_config, *args, **kwargs)
            tokens = getattr(result, "sequences", result)[:1]
            if module.config.is_encoder_decoder:
                call[TOKENS] = tokens[:, :-1]
            start = [None if at in chosen else token for at, token in enumerate(tokens[0, :length].tolist())]
            transcripts.append(Transcript(call, start))
            asked.clear()
            return result

    def note(_module: Any, _args: Any, kwargs: Any) -> None:
        if kwargs.get(TOKENS) is not None:
            asked.append(kwargs[TOKENS].shape[1])

    kind = type(module)
    module.__class__ = type(kind.__name__, (kind, Recorder), {"__module__": kind.__module__})
    try:
        with module.register_forward_pre_hook(note, with_kwargs=True):
            yield transcripts
    finally:
        module.__class__ = kind
