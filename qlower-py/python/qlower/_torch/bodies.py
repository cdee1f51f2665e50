"""From a function over torch's operators to bodies: one for each place, since shapes and settings differ.

One export traces all the places, as its fixed cost is most of its time.
"""

import io
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeAlias

import torch

from .. import _native
from .._arrays import is_array, to_numpy
from .._attributes import as_argument
from .._functions import Caller, Function, flattened, name_of, named_arguments, parameters_of, to_tensor
from .._graph import Graph, Node, Value
from .._model import Settings
from .._native import Error
from .._patterns import Match, Search
from . import marks, modules
from .graph_module import example_of

Tensors: TypeAlias = Mapping[str, torch.Tensor]


@dataclass
class _Place:
    """Example operands, and the call on them."""

    call: Callable[[Tensors], Any]
    operands: dict[str, torch.Tensor] = field(default_factory=dict)
    #: For each operand that is no constant.
    free_axes: dict[str, list[int]] = field(default_factory=dict)


def for_nodes(function: Function, nodes: Sequence[Node], graph: Graph) -> list[_native.Body]:
    """A body for each of some users' operators within `graph`."""
    caller, lengths = Caller(function, for_torch=True), graph._native.example_sizes()
    places = [_place(partial(caller, attributes=node.attributes), node.operands, lengths) for node in nodes]
    return _trace(function, places)


def for_matches(function: Function, search: Search, matches: Sequence[Match], graph: Graph) -> list[_native.Body]:
    """The replacement for each match."""
    caller, lengths = Caller(function, for_torch=True), graph._native.example_sizes()
    parameters = parameters_of(function)
    by_position = len(parameters) == len(search.parameters) and all(
        parameter.kind is parameter.POSITIONAL_OR_KEYWORD for parameter in parameters
    )

    def call(settings: Mapping[str, Any], operands: Tensors) -> Any:
        if by_position:
            return function(*(operands.get(name, settings.get(name)) for name in search.parameters))
        return caller(operands, {name: settings.get(name) for name in search.parameters if name not in operands})

    places = [_place(partial(call, _settings(search, match)), match.operands, lengths) for match in matches]
    return _trace(function, places)


def _settings(search: Search, match: Match) -> dict[str, Any]:
    """What a match has captured, as the operators of the pattern function would take it."""
    settings = dict(search.fixed)
    for name, value in match.attributes.items():
        attribute = search.captured[name]
        if attribute in ("scale", "zero_point") and isinstance(value, list):
            value = to_tensor(value)
        elif attribute == "shape" and isinstance(value, list):
            value = [-1 if isinstance(size, str) else size for size in value]
        settings[name] = as_argument(attribute, value, for_torch=True)
    return settings


def from_example(function: Function, example: Sequence[Any]) -> tuple[_native.Body, dict[str, Any]]:
    """What `function` computes for these arguments, and those of them that are no tensors."""

    def is_tensor(value: Any) -> bool:
        return is_array(value) and not isinstance(value, list)

    arguments = named_arguments(function, (example,) if is_tensor(example) else example, {})
    flat = flattened(arguments, is_tensor)
    operands = {name: torch.tensor(to_numpy(value)) for name, value in flat.items() if is_tensor(value)}
    fixed = {name: value for name, value in flat.items() if name not in operands}
    call = partial(Caller(function, for_torch=True), attributes=fixed)
    (body,) = _trace(function, [_Place(call, operands, {name: [] for name in operands})])
    return body, fixed


def _place(call: Callable[[Tensors], Any], operands: Mapping[str, Value], lengths: Mapping[str, int]) -> _Place:
    place = _Place(call)
    for name, value in operands.items():
        if value.is_constant:
            # The importer needs the elements of some, such as scales.
            place.operands[name] = torch.from_numpy(value.stored())
        else:
            shape, dtype, place.free_axes[name] = example_of(value, lengths)
            place.operands[name] = torch.empty(shape, dtype=getattr(torch, dtype))
    return place


class _AllPlaces(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, name: str, places: Sequence[_Place]) -> None:
        super().__init__()
        self._run = partial(_run_places, name, places)

    def forward(self, inputs: Sequence[torch.Tensor]) -> Any:
        return self._run(inputs)


def _run_places(name: str, places: Sequence[_Place], inputs: Sequence[torch.Tensor]) -> tuple[torch.Tensor, ...]:
    results, rest = [], iter(inputs)
    for place in places:
        operands = {key: next(rest) if key in place.free_axes else value for key, value in place.operands.items()}
        results.append(marks.run_marked(name, operands, partial(_one_tensor, name, place, operands)))
    return tuple(results)


def _one_tensor(name: str, place: _Place, operands: Tensors) -> torch.Tensor:
    # The function may work in place, which must not change a weight.
    result = place.call({key: value.clone() for key, value in operands.items()})
    result = result[0] if isinstance(result, (tuple, list)) and len(result) == 1 else result
    if not torch.is_tensor(result):
        raise Error(f"{name} must return one tensor that torch's operators have computed, not {type(result).__name__}")
    return result


def _trace(function: Function, places: Sequence[_Place]) -> list[_native.Body]:
    if not places:
        return []
    name = name_of(function)
    free = [(place.operands[key], axes) for place in places for key, axes in place.free_axes.items()]
    shapes = [dict.fromkeys(axes, torch.export.Dim.AUTO) or None for _, axes in free]
    archive = io.BytesIO()
    try:
        with warnings.catch_warnings(), modules.plain_operators():
            warnings.filterwarnings("ignore", module=r"torch\.|qlower\.")
            warnings.simplefilter("ignore", FutureWarning)
            example = ([tensor for tensor, _ in free],)
            program = torch.export.export(_AllPlaces(name, places), example, dynamic_shapes=(shapes,), strict=False)
            program.example_inputs = None
            torch.export.save(program, archive)
    except Error:
        raise
    except Exception as cause:
        types = ", ".join(f"{key}: {t.dtype}{list(t.shape)}" for key, t in places[0].operands.items())
        raise Error(f"torch.export cannot trace {name} on operands like ({types}): {cause}") from cause
    graph = Graph(_native.Graph.from_bytes(archive.getvalue(), Settings().native()))
    return [graph._native.body(value._position) for value in graph.outputs]
