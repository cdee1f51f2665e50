"""A causal or encoder-decoder model of transformers, with its cache as state and with what it needs to generate."""

import inspect
import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import torch
import transformers
from torch.export import ExportedProgram

from .. import _generation, _native, _readings
from .._arrays import is_array, to_numpy
from .._batches import resized
from .._model import Model, Settings
from .._readings import Call
from .._signature import called_as
from .._sources import Hints
from . import axes, examples, modules, transcripts
from .decoders import Decoder
from .transcripts import TOKENS

#: The keywords of a call.
Inputs = dict[str, Any]

#: Why a model has no cache, and the most tokens that its encoder takes, as qlower/src/generation.rs reads them.
_REFUSAL, _ENCODER_CONTEXT = "qlower.generation.refusal", "qlower.generation.encoder_context"
_MASK, _DECODER_MASK = "attention_mask", "decoder_attention_mask"
#: Those that a call may give, since they change nothing.
_FLAGS = {"use_cache": True, "return_dict": True}
#: What a configuration calls its context, the decoder's own first.
_LIMITS = ("max_target_positions", "max_decoder_position_embeddings", "max_position_embeddings", "max_seq_len")
#: The context of a model that states none.
_NO_LIMIT = 1 << 20
#: What the labels of a loss have for padding.
_NO_LABEL = -100


class NoCacheError(_native.Error):
    """Why a model cannot be captured with its cache."""


class UnsuitedError(NoCacheError):
    """The model is called in a way that generation does not call it."""


def without_cache(model: _native.Model, reason: object) -> _native.Model:
    return model.with_note(_REFUSAL, str(reason))


def context(config: Any) -> int:
    rotation = getattr(config.get_text_config(decoder=True), "rope_parameters", None) or {}
    if rotation.get("rope_type") == "longrope":
        # Beyond it all positions turn otherwise, and a cache would be stale.
        return int(rotation["original_max_position_embeddings"])
    for part in (getattr(config, "decoder", None), config, config.get_text_config(decoder=True)):
        for name in _LIMITS:
            if isinstance(limit := getattr(part, name, None), int) and limit > 0:
                return limit
    return _NO_LIMIT


def to_native(module: Any, hints: Hints, load: Callable[[ExportedProgram, Settings], _native.Model]) -> _native.Model:
    """Raises, with the reason, for a model that cannot be captured so."""
    if hints.dynamic_shapes is not None:
        raise UnsuitedError("it was given dynamic_shapes")
    if module._forward_hooks or module._forward_pre_hooks:
        raise UnsuitedError("it has hooks")
    if not module.config.is_encoder_decoder and module.main_input_name != "input_ids":
        raise UnsuitedError(f"it takes {module.main_input_name} rather than tokens")
    calls = _example_calls(module, hints)
    decoder, ignored = _decoder(module, calls)
    failures = []
    for with_positions in (False, True):
        try:
            program, empty = decoder.export(with_positions=with_positions)
            # A session would pack a copy of the weights.
            in_torch = modules.is_large(program)
            pure = load(program, hints.settings)
            decoder.check(empty, program.module(check_guards=False) if in_torch else Model(pure, hints.settings))
            stateful = pure.with_state(json.dumps(decoder.declared(empty)))
        except (OSError, MemoryError):
            raise
        except Exception as failure:
            failures.append(failure)
        else:
            return _described(stateful, decoder, ignored)
    first = failures[0]
    cause = str(first).strip().partition("\n\n")[0]
    if "Constraints violated" in cause:
        raise NoCacheError("torch.export cannot leave the length of a call and the size of its cache free") from first
    raise NoCacheError(cause if isinstance(first, _native.Error) else f"{type(first).__name__}: {cause}") from first


def _example_calls(module: Any, hints: Hints) -> list[Inputs]:
    def attempt(call: Call) -> None:
        inputs = _named(module, examples.to_tensors(resized(call, 1), bytes_as_floats=False))
        start = {TOKENS: torch.zeros(1, 1, dtype=torch.long)} if _lacks_tokens(module, inputs) else {}
        module(**inputs, **start)

    callee, data = modules.callee(module, attempt), hints.data
    if data is not None and module.config.is_encoder_decoder:
        data.complete = lambda call, labels: (Call((), it) for it in completed(module, _named(module, call), labels))
    elif data is not None:
        data.complete = lambda call, _: [Call((), _named(module, call))]
    if hints.example is not None:
        calls = [_readings.choose(hints.example, callee, exact=True).apply(hints.example)[0]]
    elif data is not None:
        calls = data.examples(callee) + data.late_examples()
    elif module.main_input_name == "input_ids":
        calls = [Call((torch.zeros(1, 2, dtype=torch.long),), {})]
    else:
        raise UnsuitedError(f"it needs an example of its {module.main_input_name}")
    return [_named(module, examples.to_tensors(call, bytes_as_floats=False)) for call in calls]


def _named(module: Any, call: Call) -> Inputs:
    given = dict(zip(inspect.signature(module.forward).parameters, call.args, strict=False)) | call.kwargs
    return {name: value for name, value in given.items() if value is not None}


def _lacks_tokens(module: Any, inputs: Inputs) -> bool:
    return bool(module.config.is_encoder_decoder) and not {TOKENS, "decoder_inputs_embeds"} & inputs.keys()


def completed(module: Any, inputs: Inputs, labels: Any = None) -> Iterator[Inputs]:
    """The inputs. If they lack the decoder's, each sample with those: from its labels, or else as it is generated."""
    if not _lacks_tokens(module, inputs):
        yield inputs
        return
    inputs = examples.to_tensors(Call((), inputs), bytes_as_floats=False).kwargs
    targets = to_numpy(labels) if is_array(labels) else None
    for row in range(len(inputs[module.main_input_name])):
        sample = {name: it[row : row + 1] if isinstance(it, torch.Tensor) else it for name, it in inputs.items()}
        sample.pop(_DECODER_MASK, None)
        if targets is not None and targets.ndim == 2 and (targets[row] != _NO_LABEL).any():
            yield sample | {
                TOKENS: _shifted(module, torch.tensor(targets[row][targets[row] != _NO_LABEL])[None].long())
            }
        else:
            yield sample | {TOKENS: _transcript(module, sample).call[TOKENS]}


def _shifted(module: Any, labels: torch.Tensor) -> Any:
    if hasattr(module, "prepare_decoder_input_ids_from_labels"):
        return module.prepare_decoder_input_ids_from_labels(labels)
    return torch.cat([torch.tensor([[module.generation_config.decoder_start_token_id]]), labels[:, :-1]], 1)


def _transcript(module: Any, sample: Inputs, **length: int) -> transcripts.Transcript:
    with transcripts.recording(module, context(module.config), **length) as seen:
        try:
            module.generate(**{name: sample[name] for name in (module.main_input_name, _MASK) if name in sample})
        except Exception as cause:
            raise _native.Error(f"the float model cannot generate ({cause}); give {TOKENS} with the data") from cause
    return seen[0]


def _decoder(module: Any, calls: list[Inputs]) -> tuple[Decoder, list[str]]:
    """Also gives the arguments that have no effect."""
    config, main, first = module.config, module.main_input_name, calls[0]
    taken = {*inspect.signature(module.forward).parameters}
    own = {main, _MASK} | ({TOKENS, _DECODER_MASK} if config.is_encoder_decoder else set())
    asked = [name for name in ("output_attentions", "output_hidden_states") if getattr(config, name, False)]
    ignored = [name for name, it in first.items() if name not in own | taken and isinstance(it, torch.Tensor)]
    asked += [name for name, it in first.items() if name not in {*own, *ignored} and it is not _FLAGS.get(name)]
    if asked or main not in first:
        raise UnsuitedError(
            f"it was quantized with {asked[0] if asked else 'no ' + main}, which generation does not give it"
        )
    if any(getattr(first.get(name), "ndim", 2) != 2 for name in ("input_ids", _MASK if main == "input_ids" else "")):
        raise UnsuitedError("its tokens and their mask must be [batch, length]")
    limit = context(config)
    if not config.is_encoder_decoder:
        return Decoder(module, main, {}, {}, limit), ignored
    if main == "input_ids":
        most = getattr(getattr(config, "encoder", config), "max_position_embeddings", None)
        ids = first[main][0][first[_MASK][0] != 0] if _MASK in first else first[main][0]
        return Decoder(module, TOKENS, {main: ids[torch.arange(5) % len(ids)][None]}, {main: {1: most}}, limit), ignored
    fixed = {name: first[name][:1].clone() for name in (main, _MASK) if name in first}
    if _ignores_mask(module, fixed):
        ignored.append(_MASK)
        fixed.pop(_MASK, None)
    varying = axes.varying([Call(tuple(call[name] for name in fixed), {}) for call in calls])
    free = {name: dict.fromkeys(ours - {0}) for name, ours in zip(fixed, varying, strict=True)}
    return Decoder(module, TOKENS, fixed, free, limit), ignored


def _ignores_mask(module: Any, fixed: Inputs) -> bool:
    main = fixed[module.main_input_name]
    inputs = {module.main_input_name: main, TOKENS: torch.zeros(1, 1, dtype=torch.long), "return_dict": True}
    half = torch.ones_like(fixed[_MASK]) if _MASK in fixed else torch.ones(1, main.shape[-1], dtype=torch.long)
    half[:, half.shape[1] // 2 :] = 0
    try:
        return bool(torch.equal(module(**inputs).logits, module(**inputs, attention_mask=half).logits))
    except Exception:
        return False


def _described(model: _native.Model, decoder: Decoder, ignored: list[str]) -> _native.Model:
    """With the arguments of the original's `forward`, its settings of generation, and any tokenizer beside it."""
    module = decoder.module
    masks = {_MASK: "input_ids"} if module.main_input_name == "input_ids" else {}
    order = [module.main_input_name, _MASK] if _MASK in {*masks, *decoder.fixed, *ignored} else [module.main_input_name]
    if decoder.fixed:
        masks[_DECODER_MASK] = TOKENS
        order += [TOKENS, _DECODER_MASK]
    model = called_as(model, order, [name for name in (*ignored, *_FLAGS) if name not in order], masks)
    if most := decoder.free.get("input_ids", {}).get(1):
        model = model.with_note(_ENCODER_CONTEXT, str(most))
    model = model.with_generation_options(_options(decoder, model.generation_options()))
    # Without its files, a tokenizer is made up that knows no word.
    with suppress(Exception):
        if module.name_or_path:
            found = transformers.AutoTokenizer.from_pretrained(
                module.name_or_path, local_files_only=True, trust_remote_code=False
            )
            if len(found) > len(set(found.all_special_ids)):
                return _generation.with_tokenizer(model, found)
    return model


def _options(decoder: Decoder, defaults: str) -> str:
    config = decoder.module.generation_config
    options: dict[str, Any] = {name: getattr(config, name, None) for name in json.loads(defaults)}
    options["do_sample"] = bool(config.do_sample)
    options["start_tokens"] = [] if decoder.fixed or config.bos_token_id is None else [config.bos_token_id]
    if decoder.fixed:
        # One that cannot generate in float can still be given its first tokens.
        with suppress(_native.Error):
            options["start_tokens"] = _transcript(decoder.module, dict(decoder.fixed), new_tokens=1).start
    if config.min_new_tokens is None and config.min_length and decoder.fixed:
        options["min_new_tokens"] = max(config.min_length - len(options["start_tokens"]), 0)
    # Some say -1 for no limit.
    options["top_k"] = options["top_k"] and max(options["top_k"], 0)
    if isinstance(options["forced_eos_token_id"], list):
        options["forced_eos_token_id"] = min(options["forced_eos_token_id"])
    return _generation.changed(defaults, options)
