"""How each file of a transformer is made."""

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path

import torch

from bench import images
from bench import transformer_peers as peers
from bench.cache import cached
from bench.models import TRANSFORMERS
from bench.worker import Arrays, one_by_one
from bench.zoo import recipes as zoo
from bench.zoo.models import ZOO

# So many sentences make more tokens than any model here takes, so nothing is padding.
SENTENCES_IN_A_TEXT = 20


class TransformerRecipes(zoo.Recipes):
    """The zoo's model and files, at one size, and the peers' forms of it."""

    def __init__(self, name: str, folder: Path, photographs: Path, calibration_count: int) -> None:
        self.spec = TRANSFORMERS[name]
        every_image = images.count(photographs / "eval.npy")
        entry = dataclasses.replace(ZOO[name], calibration_count=calibration_count, evaluation_count=every_image)
        super().__init__(entry, folder, photographs)

    def make(self, name: str) -> Path:
        writers: dict[str, Callable[[Path], None]] = {
            "ort_int8.onnx": self.ort_int8,
            "ort_dynamic.onnx": self.ort_dynamic,
            "openvino_int8.xml": self.openvino_int8,
            "openvino_dynamic.xml": self.openvino_dynamic,
            "torch_dynamic.pt": self.torch_dynamic,
        }
        return cached(self.folder / name, writers[name]) if name in writers else super().make(name)

    def samples(self, split: str, count: int) -> Arrays:
        if self.entry.data != "text":
            return super().samples(split, count)
        sentences = zoo.sentences()
        texts = [" ".join(sentences[index * SENTENCES_IN_A_TEXT :][:SENTENCES_IN_A_TEXT]) for index in range(count)]
        return zoo.tokenize(str(self.entry.checkpoint), texts, self.spec.size)

    @functools.cached_property
    def eager(self) -> torch.nn.Module:
        """With attention spelled out, which is the form that ONNX Runtime's optimizer knows."""
        model = self.entry.build().eval()
        next(model.children()).set_attn_implementation("eager")
        return model

    def float_onnx(self, path: Path) -> None:
        example = one_by_one(self.example)[0]
        arguments = zoo.tensors(example)
        torch.onnx.export(self.eager, arguments, str(path), input_names=list(example), opset_version=17, dynamo=False)

    def ort_int8(self, path: Path) -> None:
        peers.ort_int8(self.make("float.onnx"), path, self.calibration)

    def ort_dynamic(self, path: Path) -> None:
        peers.ort_dynamic(self.make("float.onnx"), path, self.spec.family, next(self.eager.children()).config)

    def openvino_int8(self, path: Path) -> None:
        peers.openvino_int8(self.make("float.onnx"), path, self.calibration)

    def openvino_dynamic(self, path: Path) -> None:
        peers.openvino_dynamic(self.make("float.onnx"), path)

    def torch_dynamic(self, path: Path) -> None:
        torch.save(torch.ao.quantization.quantize_dynamic(self.entry.build().eval(), {torch.nn.Linear}), path)
