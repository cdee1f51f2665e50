"""Writes testdata/onnx: small seeded models, each with its inputs and another runtime's outputs.

exact-*  one quantized layer with power-of-two scales; outputs from ONNX's reference evaluator
float-*  PyTorch's two exporters, and other forms of a float file; outputs from ONNX Runtime
ort-*    ONNX Runtime's quantizers; outputs from ONNX Runtime, unoptimized
"""

import shutil
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
import torch.nn.functional as F
from onnx import helper, numpy_helper, parser
from onnx.reference import ReferenceEvaluator
from onnxruntime import quantization
from torch import nn

ROOT = Path(__file__).parent.parent / "testdata/onnx"
RANDOM = np.random.default_rng(0)
Feed = dict[str, Any]


def normal(*shape: int) -> Any:
    return RANDOM.standard_normal(shape).astype(np.float32)


def write(name: str, model: onnx.ModelProto, feed: Feed, external: bool = False) -> None:
    # The exporters' other notes hold stack traces.
    for holder in (model, model.graph, *model.graph.node, *model.graph.input, *model.graph.output):
        kept = [note for note in holder.metadata_props if note.key.endswith("name_scopes")]
        del holder.metadata_props[:]
        holder.metadata_props.extend(kept)
    del model.graph.value_info[:]
    if name.startswith("exact"):
        outputs = ReferenceEvaluator(model).run(None, feed)
    else:
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        outputs = onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feed)
    folder = ROOT / name
    folder.mkdir(parents=True)
    np.savez(folder / "input.npz", **feed)
    np.savez(folder / "expected.npz", **{port.name: y for port, y in zip(model.graph.output, outputs, strict=True)})
    onnx.save(model, folder / "model.onnx", save_as_external_data=external, location="weights.bin", size_threshold=200)


def parsed(graph: str, constants: Feed, opset: int = 21) -> onnx.ModelProto:
    model = parser.parse_model(f'<ir_version: 10, opset_import: ["" : {opset}, "local" : 1]> {graph}')
    used = {name for node in model.graph.node for name in node.input}
    model.graph.initializer.extend(numpy_helper.from_array(np.asarray(v), k) for k, v in constants.items() if k in used)
    return model


def one_layer(name: str, body: str, shape: tuple[int, ...], weight: tuple[int, ...] = (1,), **settings: Any) -> None:
    """`body` computes `t` from `r`, `w` and `b`, which are real, or `u` from their codes."""
    axis, codes = settings.get("axis", 0), settings.get("codes", np.uint8)
    weight_codes, middle = settings.get("weight_codes", np.int8), 0 if codes == np.int8 else 128
    limits, channels = np.iinfo(weight_codes), weight[axis]
    scales = (2.0 ** RANDOM.integers(-9, -6, channels)).astype(np.float32)
    constants = {
        "xs": np.float32(2**-5),
        "xz": codes(middle - 9),
        "wq": RANDOM.integers(limits.min, limits.max + 1, weight).astype(weight_codes),
        "ws": scales,
        "wz": RANDOM.integers(100, 150, channels).astype(np.uint8) * np.uint8(weight_codes == np.uint8),
        "bq": RANDOM.integers(-3000, 3000, channels).astype(np.int32),
        "bs": scales * np.float32(2**-5),
        "ys": np.float32(2**-4),
        "yz": codes(middle + 5),
    }
    constants["wz"] = constants["wz"].astype(weight_codes)
    lines = [
        "q = QuantizeLinear(x, xs, xz)",
        "r = DequantizeLinear(q, xs, xz)",
        f"w = DequantizeLinear<axis = {axis}>(wq, ws, wz)",
        "b = DequantizeLinear<axis = 0>(bq, bs)",
        body if body.startswith("u =") else f"{body} u = QuantizeLinear(t, ys, yz)",
        "y = DequantizeLinear(u, ys, yz)",
    ]
    sizes = ",".join(map(str, shape[1:]))
    model = parsed(f"layer (float[n,{sizes}] x) => (float[] y) {{ {' '.join(lines)} }}", constants)
    write(f"exact-{name}", model, {"x": normal(*shape) * 1.5})


def exact_cases() -> None:
    image = (2, 4, 7, 6)
    one_layer("conv", "t = Conv<pads = [1, 1, 1, 1]>(r, w, b)", image, (5, 4, 3, 3))
    one_layer("conv-relu-signed", "c = Conv(r, w, b) t = Relu(c)", image, (5, 4, 1, 1), codes=np.int8)
    grouped = "t = Conv<group = 2, strides = [2, 2], pads = [0, 1, 2, 0]>(r, w, b)"
    one_layer("conv-grouped", grouped, image, (6, 2, 3, 3), weight_codes=np.uint8)
    one_layer("depthwise", 't = Conv<group = 4, auto_pad = "SAME_UPPER">(r, w, b)', image, (4, 1, 3, 3))
    one_layer("conv-transpose", "t = ConvTranspose<strides = [2, 2]>(r, w, b)", image, (4, 3, 3, 3), axis=1)
    one_layer("gemm", "t = Gemm<transB = 1>(r, w, b)", (9, 20), (7, 20))
    one_layer("matmul", "t = MatMul(r, w)", (2, 5, 20), (20, 7), axis=1)
    one_layer("add", "t = Add(r, r)", image)
    one_layer("mul", "t = Mul(r, r)", image)
    one_layer("max-pool", "t = MaxPool<kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]>(r)", image)
    one_layer("average-pool", "t = AveragePool<kernel_shape = [2, 2], strides = [2, 2], ceil_mode = 1>(r)", image)
    one_layer("qlinear-conv", "u = QLinearConv(q, xs, xz, wq, ws, wz, ys, yz, bq)", image, (5, 4, 3, 3))

    # Dividing by the scale and multiplying by its reciprocal part ways next to the ties.
    ties = ((np.arange(-100, 100) + 0.5) * 0.3).astype(np.float32)
    near = np.stack([np.nextafter(ties, np.float32(-99)), ties, np.nextafter(ties, np.float32(99))])
    assert np.any(np.rint(near / np.float32(0.3)) != np.rint(near * np.float32(1 / 0.3)))
    graph = "ties (float[n,200] x) => (int8[n,200] y) { y = QuantizeLinear(x, s, z) }"
    write("exact-ties", parsed(graph, {"s": np.float32(0.3), "z": np.int8(3)}), {"x": near})


class Decoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(nn.ReflectionPad2d(1), nn.Conv2d(3, 4, 3), nn.Hardswish())
        self.down = nn.Sequential(nn.MaxPool2d(2), nn.BatchNorm2d(4), nn.Conv2d(4, 4, 3, padding=1), nn.PReLU(4))
        self.up = nn.ConvTranspose2d(4, 4, 2, 2)
        self.head = nn.Sequential(nn.GroupNorm(2, 12), nn.SiLU(), nn.Conv2d(12, 2, 1))

    def forward(self, x: Any) -> Any:
        skip = self.stem(x)
        low = self.down(skip)
        up = self.up(low * F.hardsigmoid(low.mean((2, 3), keepdim=True)))
        up = F.pad(up, [0, skip.shape[3] - up.shape[3], 0, skip.shape[2] - up.shape[2]])
        wide = F.interpolate(low, size=skip.shape[2:], mode="bilinear")
        return F.interpolate(self.head(torch.cat([skip, up, wide], 1)), scale_factor=2.0)


class Encoder(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.words, self.places = nn.Embedding(20, 16), nn.Parameter(torch.randn(1, 12, 16))
        self.first = nn.Parameter(torch.randn(1, 1, 16))
        self.norm, self.project = nn.LayerNorm(16), nn.Linear(16, 48)
        self.head = nn.Sequential(nn.Linear(16, 24), nn.GELU(), nn.Linear(24, 5))

    def forward(self, ids: Any, mask: Any) -> Any:
        batch, length = ids.shape
        x = self.words(ids) + self.places[:, :length]
        heads = self.project(self.norm(x)).view(batch, length, 6, 8).transpose(1, 2)
        query, key, value = heads.split(2, 1)
        seen = mask.bool()[:, None, None, :].expand(-1, 1, length, -1)
        x = x + F.scaled_dot_product_attention(query, key, value, seen).transpose(1, 2).reshape(batch, length, -1)
        return self.head(torch.cat([self.first.expand(batch, -1, -1), x], 1))


class Classifier(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2))
        self.branch, self.gate, self.head = nn.Conv2d(8, 8, 3, padding=1), nn.Conv2d(8, 8, 1), nn.Linear(16, 5)

    def forward(self, x: Any) -> Any:
        x = self.stem(x)
        x = torch.cat([x + self.branch(x), F.leaky_relu(x * self.gate(x).sigmoid())], 1)
        return self.head(F.adaptive_avg_pool2d(F.avg_pool2d(x, 2), 1).flatten(1))


def exported(module: nn.Module, feed: Feed, axes: dict[int, str], opset: int | None) -> onnx.ModelProto:
    """With no opset, by the exporter that is built on torch.export."""
    example = tuple(torch.from_numpy(value) for value in feed.values())
    names = {"input_names": list(feed), "output_names": ["y"]}
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/model.onnx"
        if opset:
            varying = dict.fromkeys(feed, axes)
            torch.onnx.export(
                module.eval(), example, path, dynamo=False, opset_version=opset, dynamic_axes=varying, **names
            )
        else:
            torch.onnx.export(module.eval(), example, path, dynamo=True, dynamic_shapes=[axes] * len(feed), **names)
        return onnx.load(path)


def words(batch: int, length: int) -> Feed:
    mask = np.arange(length) < RANDOM.integers(2, length + 1, (batch, 1))
    return {"ids": RANDOM.integers(0, 20, (batch, length)), "mask": mask.astype(np.int64)}


def float_cases() -> None:
    decoder, encoder = Decoder(), Encoder()
    for suffix, opsets in (("traced", (11, 14)), ("dynamo", (None, None))):
        model = exported(decoder, {"x": normal(2, 3, 9, 11)}, {0: "batch", 2: "height", 3: "width"}, opsets[0])
        write(f"float-decoder-{suffix}", model, {"x": normal(3, 3, 7, 6)})
        model = exported(encoder, words(2, 5), {0: "batch", 1: "length"}, opsets[1])
        write(f"float-encoder-{suffix}", model, words(3, 7), external=suffix == "dynamo")

    functions = """
        calls (float[n,4] x) => (float[n,4] y) { t = local.Twice<slope = 0.5>(x, half) y = local.Once(t, brain) }
        <domain: "local", opset_import: ["" : 21, "local" : 1]>
        Twice <slope> (x, w) => (y) { t = local.Once<slope: float = @slope>(x, w) y = local.Once(t, w) }
        <domain: "local", opset_import: ["" : 21]>
        Once <slope: float = 0.25> (x, w) => (y) {
            real = Cast<to = 1>(w) t = MatMul(x, real) y = LeakyRelu<alpha: float = @slope>(t)
        }"""
    model = parsed(functions, {"half": normal(4, 4).astype(np.float16)})
    model.graph.initializer.append(helper.make_tensor("brain", onnx.TensorProto.BFLOAT16, (4, 4), normal(16)))
    write("float-functions-and-halves", model, {"x": normal(5, 4)})


class Samples(quantization.CalibrationDataReader):
    def __init__(self) -> None:
        self.left = [{"x": normal(4, 3, 8, 8)} for _ in range(4)]

    def get_next(self) -> Feed | None:
        return self.left.pop() if self.left else None


def quantized_cases() -> None:
    image = {"x": normal(4, 3, 8, 8)}
    classifier = exported(Classifier(), image, {0: "batch"}, 17)
    encoder = exported(Encoder(), words(2, 5), {0: "batch", 1: "length"}, 17)
    unsigned = quantization.QuantType.QUInt8
    with tempfile.TemporaryDirectory() as folder:
        source, result = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
        onnx.save(classifier, source)
        # Seven bits, so that the recorded outputs do not depend on whether this CPU's sums saturate.
        weights = {"per_channel": True, "reduce_range": True}
        for form in quantization.QuantFormat:
            quantization.quantize_static(source, result, Samples(), form, activation_type=unsigned, **weights)
            write(f"ort-{form.name.lower()}", onnx.load(result), image)
        quantization.quantize_dynamic(source, result, weight_type=unsigned)
        write("ort-dynamic-classifier", onnx.load(result), image)
        onnx.save(encoder, source)
        quantization.quantize_dynamic(source, result, **weights)
        write("ort-dynamic-encoder", onnx.load(result), words(3, 7))


def main() -> None:
    shutil.rmtree(ROOT, ignore_errors=True)
    torch.manual_seed(0)
    exact_cases()
    float_cases()
    quantized_cases()


if __name__ == "__main__":
    main()
