"""How each file of a zoo model is made."""

import functools
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from torch.export import Dim, ExportedProgram

from bench import images
from bench.cache import cached
from bench.networks import fit_batch_norms
from bench.worker import Arrays
from bench.zoo.models import VIT, Entry
from common.archives import save_archive

CALIBRATION_SENTENCES = 32


def sentences() -> list[str]:
    lines = Path(__file__).with_name("sentences.txt").read_text(encoding="utf-8").splitlines()
    return [line for line in lines if line and not line.startswith("#")]


def tokenize(checkpoint: str, texts: list[str], length: int | None = None) -> Arrays:
    """Padded to the longest text, or padded and cut to `length`."""
    from transformers import AutoTokenizer

    fixed = {"padding": "max_length", "max_length": length, "truncation": True}
    tokens = AutoTokenizer.from_pretrained(checkpoint)(texts, **(fixed if length else {"padding": True}))
    return {name: np.array(tokens[name], np.int64) for name in ["input_ids", "attention_mask"]}


def waveforms(count: int, length: int, seed: int) -> np.ndarray:
    """Chords in noise."""
    random = np.random.default_rng(seed)
    pitch, loudness = random.uniform(0.01, 1, (2, count, 5, 1))
    chords = (loudness * np.sin(pitch * np.arange(length))).mean(1, keepdims=True)
    return np.asarray(chords + random.normal(0, 0.02, chords.shape), np.float32)


def tensors(arrays: Arrays) -> tuple[torch.Tensor, ...]:
    return tuple(torch.tensor(array) for array in arrays.values())


class Recipes:
    """Makes the files of one model in `folder`. `photographs` holds calib.npy and eval.npy."""

    def __init__(self, entry: Entry, folder: Path, photographs: Path) -> None:
        self.entry = entry
        self.folder = folder
        self.photographs = photographs

    def make(self, name: str) -> Path:
        writers: dict[str, Callable[[Path], None]] = {
            "calib.npz": lambda path: np.savez(path, **self.calibration),
            "input.npz": lambda path: np.savez(path, **self.example),
            "input.expected.npy": lambda path: np.save(path, self.answer(self.model, self.example)),
            "eval.npz": lambda path: np.savez(path, **self.evaluation),
            "eval.expected.npy": lambda path: np.save(path, self.answer(self.model, self.evaluation)),
            "float.pt2": lambda path: save_archive(self.program, path),
            "float.onnx": self.float_onnx,
            "pt2e_dynamic.pt2": self.pt2e_dynamic,
        }
        return cached(self.folder / name, writers[name])

    def samples(self, split: str, count: int) -> Arrays:
        entry = self.entry
        if entry.data == "audio":
            return {"x": waveforms(count, entry.size, seed=int(split == "eval"))}
        if entry.data == "text":
            texts = sentences()
            chosen = texts[:CALIBRATION_SENTENCES] if split == "calib" else texts[CALIBRATION_SENTENCES:]
            return tokenize(str(entry.checkpoint), chosen)
        every = np.load(self.photographs / f"{split}.npy", mmap_mode="r")
        batch = np.array(every[:: max(1, len(every) // count)][:count])
        if entry.checkpoint == VIT:
            batch = (batch * images.STD[:, None, None] + images.MEAN[:, None, None]) * 2 - 1
        resized = torch.nn.functional.interpolate(torch.from_numpy(batch), (entry.size, entry.size), mode="area")
        return {"x": resized.numpy()}

    @functools.cached_property
    def calibration(self) -> Arrays:
        return self.samples("calib", self.entry.calibration_count)

    @functools.cached_property
    def evaluation(self) -> Arrays:
        return self.samples("eval", self.entry.evaluation_count)

    @functools.cached_property
    def example(self) -> Arrays:
        return {name: array[:2] for name, array in self.calibration.items()}

    @functools.cached_property
    def model(self) -> torch.nn.Module:
        torch.manual_seed(0)
        model = self.entry.build()
        if self.entry.checkpoint is None:
            fit_batch_norms(model, self.calibration["x"])
        return model.eval()

    def answer(self, model: torch.nn.Module, arrays: Arrays) -> np.ndarray:
        with torch.no_grad():
            return model(*tensors(arrays)).numpy()

    def symbolic_axes(self) -> dict[int, str]:
        others = {"images": {2: "height", 3: "width"}, "text": {1: "sequence"}, "audio": {2: "length"}}
        return {0: "batch"} | (others[self.entry.data] if self.entry.any_size else {})

    def export(self, model: torch.nn.Module) -> ExportedProgram:
        shapes = tuple(dict.fromkeys(self.symbolic_axes(), Dim.DYNAMIC) for _ in self.example)
        return torch.export.export(model, tensors(self.example), dynamic_shapes=shapes)

    @functools.cached_property
    def program(self) -> ExportedProgram:
        return self.export(self.model)

    def float_onnx(self, path: Path) -> None:
        """Users have files from both of PyTorch's exporters, so the zoo has too."""
        names = list(self.example)
        if self.entry.data == "text":
            torch.onnx.export(self.program, (), str(path), input_names=names, verbose=False)
            return
        axes = dict.fromkeys(names, self.symbolic_axes())
        arguments = tensors(self.example)
        torch.onnx.export(
            self.model, arguments, str(path), input_names=names, dynamic_axes=axes, opset_version=17, dynamo=False
        )

    def pt2e_dynamic(self, path: Path) -> None:
        """The archive, and beside it PyTorch's output for input.npz."""
        from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e
        from torchao.testing.pt2e._xnnpack_quantizer import XNNPACKQuantizer, get_symmetric_quantization_config

        config = get_symmetric_quantization_config(is_per_channel=True, is_dynamic=True)
        observed = prepare_pt2e(self.export(self.model).module(), XNNPACKQuantizer().set_global(config))
        self.answer(observed, self.example)
        program = self.export(convert_pt2e(observed))
        save_archive(program, path)
        np.save(path.with_suffix(".expected.npy"), self.answer(program.module(), self.example))
