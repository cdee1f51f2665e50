"""The models of the zoo."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
DISTILBERT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
VIT = "google/vit-base-patch16-224"


@dataclass(frozen=True)
class Entry:
    build: Callable[[], Any]
    data: Literal["images", "text", "audio"] = "images"
    # An image's side, or a waveform's length.
    size: int = 224
    # Whether the axes of length, height and width are symbolic, as the batch always is.
    any_size: bool = False
    # Names trained weights. Without it they are random.
    checkpoint: str | None = None
    calibration_count: int = 8
    evaluation_count: int = 8


# The frameworks take seconds to import, so each builder imports its own.
def minilm() -> Any:
    from transformers import AutoModel

    from bench.zoo.networks import SentenceEmbedding

    return SentenceEmbedding(AutoModel.from_pretrained(MINILM, add_pooling_layer=False))


def distilbert() -> Any:
    from transformers import AutoModelForSequenceClassification

    from bench.zoo.networks import TextLogits

    return TextLogits(AutoModelForSequenceClassification.from_pretrained(DISTILBERT))


def vit() -> Any:
    from transformers import AutoModelForImageClassification

    from bench.zoo.networks import ImageLogits

    return ImageLogits(AutoModelForImageClassification.from_pretrained(VIT))


def from_timm(name: str, **options: object) -> Callable[[], Any]:
    def build() -> Any:
        import timm

        return timm.create_model(name, **options)

    return build


def own(name: str) -> Callable[[], Any]:
    def build() -> Any:
        from bench.zoo import networks

        return getattr(networks, name)()

    return build


ZOO = {
    "minilm": Entry(minilm, "text", any_size=True, checkpoint=MINILM),
    "efficientnet_b0": Entry(from_timm("efficientnet_b0")),
    "vit_b16": Entry(vit, checkpoint=VIT, evaluation_count=32),
    "distilbert": Entry(distilbert, "text", any_size=True, checkpoint=DISTILBERT),
    "mobilenetv3": Entry(from_timm("mobilenetv3_small_100"), size=160),
    # By default these two start with residual branches that add nothing, which would hide any error in them.
    "regnet": Entry(from_timm("regnety_002", zero_init_last=False), size=128),
    "convnext": Entry(from_timm("convnext_atto", conv_mlp=False, ls_init_value=0.5), size=128, any_size=True),
    "densenet": Entry(from_timm("densenet121"), size=96),
    "unet": Entry(own("UNet"), size=75, any_size=True),
    "arcface": Entry(own("ArcFace"), size=112),
    "audio": Entry(own("Audio"), "audio", size=16000, any_size=True),
    "small": Entry(own("Small"), size=32),
}
