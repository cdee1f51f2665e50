"""What one batch means: which of its parts are the model's arguments, and which is the label."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ._arrays import arrays_in, describe, is_array, is_sequence, map_arrays, to_numpy
from ._native import Error
from ._signature import Parameter

_LABEL_NAMES = ("labels", "label", "label_ids", "targets", "target", "y")


class Call(NamedTuple):
    """The arguments of one call."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]


@dataclass(frozen=True)
class Callee:
    """What is known of the model that the batches are for."""

    parameters: Sequence[Parameter]
    attempt: Callable[[Call], object]
    """Raises if the model does not accept a call."""
    takes_more_args: bool = False
    takes_more_kwargs: bool = False
    needs_batch_axis: bool = False

    @property
    def required(self) -> list[str]:
        return [parameter.name for parameter in self.parameters if parameter.required]

    def is_label(self, name: str) -> bool:
        """A module may offer to compute its loss from labels. That does not make them an input."""
        return name in _LABEL_NAMES and name not in self.required and (name != "y" or name not in self._names())

    def keywords(self, keys: Sequence[str]) -> list[str]:
        return [key for key in keys if key in self._names() and not self.is_label(key)]

    def positions(self, items: int) -> int:
        """How many of so many items could be passed by position."""
        names = [parameter.name for parameter in self.parameters if not parameter.keyword_only]
        first_label = next((position for position, name in enumerate(names) if self.is_label(name)), None)
        return min(items, first_label if first_label is not None else items if self.takes_more_args else len(names))

    def _names(self) -> list[str]:
        return [parameter.name for parameter in self.parameters]


@dataclass(frozen=True)
class Reading:
    """One way to take a batch apart."""

    paired: bool = False
    """The batch is (inputs, label), and the rest of the reading is about its first item."""
    count: int | None = None
    """So many items are passed by position, and the next is the label."""
    keys: tuple[str, ...] | None = None
    """The keys of a mapping that are inputs."""
    keys_as: str = "keywords"
    """How those are passed: as "keywords", as one "dict", or the only one as a "value"."""
    label_key: str | None = None
    single: bool = False
    """The batch is one sample, without a batch axis."""

    def apply(self, batch: Any) -> tuple[Call, Any]:
        """The call and the labels, if there are any."""
        label = None
        if self.paired:
            batch, label = batch[0], next(iter(batch[1:]), None)
        if self.keys is not None:
            chosen = {key: batch[key] for key in self.keys}
            args = {"keywords": (), "dict": (chosen,), "value": tuple(chosen.values())}[self.keys_as]
            call = Call(args, {} if args else chosen)
            # A tokenizer's result takes any key but a string for a position.
            label = label if self.label_key is None else batch.get(self.label_key, label)
        elif self.count is not None:
            call, label = Call(tuple(batch[: self.count]), {}), next(iter(batch[self.count :]), label)
        else:
            call = Call((batch,), {})
        if self.single:
            call = map_arrays(lambda array: to_numpy(array)[None], call)
        return call, label


def choose(batch: Any, callee: Callee, *, exact: bool = False, single: bool = False) -> Reading:
    """The reading of `batch` that the model accepts. An `exact` one holds arguments only, and no label."""
    if next(arrays_in(batch), None) is None:
        raise TypeError(
            f"a batch of the data is {describe(batch)}, which holds no tensor or array; "
            "give what the model is called with, after any transform or tokenizer"
        )
    readings = [reading for reading in _readings(batch, callee) if not exact or _is_exact(reading, batch)]
    first_failure: Exception | None = None

    def is_accepted(reading: Reading) -> bool:
        nonlocal first_failure
        try:
            callee.attempt(reading.apply(batch)[0])
        except Exception as failure:
            first_failure = first_failure or failure
            return False
        return True

    for other_axis in (False, True) if callee.needs_batch_axis else (False,):
        for reading in readings:
            is_single = callee.needs_batch_axis and (single or _looks_single(reading, batch)) != other_axis
            reading = replace(reading, single=is_single)
            if is_accepted(reading):
                if not exact and _could_end_in_label(reading, batch, callee):
                    shorter = replace(reading, count=len(batch) - 1)
                    if is_accepted(shorter):
                        raise _ambiguity(batch, callee)
                return reading
    raise _misfit(batch, callee, first_failure) from first_failure


def _readings(batch: Any, callee: Callee) -> Iterator[Reading]:
    """Every reading that suits the model's parameters, the likeliest first."""
    needed = len(callee.required)
    if isinstance(batch, Mapping):
        yield from _mapping_readings(batch, callee)
        return
    if is_sequence(batch) and batch:
        if isinstance(batch[0], Mapping):
            yield from (replace(reading, paired=True) for reading in _mapping_readings(batch[0], callee))
        elif is_sequence(batch[0]) and needed <= len(batch[0]) == callee.positions(len(batch[0])):
            yield Reading(paired=True, count=len(batch[0]))
        for count in range(callee.positions(len(batch)), max(needed, 1) - 1, -1):
            if count == needed or next(arrays_in(batch[count - 1]), None) is not None:
                yield Reading(count=count)
    if needed <= 1:
        yield Reading()


def _mapping_readings(batch: Mapping[Any, Any], callee: Callee) -> Iterator[Reading]:
    label_key = next((name for name in _LABEL_NAMES if name in batch and callee.is_label(name)), None)
    named = tuple(callee.keywords(list(batch)))
    arrays = tuple(k for k, item in batch.items() if next(arrays_in(item), None) is not None and not callee.is_label(k))
    if (named or callee.takes_more_kwargs) and all(name in named for name in callee.required):
        if callee.takes_more_kwargs and set(arrays) - set(named):
            yield Reading(keys=tuple(dict.fromkeys(named + arrays)), label_key=label_key)
        if named:
            yield Reading(keys=named, label_key=label_key)
    if len(callee.required) <= 1:
        if len(arrays) == 1 and not named:
            yield Reading(keys=arrays, keys_as="value", label_key=label_key)
        yield Reading(keys=arrays, keys_as="dict", label_key=label_key)


def _is_exact(reading: Reading, batch: Any) -> bool:
    """Whether nothing of a tuple is left over. Keys that the model does not take are no reason to refuse."""
    return len(batch) == 1 if reading.paired else reading.count is None or reading.count == len(batch)


def _looks_single(reading: Reading, batch: Any) -> bool:
    """A dataset's item has one number as its label, and a lone vector of floats is seldom a batch."""
    call, label = reading.apply(batch)
    arrays = [to_numpy(array) for array in arrays_in(call)]
    is_number = isinstance(label, (int, float, np.number)) or (is_array(label) and to_numpy(label).ndim == 0)
    return is_number or all(array.ndim == 1 and array.dtype.kind == "f" for array in arrays)


def _could_end_in_label(reading: Reading, batch: Any, callee: Callee) -> bool:
    is_all_inputs = not reading.paired and reading.count is not None and reading.count == len(batch)
    return is_all_inputs and len(batch) > max(len(callee.required), 1)


def _ambiguity(batch: Sequence[Any], callee: Callee) -> Error:
    names = [parameter.name for parameter in callee.parameters if not parameter.keyword_only]
    *others, last = [names[position] if position < len(names) else f"x{position}" for position in range(len(batch))]
    return Error(
        f"the data is ambiguous: a batch is {describe(batch)}, and its last item could be a label or the model's "
        f"optional input {last!r}. If it is an input, give each batch as (({', '.join(others)}, {last}),); "
        f"if it is a label, as (({', '.join(others)},), label). A dict with the names of the inputs works too"
    )


def _misfit(batch: Any, callee: Callee, failure: Exception | None) -> Error:
    names = callee.required or [parameter.name for parameter in callee.parameters[:1]] or ["x"]
    inputs = names[0] if len(names) == 1 else f"({', '.join(names)})"
    keywords = ", ".join(f"{name!r}: ..." for name in names)
    cause = f" ({type(failure).__name__}: {failure})" if failure else ""
    return Error(
        f"the model cannot be called with the batch {describe(batch)}{cause}; "
        f"give each batch as {inputs}, as ({inputs}, label), or as {{{keywords}}}"
    )
