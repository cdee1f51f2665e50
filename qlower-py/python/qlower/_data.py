"""Data as people have it, turned into samples that the library can read many times."""

import inspect
import itertools
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass
from typing import Any

import numpy as np

from . import _native, _readings
from ._arrays import Array, arrays_in, describe, is_array, is_sequence, is_torch, map_arrays, to_numpy
from ._progress import Report
from ._readings import Call, Callee, Reading
from ._signature import Signature

#: The first batches are looked at before the export, to see which axes vary.
_BATCHES_SEEN_AHEAD = 8
#: A large array is copied so many bytes at a time.
_BYTES_AT_ONCE = 1 << 24


class DataWarning(UserWarning):
    """Something was assumed about the data, or it does not look like what the model expects."""


@dataclass(frozen=True)
class Pixels:
    """How images become a model's input, with sizes written as on the command line."""

    mean: list[float] | None = None
    std: list[float] | None = None
    raw_pixels: bool = False
    resize: str | None = None
    crop: str | None = None
    interpolation: str | None = None

    @property
    def explains_bytes(self) -> bool:
        return self.raw_pixels or self.mean is not None or self.std is not None


class Data:
    """A path, one batch, or an iterable of batches, which is read at most once."""

    def __init__(self, data: Any, pixels: Pixels, limit: int | None) -> None:
        if limit is not None and limit < 1:
            raise _native.Error(f"max_samples is {limit}; give 1 or more, or None for all")
        self.path = data if isinstance(data, (str, os.PathLike)) else None
        self.pixels = pixels
        self._data, self._limit = data, limit
        self._is_one_batch = False
        self._ahead: list[Any] = []
        self._rest: Iterator[Any] = iter(())
        self._reading: Reading | None = None

    def examples(self, callee: Callee) -> list[Call]:
        """The first few batches as calls, for a module that has yet to be exported."""
        if self.path is not None:
            return Data(_first_arrays(self.path), self.pixels, None).examples(callee)
        reading = self._start(callee)
        calls = [self._apply(reading, batch, number)[0] for number, batch in enumerate(self._ahead)]
        # All the data in one array says nothing about the size of a batch.
        return [resized(calls[0], 1)] if self._is_one_batch else calls

    def open(self, model: _native.Model, report: Report) -> _native.Data:
        """Reads the data as samples for `model`."""
        samples = _native.Data(model, self.path, self.pixels, self._limit)
        if self.path is None:
            self._fill(samples, model, report)
        for remark in samples.remarks:
            warnings.warn(remark, DataWarning, stacklevel=_depth_of_user())
        return samples

    def _start(self, callee: Callee) -> Reading:
        if self._reading is None:
            self._is_one_batch = _is_one_batch(self._data, callee)
            if self._is_one_batch:
                self._ahead = [self._data]
            else:
                self._rest = _batches(self._data)
                ahead = _BATCHES_SEEN_AHEAD if callee.needs_batch_axis else 1
                self._ahead = [_snapshot(batch) for batch in itertools.islice(self._rest, ahead)]
            if not self._ahead:
                raise _native.Error(
                    "the data has no samples; about 100 typical inputs are enough. A generator can be read only once"
                )
            single = _is_dataset(self._data) and not isinstance(self._data, Iterable)
            self._reading = _readings.choose(self._ahead[0], callee, single=single)
        return self._reading

    def _apply(self, reading: Reading, batch: Any, number: int) -> tuple[Call, Any]:
        try:
            return reading.apply(batch)
        except (LookupError, TypeError, AttributeError) as cause:
            raise _native.Error(f"batch {number} of the data is {describe(batch)}, unlike the first") from cause

    def _fill(self, samples: _native.Data, model: _native.Model, report: Report) -> None:
        signature = Signature(model)
        reading = self._start(Callee(signature.parameters, lambda call: _attempt(signature, call)))
        total = self._expected_samples()
        ahead, self._ahead = self._ahead, []
        for number, batch in enumerate(itertools.chain(ahead, self._rest)):
            call, label = self._apply(reading, batch, number)
            try:
                arrays = signature.to_arrays(signature.gather(*call), pixels=self.pixels.explains_bytes)
                for part, labels in _parts(signature, arrays, _class_numbers(label)):
                    samples.push(model, part, labels)
                    report("reading the data", len(samples), total)
                    if len(samples) == self._limit:
                        return
            except (_native.Error, TypeError) as cause:
                raise _native.Error(f"batch {number} of the data: {cause}") from None

    def _expected_samples(self) -> int | None:
        dataset = getattr(self._data, "dataset", None)
        try:
            counts = [len(dataset) if isinstance(dataset, Sized) else None, self._limit]
        except TypeError:
            counts = [self._limit]
        return min((count for count in counts if count), default=None)


def resized(call: Call, samples: int) -> Call:
    """`call` with so many samples, the first ones or repeats. Arrays of another length are shared by all samples."""
    length = batch_size(call)

    def resize(value: Any) -> Any:
        array = to_numpy(value)
        return array[np.arange(samples) % length] if length and array.shape[:1] == (length,) else array

    result: Call = map_arrays(resize, call)
    return result


def batch_size(call: Call) -> int:
    """The length of the first array of the highest rank, as lesser ones may be masks or settings."""
    shapes = [to_numpy(array).shape for array in arrays_in(call)]
    return next(iter(max(shapes, key=len, default=())), 0)


def _attempt(signature: Signature, call: Call) -> None:
    for value in signature.gather(*call):
        if isinstance(value, Mapping) or is_sequence(value):
            raise TypeError(f"an input must be a tensor or an array, not {describe(value)}")


def _is_dataset(data: Any) -> bool:
    return is_torch(data, "utils", "data", "Dataset")


def _batches(data: Any) -> Iterator[Any]:
    if _is_dataset(data) and not isinstance(data, Iterable) and isinstance(data, Sized):
        # Not every dataset raises IndexError at its end.
        items: Any = data
        return (items[index] for index in range(len(data)))
    try:
        return iter(data)
    except TypeError:
        raise TypeError(
            f"the data is a {type(data).__name__}; give a DataLoader, another iterable of batches, an array or a path"
        ) from None


def _snapshot(batch: Any) -> Any:
    """A copy, as a generator may fill one buffer again for its next batch."""
    return map_arrays(lambda array: array if isinstance(array, list) else to_numpy(array).copy(), batch)


def _is_one_batch(data: Any, callee: Callee) -> bool:
    """Tells `(inputs, labels)` and the like from a list of batches, whose items are all alike."""
    if is_array(data) or isinstance(data, Mapping):
        return True
    if not is_sequence(data) or not data:
        return False
    if len({_structure(item) for item in data[:_BATCHES_SEEN_AHEAD]}) > 1:
        return True
    if not is_array(data[0]):
        return False
    if len(callee.required) > 1:
        return True
    shapes = {to_numpy(item).shape for item in data[:2]}
    if isinstance(data, tuple) and len(data) == 2 and len({shape[:1] for shape in shapes}) == 1:
        if len(shapes) == 1:
            raise _native.Error(
                f"the data is ambiguous: {describe(data)} could be two batches, or inputs and their targets. "
                "Give batches in a list, [first, second], and one batch of several parts as [(inputs, targets)]"
            )
        return True
    return False


def _structure(item: Any) -> object:
    if is_array(item):
        array = to_numpy(item)
        return array.ndim, array.dtype.kind == "f"
    return isinstance(item, Mapping), next(arrays_in(item), None) is None


def _class_numbers(label: Any) -> list[int]:
    """The labels as a list, which is empty unless they are whole numbers."""
    if not (isinstance(label, (int, np.integer)) or is_array(label)):
        return []
    try:
        array = to_numpy(label)
    except _native.Error:
        return []
    is_classes = array.dtype.kind in "iub" and array.shape[1:] in ((), (1,))
    return [int(number) for number in array.ravel()] if is_classes else []


def _parts(signature: Signature, arrays: list[Array], labels: list[int]) -> Iterator[tuple[list[Array], list[int]]]:
    """A batch in parts of bounded size, so that one that is mapped from a file need not fit in memory."""
    main = max(range(len(arrays)), key=lambda position: arrays[position].ndim)
    ports, size = signature.inputs, sum(array.nbytes for array in arrays)
    if size <= _BYTES_AT_ONCE or any(array.ndim != len(port.shape) for array, port in zip(arrays, ports, strict=True)):
        yield arrays, labels
        return
    length = len(arrays[main])
    is_cut = [
        array.shape[:1] == (length,) and (isinstance(port.shape[0], str) or port.shape[0] == ports[main].shape[0])
        for array, port in zip(arrays, ports, strict=True)
    ]
    step = max(1, _BYTES_AT_ONCE * length // size)
    for rows in (slice(start, start + step) for start in range(0, length, step)):
        yield [array[rows] if cut else array for array, cut in zip(arrays, is_cut, strict=True)], labels[rows]


def _first_arrays(path: str | os.PathLike[str]) -> Any:
    """What a .npy or .npz file holds."""
    os.stat(path)
    if os.path.splitext(path)[1].lower() not in (".npy", ".npz"):
        raise _native.Error(
            f"{os.fspath(path)} does not say what shape the module takes; "
            "add an input like the model's own, such as example=torch.zeros(1, 3, 224, 224)"
        )
    content = np.load(path, mmap_mode="r")
    if isinstance(content, Mapping):
        with content:
            return dict(content)
    return content


def _depth_of_user() -> int:
    """The `stacklevel` that points a warning of the caller at the first line outside this package."""
    frame, depth = inspect.currentframe(), 0
    while frame is not None and frame.f_globals.get("__name__", "").partition(".")[0] == __package__:
        frame, depth = frame.f_back, depth + 1
    return depth


def pixel_options(
    mean: float | Sequence[float] | None = None,
    std: float | Sequence[float] | None = None,
    raw_pixels: bool = False,
    resize: int | tuple[int, int] | None = None,
    crop: int | tuple[int, int] | None = None,
    interpolation: str | None = None,
) -> Pixels:
    """`Pixels` from the keywords of a public function."""

    def levels(value: float | Sequence[float] | None) -> list[float] | None:
        return None if value is None else [float(level) for level in np.ravel(value)]

    def size(value: int | tuple[int, int] | None) -> str | None:
        return None if value is None else "x".join(map(str, np.ravel(value)))

    return Pixels(levels(mean), levels(std), raw_pixels, size(resize), size(crop), interpolation)
