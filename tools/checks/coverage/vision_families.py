"""The smallest member of each family in torchvision and timm, without its repeated blocks."""

import functools
import re
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import timm
import torch
import torchvision
from torch import nn

from .instances import BATCH, Instance, check_size, first_that_runs

CLASSES = 10
SMALLEST_FIRST = [
    "test",
    "zepto",
    "atto",
    "femto",
    "pico",
    "nano",
    "xxs",
    "micro",
    "mini",
    "tiny",
    "xs",
    "_t",
    "small",
    "_s",
]


def drop_repeats(module: nn.Module, kept: int) -> None:
    """Keeps the first few of each run of blocks whose weights have the same shapes."""
    if type(module) in (nn.Sequential, nn.ModuleList):
        shapes = [[weight.shape for weight in block.parameters()] for block in module]
        for index in reversed(range(kept, len(shapes))):
            if shapes[index] and shapes[index - kept : index] == [shapes[index]] * kept:
                del module[index]
    for child in module.children():
        drop_repeats(child, kept)


def narrow_classifier(model: nn.Module) -> None:
    """The hidden layers of AlexNet's and VGG's hold nearly all of their weights."""
    head = getattr(model, "classifier", None)
    if isinstance(head, nn.Sequential):
        layers = [index for index, layer in enumerate(head) if isinstance(layer, nn.Linear)]
        for index in layers:
            inputs = head[index].in_features if index == layers[0] else 64
            head[index] = nn.Linear(inputs, CLASSES if index == layers[-1] else 64)


def on_random_inputs(model: nn.Module, shapes: list[tuple[int, ...]], count: int = 1, call: Any = None) -> Instance:
    def draw(shape: tuple[int, ...]) -> list[Any]:
        return [torch.randn(BATCH, *shape) for _ in range(count)]

    narrow_classifier(model)
    # Two where the model is small, since neighbours often alternate.
    drop_repeats(model, 2 if sum(weight.numel() for weight in model.parameters()) < 10_000_000 else 1)
    check_size(model)
    return first_that_runs(Instance(model, functools.partial(draw, shape), call) for shape in shapes)


def dense_predictions(detector: Any, images: torch.Tensor) -> Any:
    """A detector up to where it selects boxes, which torch cannot export."""
    head = detector.rpn.head if hasattr(detector, "rpn") else detector.head
    return head(list(detector.backbone(images).values()))


def from_torchvision(name: str, family: str) -> Instance:
    kind = family.partition(".")[0]
    options: dict[str, Any] = {} if kind == "optical_flow" else {"num_classes": CLASSES}
    if kind in ("detection", "segmentation"):
        options["weights_backbone"] = None
    model = torchvision.models.get_model(name, weights=None, **options)
    if kind == "optical_flow":
        return on_random_inputs(model, [(3, 128, 128)], 2, lambda model, *pair: model(*pair, num_flow_updates=2))
    if kind == "detection":
        return on_random_inputs(model, [(3, size, size) for size in (128, 300)], call=dense_predictions)
    if kind == "video":
        return on_random_inputs(model, [(3, 8, 32, 32), (3, 16, 224, 224)])
    return on_random_inputs(model, [(3, size, size) for size in (64, 96, 224)])


def from_timm(name: str) -> Instance:
    config = timm.models.get_pretrained_cfg(name)
    channels, size, _ = config.input_size if config else (3, 224, 224)
    if config and config.fixed_input_size:
        try:
            model = timm.create_model(name, num_classes=CLASSES, img_size=size // 2)
            return on_random_inputs(model, [(channels, size // 2, size // 2)])
        except (AssertionError, RuntimeError, TypeError):
            pass  # Its windows or its position table fit only its own size.
    model = timm.create_model(name, num_classes=CLASSES)
    return on_random_inputs(model, [(channels, side, side) for side in (64, size)])


def size_by_name(name: str) -> tuple[int, list[int], str]:
    rank = next((at for at, word in enumerate(SMALLEST_FIRST) if word in name), len(SMALLEST_FIRST))
    is_large = bool(re.search("large|huge|giant|_x?l", name))
    return rank + 100 * is_large, [int(number) for number in re.findall(r"\d+", name)], name


def families() -> dict[str, Callable[[], Instance]]:
    members = defaultdict(list)
    for name in torchvision.models.list_models(exclude="quantized_*"):
        family = torchvision.models.get_model_builder(name).__module__.removeprefix("torchvision.models.")
        members[family].append((torchvision.models.get_model_weights(name).DEFAULT.meta["num_params"], name))
    found: dict[str, Callable[[], Instance]] = {
        f"torchvision-{family}": functools.partial(from_torchvision, min(sized)[1], family)
        for family, sized in members.items()
    }
    for family in timm.list_modules():
        if names := timm.list_models(module=family):
            found[f"timm-{family}"] = functools.partial(from_timm, min(names, key=size_by_name))
    return found
