"""From any kind of torch model to the archive of `torch.export.save`, which the library imports."""

import io
import os
import warnings
from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any

import torch
from torch.export import ExportedProgram

from .. import _native, _readings
from .._arrays import batch_length
from .._batches import resized
from .._model import Settings
from .._readings import Call, Callee
from .._signature import requiring
from .._sources import Hints
from . import examples, marks, modules, script, state
from .examples import Axes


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
            return _from_module(module, hints)


def from_program(program: ExportedProgram, settings: Settings) -> _native.Model:
    """Imports a program as its saved file would be."""
    modules.name_containers(program.call_spec.in_spec)
    modules.name_containers(program.call_spec.out_spec)
    archive = io.BytesIO()
    torch.export.save(program, archive)
    return _native.Model.from_bytes(archive.getvalue(), settings.native())


def _from_module(module: torch.nn.Module, hints: Hints) -> _native.Model:
    """Tries the most general export first. Each later one leaves fewer sizes free."""
    is_script = isinstance(module, torch.jit.ScriptModule)
    as_floats = hints.data is not None and hints.data.pixels.explains_bytes

    def arguments(call: Call) -> Call:
        return modules.bind(module, examples.to_tensors(call, bytes_as_floats=as_floats))

    def run(call: Call) -> None:
        args, kwargs = arguments(call)
        modules.register_dataclasses(module(*args, **kwargs))

    def run_small_or_whole(call: Call) -> None:
        try:
            run(resized(call, 2))
        except Exception:
            run(call)

    attempts = list(_attempts(module, hints, modules.callee(module, run_small_or_whole)))
    failure: Exception | None = None
    captured = None
    for call, axes, must_free_batch in attempts:
        try:
            run(call)
            call = arguments(call)
            exportable = script.convert(module, call) if is_script else module
            shapes = hints.dynamic_shapes or examples.dynamic_shapes(exportable, call, axes)
            program = torch.export.export(exportable, call.args, call.kwargs, dynamic_shapes=shapes, strict=False)
            # The archive counts as the size before quantizing, so it should hold no example.
            program._example_inputs = None
            captured = from_program(program, hints.settings), call
        except Exception as cause:
            failure = cause
            continue
        if not must_free_batch or captured[0].fixed_batch() is None:
            break
    if captured is not None:
        native, call = captured
        state.refuse_state(module, call)
        return requiring(native, modules.changed_defaults(module, call))
    if isinstance(failure, _native.Error):
        raise failure
    raise _native.Error(
        f"torch.export cannot capture this {type(module).__name__}: {_first_lines(failure)}\n"
        "Its forward must not branch on the values of tensors, or leave torch for NumPy. "
        "The exception above this one shows the line at fault"
    ) from failure


def _attempts(module: torch.nn.Module, hints: Hints, callee: Callee) -> Iterator[tuple[Call, list[Axes], bool]]:
    """Each example to export with, the free axes of its arrays, and whether it is of use only with a free batch."""
    traced = examples.traced(module) if hints.example is None else None
    if traced is not None:
        yield *traced, False
        return
    calls = _example_calls(hints, callee)
    first, axes = calls[0], examples.varying_axes(calls)
    if hints.dynamic_shapes is None:
        # torch.export fixes any axis whose length is 1.
        for choice in (axes, [free & {0} for free in axes]) if any(free - {0} for free in axes) else (axes,):
            yield resized(first, 2), choice, batch_length(first) != 2
        if any(free - {0} for free in axes):
            yield first, [free - {0} for free in axes], False
    yield first, [set() for _ in axes], False


def _example_calls(hints: Hints, callee: Callee) -> list[Call]:
    if hints.example is not None:
        return [_readings.choose(hints.example, callee, exact=True).apply(hints.example)[0]]
    if hints.data is not None:
        return hints.data.examples(callee)
    raise _native.Error(
        "a module has to be run once to be captured; add an input like the model's own, such as "
        "example=torch.zeros(1, 3, 224, 224), a tuple for several inputs, or a dict from a tokenizer"
    )


def _first_lines(failure: Exception | None) -> str:
    return f"{type(failure).__name__}: {str(failure).strip().partition(chr(10) * 2)[0]}"
