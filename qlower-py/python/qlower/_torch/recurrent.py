"""Lets recurrent layers keep a free length. To find their shapes, torch would unroll them, which fixes it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

_KEY = torch._C.DispatchKey.CompositeImplicitAutograd


def _shapes(x: torch.Tensor, state: Any, *options: Any) -> tuple[torch.Tensor, ...]:
    """Random numbers, since the library would refuse those if they ever reached a graph."""
    states = list(state) if isinstance(state, (list, tuple)) else [state]
    *_, is_bidirectional, _ = options
    output = (*x.shape[:2], states[0].shape[-1] * (2 if is_bidirectional else 1))
    return tuple(torch.rand(shape, dtype=x.dtype, device=x.device) for shape in [output, *(s.shape for s in states)])


@contextmanager
def at_any_length() -> Iterator[None]:
    """Within it, torch.export still records each layer as one operator."""
    aten = torch.ops.aten
    operators = [aten.lstm.input, aten.gru.input, aten.rnn_tanh.input, aten.rnn_relu.input]
    before = {operator: operator.py_kernels[_KEY] for operator in operators if _KEY in operator.py_kernels}

    def install(kernels: dict[Any, Any]) -> None:
        for operator, kernel in kernels.items():
            operator.py_kernels[_KEY] = kernel
            operator._dispatch_cache.clear()

    install(dict.fromkeys(before, _shapes))
    try:
        yield
    finally:
        install(before)
