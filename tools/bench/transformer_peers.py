"""A transformer's float ONNX file, quantized by each peer at its best setting."""

import tempfile
from pathlib import Path
from typing import Any

import nncf
import onnx
import openvino
from onnxruntime import quantization as ort
from onnxruntime.transformers.optimizer import optimize_model

from bench.recipes import OneByOne
from bench.worker import Arrays, one_by_one


def ort_int8(source: Path, path: Path, calibration: Arrays) -> None:
    with tempfile.TemporaryDirectory() as folder:
        prepared = Path(folder, "prepared.onnx")
        ort.quant_pre_process(str(source), str(prepared), skip_symbolic_shape=True)
        ort.quantize_static(
            prepared,
            path,
            OneByOne(calibration),
            op_types_to_quantize=["MatMul", "Gemm", "Conv"],
            per_channel=True,
            activation_type=ort.QuantType.QUInt8,
            weight_type=ort.QuantType.QInt8,
        )


def ort_dynamic(source: Path, path: Path, family: str, config: Any) -> None:
    fused = optimize_model(str(source), family, config.num_attention_heads, config.hidden_size, opt_level=0)
    with tempfile.TemporaryDirectory() as folder:
        prepared = Path(folder, "prepared.onnx")
        fused.save_model_to_file(str(prepared))
        ort.quantize_dynamic(
            prepared,
            path,
            op_types_to_quantize=["MatMul", "Attention"],
            per_channel=True,
            extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT},
        )


def openvino_int8(source: Path, path: Path, calibration: Arrays) -> None:
    model, samples = openvino.Core().read_model(source), one_by_one(calibration)
    quantized = nncf.quantize(
        model, nncf.Dataset(samples), subset_size=len(samples), model_type=nncf.ModelType.TRANSFORMER
    )
    openvino.save_model(quantized, path, compress_to_fp16=False)


def openvino_dynamic(source: Path, path: Path) -> None:
    openvino.save_model(nncf.compress_weights(openvino.Core().read_model(source)), path, compress_to_fp16=False)
