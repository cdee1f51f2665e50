"""The methods of a model that read and change its graph."""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from . import _attributes, _native
from ._arrays import convert, to_numpy
from ._functions import Function, is_wrapped, name_of
from ._graph import Graph, Grid, Node, Value
from ._kernels import KernelCheck, Kernels
from ._native import Error, Shelf
from ._native import Model as NativeModel
from ._native import Settings as NativeSettings
from ._patterns import Match, Matches, Pattern, Search
from ._signature import Signature
from ._warnings import warn

if TYPE_CHECKING:
    import torch

    from ._model import Model

Condition: TypeAlias = Callable[[Match], object]


class PatternWarning(UserWarning):
    """A pattern was found nowhere, or some of its matches were declined."""


class Editing:
    """A part of `Model`. Each change gives a new model, so a refusal leaves the old one as it was."""

    _held: NativeModel | Shelf
    _native_settings: NativeSettings
    _signature: Signature

    @property
    def _native(self) -> NativeModel:
        held = self._held
        return held if isinstance(held, NativeModel) else held.model()

    def _derive(self, native: NativeModel, kernels: Kernels | None = None) -> "Model":
        """A model with this one's settings, and perhaps more kernels."""
        raise NotImplementedError

    @cached_property
    def graph(self) -> Graph:
        """Its nodes, weights and quantization parameters, for reading. `print(q.graph)` shows them."""
        return Graph(_native.Graph(self._native))

    def find(self, pattern: Function | Pattern) -> Matches:
        """Every place that has the form of `pattern`, and the reason for each that cannot be replaced.

        A pattern is a function over torch's operators or `qlower.op`, as for `torch.fx.replace_pattern`. A parameter
        in the place of a tensor matches any value, and one in the place of a setting, such as a scale or a stride,
        captures it. A literal must be equal. One pattern serves before and after lowering.
        """
        return Search(pattern, self.graph).matches()

    def fuse(self, pattern: Function | Pattern, name: str | None = None, *, where: Condition | None = None) -> "Model":
        """Makes each match a user's operator, whose body is what was matched. The bits and the speed stay.

        Args:
            pattern: As for `find`. Its parameters become the operator's operands and attributes.
            name: The operator's name, by convention "namespace::name". The default is that of the function.
            where: Chooses among the matches.

        A `PatternWarning` tells if there was no match, or if one was declined.
        """
        search = Search(pattern, self.graph)
        chosen = dict.fromkeys(match.result._position for match in _chosen(search, where))
        name = search.name if name is None else name
        if name == "<lambda>":
            raise Error('a lambda has no name for its operator; give one, as in fuse(pattern, "acme::conv")')
        return self._derive(_native.replace(self._native, search.native, name, chosen))

    def replace(
        self,
        pattern: Function | Pattern,
        replacement: Function,
        name: str | None = None,
        *,
        where: Condition | None = None,
    ) -> "Model":
        """Puts what another function computes in the place of each match. This needs torch, which traces it.

        Args:
            pattern: As for `find`.
            replacement: A function over torch's operators, with the parameters of the pattern or some of them by
                name. Each `torch.fx.wrap`ped function that it calls becomes a user's operator.
            name: If it is given, or if `replacement` is itself wrapped, the whole replacement is one user's operator.
            where: Chooses among the matches.
        """
        from ._torch import bodies

        search = Search(pattern, self.graph)
        matches = _chosen(search, where)
        traced = bodies.for_matches(replacement, search, matches, self.graph)
        chosen = {match.result._position: body for match, body in zip(matches, traced, strict=True)}
        name = name_of(replacement) if name is None and is_wrapped(replacement) else name
        return self._derive(_native.replace(self._native, search.native, name, chosen))

    def inline(self, name: str | None = None) -> "Model":
        """Puts its body back in the place of each user's operator of that name, or of any name."""
        return self._derive(_native.inline(self._native, name))

    def define(self, name: str, body: Function) -> "Model":
        """Gives a body to the opaque operators of that name, such as one from `torch.library`. This needs torch.

        `body` is a function over torch's operators that gets its arguments as a kernel does. It is saved with the
        model, which then runs anywhere.
        """
        from ._torch import bodies

        nodes = [node for node in self.graph.walk() if node.is_user_operator and node.op == name and not node.body]
        return self._derive(_native.define(self._native, name, bodies.for_nodes(body, nodes, self.graph)))

    def edit(
        self,
        *,
        weights: Mapping[str, Any] | None = None,
        constants: Mapping[str, Any] | None = None,
        grids: Mapping[str, Grid] | None = None,
        operators: Mapping[str, Any] | None = None,
        inputs: Mapping[str, Sequence[str]] | None = None,
        attributes: Mapping[str, Mapping[str, Any]] | None = None,
        bodies: Mapping[str, Function] | None = None,
        inside: Mapping[str, Mapping[str, Any]] | None = None,
    ) -> "Model":
        """Makes all these changes at once, or none if one breaks the graph. Each goes by a name in `graph.values`.

        Args:
            weights: The real values of constants. They are rounded to the constant's grid, and refused beyond it.
            constants: The elements of constants as they are stored: codes, for a quantized weight.
            grids: The grids of weights or activations, for the node that writes each and all that read it.
            operators: The operators of nodes, in the form of `Node.definition`.
            inputs: The names of the values that nodes read.
            attributes: Attributes of users' operators.
            bodies: The bodies of users' operators, as for `define`.
            inside: For users' operators, a dict of these same keywords, by the names within the body.
        """
        changes = {"weights": weights, "constants": constants, "grids": grids, "operators": operators}
        changes |= {"inputs": inputs, "attributes": attributes, "bodies": bodies, "inside": inside}
        return self._derive(_native.edit(self._native, _listed(self.graph, changes, self.graph)))

    def with_kernels(self, kernels: Kernels) -> "Model":
        """The same model, but that these functions run in the place of the users' operators of these names.

        A kernel's parameters get the operands and attributes of their names, and any others the remaining operands in
        order. It gets NumPy arrays, or tensors if it is torch's own, has a parameter that is annotated as
        `torch.Tensor`, or is given as a `TorchKernel`. It may be called on slices of a batch, by several threads.
        Kernels are not saved.
        """
        names = sorted({node.op for node in self.graph.walk() if node.is_user_operator})
        for name in kernels:
            if name not in names:
                raise Error(f"no user's operator is named {name!r}; there are {names}")
        return self._derive(self._native, kernels)

    def check_kernels(self, /, *args: Any, **kwargs: Any) -> list[KernelCheck]:
        """Compares each kernel with the body of every node that it runs, for the arguments of one call."""
        arrays = self._signature.to_arrays(self._signature.gather(args, kwargs))
        return [KernelCheck(*check) for check in _native.check_kernels(self._native, self._native_settings, arrays)]

    def validate(self) -> None:
        """Raises `Error` unless the model can run: each opaque operator has a kernel, and each layer can be packed.

        The graph needs no check, as no edit can break it.
        """
        _native.Session(self._native, self._native_settings, False)

    def to_torch(self) -> "torch.fx.GraphModule":
        """The model as a module that gives the same bits, and in which each node is a registered torch operator.

        qlower's operators are under `torch.ops.qlower`, and users' under `torch.ops.qlower_user`. They outlast
        `torch.export.save` and `torch.export.load` wherever qlower is imported, and `lower` reads them again.
        Any state is the last of the arguments, and follows the result in a tuple.
        """
        from ._torch import graph_module

        return graph_module.build(self.graph, self._signature)


def _chosen(search: Search, where: Condition | None) -> list[Match]:
    matches = search.matches()
    if matches.declined:
        warn(f"{search.name}: " + "; ".join(map(str, matches.declined)), PatternWarning)
    elif not matches.found:
        warn(f"{search.name} matches nothing; `print(model.graph)` shows the operators and settings", PatternWarning)
    return [match for match in matches.found if where is None or where(match)]


def _listed(graph: Graph, changes: Mapping[str, Any], whole: Graph) -> list[tuple[str, str, Any]]:
    """`graph` is `whole`, or a body within it."""
    return [
        # For a name that is unknown any change will do: the library's refusal says which was meant.
        (kind, name, _converted(kind, graph.values[name], new, whole)) if name in graph.values else ("inputs", name, [])
        for kind, by_name in changes.items()
        for name, new in (by_name or {}).items()
    ]


def _converted(kind: str, value: Value, change: Any, whole: Graph) -> Any:
    name = value.name
    match kind:
        case "weights":
            return convert(change, np.dtype(np.float32), f"the weight {name!r}")
        case "constants":
            # Codes of the other 8-bit type come with a grid for them.
            given = to_numpy(change).dtype
            dtype = given if value.grid and given in (np.int8, np.uint8) else value.dtype
            return convert(change, dtype, f"the constant {name!r}")
        case "grids":
            if not isinstance(change, Grid):
                raise TypeError(f"the grid of {name!r} must be a qlower.Grid, such as `value.grid.replace(scale=0.5)`")
            return change._to_json()
        case "operators":
            return json.dumps(_with_text_for_infinity(change))
        case "inputs":
            return [item.name if isinstance(item, Value) else item for item in change]
        case "attributes":
            return _attributes.dumps(change)
        case "bodies":
            from ._torch import bodies

            return bodies.for_nodes(change, [_user_node(value)], whole)[0]
        case "inside":
            body = _user_node(value).body
            if body is None:
                raise Error(f"{name!r} has no body to edit")
            return _listed(body, change, whole)
        case _:
            raise TypeError(f"{kind!r} is not a keyword of `edit`")


def _user_node(value: Value) -> Node:
    if value.node is None or not value.node.is_user_operator:
        raise Error(f"{value.name!r} cannot be changed so: it is not a user's operator")
    return value.node


def _with_text_for_infinity(definition: Any) -> Any:
    if isinstance(definition, Mapping):
        return {key: _with_text_for_infinity(item) for key, item in definition.items()}
    is_text = isinstance(definition, float) and not math.isfinite(definition)
    return str(definition) if is_text else _attributes.encode(definition)
