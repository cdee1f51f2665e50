"""Modules of PyTorch's eager, FX and dynamic recipes, changed so that `torch.export` takes them with their scales."""

import functools
from typing import Any

import torch
from torch import Tensor, nn

from .._native import Error


def is_converted(module: nn.Module) -> bool:
    """Whether a module has a part that `restate` must change."""
    return any(_uses_engine(part) or _branches_on_flags(part) for part in module.modules())


def restate(module: nn.Module) -> nn.Module:
    """Changes `module`, and gives one that computes the same in float operators and roundings."""
    for name, part in list(module.named_modules()):
        if _branches_on_flags(part):
            _freeze(name, part)
    if not any(map(_uses_engine, module.modules())):
        return module
    from . import engines

    module = _with_float_recurrence(module)
    for part in list(module.modules()):
        _unpack(part)
    forward = module.forward

    @functools.wraps(forward)
    def simulated(*args: Any, **kwargs: Any) -> Any:
        with engines.Simulation():
            return forward(*args, **kwargs)

    if isinstance(module, torch.fx.GraphModule):
        # Export would interpret its graph, and never call `forward`.
        module, graph = nn.Module(), module
        vars(module).update(vars(graph))
    module.forward = simulated
    return module


def _uses_engine(part: nn.Module) -> bool:
    if isinstance(part, torch.fx.GraphModule):
        return any(map(_is_engine_call, part.graph.nodes))
    packages = [kind.__module__ for kind in type(part).__mro__]
    # FloatFunctional computes in float, although it lives there too.
    is_float = type(part).__name__.endswith("FloatFunctional")
    return not is_float and any(name.startswith("torch.ao.nn.") and ".quantized." in name for name in packages)


def _is_engine_call(node: torch.fx.Node) -> bool:
    is_call = node.op == "call_function"
    return is_call and (node.target is torch.quantize_per_tensor or str(node.target).startswith("quantized."))


def _branches_on_flags(part: nn.Module) -> bool:
    """Export cannot follow these fake quantizers, which ask their buffers whether they are on."""
    kinds = {kind.__name__ for kind in type(part).__mro__ if kind.__module__.startswith(("torch.ao.", "torchao."))}
    return "FakeQuantizeBase" in kinds and "FusedMovingAvgObsFakeQuantize" not in kinds and hasattr(part, "scale")


def _freeze(name: str, part: Any) -> None:
    is_learnable = hasattr(part, "static_enabled")
    if (part.static_enabled if is_learnable else part.observer_enabled)[0]:
        raise Error(
            f"the observer of {name!r} is still on, so each call would change its scale; convert the model, or freeze "
            "it with `model.apply(torch.ao.quantization.disable_observer)`"
        )
    owner = part if is_learnable else part.activation_post_process
    limits, is_on = (owner.quant_min, owner.quant_max), bool(part.fake_quant_enabled[0])
    scale, zero_point = part.scale.detach(), part.zero_point.detach()
    if is_learnable:
        is_symmetric = part.qscheme in (torch.per_tensor_symmetric, torch.per_channel_symmetric)
        scale, zero_point = (
            scale.clamp(min=part.eps.item()),
            (zero_point * (not is_symmetric)).round().clamp(*limits).int(),
        )
    is_per_channel = scale.numel() > 1
    part.register_buffer("frozen_scale", scale.clone())
    part.register_buffer("frozen_zero_point", zero_point.clone())

    def forward(x: Tensor) -> Tensor:
        grid = part.frozen_scale, part.frozen_zero_point
        if is_on and is_per_channel:
            return torch.fake_quantize_per_channel_affine(x, *grid, part.ch_axis, *limits)
        return torch.fake_quantize_per_tensor_affine(x, *grid, *limits) if is_on else x

    part.forward = forward


def _unpack(part: nn.Module) -> None:
    """Replaces packed weights and quantized tensors by plain ones, and the grids of results by numbers."""
    from .engines import Table, Weight

    grids = {"scale", "zero_point"} if _uses_engine(part) else set()
    if isinstance(part, torch.fx.GraphModule):
        read = (node for node in part.graph.nodes if node.op == "get_attr")
        grids = {str(node.target) for node in read if "scale" in node.name or "zero_point" in node.name}
    if hasattr(part, "get_quantized_weight") and hasattr(part, "weight_qscheme"):
        # A reference module, which rounds its weight in each call.
        weight = part.get_quantized_weight()
        part.rounded = Weight(weight.detach())
        vars(part)["get_weight"] = part.rounded.real
    for name, value in [*vars(part).items(), *part._buffers.items(), *part._parameters.items()]:
        new: Any
        if isinstance(value, Tensor) and value.is_quantized:
            new = Weight(value)
        elif isinstance(value, Tensor) and name in grids and value.numel() == 1:
            new = value.item()
        elif not isinstance(value, torch.ScriptObject):
            continue
        elif "Embedding" in (kind := value._type().name()):
            new = Table(value)
        elif "Conv" in kind:
            settings = ("stride", "padding", "output_padding", "dilation", "groups", "transpose")
            new = Weight(*value.unpack(), **{key: getattr(value, key)() for key in settings})
        elif "Linear" in kind:
            new = Weight(*value.unpack())
        else:
            raise Error(
                f"the packed weight {name!r} of a {type(part).__name__} cannot be read; leave that layer in float"
            )
        delattr(part, name)
        setattr(part, name, new)
    if _uses_engine(part):
        # Export asks for it, and these modules would look for what has just been replaced.
        vars(part)["_save_to_state_dict"] = functools.partial(nn.Module._save_to_state_dict, part)


def _with_float_recurrence(module: nn.Module) -> nn.Module:
    """Replaces the dynamic recipe's recurrent layers by float ones, which dequantize the same weights."""
    from .engines import Weight

    if type(module).__module__ != "torch.ao.nn.quantized.dynamic.modules.rnn":
        for name, child in list(module._modules.items()):
            module._modules[name] = None if child is None else _with_float_recurrence(child)
        return module
    names = ["input_size", "hidden_size", "bias", "num_layers", "batch_first", "bidirectional", "nonlinearity"]
    settings = {name: getattr(module, name) for name in names if hasattr(module, name)}
    layer: Any = getattr(nn, type(module).__name__)(**settings).eval()
    stored = module._weight_bias()
    weights = nn.ModuleDict({name: Weight(weight) for name, weight in stored["weight"].items()})
    for name, _ in list(layer.named_parameters()):
        delattr(layer, name)
        if name not in weights:
            layer.register_buffer(name, stored["bias"][name].detach())
    layer.weights, forward = weights, layer.forward

    @functools.wraps(forward)
    def with_real_weights(*args: Any, **kwargs: Any) -> Any:
        vars(layer).update({name: weight.real() for name, weight in weights.items()})
        try:
            if isinstance(layer, nn.RNNBase):
                layer._init_flat_weights()
            return forward(*args, **kwargs)
        finally:
            vars(layer).update(dict.fromkeys(weights))

    layer.forward = with_real_weights
    return layer
