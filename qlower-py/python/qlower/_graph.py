"""A model's graph, for reading."""

import dataclasses
import json
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from . import _attributes, _native
from ._arrays import Array, to_numpy
from ._signature import DTYPES


@dataclasses.dataclass(frozen=True, eq=False)
class Grid:
    """Quantization parameters: the code `q` stands for `(q - zero_point) * scale`.

    With an `axis`, `scale` and `zero_point` are arrays with an element for each position along it.
    """

    scale: Any
    zero_point: Any
    axis: int | None
    qmin: int
    qmax: int
    dtype: np.dtype[Any]
    #: "pytorch" multiplies by the reciprocal of the scale, and "onnx" divides by it.
    rounding: str

    def replace(self, **changes: Any) -> "Grid":
        """The same with some fields changed, for `Model.edit`."""
        return dataclasses.replace(self, **changes)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Grid) and self._to_json() == other._to_json()

    def __hash__(self) -> int:
        return hash(self._to_json())

    @classmethod
    def _from_json(cls, grid: Mapping[str, Any]) -> "Grid":
        axis = grid.get("axis")
        scale, zero_point = (grid[key][0] if axis is None else np.array(grid[key]) for key in ("scales", "zero_points"))
        return cls(
            scale, zero_point, axis, grid["qmin"], grid["qmax"], np.dtype(DTYPES[grid["dtype"]]), grid["rounding"]
        )

    def _to_json(self) -> str:
        scales, zero_points = to_numpy(self.scale).astype(np.float64).ravel(), to_numpy(self.zero_point).ravel()
        if not np.isfinite(scales).all():
            raise _native.Error(f"the scale {scales[~np.isfinite(scales)][0]} is not a positive, finite number")
        return _attributes.dumps(
            {
                "scales": scales,
                "zero_points": zero_points.repeat(scales.size) if zero_points.size == 1 else zero_points,
                "axis": self.axis,
                "qmin": self.qmin,
                "qmax": self.qmax,
                "dtype": _attributes.short_dtype(self.dtype),
                "rounding": self.rounding,
            }
        )


class Value:
    """An input, a constant or the result of a node."""

    def __init__(self, graph: "Graph", position: int, fields: Mapping[str, Any]) -> None:
        self._native, self._position = graph._native, position
        #: Unique within its graph. Edits go by it.
        self.name: str = fields["name"]
        self.dtype: np.dtype[Any] = np.dtype(DTYPES[fields["dtype"]])
        #: A length that is free is given by its name, such as "batch".
        self.shape: tuple[int | str, ...] = tuple(fields["shape"])
        self.is_constant: bool = fields["is_constant"]
        #: What its codes stand for, if it is quantized.
        self.grid: Grid | None = fields["grid"] and Grid._from_json(fields["grid"])
        #: The node that computes it.
        self.node: Node | None = fields["node"] and Node(graph, self, fields["node"])

    def stored(self) -> Array:
        """A copy of a constant's elements as they are stored: codes, for a quantized weight."""
        return self._native.elements(self._position, False)

    def real(self) -> Array:
        """A copy of a constant's real values, which for a quantized weight are dequantized."""
        return self._native.elements(self._position, True)

    def __repr__(self) -> str:
        return f"<qlower.Value {self.name}: {self.dtype}[{', '.join(map(str, self.shape))}]>"


class Node:
    """One application of an operator."""

    def __init__(self, graph: "Graph", result: Value, fields: Mapping[str, Any]) -> None:
        self._has_body: bool = fields["has_body"]
        self.result = result
        #: That of its result.
        self.name: str = result.name
        #: The operator's name, such as "conv" or a user's own. An integer operator has that of its float form.
        self.op: str = fields["op"]
        #: The path of the source model's module, such as "layer1.0.conv1"; may be empty.
        self.module: str = fields["module"]
        self.inputs: tuple[Value, ...] = tuple(graph._values[position] for position in fields["inputs"])
        #: The operator's settings, by the names that patterns use.
        self.attributes: dict[str, Any] = _attributes.decode(fields["attributes"])
        #: The whole operator but for a body, in the JSON of a .qmodel. `Model.edit` takes the same form.
        self.definition: Any = fields["definition"]
        self.is_integer: bool = fields["is_integer"]
        self.is_user_operator: bool = fields["operands"] is not None
        #: For a user's operator, its inputs by name.
        self.operands: dict[str, Value] = dict(zip(fields["operands"] or (), self.inputs, strict=False))

    @cached_property
    def body(self) -> "Graph | None":
        """What a user's operator computes. `None` for an opaque operator, and for one of qlower's."""
        return Graph(self.result._native.body(self.result._position).graph()) if self._has_body else None

    def __repr__(self) -> str:
        return f"<qlower.Node {self.name} = {self.op}({', '.join(value.name for value in self.inputs)})>"


class Graph:
    """The values and nodes of a model, or of the body of a user's operator. It prints as a line for each."""

    def __init__(self, native: _native.Graph) -> None:
        self._native = native
        values, inputs, outputs = json.loads(native.describe())
        self._values: list[Value] = []
        for position, fields in enumerate(values):
            self._values.append(Value(self, position, fields))
        #: Every value by its name, each after those that it is computed from.
        self.values: dict[str, Value] = {value.name: value for value in self._values}
        #: In an order in which they can run.
        self.nodes: tuple[Node, ...] = tuple(value.node for value in self._values if value.node)
        self.inputs: tuple[Value, ...] = tuple(self._values[position] for position in inputs)
        self.outputs: tuple[Value, ...] = tuple(self._values[position] for position in outputs)

    def walk(self) -> Iterator[Node]:
        """Every node, where a user's operator is followed by the nodes of its body."""
        for node in self.nodes:
            yield node
            if node.body:
                yield from node.body.walk()

    def to_dot(self) -> str:
        """The graph in the language of Graphviz."""
        return self._native.dot()

    def __repr__(self) -> str:
        return self._native.text()
