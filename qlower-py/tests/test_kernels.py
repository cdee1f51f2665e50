"""Kernels that are Python functions, and operators from torch.library."""

import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from torch import nn

import nine
import qlower
from support import assert_close, images


def dequantize(x, scale, zero):
    return (x.astype(np.float32) - zero) * np.float32(scale)


def test_a_kernel_runs_in_the_place_of_the_body_and_is_checked_against_it(fused_resnet):
    x = images(3, 16)
    exact = fused_resnet.with_kernels({"dequantize": dequantize, "qadd_relu": qlower.TorchKernel(nine.qadd_relu)})
    assert [(check.operator, check.is_exact) for check in exact.check_kernels(x)] == [
        ("qadd_relu", True),
        ("dequantize", True),
    ]
    assert torch.equal(exact(x), fused_resnet(x))

    negated = exact.with_kernels({"dequantize": lambda codes, **settings: -dequantize(codes, **settings)})
    assert torch.equal(negated(x), -fused_resnet(x))
    check = negated.check_kernels(x=x)[1]
    assert (check.elements, check.is_exact) == (15, False)
    assert check.largest_difference == 2 * fused_resnet(x).abs().max()
    assert torch.equal(qlower.load(negated, threads=1)(x), negated(x))
    assert len(pickle.loads(pickle.dumps(fused_resnet.with_kernels({"dequantize": dequantize}))).check_kernels(x)) == 1


def test_a_kernel_that_does_not_fit_is_refused(fused_resnet):
    with pytest.raises(qlower.Error, match=r"no user's operator is named 'flatten'; there are .*'qflatten'"):
        fused_resnet.with_kernels({"flatten": np.ravel})
    with pytest.raises(qlower.Error, match="nothing to check"):
        fused_resnet.check_kernels(images(1, 16))
    for kernel, message in [
        (lambda x: x, r"gave i8\[1, 16, 1, 1\] instead of i8\[1, 16\]"),
        (lambda x: x[:, :, 0, 0] + 0.5, "must be int8"),
        (lambda x: None, "must be a tensor or an array"),
        (lambda x, size: x, r"takes \['x', 'size'\], but the operator has"),
        (7, "a kernel is a function"),
    ]:
        with pytest.raises((qlower.Error, TypeError), match=message):
            fused_resnet.with_kernels({"qflatten": kernel})(images(1, 16))


class Overheated(Exception):
    pass


@pytest.mark.parametrize("kind", [Overheated, KeyboardInterrupt, qlower.Error])
def test_an_exception_comes_back_as_it_was_raised(fused_resnet, kind):
    raised, x = [kind("too hot")], images(2, 16)

    def kernel(x):
        if raised:
            raise raised[0]
        return x[:, :, 0, 0]

    model = fused_resnet.with_kernels({"qflatten": kernel})
    for call in (model, model.check_kernels):
        with pytest.raises(kind) as caught:
            call(x)
        assert caught.value is raised[0]
        assert caught.traceback[-1].name == "kernel"
    raised.clear()
    assert torch.equal(model(x), fused_resnet(x))


def test_an_exception_on_a_worker_thread_comes_back_too(fused_resnet):
    caller, entered = threading.get_ident(), threading.Event()

    def kernel(x, scale, zero):
        if threading.get_ident() == caller:
            assert entered.wait(60)
            return dequantize(x, scale, zero)
        entered.set()
        raise Overheated

    with pytest.raises(Overheated):
        qlower.load(fused_resnet, threads=4).with_kernels({"dequantize": kernel})(images(256, 16))


def test_threads_share_a_model_whose_kernel_calls_it_again(fused_resnet):
    x, within = images(256, 16).numpy(), threading.local()

    def kernel(x, scale, zero):
        if not getattr(within, "busy", False) and len(x) > 1:
            within.busy = True
            model(np.zeros((1, 3, 16, 16), np.float32))
            within.busy = False
        return dequantize(x, scale, zero)

    model = qlower.load(fused_resnet, threads=4).with_kernels({"dequantize": kernel})
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(model, [x] * 8))
    assert all(np.array_equal(result, fused_resnet(x)) for result in results)


@torch.library.custom_op("tests::mix", mutates_args=())
def mix(
    x: torch.Tensor, others: list[torch.Tensor], gain: float, dtype: torch.dtype, shift: float = 1.0
) -> torch.Tensor:
    return mix_body(x, others, gain, dtype, shift)


mix.register_fake(lambda x, *rest: torch.empty_like(x))


def mix_body(x, others, gain, dtype, shift=1.0):
    return (x * gain + others[0] - others[1] + shift).to(dtype)


class Mixing(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.last, self.offset = nn.Linear(4, 4), nn.Linear(4, 3), nn.Parameter(torch.randn(4))

    def forward(self, x):
        return self.last(mix(self.first(x).relu(), [x, self.offset], 0.5, torch.float32))


@pytest.fixture(scope="module")
def mixing():
    module = Mixing()
    return module, qlower.load(module, example=torch.ones(2, 4))


def test_an_opaque_operator_runs_once_it_has_a_kernel_or_a_body(mixing, tmp_path):
    (module, opaque), x = mixing, torch.randn(5, 4)
    for step in (opaque.validate, lambda: opaque(x)):
        with pytest.raises(qlower.Error, match=r"tests::mix.*`define`"):
            step()

    def in_numpy(x, others, gain, dtype):
        return (x * gain + others[0] - others[1] + 1).astype(dtype)

    for kernel in (mix, torch.ops.tests.mix, in_numpy):
        assert_close(opaque.with_kernels({"tests::mix": kernel})(x), module(x), decibels=100)
    assert_close(opaque.to_torch()(x), module(x), decibels=100)

    opaque.define("tests::mix", mix_body).save(tmp_path / "defined.qmodel")
    defined = qlower.load(tmp_path / "defined.qmodel")
    assert_close(defined(x), module(x), decibels=100)
    assert [check.is_exact for check in defined.with_kernels({"tests::mix": mix}).check_kernels(x)] == [True]
    with pytest.raises(qlower.Error, match="lacks a body"):
        defined.define("tests::mix", mix_body)


def test_calibration_runs_on_a_kernel_and_patterns_match_the_operator(mixing):
    (module, opaque), x = mixing, torch.randn(64, 4)
    quantized = qlower.quantize(opaque.with_kernels({"tests::mix": mix}), x)
    assert_close(quantized(x), module(x))

    (match,) = opaque.find(lambda x, a, b, gain: mix(x.relu(), [a, b], gain, torch.float32)).found
    assert (list(match.operands), match.attributes) == (["x", "a", "b"], {"gain": 0.5})
    assert opaque.find(lambda x, a, b: torch.ops.tests.mix(x, [a, b], 2.0, torch.float32)).found == ()
