"""Exports give qlower's results in ONNX Runtime and OpenVINO, with their default options."""

import itertools
import os
import pickle
import platform
import pprint
import random
import shutil
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import qlower
from checks.onnx_agreement import run_onnxruntime, run_openvino
from common import decibels
from support import DEMO, ROOT

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

# A code may differ by one, and OpenVINO computes in bfloat16 where it can. The faults give 23 dB or less.
ROUNDING = 30
BATCH, IMAGE = (0,), (0, 2, 3)


class Net:
    """An ONNX model of one input, with an output for each case."""

    def __init__(self, shape, symbolic=BATCH):
        self.shape, self.symbolic = shape, symbolic
        self.nodes, self.constants, self.cases = [], [], {}
        self.random = np.random.default_rng(0)

    def node(self, op, *operands, **attributes):
        names = [operand if isinstance(operand, str) else self.constant(operand) for operand in operands]
        self.nodes.append(helper.make_node(op, names, [f"node{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def constant(self, array):
        self.constants.append(numpy_helper.from_array(array, f"constant{len(self.constants)}"))
        return self.constants[-1].name

    def normal(self, *shape):
        return self.random.normal(size=shape).astype(np.float32)

    def conv(self, x):
        channels = self.shape[1]
        return self.node("Conv", x, self.normal(channels, channels, *[1] * len(self.shape[2:])), self.normal(channels))

    def between_layers(self, op, *operands, **attributes):
        """A case in which the operator reads and writes codes, once the model is quantized."""
        result = self.conv(self.node(op, self.conv("x"), *operands, **attributes))
        self.cases[result] = (op, operands, attributes)

    def load(self, folder):
        sizes = [f"size{axis}" if axis in self.symbolic else size for axis, size in enumerate(self.shape)]
        inputs = [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, sizes)]
        outputs = [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in self.cases]
        graph = helper.make_graph(self.nodes, "net", inputs, outputs, self.constants)
        onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 22)]), folder / "source.onnx")
        return qlower.load(folder / "source.onnx")

    def check(self, folder, quantized):
        """At the stated shape, and at two others if it is symbolic. The inputs are exact in bfloat16."""
        shapes = [[size + more * (axis in self.symbolic) for axis, size in enumerate(self.shape)] for more in range(3)]
        inputs, model = [np.round(self.normal(*shape) * 16) / 16 for shape in shapes], self.load(folder)
        if quantized:
            model = qlower.quantize(model, inputs, search=False)
        check(model, [[x] for x in inputs], folder, self.cases.values())


def outputs(model, sample):
    results = model(*sample)
    return (
        [results]
        if isinstance(results, np.ndarray)
        else list(results.values() if isinstance(results, dict) else results)
    )


def disagreements(model, samples, results, cases):
    pairs = (zip(cases, outputs(model, x), y, strict=True) for x, y in zip(samples, results, strict=True))
    ratios = ((case, decibels(expected, found)) for case, expected, found in itertools.chain(*pairs))
    return [(case, ratio) for case, ratio in ratios if not ratio >= ROUNDING]


def check(model, samples, folder, cases):
    path = folder / "export.onnx"
    model.export(path)
    onnx.checker.check_model(path, full_check=True)
    back = qlower.load(path)
    runs = {
        "ONNX Runtime": run_onnxruntime(path, samples)[0],
        "OpenVINO": run_openvino(path, samples)[0],
        "read back": [outputs(back, sample) for sample in samples],
    }
    found = {name: disagreements(model, samples, results, cases) for name, results in runs.items()}
    assert not any(found.values()), pprint.pformat(found, width=200)


FORMS = pytest.mark.parametrize(
    ("shape", "symbolic", "quantized"),
    [
        ((2, 4, 9, 10), BATCH, False),
        ((2, 4, 9, 10), BATCH, True),
        ((2, 4, 9, 10), IMAGE, True),
        ((2, 4, 9, 10), IMAGE, False),
        ((2, 4, 12), BATCH, True),
        ((2, 4, 12), (0, 2), False),
    ],
)


@FORMS
def test_pooling(shape, symbolic, quantized, tmp_path):
    net, draw, axes = Net(shape, symbolic), random.Random(f"{shape}{symbolic}"), shape[2:]
    kinds = [("MaxPool", {}), ("AveragePool", {"count_include_pad": 0}), ("AveragePool", {"count_include_pad": 1})]
    for (op, counting), ceil_mode, padded, dilation in itertools.product(kinds, (0, 1, 1), (0, 1), (1, 2)):
        kernel = [draw.randint(1, 4) for _ in axes]
        windows = {
            "kernel_shape": kernel,
            "strides": [draw.randint(1, 3) for _ in axes],
            "pads": [padded * draw.randrange(taps) for taps in kernel * 2],
            "dilations": [dilation] * len(axes),
        }
        net.between_layers(op, ceil_mode=ceil_mode, **windows, **counting)
    net.check(tmp_path, quantized)


@FORMS
def test_resize(shape, symbolic, quantized, tmp_path):
    net, draw, axes = Net(shape, symbolic), random.Random(f"{shape}{symbolic}"), list(range(2, len(shape)))
    rules = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]
    nearest = [{"nearest_mode": mode} for mode in ("floor", "ceil", "round_prefer_floor", "round_prefer_ceil")]
    fractions = [0.5, 0.75, 1.5] + [0.7, 1.3] * (symbolic == BATCH)
    for rule, sampling in itertools.product(rules, [*nearest, {"mode": "linear"}]):
        settings = {"coordinate_transformation_mode": rule, **sampling}
        # By this rule qlower's own rounding decides a tie, which a file can follow only at a fixed size.
        may_tie = rule == "half_pixel_symmetric" and sampling in nearest and symbolic != BATCH
        for factors in [[1, 2, 3]] + [fractions] * (not may_tie):
            net.between_layers("Resize", "", np.float32([1, 1, *draw.choices(factors, k=len(axes))]), **settings)
        sizes = np.int64(draw.choices([1, 4, 7, 14, 22], k=len(axes)))
        # In a quantized graph, OpenVINO computes free sizes in floats that miss exact ties.
        if not (quantized and symbolic == IMAGE and sampling in nearest):
            net.between_layers("Resize", "", "", sizes, axes=axes, **settings)
    net.check(tmp_path, quantized)


def test_positions_beyond_what_bfloat16_can_count(tmp_path):
    net = Net((1, 4, 6, 700), IMAGE)
    for mode in ("nearest", "cubic"):
        net.between_layers("Resize", "", "", np.int64([901]), axes=[3], mode=mode)
    net.check(tmp_path, quantized=False)


@pytest.mark.parametrize("symbolic", [BATCH, IMAGE])
def test_operators_between_integer_layers(symbolic, tmp_path):
    net = Net((2, 4, 6, 10), symbolic)
    for op in [
        "Relu",
        "Sigmoid",
        "Tanh",
        "HardSwish",
        "HardSigmoid",
        "LeakyRelu",
        "Gelu",
        "Softplus",
        "Elu",
        "Softmax",
        "GlobalAveragePool",
    ]:
        net.between_layers(op)
    for op in ("Add", "Sub", "Mul", "Max"):
        net.between_layers(op, "x")
        net.between_layers(op, net.normal(4, 1, 1))
    for op in ("ReduceMean", "ReduceSum", "ReduceMax"):
        net.between_layers(op, np.int64([2]))
    for value in (0, 1.5, -4):
        net.between_layers("Pad", np.int64([0, 0, 2, 0, 0, 0, 1, 0]), np.float32(value))
    for axis in (0, 2, 3):
        net.between_layers("Concat", "x", net.node("Relu", net.conv("x")), axis=axis)

    whole = net.node("Cast", net.node("Cast", "x", to=onnx.TensorProto.INT8), to=onnx.TensorProto.FLOAT)
    net.cases[net.conv(whole)] = "a cast to bytes and back"
    small = net.node("MaxPool", net.conv("x"), kernel_shape=[3, 3], strides=[2, 2])
    for mode in ("linear", "nearest"):
        large = net.node("Resize", small, "", "", net.node("Shape", "x"), mode=mode)
        net.cases[net.conv(large)] = f"{mode}, to the size of another image"
    net.check(tmp_path, quantized=True)


@pytest.mark.parametrize("dynamic", [False, True])
def test_a_trained_model(dynamic, fashion, clothes, tmp_path):
    model = qlower.quantize(DEMO / "fashion.pt2", dynamic=True) if dynamic else fashion
    check(model, [[clothes[:16]]], tmp_path, ["logits"])
    kernels = run_onnxruntime(tmp_path / "export.onnx", [])[1]
    assert dynamic or (kernels["QLinearConv"] and not kernels["Conv"]), kernels


def test_one_large_token_spares_the_others(tmp_path):
    net = Net((2, 9, 64), (0, 1))
    net.cases[net.node("MatMul", "x", net.normal(64, 32))] = "linear"
    model, x = qlower.quantize(net.load(tmp_path), dynamic=True), net.normal(2, 9, 64)
    x[:, 0] *= 1e4
    model.export(tmp_path / "export.onnx")
    for run in (run_onnxruntime, run_openvino):
        [[found]], _ = run(tmp_path / "export.onnx", [[x]])
        assert decibels(model(x)[:, 1:], found[:, 1:]) > ROUNDING


ON_ANOTHER_CPU = """
import pickle, sys
from checks.onnx_agreement import run_onnxruntime, run_openvino
paths, samples = pickle.load(sys.stdin.buffer)
pickle.dump([[run(path, samples)[0] for run in (run_onnxruntime, run_openvino)] for path in paths], sys.stdout.buffer)
"""


@pytest.mark.skipif(platform.machine() != "x86_64" or not shutil.which("qemu-x86_64"), reason="needs qemu-x86_64")
def test_no_layer_saturates_without_vnni(tmp_path):
    net = Net((2, 32, 6, 6), symbolic=())

    def rounded(x, scale):
        grid = np.float32(scale), np.int8(0)
        return net.node("DequantizeLinear", net.node("QuantizeLinear", x, *grid), *grid)

    def large(*shape):
        return (net.random.uniform(0.8, 1, shape) * net.random.choice([-1, 1, 1, 1], shape)).astype(np.float32)

    def layer(case, op, x, shape, **attributes):
        codes = np.round(large(*shape) * 127).astype(np.int8)
        weight = net.node("DequantizeLinear", codes, np.float32(1 / 127), np.int8(0))
        depth = np.prod(shape[1:]) if op == "Conv" else shape[-2]
        net.cases[rounded(net.node(op, rounded(x, 1 / 127), weight, **attributes), depth / 200)] = case

    rows = net.node("Reshape", "x", np.int64([2, 18, 64]))
    layer("dense", "Conv", "x", (32, 32, 3, 3))
    layer("grouped", "Conv", "x", (32, 8, 3, 3), group=4)
    layer("multiplied", "Conv", "x", (64, 1, 3, 3), group=32)
    layer("depthwise", "Conv", "x", (32, 1, 3, 3), group=32)
    layer("linear", "MatMul", rows, (64, 8))
    layer("stacked weights", "MatMul", rows, (2, 64, 8))
    pair = [rounded(x, 1 / 127) for x in (rows, net.node("Transpose", rows, perm=[0, 2, 1]))]
    net.cases[rounded(net.node("MatMul", *pair), 0.4)] = "two activations"

    model, samples = qlower.lower(net.load(tmp_path)), [[np.maximum(large(*net.shape), 0)]]
    paths = [tmp_path / "default.onnx", tmp_path / "signed.onnx"]
    model.export(paths[0])
    with pytest.warns(UserWarning, match="can saturate"):
        model.export(paths[1], signed_weights=True)

    command = ["qemu-x86_64", "-cpu", "Haswell", sys.executable, "-c", ON_ANOTHER_CPU]
    environment = {**os.environ, "PYTHONPATH": str(ROOT / "tools")}
    done = subprocess.run(command, input=pickle.dumps((paths, samples)), capture_output=True, env=environment)
    assert done.returncode == 0, done.stderr.decode()
    default, signed = (
        [disagreements(model, samples, results, net.cases.values()) for results in runs]
        for runs in pickle.loads(done.stdout)
    )
    assert default == [[], []]
    assert all(signed), "this CPU does not show the fault"
