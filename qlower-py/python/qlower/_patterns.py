"""From a pattern function to the library's pattern, and its matches."""

import functools
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import _attributes, _native
from ._arrays import is_array, to_numpy
from ._functions import Function, flattened, name_of, named_arguments, parameters_of, wrapped_replaced
from ._graph import Graph, Node, Value
from ._native import Error
from ._terms import Application, Length, Parameter, Term, content, needs_example, users_op

#: qlower's operators whose operands are optional from this position on.
_OPTIONAL_FROM = {"conv": 2, "linear": 2, "layer_norm": 1}


@dataclass(frozen=True)
class Pattern:
    """A pattern function with the arguments of one call, which lets it use any operator that qlower imports.

    Its tensors match any value. Its other arguments are fixed to what the example gives them.
    """

    function: Function
    example: Sequence[Any]


@dataclass(frozen=True)
class Match:
    """One place where a pattern is."""

    #: The value that it gives.
    result: Value
    nodes: tuple[Node, ...]
    #: What the pattern's parameters stand for: a value for each tensor that is there, and the settings.
    operands: dict[str, Value]
    attributes: dict[str, Any]
    #: The module path of its main node.
    module: str


@dataclass(frozen=True)
class Declined:
    """A place that has a pattern's form, but cannot be replaced."""

    #: The module path of its main node, or else the name of its result.
    layer: str
    reason: str

    def __str__(self) -> str:
        return f"the match at {self.layer!r} is declined: {self.reason}"


@dataclass(frozen=True)
class Matches:
    """Where a pattern is in a model."""

    #: Those that can all be replaced, in the graph's order.
    found: tuple[Match, ...]
    declined: tuple[Declined, ...]


class Search:
    """A pattern made ready for one graph, which tells what the operands of users' operators are."""

    def __init__(self, pattern: Function | Pattern, graph: Graph) -> None:
        function = pattern.function if isinstance(pattern, Pattern) else pattern
        if not callable(function):
            raise TypeError(f"a pattern is a function or a qlower.Pattern, not {type(function).__name__}")
        self.name = name_of(function)
        self.parameters = [parameter.name for parameter in parameters_of(function)]
        #: The arguments that an example has fixed.
        self.fixed: dict[str, Any] = {}
        #: The attribute behind each parameter that is a setting.
        self.captured: dict[str, str] = {}
        self._graph = graph
        self._user_nodes: dict[str, list[Node]] = {}
        self._built: dict[Application, _native.Pattern] = {}
        for node in graph.nodes:
            if node.is_user_operator:
                self._user_nodes.setdefault(node.op, []).append(node)
        if isinstance(pattern, Pattern):
            from ._torch import bodies

            body, self.fixed = bodies.from_example(function, pattern.example)
            self.native = _native.Pattern.from_example(body)
        else:
            self.native = self._application(self._trace(function)).ordered(self.parameters)

    def matches(self) -> Matches:
        values = self._graph._values
        found, declined = json.loads(self.native.find(self._graph._native))

        def match(fields: Mapping[str, Any]) -> Match:
            nodes = tuple(node for position in fields["nodes"] if (node := values[position].node))
            operands = {name: values[position] for name, position in fields["operands"]}
            attributes = _attributes.decode(fields["attributes"])
            return Match(values[fields["result"]], nodes, operands, attributes, fields["module"])

        return Matches(tuple(map(match, found)), tuple(Declined(*fields) for fields in declined))

    def _trace(self, function: Function) -> Application:
        args, kwargs = [], {}
        for parameter in parameters_of(function):
            if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                raise Error(f"the pattern {self.name} must name each of its parameters")
            if parameter.kind is parameter.KEYWORD_ONLY:
                kwargs[parameter.name] = Term(Parameter(parameter.name))
            else:
                args.append(Term(Parameter(parameter.name)))
        with wrapped_replaced(self._by_name):
            result = content(function(*args, **kwargs))
        if isinstance(result, list) and len(result) == 1:
            (result,) = result
        if not isinstance(result, Application):
            raise Error(f"the pattern {self.name} must return one tensor, which an operator has computed")
        return result

    def _by_name(self, function: Function) -> Function:
        """A wrapped function stands for the operator of its name, if the graph has one."""

        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            return users_op(function.__name__, named_arguments(function, args, kwargs))

        return call if function.__name__ in self._user_nodes else function

    def _application(self, application: Application) -> _native.Pattern:
        if application not in self._built:
            self._built[application] = self._build(application)
        return self._built[application]

    def _build(self, application: Application) -> _native.Pattern:
        name, operands, keywords = application.name, list(application.operands), application.keywords
        nodes = None if application.is_users is False else self._user_nodes.get(name)
        optional_from = _OPTIONAL_FROM.get(name, len(operands))
        if nodes:
            operands, keywords = _sorted_out(application, nodes)
            optional_from = min(len(node.inputs) for node in nodes)
        elif application.is_users or (application.is_users is None and "::" in name):
            # The graph has no such operator to tell operands from attributes, nor to match.
            return _native.Pattern.op(name, True, [], "{}", [])
        while operands and operands[-1] is None:
            operands.pop()
        inputs = [self._operand(operand, position >= optional_from) for position, operand in enumerate(operands)]
        return _native.Pattern.op(name, bool(nodes), inputs, *self._settings(keywords, nodes))

    def _operand(self, operand: Any, optional: bool) -> _native.Pattern:
        if isinstance(operand, Application):
            return self._application(operand)
        if isinstance(operand, Parameter):
            return _native.Pattern.wildcard(operand.name, optional)
        if isinstance(operand, (int, float)):
            return _native.Pattern.equal(np.array(operand, np.float32))
        if is_array(operand):
            array = to_numpy(operand)
            return _native.Pattern.equal(np.array(array, np.float32 if array.dtype.kind == "f" else None, order="C"))
        raise Error(f"in the pattern {self.name}, an operand is {operand!r}; it must be a tensor or a number")

    def _settings(self, keywords: Mapping[str, Any], nodes: Sequence[Node] | None) -> tuple[str, list[tuple[str, str]]]:
        """The attributes that are fixed, as JSON, and those that are captured."""
        fixed, captured = {}, []
        for attribute, value in keywords.items():
            if isinstance(value, Parameter):
                captured.append((attribute, value.name))
                self.captured[value.name] = attribute
            elif _holds(value, Length):
                raise needs_example("the length of an axis")
            elif _holds(value, Parameter | Application):
                raise Error(
                    f"in the pattern {self.name}, the setting `{attribute}` is made from its parameters; "
                    "it must be a literal, or one whole parameter"
                )
            else:
                as_in_torch = nodes and str(nodes[0].attributes.get(attribute)).startswith("torch.")
                is_short = _attributes.dtype_name(value) and not as_in_torch
                fixed[attribute] = _attributes.short_dtype(value) if is_short else value
        return _attributes.dumps(fixed), captured


def _holds(value: Any, kind: Any) -> bool:
    return any(_holds(item, kind) for item in value) if isinstance(value, list) else isinstance(value, kind)


def _sorted_out(application: Application, nodes: Sequence[Node]) -> tuple[list[Any], dict[str, Any]]:
    """The operands of a user's operator in order, and its attributes."""
    names = list(max(nodes, key=lambda node: len(node.inputs)).operands)
    lists = {key: value for key, value in application.keywords.items() if f"{key}.0" in names}
    keywords = {key: value for key, value in application.keywords.items() if key not in lists}
    keywords |= flattened(lists, lambda item: True)
    operands = list(application.operands)
    operands += [keywords.pop(name, None) for name in names[len(operands) :]]
    required = min(len(node.inputs) for node in nodes)
    # An operand that no node has may be an attribute that is None, as a bias that is not there.
    absent = sum(value is None for value in nodes[0].attributes.values())
    if any(operand is None for operand in operands[:required]) or len(operands) > len(names) + absent:
        raise Error(f"{application.name} takes the operands {names}; give the pattern a parameter for each")
    return operands, keywords
