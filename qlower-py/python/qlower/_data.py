"""Data as people have it, turned into samples that the library can read many times."""

import itertools
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from . import _batches, _native, _readings
from ._arrays import describe, is_array, is_sequence
from ._interrupts import interruptibly
from ._model import Settings, StrPath
from ._pixels import Pixels
from ._progress import Report
from ._readings import Call, Callee, Reading
from ._signature import Parameter, Signature
from ._warnings import DataWarning, warn

#: The first batches are looked at before the export, to see which axes vary.
_BATCHES_SEEN_AHEAD = 8


class NewSize(_native.Error):
    """A batch shows that an axis varies which the module was captured without. The data can be read on from there."""


class Calibration(ABC):
    """Data to quantize on, wherever it lies."""

    pixels: Pixels
    #: Makes the model's calls of a batch and its labels. Whoever captures a module that needs that sets it.
    complete: Callable[[Call, Any], Iterable[Call]] | None = None

    @abstractmethod
    def examples(self, callee: Callee) -> list[Call]:
        """The first few batches as calls, for a module that has yet to be exported."""

    def late_examples(self) -> list[Call]:
        """The batches that raised `NewSize`. Whoever asks must capture the module again after each."""
        return []

    def with_its_inputs(self, model: _native.Model, settings: Settings) -> _native.Model:
        """`model`, in which each ONNX input that has a default is an input if the data has it."""
        if not model.defaults():
            return model
        return model.with_inputs(list(self.examples(callee_of(Signature(model)))[0].kwargs), settings.native())

    @abstractmethod
    def quantize(
        self, held: _native.Handover, options: _native.Options, settings: Settings, report: Report
    ) -> _native.Model:
        """Quantizes the model on all of it."""


class Remote(ABC):
    """What a user gives as data that other processes read."""

    @abstractmethod
    def _calibration(self, pixels: Pixels, limit: int | None) -> Calibration: ...


def calibration(data: Any, pixels: Pixels, limit: int | None) -> Calibration:
    return data._calibration(pixels, limit) if isinstance(data, Remote) else Data(data, pixels, limit)


class Data(Calibration):
    """A path, one batch, or an iterable of batches, which is read at most once."""

    def __init__(self, data: Any, pixels: Pixels, limit: int | None) -> None:
        self._path = data if isinstance(data, (str, os.PathLike)) else None
        if limit is not None and limit < 1:
            raise _native.Error(f"max_samples is {limit}; give 1 or more, or None for all")
        if pixels.labels is not None and self._path is None:
            raise _native.Error("`labels` goes with data that is a path; give other data as (inputs, labels)")
        self.pixels = pixels
        self._data, self._limit = data, limit
        self._is_one_batch = False
        self._ahead: list[Any] = []
        self._rest: Iterator[Any] = iter(())
        self._reading: Reading | None = None
        self._examples: list[Call] = []
        #: What was read so far: the samples, the number of batches, and the keys of the first.
        self._samples: _native.Data | None = None
        self._number = 0
        self._first_keys: set[str] = set()
        #: By their number; None unless a module is captured on this data.
        self._late: dict[int, Call] | None = None

    def examples(self, callee: Callee) -> list[Call]:
        self._examples = self._examples or self._first_calls(callee)
        return list(self._examples)

    def _first_calls(self, callee: Callee) -> list[Call]:
        if self.complete is not None and self._path is not None:
            self._data, self._path = _arrays_in_file(self._path), None
        data = self if self._path is None else Data(_arrays_in_file(self._path), self.pixels.without_labels(), None)
        reading = data._start(callee, _BATCHES_SEEN_AHEAD)
        if reading is None:
            raise _no_samples()
        calls = [_apply(reading, batch, number)[0] for number, batch in enumerate(data._ahead)]
        # All the data in one array says nothing about the size of a batch.
        return [_batches.resized(calls[0], 1)] if data._is_one_batch else calls

    def late_examples(self) -> list[Call]:
        self._late = self._late or {}
        return list(self._late.values())

    def with_its_inputs(self, model: _native.Model, settings: Settings) -> _native.Model:
        if self._path is None:
            return super().with_its_inputs(model, settings)
        return model.with_inputs_in(self._path, settings.native())

    def quantize(
        self, held: _native.Handover, options: _native.Options, settings: Settings, report: Report
    ) -> _native.Model:
        return interruptibly(partial(held.quantize, self.open(held.model(), settings, report), options), report)

    def open(self, model: _native.Model, settings: Settings, report: Report) -> _native.Data:
        """As `read`, but it warns of what was assumed, and there must be samples."""
        samples = self.read(model, settings, report)
        if not samples:
            raise _no_samples()
        for remark in samples.remarks:
            warn(remark, DataWarning)
        return samples

    def read(self, model: _native.Model, settings: Settings, report: Report) -> _native.Data:
        """Reads the data as samples for `model`."""
        samples = self._samples or _native.Data(model, self._path, self.pixels, self._limit, settings.native())
        signature = Signature(model)
        reading = self._start(callee_of(signature), 1) if self._path is None else None
        if reading is None:
            return samples
        total = min(filter(None, (_batches.expected_samples(self._data), self._limit)), default=None)
        ahead, self._ahead = self._ahead, []
        batches = itertools.chain(ahead, self._rest)
        for number, batch in enumerate(batches, self._number):
            call, label = _apply(reading, batch, number)
            # An input that the first batch lacks would be left out in silence.
            if number == 0:
                self._first_keys = _keys(reading, batch)
            elif late := sorted(_keys(reading, batch) - self._first_keys):
                raise _native.Error(
                    f"batch {number} of the data has {late[0]!r}, unlike the first; give it in all or none"
                )
            try:
                for _ in self._push(samples, model, signature, call, label, number):
                    report("reading the data", len(samples), total)
                    if len(samples) == self._limit:
                        break
            except _native.Error as refusal:
                if self._late is None or number in self._late or not _has_other_sizes(signature, call):
                    raise
                self._late[number] = _batches.snapshot(call)
                self._samples, self._number, self._ahead, self._rest = samples, number, [batch], batches
                raise NewSize(str(refusal)) from None
            if not _batches.is_indexed_dataset(self._data):
                samples.end_batch()
            if len(samples) == self._limit:
                break
        self._examples = []
        return samples

    def _push(
        self, samples: _native.Data, model: _native.Model, signature: Signature, call: Call, label: Any, number: int
    ) -> Iterator[None]:
        """Adds one batch to `samples`, and pauses after each part of it."""
        try:
            calls = [call] if self.complete is None else self.complete(call, label)
            if signature.takes_masks:
                parts: Iterable[Any] = ((row, []) for each in calls for row in signature.sequences(*each))
            else:
                parts = _batches.parts(signature.inputs, signature.gather(*call), _batches.class_numbers(label))
            for part, labels in parts:
                samples.push(model, signature.to_arrays(part, pixels=self.pixels.explains_bytes), labels)
                yield
        except (_native.Error, TypeError) as cause:
            raise _native.Error(f"batch {number} of the data: {cause}") from None

    def _start(self, callee: Callee, ahead: int) -> Reading | None:
        """Reads the first batches, once, and gives what they mean unless there are none."""
        if self._reading is None:
            self._is_one_batch = _batches.is_one_batch(self._data, len(callee.required))
            if self._is_one_batch:
                self._ahead = [self._data]
            else:
                self._rest = _batches.iterate(self._data)
                self._ahead = [_batches.snapshot(batch) for batch in itertools.islice(self._rest, ahead)]
            if self._ahead:
                single = _batches.is_indexed_dataset(self._data)
                self._reading = _readings.choose(self._ahead[0], callee, single=single)
        return self._reading


def callee_of(signature: Signature) -> Callee:
    """A model that is already a graph, which accepts any call that has an array for each input."""

    def attempt(call: Call) -> None:
        kwargs = {name: value for name, value in call.kwargs.items() if name not in signature.defaults}
        for value in signature.gather(call.args, kwargs):
            if isinstance(value, Mapping) or is_sequence(value):
                raise TypeError(f"an input must be a tensor or an array, not {describe(value)}")

    optional = [Parameter(name, required=False, keyword_only=True) for name in sorted(signature.defaults)]
    return Callee([*signature.parameters, *optional], attempt)


def _has_other_sizes(signature: Signature, call: Call) -> bool:
    try:
        if signature.takes_masks:
            return signature.has_other_sizes(next(signature.sequences(*call, only=signature.fixed)), signature.fixed)
        return signature.has_other_sizes(signature.gather(*call))
    except (_native.Error, TypeError):
        # Reading the batch reports that.
        return False


def _apply(reading: Reading, batch: Any, number: int) -> tuple[Call, Any]:
    try:
        return reading.apply(batch)
    except (LookupError, TypeError, AttributeError) as cause:
        raise _native.Error(f"batch {number} of the data is {describe(batch)}, unlike the first") from cause


def _keys(reading: Reading, batch: Any) -> set[str]:
    """Those of the arrays, if the inputs are taken from a mapping."""
    mapping = {} if reading.keys is None else batch[0] if reading.paired else batch
    return {str(key) for key, value in mapping.items() if is_array(value)}


def _no_samples() -> _native.Error:
    return _native.Error("the data has no samples; about 100 are enough. A generator can be read only once")


def _arrays_in_file(path: StrPath) -> Any:
    os.stat(path)
    if os.path.splitext(path)[1].lower() not in (".npy", ".npz"):
        raise _native.Error(
            f"{os.fspath(path)} does not say what shape the module takes; "
            "add an input like the model's own, such as example=torch.zeros(1, 3, 224, 224)"
        )
    content = np.load(path, mmap_mode="r")
    if isinstance(content, np.lib.npyio.NpzFile):
        with content:
            return dict(content)
    return content
