"""Users' functions: how operands and attributes become their arguments, and which are `torch.fx.wrap`ped."""

import inspect
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

from ._arrays import is_torch
from ._attributes import as_argument
from ._native import Error

Function: TypeAlias = Callable[..., Any]


def name_of(function: Function) -> str:
    return str(getattr(function, "__name__", type(function).__name__))


def is_torch_operator(function: Function) -> bool:
    """Whether it is under `torch.ops`, or was made by `torch.library.custom_op`."""
    return type(function).__module__.startswith(("torch._ops", "torch._library"))


def parameters_of(function: Function) -> list[inspect.Parameter]:
    """A built-in function that does not say takes its operands by position, and a torch operator all by name."""
    if is_torch_operator(function):
        return [inspect.Parameter("arguments", inspect.Parameter.VAR_KEYWORD)]
    try:
        signature = inspect.signature(function.forward if is_torch(function, "nn", "Module") else function)  # type: ignore[attr-defined]
    except ValueError:
        return [inspect.Parameter("operands", inspect.Parameter.VAR_POSITIONAL)]
    return list(signature.parameters.values())


def is_annotated_tensor(parameter: inspect.Parameter) -> bool:
    return "Tensor" in str(parameter.annotation)


def flattened(arguments: Mapping[str, Any], is_operand: Callable[[Any], bool]) -> dict[str, Any]:
    """`arguments` as a node names them: a list `xs` that holds operands becomes `xs.0`, `xs.1` and so on."""
    flat = {}
    for name, value in arguments.items():
        if isinstance(value, (tuple, list)) and any(map(is_operand, value)):
            flat.update({f"{name}.{position}": item for position, item in enumerate(value)})
        else:
            flat[name] = value
    return flat


def named_arguments(function: Function, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments of a call by the names of their parameters, with the defaults."""
    signature = inspect.signature(function)
    bound = signature.bind(*args, **kwargs)
    bound.apply_defaults()
    named: dict[str, Any] = {}
    for name, value in bound.arguments.items():
        named.update(value if signature.parameters[name].kind is inspect.Parameter.VAR_KEYWORD else {name: value})
    return named


class Caller:
    """Calls a function on a node's operands and attributes.

    A parameter gets the operand or the attribute of its name. One that has no namesake and no default gets the next
    operand that no parameter names. What no parameter asks for is left out.
    """

    def __init__(self, function: Function, *, for_torch: bool) -> None:
        if not callable(function):
            raise TypeError(f"a function is needed, not {type(function).__name__}")
        self._function, self._for_torch = function, for_torch
        self._parameters = parameters_of(function)
        self._names = {parameter.name for parameter in self._parameters}

    def __call__(self, operands: Mapping[str, Any], attributes: Mapping[str, Any]) -> Any:
        settings = {name: as_argument(name, value, for_torch=self._for_torch) for name, value in attributes.items()}
        given = _with_lists({**operands, **settings})
        operand_names = dict.fromkeys(name if name in given else name.rpartition(".")[0] for name in operands)
        unnamed = [name for name in operand_names if name not in self._names]
        args: list[Any] = []
        kwargs: dict[str, Any] = {}
        for parameter in self._parameters:
            if parameter.kind is parameter.VAR_POSITIONAL:
                args += given.pop(parameter.name, None) or [given.pop(name) for name in unnamed]
                unnamed = []
            elif parameter.kind is parameter.VAR_KEYWORD:
                kwargs.update(given)
            elif parameter.kind is parameter.KEYWORD_ONLY:
                kwargs[parameter.name] = self._take(parameter, given, [])
            else:
                args.append(self._take(parameter, given, unnamed))
        if any(value is inspect.Parameter.empty for value in (*args, *kwargs.values())):
            raise Error(
                f"{name_of(self._function)} takes {[parameter.name for parameter in self._parameters]}, but the "
                f"operator has the operands {list(operands)} and the attributes {list(attributes)}"
            )
        return self._function(*args, **kwargs)

    def _take(self, parameter: inspect.Parameter, given: dict[str, Any], unnamed: list[str]) -> Any:
        if parameter.name not in given:
            return given.pop(unnamed.pop(0)) if unnamed and parameter.default is parameter.empty else parameter.default
        value = given.pop(parameter.name)
        is_numbers = isinstance(value, list) and bool(value) and isinstance(value[0], (int, float))
        return to_tensor(value) if self._for_torch and is_numbers and is_annotated_tensor(parameter) else value


def to_tensor(numbers: Sequence[float]) -> Any:
    """The scales or the zero points of channels, as torch's operators take them and with no bit lost."""
    torch = sys.modules["torch"]
    return torch.tensor(numbers, dtype=torch.int64 if isinstance(numbers[0], int) else torch.float64)


def _with_lists(flat: Mapping[str, Any]) -> dict[str, Any]:
    """The inverse of `flattened`."""
    plain: dict[str, Any] = {}
    lists: dict[str, dict[int, Any]] = {}
    for name, value in flat.items():
        stem, _, position = name.rpartition(".")
        if position.isdecimal() and f"{stem}.0" in flat and stem not in flat:
            lists.setdefault(stem, {})[int(position)] = value
        else:
            plain[name] = value
    return plain | {stem: [items[position] for position in sorted(items)] for stem, items in lists.items()}


def _wrapped() -> list[tuple[dict[str, Any], str]]:
    """The globals and the name of each function that `torch.fx.wrap` has been told of."""
    registry = getattr(sys.modules.get("torch.fx._symbolic_trace"), "_wrapped_fns_to_patch", {})
    return [(scope, name) for (_, name), scope in list(registry.items()) if inspect.isfunction(scope.get(name))]


def is_wrapped(function: Function) -> bool:
    return any(scope[name] is function for scope, name in _wrapped())


@contextmanager
def wrapped_replaced(replacement: Callable[[Function], Function]) -> Iterator[None]:
    """For a while, a call of a `torch.fx.wrap`ped function goes to its replacement, as it does while fx traces."""
    originals = [(scope, name, scope[name]) for scope, name in _wrapped()]
    try:
        for scope, name, function in originals:
            scope[name] = replacement(function)
        yield
    finally:
        for scope, name, function in originals:
            scope[name] = function
