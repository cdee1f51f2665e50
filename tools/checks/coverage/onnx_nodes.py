"""Cases from ONNX's own node tests."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases

from .cases import PRECISION, Facts, generate_each, save_arrays

# The first input that is a parameter, such as a shape or a scale. It and all after it become initializers.
PARAMETERS = {
    **dict.fromkeys(["ConstantOfShape", "Range", "MelWeightMatrix"], 0),
    **dict.fromkeys(["BlackmanWindow", "HammingWindow", "HannWindow"], 0),
    **dict.fromkeys(["Reshape", "Expand", "Tile", "Squeeze", "Unsqueeze", "Slice", "Split", "Pad", "Resize"], 1),
    **dict.fromkeys(["CumSum", "Dropout", "QuantizeLinear", "DequantizeLinear", "QLinearConv", "QLinearMatMul"], 1),
    **dict.fromkeys(["ConvInteger", "MatMulInteger", "CumProd", "TopK", "OneHot", "Upsample", "DFT", "STFT"], 1),
    **dict.fromkeys(["Unpack", "AffineGrid", "CenterCropPad", "Col2Im", "RNN", "GRU", "LSTM"], 1),
    **dict.fromkeys(["MaxUnpool", "NonMaxSuppression"], 2),
}


def as_array(value: Any) -> Any:
    return numpy_helper.to_array(value) if isinstance(value, onnx.TensorProto) else np.asarray(value)


def why_apart(case: Any) -> str | None:
    graph = case.model.graph
    node = graph.node[0]
    types = [port.type for port in (*graph.input, *graph.output)]
    is_plain = all(kind.HasField("tensor_type") for kind in types)
    if not is_plain or node.op_type.startswith("Optional") or "Sequence" in node.op_type.replace("ReverseSequence", ""):
        return "sequences and optionals"
    if any(kind.tensor_type.elem_type == onnx.TensorProto.STRING for kind in types):
        return "strings"
    if "training" in node.domain or "training" in case.name:
        return "training"
    if node.op_type.startswith("Random") or node.op_type in ("Bernoulli", "Multinomial"):
        return "randomness"
    return None


def write_case(case: Any, folder: Path) -> str:
    folder.mkdir(exist_ok=True)
    graph = case.model.graph
    node = graph.node[0]
    facts = Facts(node.op_type, apart=why_apart(case))
    if facts.apart not in ("sequences and optionals", "strings"):
        inputs, outputs = ([as_array(value) for value in values] for values in case.data_sets[0])
        first = 1 if node.op_type.startswith("Reduce") else PARAMETERS.get(node.op_type, len(node.input))
        fed = []
        for port, value in zip(list(graph.input), inputs, strict=True):
            if port.name in node.input[first:]:
                graph.initializer.append(numpy_helper.from_array(value, port.name))
                graph.input.remove(port)
            else:
                fed.append(value)
        save_arrays(folder, "input", fed)
        save_arrays(folder, "expected", outputs)
        loose = max(PRECISION.get(value.dtype.name, 0.0) for value in outputs)
        facts.rtol, facts.atol = max(case.rtol, loose), max(case.atol, loose / 8)
    onnx.save(case.model, folder / "model.onnx")
    facts.save(folder)
    return ""


def generate(part: Path, limit: int | None) -> None:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        cases = {case.name: case for case in collect_testcases() if "_expanded" not in case.name}
    generate_each(part, sorted(cases), limit, lambda name: write_case(cases[name], part / name))
