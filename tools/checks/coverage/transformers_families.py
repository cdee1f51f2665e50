"""The base model of each type in transformers, from its default configuration made small by rule."""

import functools
import inspect
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import torch
from transformers import AutoConfig, AutoModel
from transformers.models.auto.configuration_auto import model_type_to_module_name
from transformers.models.auto.modeling_auto import MODEL_MAPPING_NAMES

from .instances import BATCH, Instance, check_size, first_that_runs

VOCABULARY = 320
TOKENS = 16
LAYERS = r"(num|n)_(\w+_)?(layers?|blocks)|(encoder|decoder)_layers|depth"
HEADS = r"(\w+_)?(attention|n|num|key_value|kv)_heads?"
PARTS = "hidden|embed|embedding|intermediate|ffn|proj|projection|inner|mlp|input|output"
WIDTHS = rf"\w*({PARTS})_(size|dim)\w*|d_\w+|dff|\w*dim"
#: The most that a number may be, by its name.
CAPS = {
    LAYERS: 2,
    r"\w*vocab_size\w*": VOCABULARY,
    r"n_group|topk_group|first_k_dense_replace": 1,
    r"moe_k|num_experts_per_tok\w*|\w*top_?k\w*|num_selected_experts": 2,
    r"\w*_experts": 4,
    r"max_position_embeddings|n_positions|max_seq_len": 512,
    r"max_source_positions|num_queries": 32,
    r"num_frames": 4,
    r"image_size": 224,
}


def number(config: Any, name: str) -> int:
    value = getattr(config, name, None)
    return value if type(value) is int else 0


def shrink(config: Any, narrows: bool) -> None:
    """Two heads of their own size, so that all that depends on that size still fits."""
    numbers = {name: value for name, value in vars(config).items() if type(value) is int}
    lists = {name: value for name, value in vars(config).items() if isinstance(value, list | tuple)}
    hidden, heads = (number(config, name) for name in ("hidden_size", "num_attention_heads"))
    has_heads = hidden > 0 and heads > 0
    width = min(2 * (hidden // heads), hidden) if has_heads else 128
    changes: dict[str, Any] = {}
    for name, value in numbers.items():
        if cap := next((cap for pattern, cap in CAPS.items() if re.fullmatch(pattern, name)), None):
            changes[name] = min(value, cap)
        elif name.endswith(("_token_id", "_token_index")) and value >= VOCABULARY:
            changes[name] = VOCABULARY - 1 - value % 16
        elif not narrows:
            continue
        elif re.fullmatch(HEADS, name):
            changes[name] = min(value, 1 if has_heads and value < heads and "k" in name else 2)
        elif value == hidden and (has_heads or value > width) and re.fullmatch(rf"{WIDTHS}|n_embd|\w*width", name):
            changes[name] = width
        elif value > 256 and re.fullmatch(WIDTHS, name):
            changes[name] = 128
    if has_heads and getattr(config, "head_dim", 0) is None:
        changes["head_dim"] = hidden // heads
    depths = {value for name, value in numbers.items() if re.fullmatch(LAYERS, name) and value > 2}
    for name, values in lists.items():
        if name.endswith("depths") and all(type(depth) is int for depth in values):
            changes[name] = [min(depth, 2) for depth in values]
        elif len(values) in depths:
            # One entry for each layer: keep two kinds, if there are two.
            changes[name] = [values[0], next((value for value in values if value != values[0]), values[0])]
    if any(name.endswith("depths") for name in lists):
        # Each stage has its own width, and the other numbers follow from those.
        changes = {name: value for name, value in changes.items() if name.endswith("depths")}
    for name, value in changes.items():
        with suppress(Exception):
            setattr(config, name, value)
    for part in vars(config).values():
        if hasattr(part, "to_diff_dict"):
            shrink(part, narrows)


def setting(config: Any, *names: str, default: Any) -> Any:
    parts = [getattr(config, part, None) for part in ("vision_config", "audio_config", "encoder_config")]
    found = (getattr(part, name, None) for part in (config, *parts) for name in names)
    return next(filter(None, found), default)


def draw_input(name: str, config: Any, variant: int) -> Any:
    if name.endswith("input_ids"):
        return torch.randint(3, min(100, setting(config, "vocab_size", default=100)), (BATCH, TOKENS))
    if name == "attention_mask":
        return (torch.arange(TOKENS) < TOKENS - 3 * torch.arange(BATCH)[:, None]).long()
    if name == "input_values":
        return torch.randn(BATCH, *[(4000,), (1, 4000)][variant])
    if name == "input_features":
        bins = setting(config, "num_mel_bins", "input_feat_per_channel", "feature_projection_input_dim", default=80)
        return torch.randn(BATCH, *[(bins, 64), (64, bins)][variant])
    size = setting(config, "image_size", default=128)
    image = (setting(config, "num_channels", default=3), *([size, size] if isinstance(size, int) else size))
    is_video = name == "pixel_values_videos" or variant
    return torch.randn(BATCH, *[setting(config, "num_frames", default=4)] * is_video, *image)


def readings(model: Any) -> Iterator[Instance]:
    """The model with each set of inputs that it may take, the fullest first."""
    taken = inspect.signature(model.forward).parameters
    media = [
        name for name in ("pixel_values", "pixel_values_videos", "input_features", "input_values") if name in taken
    ]
    text = [name for name in ("input_ids", "attention_mask") if name in taken and "input_ids" in taken]
    decoder = ["decoder_input_ids"] * ("decoder_input_ids" in taken)
    options = {"use_cache": False} if "use_cache" in taken else {}

    def reading(names: list[str], variant: int) -> Instance:
        return Instance(
            model,
            lambda: [draw_input(name, model.config, variant) for name in names],
            lambda model, *inputs: model(**dict(zip(names, inputs, strict=True)), **options),
        )

    for names in dict.fromkeys(map(tuple, (text + media[:1], media[:1], text, text[:1]))):
        for variant in range(bool(names) + bool(set(names) & set(media))):
            yield reading([*names, *decoder], variant)


def from_transformers(kind: str) -> Instance:
    def build(narrows: bool) -> Instance:
        config = AutoConfig.for_model(kind)
        shrink(config, narrows)
        with torch.device("meta"):
            check_size(AutoModel.from_config(config))
        return first_that_runs(readings(AutoModel.from_config(config).float()))

    try:
        return build(narrows=True)
    except RuntimeError:
        # Its widths depend on each other in ways that their names do not show.
        return build(narrows=False)


def families() -> dict[str, Callable[[], Instance]]:
    # A family is a folder of the package, and its shortest type is the whole model.
    kinds = {model_type_to_module_name(kind): kind for kind in sorted(MODEL_MAPPING_NAMES, key=len, reverse=True)}
    return {f"transformers-{family}": functools.partial(from_transformers, kind) for family, kind in kinds.items()}
