"""A model as an `nn.Module`."""

from typing import Any, NoReturn

import numpy as np
import torch

from .. import _native
from .._arrays import arrays_in, map_arrays
from .._model import Model, Settings


class Module(torch.nn.Module):  # type: ignore[misc]
    """Calls a `Model`, and gives tensors on the device and in the float type of its inputs.

    It has no parameters. Its `state_dict` holds the model's file, and no gradient passes through it.
    """

    def __init__(self, quantized: Model | None) -> None:
        super().__init__()
        #: None only until a state is loaded.
        self.quantized: Any = quantized
        self.eval()

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def forward(self, /, *args: Any, **kwargs: Any) -> Any:
        result = self.quantized(*args, **kwargs)
        given = [value for value in arrays_in((args, kwargs)) if isinstance(value, torch.Tensor)]
        floats = [tensor for tensor in given if tensor.is_floating_point()]
        learning = [tensor for tensor in floats if tensor.requires_grad and torch.is_grad_enabled()]

        def fit(output: Any) -> Any:
            output = torch.as_tensor(output, device=given[0].device if given else None)
            if not (floats and output.is_floating_point()):
                return output
            output = output.to(floats[0].dtype)
            return _NoGradient.apply(output, *learning) if learning else output

        return map_arrays(fit, result)

    def get_extra_state(self) -> torch.Tensor:
        content = b"" if self.quantized is None else self.quantized._native.to_bytes()
        return torch.from_numpy(np.frombuffer(content, np.uint8).copy())

    def set_extra_state(self, state: torch.Tensor) -> None:
        settings = Settings() if self.quantized is None else self.quantized._settings
        self.quantized = Model(_native.Model.from_bytes(state.numpy(force=True).tobytes(), settings.native()), settings)

    def extra_repr(self) -> str:
        return f"qlower.Model{self.quantized._signature}"


class _NoGradient(torch.autograd.Function):  # type: ignore[misc]
    """Without it, the layers before a model would silently stop learning."""

    @staticmethod
    def forward(_context: Any, output: torch.Tensor, *_inputs: torch.Tensor) -> torch.Tensor:
        return output.clone()

    @staticmethod
    def backward(_context: Any, _gradient: torch.Tensor) -> NoReturn:
        raise _native.Error(
            "no gradient passes through a quantized model; freeze the layers before it with requires_grad_(False), "
            "or detach its inputs"
        )
