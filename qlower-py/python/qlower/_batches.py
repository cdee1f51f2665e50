"""Finding the batches in whatever was given as data, and cutting them to size."""

from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from typing import Any

import numpy as np

from ._arrays import Array, arrays_in, batch_length, describe, is_array, is_sequence, is_torch, map_arrays, to_numpy
from ._native import Error
from ._readings import Call
from ._signature import Port

#: So many items tell whether those of a list are alike.
_ITEMS_COMPARED = 8
#: A large array is copied so many bytes at a time.
_BYTES_AT_ONCE = 1 << 24


def is_one_batch(data: Any, inputs: int) -> bool:
    """Tells `(inputs, labels)` and the like from a list of batches, whose items are all alike."""
    if is_array(data) or isinstance(data, Mapping):
        return True
    if not is_sequence(data) or not data:
        return False
    if len({_structure(item) for item in data[:_ITEMS_COMPARED]}) > 1:
        return True
    if not is_array(data[0]):
        return False
    if inputs > 1:
        return True
    if not (isinstance(data, tuple) and len(data) == 2):
        return False
    first, second = (to_numpy(item).shape for item in data)
    if first == second:
        raise Error(
            f"the data is ambiguous: {describe(data)} could be two batches, or inputs and their targets. "
            "Give batches in a list, [first, second], and one batch of several parts as [(inputs, targets)]"
        )
    return first[:1] == second[:1]


def _structure(item: Any) -> object:
    if is_array(item):
        array = to_numpy(item)
        return array.ndim, array.dtype.kind == "f"
    return isinstance(item, Mapping), next(arrays_in(item), None) is None, None


def is_indexed_dataset(data: Any) -> bool:
    """Whether `data` is one of torch's datasets, whose items are single samples."""
    return is_torch(data, "utils", "data", "Dataset") and not isinstance(data, Iterable) and isinstance(data, Sized)


def iterate(data: Any) -> Iterator[Any]:
    if is_indexed_dataset(data):
        # Not every dataset raises IndexError at its end.
        return (data[index] for index in range(len(data)))
    if not (isinstance(data, Iterable) or hasattr(data, "__getitem__")):
        hint = "; wrap it as qlower.ray.Shards(data)" if hasattr(data, "iter_batches") else ""
        raise TypeError(
            f"the data is a {type(data).__name__}, and no DataLoader or other iterable of batches, array or path{hint}"
        )
    batches: Iterator[Any] = iter(data)
    return batches


def expected_samples(data: Any) -> int | None:
    """The number of samples in a loader or a dataset, if it says."""
    try:
        return len(data if is_indexed_dataset(data) else data.dataset)
    except (AttributeError, TypeError, NotImplementedError):
        return None


def snapshot(batch: Any) -> Any:
    """A copy, as a generator may fill the same buffer again for its next batch."""
    return map_arrays(lambda array: array if isinstance(array, list) else to_numpy(array).copy(), batch)


def resized(call: Call, samples: int) -> Call:
    """`call` with so many samples, the first ones or repeats. Arrays of another length are shared by all samples."""
    length = batch_length(call)

    def resize(value: Any) -> Array:
        array = to_numpy(value)
        return array[np.arange(samples) % length] if length and array.shape[:1] == (length,) else array

    result: Call = map_arrays(resize, call)
    return result


def parts(ports: Sequence[Port], values: Sequence[Any], labels: list[int]) -> Iterator[tuple[list[Array], list[int]]]:
    """A value for each of `ports` in parts of bounded size, so that one that is mapped from a file need not fit."""
    arrays = [to_numpy(value) for value in values]
    size = sum(array.nbytes for array in arrays)
    if size <= _BYTES_AT_ONCE or any(array.ndim != len(port.shape) for array, port in zip(arrays, ports, strict=True)):
        yield arrays, labels
        return
    main = max(range(len(arrays)), key=lambda position: arrays[position].ndim)
    length = len(arrays[main])
    is_cut = [
        array.shape[:1] == (length,) and (isinstance(port.shape[0], str) or port.shape[0] == ports[main].shape[0])
        for array, port in zip(arrays, ports, strict=True)
    ]
    step = max(1, _BYTES_AT_ONCE * length // size)
    for rows in (slice(start, start + step) for start in range(0, length, step)):
        some_labels = labels[rows] if len(labels) == length else []
        yield [array[rows] if cut else array for array, cut in zip(arrays, is_cut, strict=True)], some_labels


def class_numbers(label: Any) -> list[int]:
    """The labels as a list, which is empty unless they are one whole number for each sample."""
    if not (isinstance(label, (int, np.integer)) or is_array(label)):
        return []
    try:
        array = to_numpy(label)
    except Error:
        return []
    is_classes = array.dtype.kind in "iub" and array.shape[1:] in ((), (1,))
    return [int(number) for number in array.ravel()] if is_classes else []
