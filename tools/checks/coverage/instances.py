"""A model of the sweep, with its inputs and its random weights."""

from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import nn
from torch.utils import _pytree as pytree

BATCH = 2
MOST_PARAMETERS = 30_000_000


class Instance(nn.Module):
    """Takes the tensors that `draw` gives, passes them to the model by `call`, and returns a tuple of tensors."""

    def __init__(self, model: nn.Module, draw: Callable[[], list[Any]], call: Callable[..., Any] | None = None) -> None:
        super().__init__()
        self.model, self.draw = model.eval(), draw
        self.call = call or (lambda model, *inputs: model(*inputs))

    def forward(self, *inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return tuple(leaf for leaf in pytree.tree_leaves(self.call(self.model, *inputs)) if torch.is_tensor(leaf))


def check_size(model: nn.Module) -> None:
    if (count := sum(parameter.numel() for parameter in model.parameters())) > MOST_PARAMETERS:
        raise ValueError(f"it still has {count:,} parameters")


def first_that_runs(instances: Iterable[Instance]) -> Instance:
    failures = []
    for instance in instances:
        try:
            instance(*instance.draw())
            return instance
        except Exception as error:
            failures.append(error)
    raise failures[0] if failures else ValueError("it takes inputs of no known kind")


def randomize(instance: Instance, batches: list[list[Any]]) -> None:
    """Initial weights are often zero or tiny, which would hide whole branches."""
    for name, parameter in instance.named_parameters():
        if not parameter.is_floating_point() or not parameter.numel():
            continue
        is_flat = bool(parameter.min() == parameter.max())
        if parameter.squeeze().ndim > 1:
            parameter.normal_(0, (parameter.numel() / len(parameter)) ** -0.5)
        elif is_flat and "bias" in name:
            parameter.normal_(0, 0.1)
        elif is_flat:
            parameter.uniform_(0.5, 1.0)

    def normalize(norm: Any, inputs: tuple[Any, ...]) -> None:
        channels = inputs[0].transpose(0, 1).flatten(1)
        variance = channels.var(1, correction=0)
        norm.running_mean.copy_(channels.mean(1))
        # A few samples can leave a channel with next to no variance.
        norm.running_var.copy_(variance + 0.1 * channels.square().mean() + 1e-6)

    norms = [module for module in instance.modules() if getattr(module, "running_mean", None) is not None]
    hooks = [norm.register_forward_pre_hook(normalize) for norm in norms]
    if hooks:
        instance(*(torch.cat(parts) for parts in zip(*batches, strict=True)))
    for hook in hooks:
        hook.remove()
