"""What there is to know about a model."""

import html
import json
from dataclasses import dataclass, fields
from typing import Any, Literal, TypeVar

from . import _native
from ._record import Record
from ._signature import Port

_Row = TypeVar("_Row", "Layer", "FloatLayer")


@dataclass(frozen=True)
class Layer:
    """One operator. Its name is the path of the source model's module."""

    name: str
    op: str
    integer: bool
    macs: int
    weight_bytes: int
    output_shape: list[int | str]
    precision: str | None = None
    """The bits of an integer layer's input and weights, and what shares a run-time scale: "a16w8 by row"."""


@dataclass(frozen=True)
class FloatLayer:
    """An operator that computes in float, why, and what can be done about it."""

    name: str
    op: str
    macs: int
    reason: str
    advice: str
    by_design: bool


class Summary:
    """A model's sizes and layers, and what runs in float and why. It prints as `qlower inspect` does."""

    state: Literal["float", "annotated", "integer"]
    inputs: list[Port]
    guards: list[str]
    """The conditions that the free sizes of the inputs must meet."""
    outputs: list[Port]
    source_bytes: int | None
    """The size of what the model was made from."""
    file_bytes: int | None
    """Its size as a .qmodel."""
    macs: int
    """The multiply-adds of one run, with every free size taken as 1."""
    integer_mac_share: float
    """The share of those that run in integers, from 0 to 1."""
    layers: list[Layer]
    float_layers: list[FloatLayer]
    notices: list[str]
    sqnr_db: float | None
    """The signal-to-noise ratio of its outputs on the calibration data, in decibels, if qlower calibrated it."""
    accuracy: Record | None
    """Its `grade` and `outputs` on that data, whether it `meets_target`, its `metric`, and what was `raised`."""

    def __init__(self, model: _native.Model) -> None:
        self._json, self._overview, self._inspection = model.summary()
        facts = self.to_dict()
        self.state, self.notices, self.sqnr_db = facts["state"], facts["notices"], facts.get("sqnr_db")
        self.accuracy = json.loads(self._json, object_hook=Record)["accuracy"]
        self.inputs = [Port._from_json(port) for port in facts["inputs"]]
        self.guards = facts["guards"]
        self.outputs = [Port._from_json(port) for port in facts["outputs"]]
        self.source_bytes, self.file_bytes = facts["source_bytes"], facts["file_bytes"]
        self.macs, self.integer_mac_share = facts["macs"], facts["integer_mac_share"]
        self.layers, self.float_layers = _rows(Layer, facts["layers"]), _rows(FloatLayer, facts["float_layers"])

    def to_dict(self) -> dict[str, Any]:
        """Everything, as `qlower inspect --json` gives it."""
        facts: dict[str, Any] = json.loads(self._json)
        return facts

    def __repr__(self) -> str:
        return self._inspection.rstrip()

    def _repr_html_(self) -> str:
        overview, layers = html.escape(self._overview), html.escape(self._inspection.partition("\n\n")[0])
        return (
            f'<div><pre style="white-space: pre-wrap">{overview}</pre>'
            f"<details><summary>{len(self.layers)} layers</summary>"
            f'<pre style="white-space: pre; overflow-x: auto">{layers}</pre></details></div>'
        )


def _rows(kind: type[_Row], rows: list[dict[str, Any]]) -> list[_Row]:
    return [kind(**{field.name: row[field.name] for field in fields(kind) if field.name in row}) for row in rows]
