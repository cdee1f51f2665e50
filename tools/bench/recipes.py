"""How each file of a model is made. Each peer is quantized at its best setting."""

import functools
import tempfile
from collections.abc import Callable
from pathlib import Path

import nncf
import numpy as np
import openvino
import torch
from onnxruntime import quantization as ort
from torch.export import ExportedProgram
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e
from torchao.testing.pt2e._xnnpack_quantizer import XNNPACKQuantizer, get_symmetric_quantization_config

from bench import images, networks
from bench.cache import cached
from bench.models import ModelSpec
from bench.worker import INPUT_NAME, one_by_one
from common.archives import export_any_batch, save_archive

LARGE_BATCH = 32


class Recipes:
    """Makes the files of one model in `folder`, from the arrays in `data`."""

    def __init__(self, spec: ModelSpec, folder: Path, data: Path, calibration_count: int) -> None:
        self.spec = spec
        self.folder = folder
        self.data = data
        self.calib = images.first(data / "calib.npy", calibration_count)
        self.sample = np.load(data / "sample.npy")

    def make(self, name: str) -> Path:
        writers: dict[str, Callable[[Path], None]] = {
            "calib.npy": lambda path: np.save(path, self.calib),
            "input.npy": lambda path: np.save(path, self.sample),
            "float.pt2": lambda path: self.save_with_answer(self.export(self.model), path),
            "pt2e.pt2": lambda path: self.save_with_answer(self.pt2e(per_channel=False), path),
            "pt2e_per_channel.pt2": lambda path: self.save_with_answer(self.pt2e(per_channel=True), path),
            "float.onnx": self.float_onnx,
            "ort_int8.onnx": self.ort_int8,
            "ort_dynamic.onnx": self.ort_dynamic,
            "openvino_int8.xml": self.openvino_int8,
            "batch_input.npy": self.batch_input,
            "large_input.npy": lambda path: np.save(path, self.large_input().numpy()),
            "large.pt2": lambda path: save_archive(export_any_batch(self.model, self.large_input()), path),
        }
        return cached(self.folder / name, writers[name])

    @functools.cached_property
    def model(self) -> torch.nn.Module:
        return networks.build(self.spec, self.calib)

    def export(self, model: torch.nn.Module) -> ExportedProgram:
        return export_any_batch(model, torch.from_numpy(self.sample[:2]))

    def save_with_answer(self, program: ExportedProgram, path: Path) -> None:
        """The archive, and beside it PyTorch's output for input.npy."""
        save_archive(program, path)
        with torch.no_grad():
            np.save(path.with_suffix(".expected.npy"), program.module()(torch.from_numpy(self.sample)).numpy())

    def pt2e(self, *, per_channel: bool) -> ExportedProgram:
        """As PyTorch's PT2E tutorial does it."""
        quantizer = XNNPACKQuantizer().set_global(get_symmetric_quantization_config(is_per_channel=per_channel))
        observed = prepare_pt2e(self.export(self.model).module(), quantizer)
        with torch.no_grad():
            for batch in np.array_split(self.calib, max(1, len(self.calib) // 8)):
                observed(torch.from_numpy(batch))
        return self.export(convert_pt2e(observed))

    def float_onnx(self, path: Path) -> None:
        # The peers do best on a fixed shape, and with the tracing exporter, whose GlobalAveragePool stays in int8.
        example = (torch.from_numpy(self.sample[:1]),)
        torch.onnx.export(self.model, example, str(path), input_names=[INPUT_NAME], opset_version=17, dynamo=False)

    def ort_int8(self, path: Path) -> None:
        with tempfile.TemporaryDirectory() as folder:
            prepared = Path(folder, "prepared.onnx")
            ort.quant_pre_process(str(self.make("float.onnx")), str(prepared))
            ort.quantize_static(
                prepared,
                path,
                OneByOne({INPUT_NAME: self.calib}),
                per_channel=True,
                activation_type=ort.QuantType.QUInt8,
                weight_type=ort.QuantType.QInt8,
            )

    def ort_dynamic(self, path: Path) -> None:
        # ConvInteger has its widest support with unsigned weights.
        ort.quantize_dynamic(self.make("float.onnx"), path, weight_type=ort.QuantType.QUInt8)

    def openvino_int8(self, path: Path) -> None:
        model = openvino.Core().read_model(self.make("float.onnx"))
        data = nncf.Dataset([image[None] for image in self.calib])
        openvino.save_model(nncf.quantize(model, data, subset_size=len(self.calib)), path, compress_to_fp16=False)

    def batch_input(self, path: Path) -> None:
        found = images.first(self.data / "eval.npy", LARGE_BATCH)
        np.save(path, found[np.arange(LARGE_BATCH) % len(found)])

    def large_input(self) -> torch.Tensor:
        side = images.large_size(self.sample.shape[-1])
        return torch.nn.functional.interpolate(torch.from_numpy(self.sample[:2]), (side, side), mode="bilinear")


class OneByOne:
    """Calibration data in the form that ONNX Runtime reads."""

    def __init__(self, arrays: dict[str, np.ndarray]) -> None:
        self.feeds = iter(one_by_one(arrays))

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self.feeds, None)
