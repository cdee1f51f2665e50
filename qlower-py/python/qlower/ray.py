"""Calibration and batch inference on a Ray cluster. It needs `pip install "qlower[ray]"`.

import qlower.ray

q = qlower.quantize(model, qlower.ray.Shards(dataset, workers=8))
predictions = qlower.ray.predict(q, dataset, workers=8)
"""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from . import _native, _readings
from ._api import load
from ._data import Calibration, Data, Remote, callee_of
from ._model import Model, Settings, StrPath
from ._pixels import Pixels
from ._progress import Report, ignore
from ._readings import Call, Callee
from ._warnings import DataWarning, warn

try:
    import ray
except ModuleNotFoundError as missing:
    raise ModuleNotFoundError('qlower.ray needs Ray; install it with: pip install "ray[data]"', name="ray") from missing

__all__ = ["Predictor", "Shards", "predict"]

_ROWS_IN_A_BATCH = 32


class Shards(Remote):
    """Calibration data that Ray's workers read, to give to `qlower.quantize` as `data`.

    Each worker keeps its samples and sends back only statistics, which merge exactly. The model is the same, byte for
    byte, as one process makes from all the samples.

    Args:
        data: A `ray.data.Dataset` with a column for each input and optionally "label", or a list of shards. A shard is
            any data that `quantize` takes, or a function that gives it. Paths are opened and functions are called on
            the workers. For a module, the first shard is also read here, unless `quantize` is given `example`.
        workers: How many actors share the work. The default is one for each CPU of the cluster, but no more than there
            are shards, or blocks of the dataset.
        threads: The CPUs that each actor takes.
        **actor_options: Go to Ray's `Actor.options`, such as `resources` or `runtime_env`.
    """

    def __init__(self, data: Any, *, workers: int | None = None, threads: int = 1, **actor_options: Any) -> None:
        if not (_is_dataset(data) or (isinstance(data, (list, tuple)) and data)):
            raise TypeError("give a ray.data.Dataset, or a list that holds at least one shard")
        _check_workers(workers, threads)
        self._data, self._workers, self._threads, self._actor_options = data, workers, threads, actor_options

    def _calibration(self, pixels: Pixels, limit: int | None) -> Calibration:
        if pixels.labels is not None:
            raise _native.Error("a file of labels cannot be matched to shards; give each shard labels of its own")
        if limit is not None and not _is_dataset(self._data):
            raise _native.Error("max_samples cannot be shared out between a list of shards; make the shards smaller")
        data = self._data if limit is None else self._data.limit(limit)
        return _OnCluster(data, pixels, self._workers, self._threads, self._actor_options)


@dataclass
class _OnCluster(Calibration):
    data: Any
    pixels: Pixels
    workers: int | None
    threads: int
    actor_options: dict[str, Any]

    def examples(self, callee: Callee) -> list[Call]:
        first = self.data if _is_dataset(self.data) else self.data[0]
        return Data(_opened(first), self.pixels, None).examples(callee)

    def quantize(
        self, held: _native.Handover, options: _native.Options, settings: Settings, report: Report
    ) -> _native.Model:
        model, groups = held.model(), self._groups()
        placement = {"num_cpus": self.threads, "scheduling_strategy": "SPREAD", **self.actor_options}
        actors = [ray.remote(_Worker).options(**placement).remote() for _ in groups]
        try:
            shared = ray.put(model.to_bytes()), self.pixels, replace(settings, threads=self.threads)
            opening = [actor.open.remote(group, *shared) for actor, group in zip(actors, groups, strict=True)]
            counts, remarks = zip(*_gather(opening, [0] * len(actors), "reading the data", report), strict=True)
            for remark in dict.fromkeys(remark for some in remarks for remark in some):
                warn(remark, DataWarning)

            def measure(stage: str, request: bytes) -> list[bytes]:
                stored = ray.put(request)
                return _gather([actor.measure.remote(stored) for actor in actors], counts, stage, report)

            return _native.quantize_sharded(model, measure, options, report)
        finally:
            for actor in actors:
                ray.kill(actor)

    def _groups(self) -> list[list[tuple[int, Any]]]:
        """The shards of each actor, with their numbers."""
        if not ray.is_initialized():
            ray.init()
        shards, workers = self.data, self._count_workers()
        if _is_dataset(self.data):
            # It is read now, as actors that hold every CPU would leave none for the tasks that read.
            whole = self.data.materialize()
            count = workers if self.workers else min(workers, whole.num_blocks())
            cuts = sorted({whole.count() * part // count for part in range(1, count)} - {0})
            shards = whole.split_at_indices(cuts) if cuts else [whole]
        numbered = list(enumerate(shards))
        return [numbered[start::workers] for start in range(min(workers, len(numbered)))]

    def _count_workers(self) -> int:
        nodes = [node["Resources"].get("CPU", 0) for node in ray.nodes() if node["Alive"]]
        room = sum(int(cpus) // self.threads for cpus in nodes)
        workers = self.workers or max(1, room)
        if workers > room:
            warn(f"the cluster has CPUs for {room} of {workers} workers, so calibration waits until it has grown")
        return workers


class _Worker:
    """Holds some shards, and measures each pass of calibration on them."""

    def open(
        self, shards: list[tuple[int, Any]], content: bytes, pixels: Pixels, settings: Settings
    ) -> tuple[int, list[str]]:
        self._settings = settings.on_this_cpu()
        self._shards = []
        model = _native.Model.from_bytes(content, self._settings.native())
        for number, shard in shards:
            try:
                self._shards.append(Data(_opened(shard), pixels, None).read(model, self._settings, ignore))
            except _native.Error as cause:
                raise _native.Error(f"shard {number}: {cause}") from None
        return sum(map(len, self._shards)), [remark for shard in self._shards for remark in shard.remarks]

    def measure(self, request: bytes) -> bytes:
        return _native.measure_shards(request, self._shards, self._settings.native(), ignore)


class Predictor:
    """Runs a model on the batches of a Ray dataset. `predict` passes it to `Dataset.map_batches`, as you can too.

    It takes the columns that are named like the model's inputs, or for a model with one input, the only column of
    numbers that is no label. It adds a column for each output, so each result stays with its inputs.
    """

    def __init__(self, model: Model | StrPath, threads: int = 1) -> None:
        given = ray.get(model) if isinstance(model, ray.ObjectRef) else model
        loaded = given if isinstance(given, Model) else load(given)
        self._model = Model(loaded._native, replace(loaded._settings, threads=threads))
        self._reading: _readings.Reading | None = None

    def __call__(self, batch: Mapping[str, Any]) -> dict[str, Any]:
        signature = self._model._signature
        if self._reading is None:
            self._reading = _readings.choose(batch, callee_of(signature))
        call, _ = self._reading.apply(batch)
        outputs = self._model._run(signature.to_arrays(signature.gather(*call)))
        columns = dict(batch)
        for port, output in zip(signature.outputs, outputs, strict=True):
            if port.name in columns:
                raise _native.Error(f"the column {port.name!r} has the name of an output; rename it or drop it")
            if output.shape[:1] != (len(next(iter(batch.values()))),):
                raise _native.Error(f"the output {port.name!r} has no row for each sample, so it cannot be a column")
            columns[port.name] = output
        return columns


def predict(
    model: Model | StrPath,
    dataset: "ray.data.Dataset",
    *,
    workers: int | None = None,
    threads: int = 1,
    batch_size: int = _ROWS_IN_A_BATCH,
    **map_options: Any,
) -> "ray.data.Dataset":
    """Gives a lazy dataset of the rows with the model's outputs as further columns.

    As after any `map_batches`, Ray may reorder the rows unless `execution_options.preserve_order` is set.

    Args:
        model: A `Model`, which is sent to the workers, or a path that they can open.
        dataset: Rows with a column for each input.
        workers: How many actors run the model. By default Ray adds them as the work and the cluster allow.
        threads: The CPUs that each actor takes.
        batch_size: The rows of one call.
        **map_options: Go to `Dataset.map_batches`.
    """
    _check_workers(workers, threads)
    source = ray.put(model) if isinstance(model, Model) else os.fspath(model)
    pool = ray.data.ActorPoolStrategy(size=workers) if workers else ray.data.ActorPoolStrategy(min_size=1)
    options = {"compute": pool, "num_cpus": threads, **map_options}
    return dataset.map_batches(
        Predictor, fn_constructor_args=(source, threads), batch_size=batch_size, batch_format="numpy", **options
    )


def _check_workers(workers: int | None, threads: int) -> None:
    if threads < 1 or (workers is not None and workers < 1):
        raise _native.Error(f"cannot run on {workers} workers of {threads} threads; give 1 or more of each")


def _is_dataset(data: Any) -> bool:
    return type(data).__module__.startswith("ray.data.") and hasattr(data, "iter_batches")


def _opened(shard: Any) -> Any:
    shard = shard() if callable(shard) else shard
    return shard.iter_batches(batch_size=_ROWS_IN_A_BATCH, batch_format="numpy") if _is_dataset(shard) else shard


def _gather(pending: list[Any], samples: Sequence[int], stage: str, report: Report) -> list[Any]:
    """The result of each task. The first failure is raised at once, as it would be in one process."""
    waiting = dict(zip(pending, samples, strict=True))
    while waiting:
        report(stage, sum(samples) - sum(waiting.values()), sum(samples) or None)
        for finished in ray.wait(list(waiting), timeout=0.2)[0]:
            del waiting[finished]
            try:
                ray.get(finished)
            except ray.exceptions.RayTaskError as failure:
                raise failure.cause from failure
    results: list[Any] = ray.get(pending)
    return results
