"""From a call's arguments to a model's flat inputs, and from its flat outputs to the call's result."""

import json
from collections import namedtuple
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from types import NoneType
from typing import Any, TypeAlias

import numpy as np

from . import _native, _padding
from ._arrays import Array, convert_input, describe, part_of_float64, to_numpy
from ._record import Record

#: A one-item dict from a kind of node to its content, as qformats/src/pt2/nesting.rs writes it.
Nest: TypeAlias = dict[str, Any]

_METADATA_KEY = "qlower.call"
_REQUIRED_KEY = "qlower.call.required"
_MASKS_KEY = "qlower.call.masks"
#: Follows the name of a float64 input in that of its second part, as in qformats/src/remainder.rs.
_REMAINDER = ".float64_remainder"
DTYPES = {"f32": "float32", "i8": "int8", "u8": "uint8", "i32": "int32", "i64": "int64", "bool": "bool"}
_KEYED = ("dict", "namedtuple", "record")
_ABSENT = object()


@dataclass(frozen=True)
class Port:
    """An input or an output. An axis whose length is free is given by its name, such as "batch"."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | str, ...]

    @classmethod
    def _from_json(cls, port: Mapping[str, Any]) -> "Port":
        return cls(port["name"], np.dtype(DTYPES[port["dtype"]]), tuple(port["shape"]))

    def _fits(self, shape: tuple[int, ...]) -> bool:
        """The first axis may always have any length, as the library words that refusal."""
        sizes = zip(shape[1:], self.shape[1:], strict=False)
        return len(shape) == len(self.shape) and all(isinstance(want, str) or size == want for size, want in sizes)


@dataclass(frozen=True)
class Parameter:
    """A parameter of a model, or of a module's `forward`."""

    name: str
    required: bool
    keyword_only: bool


def requiring(model: _native.Model, names: Sequence[str]) -> _native.Model:
    """`model`, to which these arguments must be given although they are no tensors."""
    return model.with_note(_REQUIRED_KEY, " ".join(names)) if names else model


def called_as(
    model: _native.Model, positional: Sequence[str], keywords: Sequence[str], masks: Mapping[str, str]
) -> _native.Model:
    """`model` with these parameters, and a record for a result.

    `masks` names the input that each mask says the padding of. Any other parameter that is no input has no effect.
    """
    inputs, outputs = ([port["name"] for port in ports] for ports in json.loads(model.ports()))
    parameters = [
        {"name": name, "keyword_only": name in keywords, "value": {"tensor" if name in inputs else "ignored": name}}
        for name in (*positional, *keywords)
    ]
    call = {"parameters": parameters, "result": {"record": [[name, {"tensor": name}] for name in outputs]}}
    return model.with_note(_METADATA_KEY, json.dumps(call)).with_note(
        _MASKS_KEY, " ".join(map("=".join, masks.items()))
    )


class Signature:
    """How one model is called."""

    def __init__(self, model: _native.Model) -> None:
        self.inputs, self.outputs = (tuple(map(Port._from_json, ports)) for ports in json.loads(model.ports()))
        self._input_positions = {port.name: position for position, port in enumerate(self.inputs)}
        #: The position of each remainder's input, by its own. A caller gives one array for both.
        self._owners = {
            self._input_positions.pop(port.name + _REMAINDER): position
            for position, port in enumerate(self.inputs)
            if port.name + _REMAINDER in self._input_positions
        }
        #: The inputs of an ONNX file that are constants until they are given.
        self.defaults = frozenset(model.defaults())
        self._output_positions = {port.name: position for position, port in enumerate(self.outputs)}
        self._dtypes = [port.dtype for port in self.inputs]
        self._labels = [f"the input {port.name!r}" for port in self.inputs]
        call = self._recorded(model.note(_METADATA_KEY)) or self._flat()
        self._result: Nest = call["result"]
        self._nests: dict[str, Nest] = {parameter["name"]: parameter["value"] for parameter in call["parameters"]}
        self._required = (model.note(_REQUIRED_KEY) or "").split()
        self.parameters = tuple(
            # With one parameter, its position cannot be mistaken.
            Parameter(p["name"], bool(_names(p["value"])), p["keyword_only"] and len(self._nests) > 1)
            for p in call["parameters"]
        )
        self._positional = [parameter.name for parameter in self.parameters if not parameter.keyword_only]
        tensors = [{"tensor": port.name} for port in self.inputs]
        self._is_flat = list(self._nests.values()) == tensors and len(self._positional) == len(tensors)
        self.state: dict[str, Any] = json.loads(model.state())
        #: The positions of the inputs that a new state takes, and of those that a step does.
        self.fixed = [at for at, port in enumerate(self.inputs) if port.name in self.state["fixed"]]
        self.varying = [at for at in range(len(self.inputs)) if at not in self.fixed]
        pairs = (pair.partition("=") for pair in (model.note(_MASKS_KEY) or "").split())
        #: The position of each mask's input.
        self._masked = {mask: self._input_positions[of] for mask, _, of in pairs if of in self._input_positions}
        self.takes_masks = bool(self._masked)

    def _flat(self) -> dict[str, Any]:
        outputs = [{"tensor": port.name} for port in self.outputs]
        return {
            "parameters": [{"name": n, "keyword_only": False, "value": {"tensor": n}} for n in self._input_positions],
            "result": outputs[0] if len(outputs) == 1 else {"tuple": outputs},
        }

    def _recorded(self, text: str | None) -> dict[str, Any] | None:
        """What the export recorded, unless an edit has since changed the inputs or the outputs."""
        try:
            call: dict[str, Any] = json.loads(text or "")
            parameters = {(str.__str__(p["name"]), p["keyword_only"]): p["value"] for p in call["parameters"]}
            inputs = [name for nest in parameters.values() for name in _names(nest)]
            fits = inputs == list(self._input_positions) and _names(call["result"]) == list(self._output_positions)
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
            return None
        return call if fits else None

    def __str__(self) -> str:
        names = [parameter.name + ("" if parameter.required else "=...") for parameter in self.parameters]
        if len(self._positional) < len(names):
            names.insert(len(self._positional), "*")
        return f"({', '.join(names)})"

    def check_flags(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        """A call that omits a flag means its default. Data need not repeat the example's flags."""
        for name in self._required:
            if name not in kwargs and name not in self._positional[: len(args)]:
                raise TypeError(f"the model's example did not leave {name} at its default, so a call must give it too")

    def _parameters_for(self, only: Sequence[int] | None) -> list[str]:
        """All but those that bring another input than these, or its mask."""
        if only is None or len(only) == len(self.inputs):
            return list(self._nests)
        others = {port.name for at, port in enumerate(self.inputs) if at not in only}
        others |= {mask for mask, at in self._masked.items() if at not in only}
        return [name for name, nest in self._nests.items() if not others & {name, *_names(nest)}]

    def named(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], only: Sequence[int] | None = None
    ) -> dict[str, Any]:
        """All arguments by name. With `only`, they are those for some of the inputs."""
        positional = self._positional
        if only is not None:
            own = self._parameters_for(only)
            # What has no effect follows the inputs.
            positional = sorted(
                (it for it in positional if it in own),
                key=lambda it: "ignored" in self._nests[it] and it not in self._masked,
            )
            if others := [
                name for name, it in kwargs.items() if it is not None and name in self._nests and name not in own
            ]:
                raise TypeError(f"this call takes only ({', '.join(positional)}), and not {others[0]!r}")
        if len(args) > len(positional):
            wanted = self if only is None else f"({', '.join(positional)}) here"
            raise TypeError(f"the model takes {wanted}, but got {len(args)} arguments by position")
        given = dict(zip(positional, args, strict=False))
        for name, value in kwargs.items():
            if name in given:
                raise TypeError(f"the model takes {self}, and got {name!r} twice")
            if name not in self._nests and value is not None:
                raise TypeError(f"the model takes {self}, as in the example that it was made with, but got {name!r}")
            given[name] = value
        return given

    def gather(self, args: Sequence[Any], kwargs: Mapping[str, Any], only: Sequence[int] | None = None) -> list[Any]:
        """The value that the arguments give to each input, or to `only` those at these positions."""
        if (
            only is None
            and self._is_flat
            and not kwargs
            and len(args) == len(self.inputs)
            and NoneType not in map(type, args)
        ):
            return list(args)
        given = self.named(args, kwargs, only)
        values: list[Any] = [None] * len(self.inputs)
        for name in self._parameters_for(only):
            self._gather(self._nests[name], given.get(name, _ABSENT), name, values)
        for remainder, owner in self._owners.items():
            values[remainder] = values[owner]
        return values

    def masks(self, given: Mapping[str, Any], values: Sequence[Any]) -> _padding.Masks:
        """For those of the gathered values that the named arguments show to have padding."""
        found = ((name, at) for name, at in self._masked.items() if given.get(name) is not None)
        masks = {at: _padding.real_tokens(name, given[name], values[at]) for name, at in found}
        return {at: mask for at, mask in masks.items() if not mask.all()}

    def sequences(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], only: Sequence[int] | None = None
    ) -> Iterator[list[Array]]:
        """The inputs, or `only` some, of each sample of a call, without any padding."""
        given, places = self.named(args, kwargs, only), list(range(len(self.inputs)) if only is None else only)
        values = self.gather((), given, only)
        masks = {places.index(at): mask for at, mask in self.masks(given, values).items()}
        return _padding.rows([values[at] for at in places], masks)

    def _gather(self, nest: Nest, value: Any, place: str, values: list[Any]) -> None:
        ((kind, content),) = nest.items()
        if value is _ABSENT or (value is None and kind != "constant"):
            if _names(nest):
                raise TypeError(f"the model takes {self}, but {place} is missing")
        elif kind == "tensor":
            values[self._input_positions[content]] = value
        elif kind == "ignored":
            pass
        elif kind == "constant":
            if not isinstance(value, (int, float, str, type(None))) or value != content:
                raise _native.Error(f"{place} was fixed at {content!r} by the example that the model was made with")
        elif kind in _KEYED and not isinstance(value, (tuple, list)):
            if isinstance(value, Mapping):
                # The module may have acted on a key that it was not captured with.
                for key in value.keys() - {key for key, _ in content}:
                    if value[key] is not None:
                        raise TypeError(f"{place} has the key {key!r}, unlike the example that the model was made with")
            for key, child in content:
                item = value.get(key, _ABSENT) if isinstance(value, Mapping) else getattr(value, str(key), _ABSENT)
                self._gather(child, item, f"{place}[{key!r}]", values)
        elif kind != "dict" and isinstance(value, (tuple, list)) and len(value) == len(content):
            for position, (child, item) in enumerate(zip(_children(nest), value, strict=True)):
                self._gather(child, item, f"{place}[{position}]", values)
        else:
            raise TypeError(f"{place} must be a {kind} of {len(content)} items, not {describe(value)}")

    def to_arrays(self, values: Sequence[Any], *, pixels: bool = False) -> list[Array]:
        """The gathered values as the model takes them. With `pixels`, uint8 is left for the library to scale."""
        dtypes = self._dtypes
        if pixels:
            given = [to_numpy(value).dtype for value in values]
            dtypes = [ours if ours == np.uint8 else wanted for ours, wanted in zip(given, dtypes, strict=True)]
        if not self._owners:
            return list(map(convert_input, values, dtypes, self._labels))
        parts = {*self._owners, *self._owners.values()}
        return [
            part_of_float64(value, label, is_remainder=at in self._owners)
            if at in parts
            else convert_input(value, dtype, label)
            for at, (value, dtype, label) in enumerate(zip(values, dtypes, self._labels, strict=True))
        ]

    def some_arrays(self, values: Sequence[Any], only: Sequence[int]) -> list[Array]:
        """As `to_arrays`, for a value for each of the inputs at these positions."""
        if len(only) == len(self.inputs):
            return self.to_arrays(values)
        given = dict(zip(only, values, strict=True))
        filled = [given.get(at, np.zeros(0, dtype)) for at, dtype in enumerate(self._dtypes)]
        return [array for at, array in enumerate(self.to_arrays(filled)) if at in only]

    def has_other_sizes(self, values: Sequence[Any], only: Sequence[int] | None = None) -> bool:
        """Whether one of the gathered values has the right number of axes, but not the length that one is fixed at."""
        ports = self.inputs if only is None else [self.inputs[at] for at in only]
        return any(
            isinstance(wanted, int) and length != wanted
            for array, port in zip(map(to_numpy, values), ports, strict=True)
            if array.ndim == len(port.shape)
            for length, wanted in zip(array.shape, port.shape, strict=True)
        )

    def advice(self, arrays: Sequence[Array]) -> str:
        """The end of a message about the first of `arrays` that has a wrong shape, if one has."""
        for port, array in zip(self.inputs, arrays, strict=True):
            shape = array.shape
            if port._fits(shape):
                continue
            if port._fits((1, *shape)):
                return "; add a batch axis, as in x[None]"
            if len(shape) == 4 and port._fits((shape[0], shape[3], *shape[1:3])):
                return "; it looks channels-last, so permute its axes to (0, 3, 1, 2)"
            if len(shape) == len(port.shape):
                return "; to keep a size of a module free, give `quantize` dynamic_shapes"
        return ""

    def result(self, outputs: Sequence[Any]) -> Any:
        """The outputs, nested as `forward` returned them."""
        return self._build(self._result, outputs)

    def _build(self, nest: Nest, outputs: Sequence[Any]) -> Any:
        ((kind, content),) = nest.items()
        if kind == "tensor":
            return outputs[self._output_positions[content]]
        if kind in ("constant", "ignored"):
            return content
        items = [self._build(child, outputs) for child in _children(nest)]
        if kind not in _KEYED:
            return items if kind == "list" else tuple(items)
        keys = tuple(key for key, _ in content)
        if kind == "namedtuple":
            return _named_tuple(keys, items)
        return (dict if kind == "dict" else Record)(zip(keys, items, strict=True))


def _children(nest: Nest) -> list[Nest]:
    ((kind, content),) = nest.items()
    return [child for _, child in content] if kind in _KEYED else {"tuple": content, "list": content}[kind]


def _names(nest: Nest) -> list[str]:
    """The names of the inputs or outputs in `nest`."""
    ((kind, content),) = nest.items()
    if kind in ("tensor", "ignored", "constant"):
        return [content] if kind == "tensor" else []
    return [name for child in _children(nest) for name in _names(child)]


def _named_tuple(fields: tuple[str, ...], items: Sequence[Any]) -> Any:
    return _named_tuple_class(fields)(*items)


@cache
def _named_tuple_class(fields: tuple[str, ...]) -> Any:
    def reduce(result: Any) -> Any:
        # pickle could not find a class that is made at run time.
        return _named_tuple, (fields, tuple(result))

    base = namedtuple("Result", fields, rename=True)  # type: ignore[misc]
    kind = type("Result", (base,), {"__reduce__": reduce, "__slots__": ()})
    return kind
