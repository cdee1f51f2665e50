"""The models of the matrix."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ModelSpec:
    timm_name: str
    pretrained: bool
    also_per_channel: bool = False


MODELS = {
    "resnet18": ModelSpec("resnet18.a1_in1k", pretrained=True, also_per_channel=True),
    "resnet50": ModelSpec("resnet50.a1_in1k", pretrained=True),
    "mobilenetv2_100": ModelSpec("mobilenetv2_100", pretrained=False),
    "mobilenetv2_120d": ModelSpec("mobilenetv2_120d", pretrained=False),
}
