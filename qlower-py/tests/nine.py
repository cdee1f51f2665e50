"""A small ResNet from PT2E, and the nine functions that people fuse it into with torch's `replace_pattern`."""

import torch
import torch.ao.quantization.fx._decomposed
from torch import fx, nn

aten = torch.ops.aten
COUNTS = {
    "qconv_relu": 2,
    "qconv": 2,
    "qmax_pool": 1,
    "qadd_relu": 1,
    "qavg_pool": 1,
    "qflatten": 1,
    "qlinear": 1,
    "quantize": 1,
    "dequantize": 1,
}


class ResNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.pool = nn.Conv2d(3, 8, 3, 2, 1), nn.MaxPool2d(3, 2, 1)
        self.conv1, self.conv2 = nn.Conv2d(8, 16, 3, 2, 1), nn.Conv2d(16, 16, 3, 1, 1)
        self.shortcut, self.relu = nn.Conv2d(8, 16, 1, 2), nn.ReLU(inplace=True)
        self.average, self.fc = nn.AdaptiveAvgPool2d((1, 1)), nn.Linear(16, 5)

    def forward(self, x):
        x = self.pool(self.relu(self.stem(x)))
        y = self.conv2(self.relu(self.conv1(x)))
        y += self.shortcut(x)
        return self.fc(torch.flatten(self.average(self.relu(y)), 1))


def converted(model, x, per_channel=False):
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e
    from torchao.testing.pt2e._xnnpack_quantizer import XNNPACKQuantizer, get_symmetric_quantization_config

    quantizer = XNNPACKQuantizer().set_global(get_symmetric_quantization_config(is_per_channel=per_channel))
    prepared = prepare_pt2e(torch.export.export(model.eval(), (x,)).module(), quantizer)
    prepared(x)
    return convert_pt2e(prepared)


def q(x, scale, zero_point):
    return torch.ops.quantized_decomposed.quantize_per_tensor.default(x, scale, zero_point, -128, 127, torch.int8)


def dq(x, scale, zero_point, qmin=-128):
    return torch.ops.quantized_decomposed.dequantize_per_tensor.default(x, scale, zero_point, qmin, 127, torch.int8)


@fx.wrap
def qconv_relu(x, x_scale, x_zero, weight, w_scale, bias, stride, padding, scale, zero):
    y = aten.conv2d.default(dq(x, x_scale, x_zero), dq(weight, w_scale, 0, -127), bias, stride, padding)
    return q(aten.relu_.default(y), scale, zero)


@fx.wrap
def qconv(x, x_scale, x_zero, weight, w_scale, bias, stride, padding, scale, zero):
    y = aten.conv2d.default(dq(x, x_scale, x_zero), dq(weight, w_scale, 0, -127), bias, stride, padding)
    return q(y, scale, zero)


@fx.wrap
def qmax_pool(x, scale, zero, kernel, stride, padding):
    return q(aten.max_pool2d.default(dq(x, scale, zero), kernel, stride, padding), scale, zero)


@fx.wrap
def qadd_relu(a, a_scale, a_zero, b, b_scale, b_zero, scale, zero):
    return q(aten.relu_.default(aten.add_.Tensor(dq(a, a_scale, a_zero), dq(b, b_scale, b_zero))), scale, zero)


@fx.wrap
def qavg_pool(x, x_scale, x_zero, scale, zero):
    return q(aten.adaptive_avg_pool2d.default(dq(x, x_scale, x_zero), [1, 1]), scale, zero)


@fx.wrap
def qflatten(x, scale, zero):
    return q(aten.flatten.using_ints(dq(x, scale, zero), 1), scale, zero)


@fx.wrap
def qlinear(x, x_scale, x_zero, weight, w_scale, bias, scale, zero):
    return q(aten.linear.default(dq(x, x_scale, x_zero), dq(weight, w_scale, 0, -127), bias), scale, zero)


@fx.wrap
def quantize(x, scale, zero):
    return q(x, scale, zero)


@fx.wrap
def dequantize(x, scale, zero):
    return dq(x, scale, zero)


#: Each function is its own pattern, and a call of it is the replacement.
REPLACEMENTS = {
    qconv_relu: lambda x, xs, xz, w, ws, b, stride, pad, s, z: qconv_relu(x, xs, xz, w, ws, b, stride, pad, s, z),
    qconv: lambda x, xs, xz, w, ws, b, stride, pad, s, z: qconv(x, xs, xz, w, ws, b, stride, pad, s, z),
    qmax_pool: lambda x, s, z, kernel, stride, pad: qmax_pool(x, s, z, kernel, stride, pad),
    qadd_relu: lambda a, a_s, a_z, b, b_s, b_z, s, z: qadd_relu(a, a_s, a_z, b, b_s, b_z, s, z),
    qavg_pool: lambda x, xs, xz, s, z: qavg_pool(x, xs, xz, s, z),
    qflatten: lambda x, s, z: qflatten(x, s, z),
    qlinear: lambda x, xs, xz, w, ws, b, s, z: qlinear(x, xs, xz, w, ws, b, s, z),
    quantize: lambda x, s, z: quantize(x, s, z),
    dequantize: lambda x, s, z: dequantize(x, s, z),
}


def rewrite_with_torch(module):
    for pattern, replacement in REPLACEMENTS.items():
        assert fx.replace_pattern(module, pattern, replacement), pattern.__name__
    return module


def fuse_with_qlower(model):
    for pattern in REPLACEMENTS:
        model = model.fuse(pattern)
    return model


def tail(x, x_scale, x_zero, scale, zero):
    """A tenth pattern, over two of the nine."""
    return qflatten(qavg_pool(x, x_scale, x_zero, scale, zero), scale, zero)
