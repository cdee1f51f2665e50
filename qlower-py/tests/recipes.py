"""Two small networks, and what each of PyTorch's quantization recipes makes of one."""

import torch
import torch.ao.quantization as ao
from torch import nn
from torch.ao.nn.quantized import FloatFunctional
from torch.ao.quantization import quantize_fx


class Residual(nn.Module):
    shape = (8, 3, 16, 16)
    fusions = (("stem.0", "stem.1", "stem.2"), ("body.0", "body.1", "body.2"), ("head.0", "head.1"))

    def __init__(self):
        super().__init__()
        self.quant, self.sum, self.dequant = ao.QuantStub(), FloatFunctional(), ao.DeQuantStub()
        self.stem = nn.Sequential(nn.Conv2d(3, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU(), nn.MaxPool2d(2))
        self.body = nn.Sequential(
            nn.Conv2d(16, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU(), nn.Conv2d(16, 16, 3, padding=1, groups=4)
        )
        self.pool = nn.AdaptiveAvgPool2d(2)
        self.head = nn.Sequential(nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 10))

    def forward(self, x):
        x = self.stem(self.quant(x))
        x = self.pool(self.sum.add_relu(x, self.body(x)))
        return self.dequant(self.head(x.flatten(1)))


class Transformer(nn.Module):
    shape = (8, 12, 64)
    fusions = ()

    def __init__(self):
        super().__init__()
        self.first, self.second = nn.LayerNorm(64), nn.LayerNorm(64)
        self.qkv, self.out, self.up, self.down = (
            nn.Linear(*sizes) for sizes in [(64, 192), (64, 64), (64, 128), (128, 64)]
        )

    def forward(self, x):
        heads = self.qkv(self.first(x)).reshape(x.shape[0], x.shape[1], 3, 4, 16).permute(2, 0, 3, 1, 4)
        mixed = torch.softmax(heads[0] @ heads[1].transpose(-1, -2) * 0.25, -1) @ heads[2]
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        return x + self.down(nn.functional.gelu(self.up(self.second(x))))


def with_stubs(model):
    """The eager recipes need each quantized part marked."""
    if isinstance(model, Residual):
        return model
    for name in ("qkv", "out", "up", "down"):
        setattr(model, name, ao.QuantWrapper(getattr(model, name)))
    model.first.qconfig = model.second.qconfig = None
    return model


def eager(model, x):
    model = ao.fuse_modules(model, [list(names) for names in model.fusions]) if model.fusions else model
    model = with_stubs(model)
    model.qconfig = ao.get_default_qconfig("x86")
    prepared = ao.prepare(model)
    prepared(x)
    return ao.convert(prepared)


def trained(model, x, version=1):
    model = ao.fuse_modules_qat(model.train(), [list(names) for names in model.fusions]) if model.fusions else model
    model = with_stubs(model).train()
    model.qconfig = ao.get_default_qat_qconfig("x86", version)
    prepared = ao.prepare_qat(model)
    for _ in range(3):
        prepared.eval()(x)
    return prepared.apply(ao.disable_observer)


def fx(model, x, convert=quantize_fx.convert_fx):
    prepared = quantize_fx.prepare_fx(model, ao.get_default_qconfig_mapping("x86"), (x,))
    prepared(x)
    return convert(prepared)


def pt2e(model, x, *, reference=True, **settings):
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e
    from torchao.testing.pt2e._xnnpack_quantizer import XNNPACKQuantizer, get_symmetric_quantization_config

    quantizer = XNNPACKQuantizer().set_global(get_symmetric_quantization_config(**settings))
    prepared = prepare_pt2e(torch.export.export(model, (x,)).module(), quantizer)
    prepared(x)
    return convert_pt2e(prepared, use_reference_representation=reference)


def torchao(model, config, **settings):
    import torchao.quantization as library

    library.quantize_(model, getattr(library, config)(**settings))
    return model


def asymmetric(model, _):
    from torchao.quantization import MappingType

    return torchao(model, "Int8DynamicActivationInt8WeightConfig", act_mapping_type=MappingType.ASYMMETRIC)


def per_tensor(model, _):
    from torchao.quantization import PerTensor

    return torchao(model, "Int8DynamicActivationInt8WeightConfig", granularity=PerTensor())


def four_bits(model, _):
    from torchao.quantization import MappingType, PerGroup

    settings = {"weight_dtype": torch.int4, "granularity": PerGroup(32), "mapping_type": MappingType.ASYMMETRIC}
    return torchao(model, "IntxWeightOnlyConfig", **settings)


RECIPES = {
    "eager": eager,
    "fx": fx,
    "fx reference": lambda model, x: fx(model, x, quantize_fx.convert_to_reference_fx),
    "dynamic": lambda model, _: ao.quantize_dynamic(model),
    "qat": trained,
    "qat unfused": lambda model, x: trained(model, x, version=0),
    "pt2e reference": pt2e,
    "pt2e reference per channel": lambda model, x: pt2e(model, x, is_per_channel=True),
    "torchao weights": lambda model, _: torchao(model, "Int8WeightOnlyConfig"),
    "torchao dynamic": lambda model, _: torchao(model, "Int8DynamicActivationInt8WeightConfig"),
    "torchao asymmetric": asymmetric,
    "torchao per tensor": per_tensor,
    "torchao four bits": four_bits,
    "torchao groups": lambda model, _: torchao(model, "Int8DynamicActivationIntxWeightConfig"),
}
