"""ONNX's operators give ONNX Runtime's results, at two sizes. To test a spelling, add a case."""

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

import qlower

RANDOM = np.random.default_rng(0)
SHAPES = {"w": (8, 8), "v": (8,), "gates": (2, 12, 8), "loops": (2, 12, 3), "qkv": (8, 24), "qkv_bias": (24,)}
CONSTANTS = {
    **{name: RANDOM.normal(size=shape).astype(np.float32) for name, shape in SHAPES.items()},
    **{name: np.array([number]) for name, number in {"zero": 0, "one": 1, "two": 2, "back": -4, "far": 10**9}.items()},
    "half": np.array(0.5, np.float32),
    "thrice": np.array([1, 1, 3], np.float32),
    "rounds": np.array(3),
    "yes": np.array(True),
}

# Each makes y from x[b, t, 8].
CASES = {
    "a slice past the end": "y = Slice(x, back, far, one)",
    "a size divided towards zero": "t = Shape<start=1, end=2>(x) n = Neg(t) q = Div(n, two) y = Slice(x, q, far, one)",
    "one element of an axis that may be empty": """h = Slice(x, one, far, zero)
        l = Slice(h, zero, one, zero) y = Sub(h, l)""",
    "bytes resized": """m = Mul(x, x) u = Cast<to=2>(m) r = Resize<mode="linear">(u, , thrice)
        y = Slice(r, zero, one, two)""",
    "padding as TensorFlow's": """s = Shape<start=1, end=2>(x) t = Cast<to=1>(s) h = Mul(t, half) c = Ceil(h)
        d = Div(c, half) e = Sub(d, t) z = Sub(half, half) f = Clip(e, z) n = Cast<to=7>(f)
        p = Concat<axis=0>(zero, zero, n, zero, n, zero) y = Pad(x, p)""",
    "padding by the data": """m = ArgMax<axis=2>(x) n = ReduceMax(m) r = Reshape(n, one) k = Sub(r, two)
        p = Concat<axis=0>(k, k, k, k, k, k) y = Pad(x, p)""",
    "lstm": 'y = LSTM<hidden_size=3, direction="bidirectional">(x, gates, loops)',
    "topk": "s, i = TopK(x, two) y = ScatterElements<axis=2>(x, i, s)",
    "a mask": "m = Greater(x, half) i = NonZero(m) j = Transpose(i) y = GatherND(x, j)",
    "suppression": """boxes, rest = Split<axis=2, num_outputs=2>(x) scores = Transpose<perm=[0, 2, 1]>(rest)
        y = NonMaxSuppression(boxes, scores, two, half, half)""",
    "a counted loop": """z, y = Loop(rounds, yes, x) <body = step (int64 i, bool c, float[b,t,8] s) =>
        (bool d, float[b,t,8] n, float[b,t,8] o) { d = Identity(c) n = MatMul(s, w) o = Tanh(n) }>""",
    "a loop that ends by its data": """y = Loop("", yes, x) <body = step (int64 i, bool c, float[b,t,8] s) =>
        (bool d, float[b,t,8] n) { n = Mul(s, half) m = ReduceMax<keepdims=0>(n) d = Greater(m, half) }>""",
    "scan": """z, y = Scan(v, x) <num_scan_inputs=1, scan_input_axes=[1], body = step (float[8] s, float[b,8] r) =>
        (float[8] n, float[b,8] o) { o = Add(s, r) n = ReduceMean<keepdims=0>(o, zero) }>""",
    "a branch on a size": """t = Shape<start=1, end=2>(x) c = Greater(t, two) y = If(c) <
        then_branch = a () => (float[b,2,8] p) { p = Slice(x, zero, two, one) },
        else_branch = e () => (float[b,t,8] q) { q = Neg(x) }>""",
    "squeeze without axes": "s = Squeeze(x) y = Softmax<axis=1>(s)",
    "fused attention": "y = com.microsoft.Attention<num_heads=2, unidirectional=1>(x, qkv, qkv_bias)",
    "several heads": "y = com.microsoft.MultiHeadAttention<num_heads=2>(x, x, x)",
    "a fused layer norm": "y = com.microsoft.SkipLayerNormalization(x, x, v, v, v)",
    "fused GELU": "g = com.microsoft.BiasGelu(x, v) f = com.microsoft.FastGelu(g) y = com.microsoft.QuickGelu(f)",
    "a fused product": "y = com.microsoft.FusedMatMul<alpha=0.5, transB=1>(x, w)",
    "scikit-learn": """f = Flatten<axis=2>(x) s = ai.onnx.ml.Scaler<offset=[1.0], scale=[3.0]>(f)
        y = ai.onnx.ml.Normalizer<norm="L2">(s)""",
}


def save(path, inputs, nodes):
    opsets = '["": 19, "com.microsoft": 1, "ai.onnx.ml": 3]'
    model = onnx.parser.parse_model(f"<ir_version: 10, opset_import: {opsets}> g ({inputs}) => (y) {{ {nodes} }}")
    model.graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in CONSTANTS.items())
    onnx.save(model, path)
    return path


@pytest.mark.parametrize("case", CASES)
def test_an_operator_gives_onnx_runtimes_result(case, tmp_path):
    path = save(tmp_path / "m.onnx", "float[b,t,8] x", CASES[case])
    model, session = qlower.load(path), onnxruntime.InferenceSession(path)
    for shape in (2, 5, 8), (3, 1, 8):
        x = RANDOM.normal(size=shape).astype(np.float32)
        np.testing.assert_allclose(model(x), session.run(None, {"x": x})[0], rtol=1e-4, atol=1e-4, strict=True)


def test_sizes_that_must_be_equal_may_have_different_names(tmp_path):
    model = qlower.load(save(tmp_path / "m.onnx", "float[m,3] p, float[n,5] q", "y = Concat<axis=1>(p, q)"))
    p, q = np.split(RANDOM.normal(size=(4, 8)).astype(np.float32), [3], axis=1)
    assert np.array_equal(model(p, q), np.hstack([p, q]))
    with pytest.raises(qlower.Error):
        model(p, q[:2])
