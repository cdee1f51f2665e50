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
    "mobilenetv2_100": ModelSpec("mobilenetv2_100.ra_in1k", pretrained=True),
    "mobilenetv3_large": ModelSpec("mobilenetv3_large_100.ra_in1k", pretrained=True),
    "mobilenetv3_small": ModelSpec("mobilenetv3_small_100.lamb_in1k", pretrained=True),
    "mobilenetv2_120d": ModelSpec("mobilenetv2_120d", pretrained=False),
    "efficientnet_b0": ModelSpec("efficientnet_b0.ra_in1k", pretrained=True),
}


@dataclass(frozen=True)
class TransformerSpec:
    """A model of the zoo. Its size is fixed, and a few samples calibrate it well enough for timing."""

    # An image's side, or the number of tokens.
    size: int
    # What ONNX Runtime's transformer optimizer calls the architecture.
    family: str
    calibration_count: int = 2
    # Whether it classifies photographs.
    takes_images: bool = False


TRANSFORMERS = {"vit_b16": TransformerSpec(224, "vit", takes_images=True), "minilm": TransformerSpec(128, "bert")}
