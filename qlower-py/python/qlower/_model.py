"""The model that every function of the package takes or gives."""

import json
import os
import sys
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, TypeAlias

from . import _generation, _native, _padding
from ._arrays import Array, is_torch
from ._description import Names, described
from ._editing import Editing
from ._interrupts import interruptibly
from ._kernels import Adapter, Kernels
from ._signature import Port, Signature
from ._state import State
from ._summary import Summary
from ._warnings import warn

if TYPE_CHECKING:
    from ._torch.module import Module

StrPath: TypeAlias = str | os.PathLike[str]

_OTHER_FORMATS = {".qmodel", ".onnx", ".pt", ".pt2", ".pth", ".npy", ".npz"}


@dataclass(frozen=True)
class Settings:
    """How a model is run. None of it changes a result, but for `loop`, or a kernel that differs from its body."""

    threads: int | None = None
    backend: str | None = None
    compact: bool = False
    limits: Mapping[str, int] | None = None
    kernels: Kernels | None = None
    loop: bool = False

    def native(self) -> _native.Settings:
        if self.threads is not None and self.threads < 1:
            raise _native.Error(f"cannot run on {self.threads} threads; give 1 or more, or None for every core")
        for name, limit in (self.limits or {}).items():
            if not 0 <= limit < 1 << 64:
                raise _native.Error(f"the limit {name} is {limit}; give a whole number from 0 up")
        kernels = {name: Adapter(kernel) for name, kernel in (self.kernels or {}).items()}
        return _native.Settings(self.threads, self.backend, self.compact, dict(self.limits or {}), kernels)

    def on_this_cpu(self) -> "Settings":
        """Settings may have come from another kind of CPU. Any backend gives the same bits."""
        return self if self.backend in _native.backends() else replace(self, backend=None)


class Model(Editing):
    """A float or quantized model, which is called like the module that it came from.

    `quantize`, `lower` and `load` make one. It never changes, so threads may share it, and it can be pickled, copied
    and used after a fork. It releases the GIL while it runs.
    """

    def __init__(self, native: _native.Model, settings: Settings) -> None:
        self._held = native
        self._settings = settings
        self._native_settings = settings.native()
        self._signature = Signature(native)
        self._classes, self._metadata = native.classes(), native.metadata()
        self._generation_options = native.generation_options()
        self._cannot_generate = native.why_it_cannot_generate()
        self._packed: _native.Session | None = None
        self._with_inputs: dict[frozenset[str], Model] = {}
        self._with_ones: dict[tuple[bool, ...], Model | None] = {}

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        """Runs the model on the CPU, and gives tensors if any input is one, and NumPy arrays otherwise.

        A contiguous input of the model's own type is read where it lies; any other is converted first.
        """
        signature = self._signature
        if signature.defaults and (given := signature.defaults & {k for k, v in kwargs.items() if v is not None}):
            if given not in self._with_inputs:
                self._with_inputs[given] = self._derive(self._native.with_inputs(list(given), self._native_settings))
            return self._with_inputs[given](*args, **kwargs)
        values = signature.gather(args, kwargs)
        signature.check_flags(args, kwargs)
        if signature.takes_masks and (masks := signature.masks(signature.named(args, kwargs), values)):
            results = [self._run(signature.to_arrays(row)) for row in _padding.rows(values, masks)]
            return self._result(_padding.joined(results, masks, signature.inputs, signature.outputs), values)
        return self._result(self._run(signature.to_arrays(values)), values)

    def _result(self, outputs: list[Any], values: Sequence[Any]) -> Any:
        if any(is_torch(value, "Tensor") for value in values):
            outputs = list(map(sys.modules["torch"].from_numpy, outputs))
        return self._signature.result(outputs)

    def new_state(self, /, *args: Any, **kwargs: Any) -> State:
        """The state at the start of one sequence. The arguments are the model's fixed inputs, such as an encoder's."""
        signature, session = self._signature, self._session()
        return State(
            _native.State(session, signature.some_arrays(self._given(args, kwargs, signature.fixed), signature.fixed)),
            session,
        )

    def step(self, state: State, /, *args: Any, **kwargs: Any) -> Any:
        """Calls the model on the next part of a sequence, without the fixed inputs, and moves `state` on."""
        return self._step(state, args, kwargs, only_last=False)

    def step_last(self, state: State, /, *args: Any, **kwargs: Any) -> Any:
        """As `step`, where the outputs keep only the last position, which is quicker."""
        return self._step(state, args, kwargs, only_last=True)

    def _step(self, state: State, args: Sequence[Any], kwargs: Mapping[str, Any], *, only_last: bool) -> Any:
        self._check_own(state)
        values = self._given(args, kwargs, self._signature.varying)
        return self._result(
            state._native.step(self._signature.some_arrays(values, self._signature.varying), only_last), values
        )

    def _given(self, args: Sequence[Any], kwargs: Mapping[str, Any], only: Sequence[int]) -> list[Any]:
        given = self._signature.named(args, kwargs, only)
        values = self._signature.gather((), given, only)
        if self._signature.masks(given, values):
            raise _native.Error("a state holds one sequence, which has no padding; leave that out of the tokens")
        return [values[at] for at in only]

    def _check_own(self, state: State) -> None:
        if not isinstance(state, State):
            raise TypeError(f"the state is a {type(state).__name__}; give one from `new_state`")
        if state._session is not self._packed:
            raise _native.Error(
                "this state belongs to another model, or to another copy of it; make one with `new_state`"
            )

    def with_state(
        self,
        carried: Mapping[str, str],
        *,
        context: tuple[str, int, int] | None = None,
        fixed: Sequence[str] = (),
    ) -> "Model":
        """The same model, in which some inputs and outputs are state. It is saved so.

        Args:
            carried: For each input that is state, the output that becomes it in the next call. It starts as zeros.
            context: The input and the axis that count the positions of a sequence, and the most that one may have.
            fixed: The inputs that stay the same for a whole sequence. `new_state` takes them.
        """
        state = {
            "carried": [{"input": name, "output": output} for name, output in carried.items()],
            "context": context and dict(zip(("input", "axis", "limit"), context, strict=True)),
            "fixed": [fixed] if isinstance(fixed, str) else list(fixed),
        }
        return self._derive(self._native.with_state(json.dumps(state)))

    def generate(self, /, *args: Any, streamer: Any = None, state: State | None = None, **kwargs: Any) -> Any:
        """Gives each prompt with the tokens that follow it, as `generate` does in transformers.

        The arguments are the model's inputs with any `attention_mask`, and any of its `generation_options`, such as
        `max_new_tokens`, `do_sample`, `temperature`, `top_k`, `top_p` and `seed`. An encoder-decoder takes its
        encoder's inputs, and gives its decoder's tokens.

        Args:
            streamer: A streamer of transformers, or a function that is called with each new token.
            state: What the prompt goes on from. It takes all tokens but the last.
        """
        if self._cannot_generate:
            raise _native.Error(self._cannot_generate)
        if state is not None:
            self._check_own(state)
        return _generation.generate(self, args, kwargs, state, streamer)

    @property
    def generation_options(self) -> dict[str, Any]:
        """A copy of the defaults of `generate`."""
        return dict(json.loads(self._generation_options))

    def with_generation_options(self, **options: Any) -> "Model":
        """The same model with these among its defaults, such as `eos_token_id`."""
        return self._derive(
            self._native.with_generation_options(_generation.changed(self._generation_options, options))
        )

    def with_tokenizer(self, tokenizer: Any) -> "Model":
        """The same model, carrying a Hugging Face tokenizer and its chat template for the command and for Rust."""
        return self._derive(_generation.with_tokenizer(self._native, tokenizer))

    def _run(self, arrays: list[Array]) -> list[Array]:
        session = self._session()
        try:
            return session.run(arrays)
        except _native.Error as refusal:
            ones = tuple(size == 1 for array in arrays for size in array.shape)
            if ones not in self._with_ones:
                other = self._native.for_shapes([array.shape for array in arrays], self._native_settings)
                self._with_ones[ones] = None if other is None else self._derive(other)
            if (squeezed := self._with_ones[ones]) is not None:
                return squeezed._run(arrays)
            if advice := self._signature.advice(arrays):
                raise _native.Error(f"{refusal}{advice}") from None
            raise

    def _derive(self, native: _native.Model, kernels: Kernels | None = None) -> "Model":
        return Model(native, replace(self._settings, kernels={**(self._settings.kernels or {}), **(kernels or {})}))

    def _session(self) -> _native.Session:
        # No lock, which a fork could leave held: at worst two threads both pack the weights.
        if self._packed is None:
            self._packed = interruptibly(lambda _: self._pack())
        return self._packed

    def _pack(self) -> _native.Session:
        if isinstance(self._held, _native.Model):
            self._held = _native.Shelf.of(self._held) or self._held
        return _native.Session(self._held, self._native_settings, self._settings.loop)

    @property
    def inputs(self) -> tuple[Port, ...]:
        """The name, type and shape of each input."""
        return self._signature.inputs

    @property
    def outputs(self) -> tuple[Port, ...]:
        """The name, type and shape of each output."""
        return self._signature.outputs

    @property
    def classes(self) -> list[str] | None:
        """The names of its classes, by number, if it stores them."""
        return list(self._classes[0]) if self._classes else None

    @property
    def metadata(self) -> dict[str, str]:
        """A copy of the text that was stored with it."""
        return dict(self._metadata)

    def with_classes(self, classes: Names, *, multi_label: bool | None = None) -> "Model":
        """The same model with these class names, which are as for `quantize`."""
        return self._derive(described(self._native, classes, multi_label, None))

    def with_metadata(self, metadata: Mapping[str, str]) -> "Model":
        """The same model with these entries added to its metadata. An empty value removes its key."""
        return self._derive(described(self._native, None, None, metadata))

    def as_module(self) -> "Module":
        """An `nn.Module` that calls this model, and can take the place of a part of a larger one."""
        from ._torch.module import Module

        return Module(self)

    @property
    def backend(self) -> str:
        """The name of the kernels that it runs on."""
        return self._session().backend()

    @property
    def threads(self) -> int:
        """The number of threads that one call uses."""
        return self._session().threads()

    def summary(self) -> Summary:
        """Its sizes and layers, and what runs in float and why."""
        return Summary(self._native)

    def eval(self) -> "Model":
        """Itself, so that evaluation code that was written for a module runs unchanged."""
        return self

    def save(self, path: StrPath) -> None:
        """Writes a .qmodel, which `load` and the `qlower` command read. On failure an existing file stays whole."""
        _check_suffix(path, ".qmodel")
        self._native.save(path)

    def export(self, path: StrPath, *, signed_weights: bool = False) -> None:
        """Writes standard QDQ ONNX for other runtimes, whose bits differ from qlower's.

        `signed_weights` is faster there, but can give wrong results on x86 without VNNI.
        """
        _check_suffix(path, ".onnx")
        for notice in self._native.export(path, signed_weights):
            warn(notice)

    def __repr__(self) -> str:
        return f"qlower.Model{self._signature}\n{textwrap.indent(self.summary()._overview.rstrip(), '  ')}"

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (self._native.to_bytes(), self._settings)

    def __copy__(self) -> "Model":
        twin = object.__new__(Model)
        vars(twin).update(vars(self), _packed=None, _with_inputs={}, _with_ones={})
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> "Model":
        # The weights never change, so copies share them. Each gets threads of its own.
        return self.__copy__()


def kernels_of(*models: object) -> Kernels:
    """The kernels that stay with a `Model` when it is quantized, lowered or compared."""
    given = (model._settings.kernels or {} for model in models if isinstance(model, Model))
    return {name: kernel for kernels in given for name, kernel in kernels.items()}


def _unpickle(content: bytes, settings: Settings) -> Model:
    settings = settings.on_this_cpu()
    return Model(_native.Model.from_bytes(content, settings.native()), settings)


def _check_suffix(path: StrPath, suffix: str) -> None:
    """Any name will do, but not one that promises another format."""
    stem, found = os.path.splitext(path)
    if found.lower() in _OTHER_FORMATS - {suffix}:
        raise _native.Error(f"{os.fspath(path)}: this writes a {suffix} file; name it {stem}{suffix}")
