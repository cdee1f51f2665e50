"""Cases from one small instance of each family in torchvision, timm and transformers, with random weights."""

import functools
import hashlib
import multiprocessing
import resource
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from common import decibels

from . import programs, transformers_families, vision_families
from .cases import Facts, generate_each, save_arrays
from .instances import Instance, randomize

SEED = 0
DECIBELS = 70.0
CPU_SECONDS = 20
MEMORY_BYTES = 12 << 30


def check_outputs(instance: Instance, inputs: list[Any], expected: list[Any]) -> None:
    """A comparison says something only where the outputs vary, and rounding alone does not move them."""
    floats = [tensor for tensor in expected if tensor.is_floating_point() and tensor.numel()]
    if any(tensor.isnan().any() for tensor in floats) or not any(tensor.std() > 1e-6 for tensor in floats):
        raise ValueError("its outputs vanish or are NaN")
    for parameter in instance.parameters():
        parameter.mul_(1 + 2.0**-23 * torch.randn_like(parameter).sign())
    for ours, moved in zip(expected, instance(*(tensor.clone() for tensor in inputs)), strict=True):
        plain = ours.abs() < 1e30
        if decibels(ours[plain].numpy(), moved[plain].numpy()) < DECIBELS + 10:
            raise ValueError("the last bit of its weights changes its outputs")


def write_family(name: str, build: Callable[[], Instance], folder: Path, held_out: bool) -> None:
    torch.manual_seed(SEED)
    instance = build()
    batches = [instance.draw() for _ in range(2)]
    randomize(instance, batches)
    inputs = batches[0]
    expected = [tensor.clone() for tensor in instance(*(tensor.clone() for tensor in inputs))]
    programs.export(instance, inputs, expected, folder)
    check_outputs(instance, inputs, expected)
    save_arrays(folder, "calibration", (torch.cat(parts).numpy() for parts in zip(*batches, strict=True)))
    Facts(name, decibels=DECIBELS, group=name.partition("-")[0], held_out=held_out).save(folder)


def in_a_process(work: Callable[[], None]) -> str:
    """Why `work` failed. A model that shrinking missed may take any time or memory."""
    context = multiprocessing.get_context("fork")
    failures = context.SimpleQueue()

    def limited() -> None:
        resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_BYTES, MEMORY_BYTES))
        try:
            work()
        except Exception as error:
            failures.put(programs.cause(error)[:200])

    process = context.Process(target=limited)
    process.start()
    process.join()
    if process.exitcode:
        return f"it crashed, or took over {CPU_SECONDS} s"
    return "" if failures.empty() else str(failures.get())


def generate(part: Path, limit: int | None) -> None:
    programs.quietly_on_one_thread()
    families = vision_families.families() | transformers_families.families()
    names = sorted(families, key=lambda name: hashlib.sha256(f"{SEED} {name}".encode()).digest())
    # Every third, so that the split is the same for any limit.
    held_out = set(names[2::3])
    # What the first export loads is then shared by all the processes.
    warm_up = families["transformers-bert"]()
    torch.export.export(warm_up, tuple(warm_up.draw()))

    def write(name: str) -> str:
        failure = in_a_process(functools.partial(write_family, name, families[name], part / name, name in held_out))
        if failure:
            shutil.rmtree(part / name, ignore_errors=True)
        return failure

    generate_each(part, names, limit, write)
