"""From a model of transformers and some calls of it to a quantized model that knows how it was called."""

import copy
import functools
import inspect
import json
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any
from unittest import mock

import torch

from .. import _api, _generation, _native
from .._data import Data
from .._description import described
from .._model import Model, Settings
from .._pixels import Pixels, with_configuration
from .._sources import Hints, to_native
from .._torch import language, modules, transcripts
from .._torch.capture import generates
from .._warnings import warn
from ._examples import Call, with_other_sizes
from ._stand_in import FILLS, NOTE, QuantizedModel, filled

#: Arguments that default to the configuration's attribute of their name.
CONFIGURED = ("output_attentions", "output_hidden_states")


@dataclass(frozen=True)
class Use:
    """What the object around a model needs of it."""

    processor: Any = None
    #: Gives the outputs to keep, from all of them and the call.
    select: Callable[[dict[str, Any], Call], dict[str, Any]] = lambda outputs, _: outputs
    #: An output that `select` adds, only for accuracy to be measured on it.
    judge: str | None = None
    notes: Mapping[str, Any] = field(default_factory=dict)
    #: As for `qlower.quantize`.
    cache: bool | None = False


def without_padding(output: torch.Tensor, call: Call) -> torch.Tensor:
    """Zero for the tokens that are padding. That tells the runtime that it need not compute them."""
    mask = call.get("attention_mask")
    return output if mask is None else torch.where(mask[..., None] != 0, output, 0.0)


def replaced(host: Any, model: torch.nn.Module, other: torch.nn.Module) -> Any:
    """A copy of `host`, which has `other` in the place of `model`."""
    return copy.deepcopy(host, {id(model): other})


def record(model: torch.nn.Module, run: Callable[[torch.nn.Module], object]) -> list[Call]:
    """The calls that `run` makes of a copy of `model`."""
    calls: list[Call] = []
    with modules.for_inference(model) as module:
        names, forward = _positional(module), module.forward

        @functools.wraps(forward)
        def keep(*args: Any, **kwargs: Any) -> Any:
            calls.append(dict(zip(names, args, strict=False)) | kwargs)
            return forward(*args, **kwargs)

        # sentence-transformers goes past hooks.
        with mock.patch.object(module, "forward", keep):
            run(module)
    if not calls:
        raise _native.Error(f"the examples never called the {type(model).__name__}, so there is nothing to quantize")
    return calls


def record_generation(model: Any, run: Callable[[torch.nn.Module], object]) -> list[Call]:
    """The sequences that `run` has a copy of `model` generate from. Those of a decoder include what it generated."""
    with modules.for_inference(model) as module, transcripts.recording(module, language.context(model.config)) as seen:
        run(module)
    if not seen:
        raise _native.Error(f"this {type(model).__name__} generates in a way of its own, which qlower cannot follow")
    return [transcript.call for transcript in seen]


def completed(model: Any, calls: list[Call]) -> list[Call]:
    """With the decoder's tokens, where an encoder-decoder's calls lack them."""
    if not (generates(model) and model.config.is_encoder_decoder):
        return calls
    with modules.plain_operators(), modules.for_inference(model) as module:
        given = (({name: it for name, it in call.items() if name != "labels"}, call.get("labels")) for call in calls)
        return [each for inputs, labels in given for each in language.completed(module, inputs, labels)]


def quantize(model: Any, calls: list[Call], use: Use, options: dict[str, Any]) -> QuantizedModel:
    calls = with_other_sizes(completed(model, calls), use.processor, model.main_input_name)
    use = replace(use, cache=options.pop("cache", use.cache))
    settings = Settings(limits=options.get("limits"))
    original = Model(capture(model, calls, use, settings, options.pop("dynamic_shapes", None)), settings)
    names = [port.name for port in original.outputs]
    scores = [name for name in names if not any(part in name for part in ("hidden_state", "attentions"))]
    judged = [use.judge] if use.judge in names else scores if any("logits" in name for name in names) else names
    options = {"outputs": None if judged == names else judged, **options}
    config = copy.deepcopy(model.config)
    config.dtype = torch.float32
    return QuantizedModel.of(
        _api.quantize(original, list(map(_tensors, calls)), **options),
        config,
        copy.deepcopy(getattr(model, "generation_config", None)),
    )


def capture(model: Any, calls: list[Call], use: Use, settings: Settings, dynamic_shapes: Any = None) -> _native.Model:
    """The float model, with its classes, any preprocessing, and the note that a `QuantizedModel` reads."""
    parameters, config, first = inspect.signature(model.forward).parameters, model.config, _tensors(calls[0])
    defaults = {name: it.default for name, it in parameters.items() if isinstance(it.default, (int, float, str))}
    defaults |= {name: getattr(config, name, False) for name in CONFIGURED} | {"use_cache": False}
    flags = {name: value for name, value in calls[0].items() if name not in first and value is not None}
    flags = {name: value for name, value in flags.items() if name != "return_dict" and value != defaults.get(name)}
    if odd := [name for name, value in flags.items() if not isinstance(value, (int, float, str))]:
        raise _native.Error(f'{odd[0]} is a {type(flags[odd[0]]).__name__}; give tensors, as with return_tensors="pt"')
    names = _positional(model)

    def add_flags(_module: Any, args: Any, kwargs: Any) -> Any:
        return args, kwargs | flags | {"return_dict": True}

    def select(_module: Any, args: Any, kwargs: Any, result: Any) -> Any:
        return use.select(dict(result), dict(zip(names, args, strict=False)) | kwargs)

    def hints(cache: bool) -> Hints:
        return Hints(settings, None, Data(list(map(_tensors, calls)), Pixels(), None), dynamic_shapes, cache=cache)

    native, refusal = None, f"it was quantized with {next(iter(flags))}" if flags else None
    if use.cache or (use.cache is None and generates(model) and not flags):
        try:
            if refusal:
                raise _native.Error(f"a model that generates cannot be quantized with {next(iter(flags))}")
            native = _with_tokenizer(to_native(model, hints(cache=True)), use.processor)
        except language.NoCacheError as error:
            if use.cache:
                raise
            refusal = str(error.__cause__)
            if not isinstance(error.__cause__, language.UnsuitedError):
                warn(str(error))
    with (
        modules.plain_operators(),
        modules.for_inference(model) as module,
        module.register_forward_pre_hook(add_flags, with_kwargs=True),
    ):
        result = module(**first)
        if not isinstance(result, Mapping):
            raise _native.Error(f"this {type(model).__name__} returns no ModelOutput; give it to `qlower.quantize`")
        optional = [name for name in FILLS if name in parameters and _is_optional(module, first, name)]
        if native is None:
            with module.register_forward_hook(select, with_kwargs=True):
                native = to_native(module, hints(cache=False))
            native = language.without_cache(native, refusal) if refusal and generates(model) else native
    note = {
        "class": type(model).__name__,
        "result": [type(result).__module__, type(result).__name__],
        "main_input": model.main_input_name,
        "parameters": names,
        "defaults": defaults,
        "flags": flags,
        "optional": optional,
        "judge": use.judge,
        **use.notes,
    }
    return _described(native.with_note(NOTE, json.dumps(note)), config, use.processor)


def _with_tokenizer(model: _native.Model, processor: Any) -> _native.Model:
    # Only the command needs it, which says so if it is missing.
    with suppress(_native.Error):
        return _generation.with_tokenizer(model, processor)
    return model


def _described(model: _native.Model, config: Any, processor: Any) -> _native.Model:
    images = getattr(processor, "image_processor", processor)
    if hasattr(config, "pretrained_cfg"):
        model = with_configuration(model, json.dumps({"pretrained_cfg": config.pretrained_cfg}))
    elif hasattr(images, "image_mean"):
        model = with_configuration(model, images.to_json_string())
    names, problem = getattr(config, "id2label", None) or {}, getattr(config, "problem_type", None)
    is_multi_label = problem == "multi_label_classification"
    if is_multi_label or (problem != "regression" and any(name != f"LABEL_{at}" for at, name in names.items())):
        # A backbone has no scores, and a detector has one more.
        with suppress(_native.Error):
            return described(model, names, is_multi_label, None)
    return model


def _is_optional(module: Any, call: Call, name: str) -> bool:
    """Whether leaving an input out is the same as giving its usual value everywhere."""
    others = {key: value for key, value in call.items() if key != name}
    try:
        without, usual = module(**others), module(**others, **{name: filled(name, call[module.main_input_name])})
    except Exception:
        return False
    return bool(torch.allclose(without[0], usual[0], rtol=1e-3, atol=1e-3))


def _positional(model: Any) -> list[str]:
    parameters = inspect.signature(model.forward).parameters.values()
    return [it.name for it in parameters if it.kind is it.POSITIONAL_OR_KEYWORD]


def _tensors(call: Call) -> Call:
    """As plain tensors on the CPU, without those that only ask for a loss."""
    tensors = {name: value for name, value in call.items() if isinstance(value, torch.Tensor) and name != "labels"}
    with torch.inference_mode(False):
        return {name: (it.float() if it.is_floating_point() else it).cpu().clone() for name, it in tensors.items()}
