"""The stand-ins that a pattern function is called with. They note what is done with them, and need no torch."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ._native import Error


@dataclass(frozen=True)
class Parameter:
    """A parameter of the pattern function."""

    name: str


@dataclass(frozen=True, eq=False)
class Application:
    """An operator by its name in a graph. Any argument may be a `Parameter`, and an operand another application."""

    name: str
    #: Whether it is a user's operator, which may have the name of one of qlower's. With `None`, a user's comes first.
    is_users: bool | None
    operands: Sequence[Any]
    keywords: Mapping[str, Any]


@dataclass(frozen=True)
class Length:
    """The length of an axis, which a pattern may use only as in `x.view(x.size(0), -1)`."""

    of: Parameter | Application
    axis: int


class _Shape:
    def __init__(self, of: Parameter | Application) -> None:
        self._of = of

    def __getitem__(self, axis: int) -> Length:
        return Length(self._of, axis)

    def __iter__(self) -> Iterator[Length]:
        raise needs_example("the shape of a tensor")


def needs_example(what: str) -> Error:
    return Error(
        f"a pattern can use {what} only with shapes; give `qlower.Pattern(function, example=...)` "
        "the arguments of one call, or name the graph's operators with `qlower.op`"
    )


def content(value: Any) -> Any:
    """`value` with what its terms stand for now, which an operator in place would change."""
    if isinstance(value, (tuple, list)):
        return [content(item) for item in value]
    return value._content if isinstance(value, Term) else value


def op(name: str, /, *operands: Any, **keywords: Any) -> Any:
    """In a pattern function, an operator by the name that the printed graph gives it: a user's, or one of qlower's.

        def head(x, weight, bias):
            return qlower.op("acme::linear", qlower.op("acme::flatten", x), weight, bias)

    A keyword fixes an attribute or, if it is a parameter of the pattern, captures it. Other attributes are free.
    The operands of a user's operator can be given by keyword too.
    """
    return _term(name, None, operands, keywords)


def own_op(name: str, /, *operands: Any, **keywords: Any) -> Any:
    return _term(name, False, operands, keywords)


def users_op(name: str, arguments: Mapping[str, Any]) -> Any:
    return _term(name, True, (), arguments)


def _term(name: str, is_users: bool | None, operands: Sequence[Any], keywords: Mapping[str, Any]) -> "Term":
    keywords = {key: content(value) for key, value in keywords.items()}
    return Term(Application(name, is_users, content(operands), keywords))


def _operator(name: str, *, reflected: bool = False) -> Callable[["Term", Any], Any]:
    return lambda self, other: own_op(name, other, self) if reflected else own_op(name, self, other)


class Term:
    """A tensor or a setting within a pattern function."""

    def __init__(self, stands_for: Parameter | Application) -> None:
        self._content = stands_for

    @classmethod
    def __torch_function__(
        cls, function: Any, types: object, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        from . import _spellings

        return _spellings.apply_function(function, args, kwargs or {})

    def __getattr__(self, method: str) -> Callable[..., Any]:
        from . import _spellings

        if method.startswith("_"):
            raise AttributeError(method)
        _spellings.find(method)
        return lambda *args, **kwargs: _spellings.apply(method, (self, *args), kwargs)

    @property
    def shape(self) -> _Shape:
        return _Shape(self._content)

    def size(self, dim: int | None = None) -> _Shape | Length:
        return self.shape if dim is None else self.shape[dim]

    def __getitem__(self, index: object) -> Any:
        raise needs_example("indexing")

    def __bool__(self) -> bool:
        raise Error("a pattern function cannot branch on its arguments; write a pattern for each case")

    def _refuse(self, *others: object) -> Any:
        raise needs_example("a comparison, logic or a reciprocal")

    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = _refuse
    __and__ = __or__ = __invert__ = __rtruediv__ = _refuse
    __hash__ = object.__hash__

    def __neg__(self) -> Any:
        return own_op("neg", self)

    # torch computes `2 + x` as `x + 2`, and so the graph has it.
    __add__ = __radd__ = _operator("add")
    __sub__, __rsub__ = _operator("sub"), _operator("sub", reflected=True)
    __mul__ = __rmul__ = _operator("mul")
    __truediv__, __pow__, __matmul__ = _operator("div"), _operator("pow"), _operator("matmul")
