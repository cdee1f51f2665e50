"""The cache of a model of transformers, as plain tensors that go into a call and come out of it.

It behaves as a `StaticCache` does: keys and values are written at the position, and a mask closes the unused rest.
"""

from typing import Any

import torch
from transformers import cache_utils

POSITION = "position"
#: The axis of keys and values that counts positions.
POSITIONS = 2
#: What a layer without attention keeps, such as a convolution's tail.
_RECURRENT = ("conv_states", "recurrent_states")

#: By name: the position, `keys_3` for those of layer 3, and `conv_states_3_0` for that layer's first.
Tensors = dict[str, torch.Tensor]


def is_known(cache: Any) -> bool:
    return isinstance(cache, cache_utils.Cache) and hasattr(_own_part(cache), "layers")


def zeros_like(filled: Any, capacity: int) -> Tensors:
    """The empty state of a model that left this cache of its own."""
    tensors = {POSITION: torch.tensor(0)}
    for at, layer in enumerate(_own_part(filled).layers):
        for name in ("keys", "values"):
            if (seen := getattr(layer, name, None)) is not None:
                tensors[f"{name}_{at}"] = seen.new_zeros(*seen.shape[:POSITIONS], capacity, seen.shape[-1])
        for name in _RECURRENT:
            for number, seen in getattr(layer, name, {}).items():
                if seen is not None:
                    tensors[f"{name}_{at}_{number}"] = torch.zeros_like(seen)
    return tensors


def grows(name: str) -> bool:
    return name.startswith(("keys_", "values_"))


def resized(tensors: Tensors, capacity: int) -> Tensors:
    def padded(tensor: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.pad(tensor, (0, 0, 0, capacity - tensor.shape[POSITIONS]))

    return {name: padded(tensor) if grows(name) else tensor for name, tensor in tensors.items()}


def positions(tensors: Tensors, length: int) -> Tensors:
    """The arguments that tell a model where a call of this length lies."""
    start = tensors[POSITION]
    mask = torch.arange(_capacity(tensors)) < start + length
    return {"position_ids": (torch.arange(length) + start)[None], "attention_mask": mask[None].long()}


def _capacity(tensors: Tensors) -> Any:
    return next(tensor for name, tensor in tensors.items() if grows(name)).shape[POSITIONS]


def holding(tensors: Tensors, filled: Any) -> Any:
    """A cache with the layers of `filled`, which reads its state from `tensors` and puts the new state there."""
    layers = [_layer(tensors, at, layer) for at, layer in enumerate(_own_part(filled).layers)]
    cache = cache_utils.Cache(layers=layers)
    if not isinstance(filled, cache_utils.EncoderDecoderCache):
        return cache
    return cache_utils.EncoderDecoderCache(cache, cache_utils.Cache(layers=[_Forgetful() for _ in layers]))


def _own_part(cache: Any) -> Any:
    return getattr(cache, "self_attention_cache", cache)


def _layer(tensors: Tensors, at: int, filled: Any) -> Any:
    attends, recurs = isinstance(filled, cache_utils.CacheLayerMixin), hasattr(filled, _RECURRENT[0])
    if not (attends or recurs):
        return filled
    layer = (_Hybrid if attends and recurs else _Attention if attends else _Recurrent)()
    layer.tensors, layer.at, layer.position = tensors, at, tensors[POSITION]
    layer.is_initialized = True
    if recurs:
        layer.follow(filled)
    return layer


class _Layer:
    tensors: Tensors
    at: int
    position: torch.Tensor
    is_compileable = True

    def get_seq_length(self) -> torch.Tensor:
        """That before this call, in every layer."""
        return self.position


class _Attention(_Layer, cache_utils.CacheLayerMixin):  # type: ignore[misc]
    """Keeps all positions. A sliding window is left to the mask."""

    is_sliding = False

    def lazy_initialization(self, *_args: Any, **_kwargs: Any) -> None:
        pass

    def update(self, keys: torch.Tensor, values: torch.Tensor, *_args: Any, **_kwargs: Any) -> Any:
        places = torch.arange(keys.shape[POSITIONS]) + self.position
        for name, new in ((f"keys_{self.at}", keys), (f"values_{self.at}", values)):
            self.tensors[name] = self.tensors[name].index_copy(POSITIONS, places, new)
        self.keys, self.values = self.tensors[f"keys_{self.at}"], self.tensors[f"values_{self.at}"]
        return self.keys, self.values

    def get_mask_sizes(self, *_args: Any) -> tuple[int, int]:
        return self.get_max_length(), 0

    def get_max_length(self) -> Any:
        return _capacity(self.tensors)

    # Its name in earlier versions.
    get_max_cache_shape = get_max_length


class _Recurrent(_Layer, getattr(cache_utils, "LinearAttentionLayer", object)):  # type: ignore[misc]
    """The library's own layer, which takes zeros for the state that earlier calls left, and updates it in place."""

    def follow(self, filled: Any) -> None:
        cache_utils.LinearAttentionLayer.__init__(self, number_of_states=filled.number_of_states)
        self.conv_kernel_size = filled.conv_kernel_size
        self.has_previous_state = dict.fromkeys(filled.has_previous_state, True)
        for name in _RECURRENT:
            for number in getattr(filled, name):
                if (key := f"{name}_{self.at}_{number}") in self.tensors:
                    getattr(self, name)[number] = self.tensors[key] = self.tensors[key].clone()
                    getattr(self, f"is_{name}_initialized")[number] = True


class _Hybrid(_Attention, _Recurrent):
    pass


class _Forgetful(cache_utils.DynamicLayer):  # type: ignore[misc]
    """For cross-attention. Its keys and values stay in the graph, where the runtime computes them once."""

    def update(self, keys: torch.Tensor, values: torch.Tensor, *_args: Any, **_kwargs: Any) -> Any:
        return keys, values
