"""ONNX's quantized operators and narrow element types, against NumPy, ONNX's reference and ONNX Runtime."""

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

import qlower
from support import assert_close

random = np.random.default_rng(0)
FLOAT = onnx.TensorProto.FLOAT


def node(operator, inputs, output="y", **attributes):
    domain, _, name = operator.rpartition(".")
    return helper.make_node(name, inputs.split(","), output.split(","), domain=domain, **attributes)


def number_of(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


def codes(dtype, *shape):
    info = ml_dtypes.iinfo(dtype)
    return random.integers(info.min, info.max + 1, shape).astype(dtype)


def scales(*shape):
    return np.asarray(random.uniform(0.01, 0.03, shape), np.float32)


def floats(*shape):
    return random.standard_normal(shape).astype(np.float32)


def rounded_already(*shape):
    """Inputs that a layer with weights in blocks rounds without loss."""
    x = random.integers(-127, 128, shape).astype(np.float32)
    x[..., ::16] = 127
    return x / 64


class Case:
    """A model with the output `y`."""

    def __init__(self, folder, nodes, inputs, constants, *, opset=21, shapes=()):
        shapes = {name: x.shape for name, x in inputs.items()} | dict(shapes)
        ports = [helper.make_tensor_value_info(name, number_of(x.dtype), shapes[name]) for name, x in inputs.items()]
        stored = [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()]
        graph = helper.make_graph(nodes, "case", ports, [onnx.ValueInfoProto(name="y")], stored)
        opsets = [helper.make_opsetid("", opset), helper.make_opsetid("com.microsoft", 1)]
        self.model, self.inputs = helper.make_model(graph, opset_imports=opsets, ir_version=10), inputs
        onnx.save(self.model, folder / "case.onnx")
        self.loaded = qlower.load(folder / "case.onnx")

    def ours(self):
        return self.loaded(**self.inputs)

    def lowered(self):
        return qlower.lower(self.loaded)(**self.inputs)

    def share(self):
        return qlower.lower(self.loaded).summary().integer_mac_share

    def reference(self):
        return ReferenceEvaluator(self.model).run(None, self.inputs)[0]

    def runtime(self):
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        return onnxruntime.InferenceSession(self.model.SerializeToString(), options).run(None, self.inputs)[0]


@pytest.mark.parametrize("weight", ["constant", "input", "of any depth"])
@pytest.mark.parametrize("zero_point", ["constant", "input"])
def test_long_integer_products_are_exact(tmp_path, weight, zero_point):
    a, b = codes(np.uint8, 2, 3, 3000) | 192, codes(np.int8, 3000, 5) & 127 | 64
    inputs, constants, zeros = {"a": a}, {"z": np.array([-9, 0, 1, 2, -128], np.int8)}, np.array([1, 0, 7], np.uint8)
    zeros = zeros[2:] if zero_point == "constant" else zeros
    (constants if weight == "constant" else inputs)["b"] = b
    (constants if zero_point == "constant" else inputs)["zeros"] = zeros
    shapes = {"a": (2, 3, "k"), "b": ("k", 5)} if weight == "of any depth" else {}
    case = Case(tmp_path, [node("MatMulInteger", "a,b,zeros,z")], inputs, constants, shapes=shapes)
    expected = (a - zeros[:, None].astype(int)) @ (b - constants["z"].astype(int))

    assert np.array_equal(case.ours(), expected)
    assert np.array_equal(case.lowered(), expected)
    assert weight != "constant" or zero_point != "constant" or case.share() == 1


@pytest.mark.parametrize(("channels", "side", "groups"), [(128, 3, 1), (256, 3, 2), (2, 21, 1)])
def test_long_integer_convolutions_are_exact(tmp_path, channels, side, groups):
    x, w = codes(np.uint8, 1, channels, side + 1, side) | 192, codes(np.uint8, 4, channels // groups, side, side) | 192
    conv = node("ConvInteger", "x,w,z", group=groups, pads=[1, 0, 1, 1])
    case = Case(tmp_path, [conv], {"x": x}, {"w": w, "z": np.uint8(3)})

    assert case.runtime().max() > 2**24
    assert np.array_equal(case.ours(), case.runtime())
    assert np.array_equal(case.lowered(), case.runtime())


@pytest.mark.parametrize("dtype", [np.int8, np.uint16, ml_dtypes.int4, ml_dtypes.uint2])
@pytest.mark.parametrize("axis", [0, 1, 2])
def test_blocks_may_lie_along_any_axis_and_end_short(tmp_path, dtype, axis):
    shape, counts = (5, 7, 9), [5, 7, 9]
    counts[axis] = -(-shape[axis] // 4)
    grid = {"s": scales(*counts) * random.integers(-1, 2, counts).astype(np.float32), "z": codes(dtype, *counts)}
    back = node("DequantizeLinear", "q,s,z", "real", axis=axis, block_size=4)
    stored = Case(
        tmp_path, [back, node("Add", "real,x")], {"x": floats(*shape)}, grid | {"q": codes(dtype, *shape)}, opset=25
    )
    assert np.array_equal(stored.ours(), stored.reference())

    there = node("QuantizeLinear", "x,s,z", "q", axis=axis, block_size=4)
    trip = Case(tmp_path, [there, back, node("Neg", "real")], stored.inputs, grid | {"s": scales(*counts)}, opset=25)
    assert np.array_equal(trip.ours(), trip.reference())


def test_scales_may_be_inputs(tmp_path):
    nodes = [node("QuantizeLinear", "x,s,z", "q"), node("DequantizeLinear", "q,s,z")]
    case = Case(tmp_path, nodes, {"x": floats(2, 3, 4), "s": scales(3), "z": codes(np.int8, 3)}, {})
    assert np.array_equal(case.ours(), case.reference())


def test_a_product_takes_scales_for_each_matrix_and_column(tmp_path):
    a, b, step, zero, own = (
        codes(np.uint8, 2, 4, 8),
        codes(np.uint8, 2, 8, 5),
        scales(2, 1, 5),
        codes(np.uint8, 2, 1, 5),
        scales(4),
    )
    constants = {
        "s": own,
        "z": np.full(4, 128, np.uint8),
        "b": b,
        "bs": step,
        "bz": zero,
        "ys": np.float32(0.25),
        "yz": np.uint8(99),
    }
    case = Case(tmp_path, [node("QLinearMatMul", "a,s,z,b,bs,bz,ys,yz")], {"a": a}, constants)
    real = ((a - 128.0) * own[:, None]) @ ((b - zero.astype(float)) * step)
    assert np.array_equal(case.ours(), np.clip(np.rint(real / 0.25) + 99, 0, 255))


def test_a_layer_between_16_bit_grids_runs_in_integers(tmp_path):
    nodes = [
        node("QuantizeLinear", "x,s,z", "q"),
        node("DequantizeLinear", "q,s,z", "real"),
        node("DequantizeLinear", "w,ws,wz", "weight", axis=0),
        node("Conv", "real,weight", pads=[1] * 4),
    ]
    weight = {"w": codes(np.uint8, 6, 3, 3, 3), "ws": scales(6), "wz": codes(np.uint8, 6)}
    case = Case(tmp_path, nodes, {"x": floats(2, 3, 8, 8)}, weight | {"s": np.float32(5e-5), "z": np.uint16(30000)})
    assert_close(case.lowered(), case.reference(), decibels=75)
    assert case.share() == 1


GRIDS = {"s": np.float32(0.02), "z": np.uint8(120), "t": np.float32(1 / 256), "u": np.uint8(0)}
IMAGE = {"x": codes(np.uint8, 2, 4, 4, 3)}
WEIGHT = {"w": codes(np.uint8, 3, 5), "ws": scales(5), "wz": codes(np.uint8, 5), "b": floats(5)}


@pytest.mark.parametrize(
    ("operator", "inputs", "attributes", "constants"),
    [
        ("QLinearSoftmax", "x,s,z,t,u", {"opset": 11}, {}),
        ("QLinearSoftmax", "x,s,z,t,u", {"opset": 11, "axis": 2}, {}),
        ("QLinearSoftmax", "x,s,z,t,u", {"opset": 13, "axis": 1}, {}),
        ("QLinearWhere", "c,x,s,z,x,t,u,s,z", {}, {"c": floats(4, 3) > 0}),
        ("QLinearGlobalAveragePool", "x,s,z,s,z", {"channels_last": 1}, {}),
        ("QLinearAveragePool", "x,s,z,s,z", {"channels_last": 1, "kernel_shape": [3, 2]}, {}),
        ("QLinearConv", "x,s,z,w,t,z,s,z", {"channels_last": 1}, {"w": codes(np.uint8, 5, 3, 2, 2)}),
    ],
)
def test_operators_on_codes_follow_onnx_runtime(tmp_path, operator, inputs, attributes, constants):
    case = Case(tmp_path, [node(f"com.microsoft.{operator}", inputs, **attributes)], IMAGE, GRIDS | constants)
    assert np.abs(case.lowered().astype(int) - case.runtime()).max() <= 1


def test_a_fused_integer_product_is_one_integer_layer(tmp_path):
    product = node("com.microsoft.MatMulIntegerToFloat", "x,w,s,ws,z,wz,b")
    fixed = Case(tmp_path, [product], IMAGE, GRIDS | WEIGHT)
    scaled = Case(tmp_path, [node("DynamicQuantizeLinear", "a", "x,s,z"), product], {"a": floats(2, 4, 3)}, WEIGHT)
    for case in (fixed, scaled):
        assert_close(case.lowered(), case.runtime(), decibels=100)
        assert case.share() == 1


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("zero_points", ["none", "packed"])
def test_weights_in_blocks_follow_onnx_runtime(tmp_path, bits, zero_points):
    constants = {"w": codes(np.uint8, 6, 3, 4 * bits), "s": scales(6, 3) - 0.02, "b": floats(6)}
    constants["z"] = codes(np.uint8, 6, -(-3 * bits // 8))
    inputs = "x,w,s,,,b" if zero_points == "none" else "x,w,s,z,,b"
    product = node("com.microsoft.MatMulNBits", inputs, K=80, N=6, bits=bits, block_size=32)
    case = Case(tmp_path, [product], {"x": rounded_already(2, 3, 80)}, constants)
    assert_close(case.lowered(), case.runtime(), decibels=100)
    assert [layer.precision for layer in qlower.lower(case.loaded).summary().layers] == [f"a8w{max(bits, 4)} by block"]


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4, np.int8])
@pytest.mark.parametrize("block", [16, 32, 128])
@pytest.mark.parametrize("product", ["MatMul", "Gemm"])
def test_dequantized_blocks_become_an_integer_layer(tmp_path, dtype, block, product):
    turn, count = np.transpose if product == "MatMul" else np.asarray, -(-200 // block)
    constants = {"q": codes(dtype, 9, 200), "s": scales(9, count) - 0.02, "z": codes(dtype, 9, count)}
    nodes = [
        node("DequantizeLinear", "q,s,z", "w", axis=int(product == "Gemm"), block_size=block),
        node(product, "x,w", **({"transB": 1} if product == "Gemm" else {})),
    ]
    case = Case(tmp_path, nodes, {"x": rounded_already(3, 200)}, {key: turn(it) for key, it in constants.items()})
    assert_close(case.lowered(), case.reference(), decibels=100)
    (layer,) = qlower.lower(case.loaded).summary().layers
    assert layer.precision == f"a8w{ml_dtypes.iinfo(dtype).bits} by block"


def test_blocks_may_have_float_zero_points_and_any_order(tmp_path):
    constants = {
        "w": codes(np.uint8, 6, 2, 16),
        "s": scales(12),
        "z": floats(12),
        "g": codes(np.uint8, 64).astype(np.int32) % 2,
    }
    for inputs in ("x,w,s,z", "x,w,s,,g"):
        product = node("com.microsoft.MatMulNBits", inputs, K=64, N=6, bits=4, block_size=32)
        case = Case(tmp_path, [product], {"x": floats(3, 64)}, constants)
        assert_close(case.ours(), case.runtime(), decibels=100)


@pytest.mark.parametrize("kind", [0, 1])
def test_bitsandbytes_weights_follow_onnx_runtime(tmp_path, kind):
    product = node("com.microsoft.MatMulBnb4", "x,w,s", K=40, N=6, block_size=16, quant_type=kind)
    case = Case(tmp_path, [product], {"x": floats(3, 40)}, {"w": codes(np.uint8, 120), "s": scales(15)})
    assert_close(case.ours(), case.runtime(), decibels=100)


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4, np.uint8])
@pytest.mark.parametrize("inputs", ["w,x,s", "w,x,s,z"])
def test_tables_in_blocks_follow_onnx_runtime(tmp_path, dtype, inputs):
    width, points = (24, 2) if dtype is np.uint8 else (48, 3)
    constants = {"w": codes(dtype, 7, width), "s": scales(7, 3) - 0.02, "z": codes(dtype, 7, points)}
    gather = node("com.microsoft.GatherBlockQuantized", inputs, block_size=16)
    case = Case(tmp_path, [gather], {"x": np.array([[0, 6], [-2, 3]])}, constants)
    assert np.array_equal(case.lowered(), case.runtime())
    assert [layer.precision for layer in qlower.lower(case.loaded).summary().layers] == ["w4 by block"]


SMALL_FLOATS = [f"float8_{kind}" for kind in ("e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz")]
SMALL_FLOATS += ["float4_e2m1fn", "float6_e2m3fn", "float6_e3m2fn"]


def every_number(dtype):
    return np.arange(1 << ml_dtypes.finfo(dtype).bits, dtype=np.uint8).view(dtype)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", SMALL_FLOATS)
@pytest.mark.parametrize("saturate", [0, 1])
def test_small_floats_round_right_at_and_beside_every_tie(tmp_path, name, saturate):
    dtype = getattr(ml_dtypes, name)
    exact = np.unique(every_number(dtype).astype(np.float32))
    exact = exact[np.isfinite(exact)]
    exact = np.concatenate([exact, [2 * exact[-1] - exact[-2]]])
    ties = (exact[1:] + exact[:-1]) / 2
    x = np.concatenate([exact, ties, np.nextafter(ties, -np.inf), np.nextafter(ties, np.inf), [np.inf, -3e38, np.nan]])
    nodes = [node("Cast", "x", "small", to=number_of(dtype), saturate=saturate), node("Cast", "small", to=FLOAT)]
    case = Case(tmp_path, nodes, {"x": x.astype(np.float32)}, {}, opset=28)
    assert np.array_equal(case.ours(), case.reference(), equal_nan=True)


@pytest.mark.parametrize("name", [*SMALL_FLOATS, "float8_e8m0fnu"])
def test_every_small_float_is_read(tmp_path, name):
    stored = every_number(getattr(ml_dtypes, name))
    nodes = [node("Cast", "w", "real", to=FLOAT), node("Mul", "real,x")]
    case = Case(tmp_path, nodes, {"x": np.ones(len(stored), np.float32)}, {"w": stored}, opset=28)
    assert np.array_equal(case.ours(), stored.astype(np.float32), equal_nan=True)


@pytest.mark.parametrize("mode", ["up", "down", "nearest"])
def test_powers_of_two_round_by_their_mode(tmp_path, mode):
    x = np.outer(2.0 ** np.arange(-126, 128), [1, 1.0000002, 1.4999999, 1.5, 1.9999999]).astype(np.float32)
    cast = node("Cast", "x", "small", to=onnx.TensorProto.FLOAT8E8M0, round_mode=mode)
    case = Case(tmp_path, [cast, node("Cast", "small", to=FLOAT)], {"x": x}, {}, opset=25)
    assert np.array_equal(case.ours(), case.reference())


@pytest.mark.parametrize("dtype", [np.int16, np.uint16, np.uint32])
def test_narrow_integers_wrap_around_between_operators(tmp_path, dtype):
    cast, branch = node("Cast", "x", "a", to=number_of(dtype)), [node("Mul", "a,w", "inner")]
    branch = helper.make_graph(branch, "branch", [], [onnx.ValueInfoProto(name="inner")])
    nodes = [
        cast,
        node("If", "c", "b", then_branch=branch, else_branch=branch),
        node("Sub", "b,w", "d"),
        node("Max", "d,w"),
    ]
    x, w = random.integers(-(2**40), 2**40, 100), codes(dtype, 100)
    case = Case(tmp_path, nodes, {"x": x, "c": np.array(True)}, {"w": w})
    assert np.array_equal(case.ours(), np.maximum(x.astype(dtype) * w - w, w))


def test_a_uint64_beyond_int64_is_an_error(tmp_path):
    case = Case(
        tmp_path, [node("Sub", "x,w", "a"), node("Div", "a,w")], {"x": np.array([9], np.uint64)}, {"w": np.uint64(2)}
    )
    assert case.ours() == [3]
    with pytest.raises(qlower.Error, match="does not fit in int64"):
        case.loaded(np.array([1], np.uint64))


@pytest.mark.parametrize("spelling", [{"bits": 4}, {"bits": 5}, {"radix": 3, "group_size": 7}])
@pytest.mark.parametrize("word", [np.uint8, np.uint32])
def test_codes_are_packed_into_words_and_back(tmp_path, spelling, word):
    x = {"x": codes(np.uint8, 19, 2) % spelling.get("radix", 16)}
    pack = node("Pack", "x", "words", axis=0, output_type=number_of(word), **spelling)
    packed = Case(tmp_path, [pack, node("Identity", "words")], x, {}, opset=29)
    assert np.array_equal(packed.ours(), packed.reference())
    trip = Case(tmp_path, [pack, node("Unpack", "words,n", axis=0, **spelling)], x, {"n": 19}, opset=29)
    assert np.array_equal(trip.ours(), x["x"])


@pytest.mark.parametrize(
    ("name", "size"),
    {"q4_0": 18, "q4_1": 20, "q5_0": 22, "q5_1": 24, "q8_0": 34, "q8_1": 36, "iq4_nl": 18, "mxfp4": 17}.items(),
)
def test_gguf_s_blocks_are_dequantized(tmp_path, name, size):
    blocks = codes(np.uint8, 6, size)
    # Finite scales.
    blocks[:, :4] &= 0xBF
    decode = node("DequantizePacked", "x", format=f"gguf:{name}", shape=[3, 64])
    case = Case(tmp_path, [decode], {"x": blocks.ravel()}, {}, opset=29)
    assert np.array_equal(case.ours(), case.reference())


@pytest.mark.parametrize(("source", "to"), [(np.int8, np.uint8), (np.uint16, np.int16), (np.int32, np.uint32)])
def test_a_bit_cast_keeps_the_bits_of_integers(tmp_path, source, to):
    x = codes(source, 50)
    case = Case(tmp_path, [node("BitCast", "x", to=number_of(to))], {"x": x}, {}, opset=26)
    assert np.array_equal(case.ours(), x.view(to))


def test_quantized_attention_follows_onnx_runtime(tmp_path):
    attention = node("com.microsoft.QAttention", "q,w,b,s,ws,mask,z,wz", num_heads=2)
    constants = {"w": codes(np.uint8, 8, 24), "ws": scales(24) / 4, "wz": codes(np.uint8, 24), "b": floats(24)}
    inputs = {"x": floats(2, 5, 8), "mask": np.array([5, 3], np.int32)}
    case = Case(tmp_path, [node("DynamicQuantizeLinear", "x", "q,s,z"), attention], inputs, constants)
    assert_close(case.lowered(), case.runtime(), decibels=90)
    assert case.share() > 0.7


def test_quantized_embeddings_follow_onnx_runtime(tmp_path):
    shapes = {"words": (9, 8), "places": (5, 8), "kinds": (2, 8), "gain": (8,), "shift": (8,)}
    constants = {name: codes(np.uint8, *shape) for name, shape in shapes.items()}
    grids = {f"{name}_s": scales() for name in shapes} | {f"{name}_z": codes(np.uint8, 1)[0] for name in shapes}
    names = ",".join(["x", "kind", *shapes, "", *grids])
    embed = node("com.microsoft.QEmbedLayerNormalization", names, "y,lengths", epsilon=1e-5)
    inputs = {name: random.integers(0, count, (2, 4), np.int32) for name, count in [("x", 9), ("kind", 2)]}
    case = Case(tmp_path, [embed], inputs, constants | grids)
    assert_close(case.lowered(), case.runtime(), decibels=90)


@pytest.mark.parametrize("grids", [(2,), (2, 32)])
def test_a_quantized_lstm_follows_onnx_runtime(tmp_path, grids):
    lstm = node("com.microsoft.DynamicQuantizeLSTM", "x,w,r,b,,,,,s,z,t,z", hidden_size=8, direction="bidirectional")
    constants = {"w": codes(np.uint8, 2, 6, 32), "r": codes(np.uint8, 2, 8, 32), "b": floats(2, 64)}
    constants |= {"s": scales(*grids) / 8, "t": scales(*grids) / 8, "z": np.full(grids, 120, np.uint8)}
    case = Case(tmp_path, [lstm], {"x": floats(5, 3, 6)}, constants)
    assert_close(case.lowered(), case.runtime(), decibels=45)
    assert case.share() == 1
