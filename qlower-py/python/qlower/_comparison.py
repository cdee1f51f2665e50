"""How closely a quantized model follows its float original."""

import html
import json
from typing import Any

from ._record import Record


class Comparison:
    """The result of `compare`. It prints as a table, and shows as a page with charts in a notebook.

    Its parts have the fields that `qlower compare --json` gives, as attributes. Shares run from 0 to 1.
    """

    verdict: Record
    """`grade`, which is "good", "fair" or "poor", and `text`."""
    sources: Record
    """The names of the `float` and the `quantized` model, the `data` and its `labels`, and the `preprocessing`."""
    suggestions: list[Record]
    """What was tried and gained, the best first: arguments of `quantize` as `flag`, and the gain as `reason`."""
    samples: int
    sqnr_db: float
    """The lowest signal-to-noise ratio of any output, in decibels."""
    top1: Record | None
    """The accuracy of the `float` and the `quantized` model, if the data has labels."""
    metric: list[float] | None
    """The scores of the float and the quantized model, if a metric was given."""
    outputs: list[Record]
    size: Record
    latency: Record | None
    integer_mac_share: float
    layers: list[Record]
    float_layers: list[Record]
    notices: list[str]

    def __init__(self, facts: str, text: str, page: str) -> None:
        self._json, self._text, self._page = facts, text, page
        vars(self).update(json.loads(facts, object_hook=Record))

    def to_dict(self) -> dict[str, Any]:
        """Everything, as plain data."""
        facts: dict[str, Any] = json.loads(self._json)
        return facts

    def to_html(self) -> str:
        """A web page that needs no other file."""
        return self._page

    def __repr__(self) -> str:
        return self._text.rstrip()

    def _repr_html_(self) -> str:
        # A frame keeps the page's styles out of the notebook.
        style = "width: 100%; height: 640px; border: 0"
        return f'<iframe sandbox title="Comparison" style="{style}" srcdoc="{html.escape(self._page)}"></iframe>'
