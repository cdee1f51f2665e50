"""From any kind of torch model to the archive of `torch.export.save`, which the library imports."""

import io
import os
import sys
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from typing import Any, NoReturn

import torch
from torch.export import ExportedProgram

from .. import _native, _readings
from .._arrays import arrays_in, batch_length
from .._batches import resized
from .._interrupts import interruptibly
from .._model import Settings
from .._readings import Call, Callee
from .._signature import requiring
from .._sources import Hints
from .._warnings import warn
from . import axes, examples, fallback, marks, modules, recurrent, script, state
from .axes import Axes


def to_native(model: Any, hints: Hints) -> _native.Model:
    """Imports an ExportedProgram, a module of any kind, or the path of a TorchScript file."""
    with warnings.catch_warnings():
        # They are about how torch is called here, and the user can do nothing about them.
        warnings.filterwarnings("ignore", module=r"torch\.|qlower\.")
        warnings.filterwarnings("ignore", "The tensor attributes? .* assigned during export")
        warnings.simplefilter("ignore", FutureWarning)
        if isinstance(model, ExportedProgram):
            if not marks.wrapped_calls(model.graph_module):
                return from_program(model, hints.settings)
            # Its graph was rewritten in place, and can no longer be saved.
            model = model.module()
        if isinstance(model, (str, os.PathLike)):
            model = script.load(model)
        keeping = marks.calls_marked if hints.keeps_functions else nullcontext
        with modules.plain_operators(), modules.for_inference(model) as module, keeping(module):
            if generates(module) and hints.cache is not False:
                return _from_language_model(module, hints)
            if hints.cache:
                raise _native.Error(
                    f"cache=True needs a model of transformers that generates, not a {type(module).__name__}"
                )
            with modules.without_caches(module):
                return _from_module(module, hints)


def generates(module: Any) -> bool:
    kind = getattr(sys.modules.get("transformers.modeling_utils"), "PreTrainedModel", None)
    return kind is not None and isinstance(module, kind) and bool(module.can_generate())


def _from_language_model(module: torch.nn.Module, hints: Hints) -> _native.Model:
    """One that cannot be captured with its cache still gives the logits of a whole text."""
    from . import language

    try:
        return language.to_native(module, hints, from_program)
    except language.NoCacheError as error:
        refusal = error
    cause = f"this {type(module).__name__} cannot be captured with its cache, and so cannot generate: {refusal}"
    if hints.cache:
        raise language.NoCacheError(cause) from refusal
    if hints.data is not None:
        hints.data.complete = None
    is_unasked = not isinstance(refusal, language.UnsuitedError)
    try:
        with modules.without_caches(module):
            native = _from_module(module, hints)
    except _native.Error as error:
        if is_unasked:
            raise _native.Error(f"{cause}\nWithout a cache: {error}") from error
        raise
    if is_unasked:
        warn(f"{cause}\nIt gives the logits of a whole text, as cache=False asks for")
    return language.without_cache(native, refusal)


def from_program(program: ExportedProgram, settings: Settings) -> _native.Model:
    """Imports a program as its saved file would be, and has torch rewrite the operators that are refused."""
    if any(str(node.target) == "flat_apply" for node in program.graph.nodes):
        # torch cannot save this, which indexing under vmap leaves, as in some masks of transformers.
        program = program.run_decompositions({})
    try:
        return _import(program, settings)
    except _native.Error as error:
        refusal = error
    return fallback.retry(program, refusal, lambda rewritten: _import(rewritten, settings))


def _import(program: ExportedProgram, settings: Settings) -> _native.Model:
    modules.name_containers(program.call_spec.in_spec)
    modules.name_containers(program.call_spec.out_spec)
    if modules.is_large(program):
        with tempfile.TemporaryDirectory() as folder:
            torch.export.save(program, path := os.path.join(folder, "model.pt2"))
            return _native.Model.from_content_of(path, settings.native())
    archive = io.BytesIO()
    torch.export.save(program, archive)
    return interruptibly(lambda _: _native.Model.from_bytes(archive.getvalue(), settings.native()))


def _from_module(module: torch.nn.Module, hints: Hints) -> _native.Model:
    """Tries the most general export first. Each later one leaves fewer sizes free."""
    is_script = isinstance(module, torch.jit.ScriptModule)
    as_floats = hints.data is not None and hints.data.pixels.explains_bytes
    buffers = state.Buffers(module)

    def arguments(call: Call) -> Call:
        return modules.bind(module, examples.to_tensors(call, bytes_as_floats=as_floats))

    def run(call: Call) -> None:
        args, kwargs = arguments(call)
        modules.register_dataclasses(module(*args, **kwargs))

    def run_small_or_whole(call: Call) -> Call:
        """A part may not run alone: a graph's edges name its nodes."""
        try:
            run(small := resized(call, 2))
        except Exception:
            run(call)
            return call
        return small

    def export(call: Call, free: list[Axes]) -> tuple[_native.Model, Call, list[Axes]]:
        run(call)
        call = arguments(call)
        exportable = script.convert(module, call) if is_script else module
        shapes = axes.dynamic_shapes(exportable, call, free, hints.dynamic_shapes)

        def read() -> tuple[_native.Model, Call, list[Axes]]:
            with recurrent.at_any_length():
                program = torch.export.export(exportable, call.args, call.kwargs, dynamic_shapes=shapes, strict=False)
            # The archive counts as the size before quantizing, so it should hold no example.
            program._example_inputs = None
            return from_program(program, hints.settings), call, axes.free_in(program)

        # The examples have moved any state on.
        result = read()
        return read() if buffers.restore(result[0]) else result

    traced = examples.traced(module) if hints.example is None else None
    calls = [traced[0]] if traced else _example_calls(hints, modules.callee(module, run_small_or_whole))
    if hints.data is not None and hints.dynamic_shapes is None and not traced:
        for late in hints.data.late_examples():
            # One that the module itself refuses is reported as the data is read.
            with suppress(Exception):
                run_small_or_whole(late)
                calls.append(late)
    # In the order of the parameters, whatever that of a batch's keys.
    calls = [modules.bind(module, call) for call in calls]
    needed = axes.varying(calls) if hints.dynamic_shapes is None else []
    if traced:
        attempts = [(*traced, False)]
    elif hints.dynamic_shapes is None:
        first = axes.best_example(calls, needed)
        try:
            small = run_small_or_whole(first)
        except Exception as failure:
            _refuse(module, failure)
        attempts = list(_attempts(first, small, needed))
    else:
        attempts = [(calls[0], [set() for _ in arrays_in(calls[0])], False)]

    failures: list[Exception] = []
    captured = None
    for call, free, must_free_batch in attempts:
        try:
            result = export(call, free)
        except Exception as failure:
            failures.append(failure)
            continue
        if captured is None or axes.covers(result[2], needed):
            captured = result
        if not must_free_batch or result[0].fixed_batch() is None:
            break
    if captured is None:
        _refuse(module, failures[-1])
    native, call, free = captured
    state.refuse_state(module, call, lambda: buffers.restore(native))
    cause = failures[0] if failures else None
    if not axes.covers(free, needed):
        raise _native.Error(_fixed_axes(module, call, needed, free, cause)) from cause
    if cause and not axes.covers(free, hoped := [wanted - {0} for wanted in attempts[0][1]]):
        warn(_fixed_axes(module, call, hoped, free, cause, vary=False))
    return requiring(native, modules.changed_defaults(module, call))


def _attempts(first: Call, small: Call, needed: list[Axes]) -> Iterator[tuple[Call, list[Axes], bool]]:
    """Each example to export with, the free axes of its arrays, and whether it is of use only with a free batch."""
    none: list[Axes] = [set() for _ in arrays_in(first)]
    likely = axes.likely(first, needed)
    batch = [free & {0} for free in likely]
    most = [[a | b for a, b in zip(guessed, needed, strict=True)] for guessed in (likely, batch)]
    # torch.export fixes any axis whose length is 1.
    for choice in _distinct(most):
        yield small, choice, batch_length(first) != batch_length(small)
    without_batch = [[free - shared for free, shared in zip(choice, batch, strict=True)] for choice in most]
    for choice in _distinct(without_batch):
        if choice != none:
            yield first, choice, False
    if any(needed):
        # These two only find out what the error can offer.
        yield small, batch, False
    yield first, none, False


def _distinct(choices: list[list[Axes]]) -> list[list[Axes]]:
    return [choice for position, choice in enumerate(choices) if choice not in choices[:position]]


def _refuse(module: torch.nn.Module, failure: Exception) -> NoReturn:
    if isinstance(failure, _native.Error):
        raise failure
    raise _native.Error(
        f"torch.export cannot capture this {type(module).__name__}: {_first_lines(failure)}\n"
        "Its forward must not branch on the values of tensors, or leave torch for NumPy. "
        "The exception above this one shows the line at fault"
    ) from failure


def _fixed_axes(
    module: torch.nn.Module,
    call: Call,
    wanted: list[Axes],
    free: list[Axes],
    cause: Exception | None,
    vary: bool = True,
) -> str:
    """Says which of the `wanted` axes are not `free`, and what to do."""
    names = modules.array_names(module, call)
    lost = [
        f"axis {a} of {name}" for name, ours, kept in zip(names, wanted, free, strict=True) for a in sorted(ours - kept)
    ]
    why = _first_lines(cause) if cause else "its forward works only at one length, or takes it as a plain number"
    verb = ("varies" if len(lost) == 1 else "vary") + " in the data, but cannot" if vary else "cannot"
    return (
        f"{' and '.join(lost)} {verb} stay free in this {type(module).__name__}: {why}\n"
        f"Pad or resize the inputs to one length there, and give dynamic_shapes={axes.source(module, call, free)}"
    )


def _example_calls(hints: Hints, callee: Callee) -> list[Call]:
    if hints.example is not None:
        return [_readings.choose(hints.example, callee, exact=True).apply(hints.example)[0]]
    if hints.data is not None:
        return hints.data.examples(callee)
    raise _native.Error(
        "a module has to be run once to be captured; add an input like the model's own, such as "
        "example=torch.zeros(1, 3, 224, 224), a tuple for several inputs, or a dict from a tokenizer"
    )


def _first_lines(failure: Exception) -> str:
    return f"{type(failure).__name__}: {str(failure).strip().partition(chr(10) * 2)[0]}"
