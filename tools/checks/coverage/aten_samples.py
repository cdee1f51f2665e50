"""Cases from PyTorch's own operator samples, with its eager results as the expected ones."""

import itertools
import random
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from . import programs
from .cases import PRECISION, Facts, generate_each

FLOAT_SAMPLES = 3
MOST_ELEMENTS = 100_000


class Sample(torch.nn.Module):
    """One call of an operator. Its tensors are inputs; `with_weights`, all but the first are constants."""

    def __init__(self, function: Any, sample: Any, with_weights: bool) -> None:
        super().__init__()
        self.function = function
        leaves, self.spec = pytree.tree_flatten(
            ((sample.input, *sample.args), sample.kwargs), is_leaf=lambda value: isinstance(value, torch.Size)
        )
        tensors = {at: leaf.detach().contiguous().clone() for at, leaf in enumerate(leaves) if torch.is_tensor(leaf)}
        self.leaves = [None if at in tensors else leaf for at, leaf in enumerate(leaves)]
        self.fed = list(tensors)[: 1 if with_weights else None]
        for at in tensors.keys() - self.fed:
            self.register_buffer(f"weight_{at}", tensors[at])
        self.originals = [tensors[at] for at in self.fed]

    def examples(self) -> list[torch.Tensor]:
        """Copies, as the operator may change them."""
        return [tensor.clone() for tensor in self.originals]

    def forward(self, *inputs: torch.Tensor) -> tuple[Any, ...]:
        given = dict(zip(self.fed, inputs, strict=True))
        leaves = [given.get(at, getattr(self, f"weight_{at}", leaf)) for at, leaf in enumerate(self.leaves)]
        args, kwargs = pytree.tree_unflatten(leaves, self.spec)
        return tuple(leaf for leaf in pytree.tree_leaves(self.function(*args, **kwargs)) if leaf is not None)


class RefusingRandomness(TorchDispatchMode):
    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if torch.Tag.nondeterministic_seeded not in operator.tags:
            return operator(*args, **(kwargs or {}))
        before = torch.get_rng_state().tolist()
        result = operator(*args, **(kwargs or {}))
        # Attention has the tag even without dropout.
        if "attention" not in str(operator) or torch.get_rng_state().tolist() != before:
            raise ValueError("it is random")
        return result


def chosen_samples(name: str, info: Any) -> Iterator[tuple[str, Sample]]:
    supported = info.supported_dtypes("cpu")
    types = [dtype for dtype in (torch.float32, torch.int64) if dtype in supported] or {torch.bool} & set(supported)
    for dtype, count in zip(types, (FLOAT_SAMPLES, 1), strict=False):
        torch.manual_seed(0)
        samples = list(enumerate(itertools.islice(info.sample_inputs("cpu", dtype), 100)))
        random.Random(name).shuffle(samples)
        small = (pair for pair in samples if not torch.is_tensor(x := pair[1].input) or x.numel() <= MOST_ELEMENTS)
        for turn, (index, sample) in enumerate(itertools.islice(small, count)):
            with_weights = turn == FLOAT_SAMPLES - 1
            yield f"{name}-{str(dtype).removeprefix('torch.')}-{index}", Sample(info.op, sample, with_weights)


def is_core(program: Any) -> bool:
    operators = [node.target for node in program.graph.nodes if hasattr(node.target, "tags")]
    computing = [operator for operator in operators if "assert" not in str(operator)]
    return bool(computing) and all(torch.Tag.core in operator.tags for operator in computing)


def write_case(name: str, module: Sample, folder: Path) -> None:
    with RefusingRandomness():
        module(*module.examples())
    expected = [torch.as_tensor(value).clone() for value in module(*module.examples())]
    program = programs.export(module, module.examples(), expected, folder)
    loose = max(PRECISION.get(str(tensor.dtype).removeprefix("torch."), 0.0) for tensor in expected)
    Facts(name, max(1e-4, loose), max(2e-5, loose / 8), group="core ATen" if is_core(program) else None).save(folder)


def write_operator(name: str, info: Any, part: Path) -> str:
    if "empty" in name or name.startswith("resize_"):
        return "its result is not initialized"
    failures = []
    try:
        samples = list(chosen_samples(name, info))
    except Exception as error:
        return programs.cause(error)
    for case, module in samples:
        try:
            write_case(name, module, part / case)
        except Exception as error:
            failures.append(programs.cause(error))
    return next(iter(failures), "it has no sample of these types") if len(failures) == len(samples) else ""


def generate(part: Path, limit: int | None) -> None:
    programs.quietly_on_one_thread()
    infos = {".".join(filter(None, (info.name, info.variant_test_name))): info for info in op_db}
    generate_each(part, sorted(infos), limit, lambda name: write_operator(name, infos[name], part))
