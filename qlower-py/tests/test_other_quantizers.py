"""Models that PyTorch's and torchao's recipes have quantized, against their own results."""

import pytest
import torch
import torch.ao.nn.quantized.dynamic as dynamic
import torch.ao.quantization as ao
from torch import nn

import qlower
import recipes
from support import assert_close, images

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning", "ignore::DeprecationWarning")

IN_GROUPS = {"torchao groups": "a8w8 by block", "torchao four bits": "a8w4 by block"}


@pytest.fixture(autouse=True)
def without_gradients():
    with torch.no_grad():
        yield


class Function(nn.Module):
    def __init__(self, function, **buffers):
        super().__init__()
        self.function = function
        for name, buffer in buffers.items():
            self.register_buffer(name, buffer)

    def forward(self, x):
        return self.function(x, *self.buffers(recurse=False))


def operators(model):
    return {node.op for node in model.graph.nodes}


@pytest.mark.parametrize("recipe", [name for name in recipes.RECIPES if name not in IN_GROUPS])
def test_each_recipe_gives_a_transformer_integer_layers(recipe):
    x = torch.randn(recipes.Transformer.shape)
    theirs = recipes.RECIPES[recipe](recipes.Transformer().eval(), x)
    ours = qlower.lower(theirs, example=x)
    assert_close(ours(x), theirs(x), decibels=40)
    assert ours.summary().integer_mac_share > 0.95
    assert "reduce_max" not in operators(ours)


@pytest.mark.parametrize("recipe", ["eager", "fx", "qat", "pt2e reference"])
def test_each_static_recipe_gives_a_convnet_integer_layers(recipe):
    x = torch.randn(recipes.Residual.shape)
    theirs = recipes.RECIPES[recipe](recipes.Residual().eval(), x)
    expected, ours = theirs(x), qlower.lower(theirs, example=x)
    assert_close(ours(x), expected, decibels=33)
    assert ours.summary().integer_mac_share > 0.99
    assert torch.equal(theirs(x), expected)
    with pytest.raises(qlower.Error, match="use `lower`"):
        qlower.quantize(theirs, x)


@pytest.mark.parametrize("recipe", IN_GROUPS)
def test_weights_in_groups_keep_their_values_in_an_integer_layer(recipe):
    x = torch.randn(4, 64)
    theirs = recipes.RECIPES[recipe](nn.Sequential(nn.Linear(64, 8)), x)
    ours = qlower.lower(theirs, example=x)
    assert_close(ours(x), theirs(x), decibels=40)
    assert ours.summary().layers[-1].precision == IN_GROUPS[recipe]
    assert_close(ours.graph.nodes[-1].inputs[1].real(), theirs[0].weight.dequantize().numpy(), decibels=140)


@pytest.mark.parametrize("recipe", ["torchao dynamic", "torchao asymmetric"])
def test_torchao_s_form_for_cpus_with_vnni_is_one_layer_too(recipe, monkeypatch):
    monkeypatch.setattr("torchao.kernel.intmm._cpu_is_vnni_supported", lambda: True)
    monkeypatch.setattr("torchao.kernel.intmm._cpu_is_amx_tile_supported", lambda: False)
    x = torch.randn(4, 3, 32)
    theirs = recipes.RECIPES[recipe](nn.Sequential(nn.Linear(32, 8)), x)
    ours = qlower.lower(theirs, example=x)
    assert_close(ours(x), theirs(x), decibels=100)
    assert operators(ours) == {"linear"}


def test_the_reference_representation_of_a_dynamic_layer_is_an_integer_one():
    x = torch.randn(4, 32)
    theirs = recipes.pt2e(nn.Sequential(nn.Linear(32, 8)), x, is_dynamic=True)
    ours = qlower.lower(theirs, example=x)
    assert_close(ours(x), theirs(x).float(), decibels=100)
    assert ours.summary().integer_mac_share == 1


def test_a_float_model_that_rounds_its_result_stays_float():
    model = nn.Sequential(nn.Conv2d(3, 3, 1), Function(lambda x: (x / 0.01).round().clamp(0, 255).to(torch.uint8)))
    assert qlower.quantize(model, images(8), search=False).summary().integer_mac_share == 1


def test_sums_of_int8_products_are_exact():
    weight, x = (torch.randint(100, 128, shape, dtype=torch.int8) for shape in [(4096, 8), (3, 4096)])
    model = Function(torch._int_mm, weight=weight)
    assert torch.equal(qlower.load(model, example=x)(x), model(x))
    assert torch.equal(qlower.lower(model, example=x)(x), model(x))


SCALES, POINTS = torch.tensor([0.01, 0.02, 0.3]), torch.tensor([1, -7, 20], dtype=torch.int32)
aten = torch.ops.aten


@pytest.mark.parametrize(
    "function",
    [
        lambda x, *_: torch.fake_quantize_per_tensor_affine(x, 0.1, 3, 0, 15),
        lambda x, *_: torch.fake_quantize_per_tensor_affine(x, 1e-4, -5, -32768, 32767),
        lambda x, s, z: torch.fake_quantize_per_tensor_affine(x, s[1].abs(), z[1], -128, 127),
        lambda x, _, z: torch.fake_quantize_per_tensor_affine(x, x.abs().max() / 100, z[1], -128, 127),
        lambda x, s, z: torch.fake_quantize_per_channel_affine(x, s, z, 1, -128, 127),
        lambda x, s, z: torch.fake_quantize_per_channel_affine(x, s, z + 0.25, 1, -128, 127),
        lambda x, s, z: aten.fake_quantize_per_channel_affine_cachemask(x, s, z, 1, -50, 50)[1].float(),
        lambda x, s, z: torch._fake_quantize_learnable_per_tensor_affine(x, s[:1], z[2:] + 0.7, 0, 255),
        lambda x, s, z: torch._fake_quantize_learnable_per_channel_affine(x, s, z + 0.7, 1, -8, 7),
    ],
)
def test_each_fake_quantizer_gives_its_own_values(function):
    model, x = Function(function, scales=SCALES, points=POINTS), images(4)
    assert torch.equal(qlower.load(model, example=x)(x), model(x))


@pytest.mark.parametrize("scheme", [torch.per_tensor_affine, torch.per_tensor_symmetric])
@pytest.mark.parametrize("limits", [(0, 255), (0, 127), (-128, 127), (-127, 127)])
def test_a_frozen_observer_s_grid_follows_from_its_range(scheme, limits):
    dtype, x = torch.qint8 if limits[0] else torch.quint8, images(4) + 1
    fake = ao.FusedMovingAvgObsFakeQuantize(quant_min=limits[0], quant_max=limits[1], dtype=dtype, qscheme=scheme)
    # The stored scale is then still 1.
    fake.apply(ao.disable_fake_quant)(x)
    fake.apply(ao.enable_fake_quant).apply(ao.disable_observer)
    program = torch.export.export(fake, (x,))
    found = [qlower.load(it)(2 * x) for it in (program, program.run_decompositions())]
    assert all(torch.equal(it, fake(2 * x)) for it in found)


@pytest.mark.parametrize("version", [0, 1])
def test_an_observer_that_is_still_on_is_refused(version):
    x = torch.randn(recipes.Residual.shape)
    with pytest.raises(qlower.Error, match="disable_observer"):
        qlower.lower(recipes.trained(recipes.Residual(), x, version).apply(ao.enable_observer), example=x)


@pytest.mark.parametrize("functional", [False, True])
def test_a_write_to_a_buffer_is_dead_only_if_nothing_reads_it(functional):
    def exported(function):
        program = torch.export.export(Function(function, count=torch.ones(())), (x,))
        return program.run_decompositions() if functional else program

    x = images(2)
    assert torch.equal(qlower.load(exported(lambda x, count: (x * 2, count.add_(1))[0]))(x), x * 2)
    counter = qlower.load(exported(lambda x, count: (x * count, count.add_(1))[0]))
    state = counter.new_state()
    assert all(torch.equal(counter.step(state, x), x * times) for times in (1, 2, 3))
    with pytest.raises(qlower.Error, match="new_state"):
        counter(x)


class Scalars(nn.Module):
    def __init__(self):
        super().__init__()
        self.each = nn.ModuleList(torch.ao.nn.quantized.FloatFunctional() for _ in range(5))

    def forward(self, x):
        shifted = self.each[0].add_scalar(self.each[1].mul_scalar(x, -0.5), 7.0)
        return self.each[2].cat([self.each[3].mul(shifted, x), self.each[4].matmul(x, x)], 1)


@pytest.mark.parametrize(
    "layer",
    [
        lambda: nn.Conv2d(3, 4, 3, 2, 1, padding_mode="reflect"),
        lambda: nn.ConvTranspose2d(3, 4, 3, 2, 1, 1),
        lambda: nn.Sequential(nn.Flatten(2), nn.Conv1d(3, 4, 3, 2, 2, 2), nn.MaxPool1d(2)),
        lambda: nn.Sequential(nn.BatchNorm2d(3), nn.ReLU6(inplace=True), nn.Upsample(scale_factor=2)),
        lambda: nn.Sequential(nn.GroupNorm(1, 3), nn.InstanceNorm2d(3, affine=True), nn.LayerNorm(8)),
        lambda: nn.Sequential(nn.Hardswish(), nn.LeakyReLU(0.2), nn.ELU(0.5), nn.Dropout()),
        lambda: nn.Sequential(nn.Tanh(), nn.Hardsigmoid(), nn.Sigmoid()),
        lambda: nn.Sequential(nn.AvgPool2d(3), nn.Hardtanh(-0.3, 0.4), nn.GELU()),
        Scalars,
    ],
)
def test_each_converted_layer_gives_the_engine_s_result(layer):
    model, x = ao.QuantWrapper(layer()).eval(), images(4)
    model.qconfig = ao.default_qconfig
    prepared = ao.prepare(model)
    prepared(x)
    theirs = ao.convert(prepared)
    assert_close(qlower.lower(theirs, example=x)(x), theirs(x), decibels=40)


def test_a_converted_embedding_gives_the_engine_s_result():
    model, x = nn.Sequential(nn.Embedding(20, 8)), torch.randint(20, (4, 6))
    model.qconfig = ao.float_qparams_weight_only_qconfig
    theirs = ao.convert(ao.prepare(model))
    assert_close(qlower.lower(theirs, example=x)(x), theirs(x), decibels=90)


def test_layers_that_the_engines_get_wrong_follow_the_float_model():
    model, x = nn.Sequential(nn.Embedding(20, 8), ao.QuantWrapper(nn.PReLU(6))).eval(), torch.randint(20, (4, 6))
    model[0].qconfig, model[1].qconfig = ao.float_qparams_weight_only_qconfig_4bit, ao.default_qconfig
    prepared = ao.prepare(model)
    prepared(x)
    assert_close(qlower.lower(ao.convert(prepared), example=x)(x), model(x), decibels=20)


def test_the_dynamic_recipe_s_other_layers_give_the_engine_s_result():
    layers, x = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Linear(6, 5)), images(4)
    configs = {nn.Conv2d: ao.default_dynamic_qconfig, nn.Linear: ao.float16_dynamic_qconfig}
    theirs = ao.quantize_dynamic(layers, configs, mapping={nn.Conv2d: dynamic.Conv2d, nn.Linear: dynamic.Linear})
    assert_close(qlower.lower(theirs, example=x)(x), theirs(x), decibels=60)


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.LSTMCell, nn.GRUCell, nn.RNNCell])
def test_the_dynamic_recipe_s_recurrent_layers_keep_their_weights(kind):
    is_cell = "Cell" in kind.__name__
    layer = kind(8, 16) if is_cell else kind(8, 16, num_layers=2, batch_first=True, bidirectional=True)
    first = Function(lambda result: result[0] if isinstance(result, tuple) else result)
    theirs, x = ao.quantize_dynamic(nn.Sequential(layer, first)), torch.randn((4, 8) if is_cell else (4, 5, 8))
    ours = qlower.lower(theirs, example=x)
    assert_close(ours(x), theirs(x), decibels=33)
    assert ours.summary().integer_mac_share == 1


def test_a_converted_embedding_bag_gives_the_engine_s_result():
    model, x = nn.Sequential(nn.EmbeddingBag(20, 8, mode="sum")), torch.randint(20, (4, 6))
    model.qconfig = ao.float_qparams_weight_only_qconfig
    theirs = ao.convert(ao.prepare(model))
    assert_close(qlower.lower(theirs, example=x)(x), theirs(x), decibels=90)
