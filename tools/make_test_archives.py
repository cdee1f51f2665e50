"""Writes the archives under testdata/ with the installed PyTorch.

Run it once under each of torch 2.5, torch 2.8 and a current torch with torchao: each writes its own
layout, under its own version's name. Every folder in testdata/pt2 gets model.pt2, input.npz and
PyTorch's results in expected.npz. What must be refused goes to testdata/refused.
"""

import importlib
import io
import pickle
import warnings
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch import Tensor, nn
from torch.export import Dim, ExportedProgram

import archive_models as models
import custom_operator_models
import operator_models

TESTDATA = Path(__file__).resolve().parent.parent / "testdata"
VERSION = tuple(int(part) for part in torch.__version__.split(".")[:2])
IS_CURRENT = VERSION > (2, 8)
PREFIX = "" if IS_CURRENT else f"torch{VERSION[0]}.{VERSION[1]}-"

Inputs = dict[str, Tensor]


def build(make: Callable[[], nn.Module]) -> nn.Module:
    """A seeded model whose batch norms are not the identity."""
    torch.manual_seed(0)
    model = make().eval()
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm1d | nn.BatchNorm2d):
            for values in (layer.running_var, layer.weight):
                if values is not None:
                    nn.init.uniform_(values, 0.5, 1.5)
            for values in (layer.running_mean, layer.bias):
                if values is not None:
                    nn.init.normal_(values, std=0.2)
    return model


def export(model: nn.Module, inputs: Inputs, dynamic: Any = None) -> ExportedProgram:
    return torch.export.export(model, tuple(inputs.values()), dynamic_shapes=dynamic)


def save_program(program: ExportedProgram, path: Path) -> None:
    """Saves without stack traces, which hold local paths, and with the JSON compressed."""
    for module in program.graph_module.modules():
        for node in module.graph.nodes:
            for key in ("stack_trace", "from_node", "custom"):
                node.meta.pop(key, None)
    saved = io.BytesIO()
    torch.export.save(program, saved)
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(saved) as source, zipfile.ZipFile(path, "w") as target:
        for name in source.namelist():
            content = source.read(name)
            assert b".py" not in content or not name.endswith(".json"), f"a path is left in {name}"
            if not name.endswith("serialization_id"):
                method = zipfile.ZIP_DEFLATED if name.endswith(".json") else zipfile.ZIP_STORED
                target.writestr(zipfile.ZipInfo(name), content, method)


def save_case(name: str, program: ExportedProgram, inputs: Inputs) -> None:
    folder = TESTDATA / "pt2" / f"{PREFIX}{name}"
    with torch.no_grad():
        results = program.module()(*(value.clone() for value in inputs.values()))
    if isinstance(results, Tensor):
        results = {"output": results}
    elif not isinstance(results, dict):
        results = {f"output_{index}": result for index, result in enumerate(results)}
    save_program(program, folder / "model.pt2")
    for file, tensors in (("input.npz", inputs), ("expected.npz", results)):
        arrays: Any = {key: value.detach().numpy() for key, value in tensors.items()}
        np.savez_compressed(folder / file, **arrays)
    print(folder.name)


def both_spellings(name: str, program: ExportedProgram, inputs: Inputs) -> None:
    save_case(name, program, inputs)
    if IS_CURRENT:
        save_case(f"{name}-core", program.run_decompositions(), inputs)


def network_inputs(batch: int) -> Inputs:
    return {"image": torch.randn(batch, 3, 8, 8), "extra": torch.randn(batch, 2)}


def dynamic_batch() -> Any:
    batch = Dim("batch", max=1024)
    return ({0: batch}, {0: batch})


def float_cases() -> None:
    network = export(build(models.Network), network_inputs(2), dynamic_batch())
    both_spellings("network", network, network_inputs(3))

    model = build(models.Sizes)
    sizes = {0: Dim("n", max=64), 2: 2 * Dim("h", min=3, max=64), 3: Dim("w", min=5, max=64)}
    program = export(model, {"X": torch.randn(2, 2, 8, 7)}, (sizes,))
    # torch 2.5 does not record the names of the arguments.
    both_spellings("sizes", program, {"X" if VERSION > (2, 5) else "x": torch.randn(3, 2, 6, 5)})

    pixels = torch.arange(0, 252, 14, dtype=torch.uint8).view(2, 3, 3)
    cases: list[tuple[str, Callable[[], nn.Module], tuple[int, ...], Inputs]] = [
        ("layers", models.Layers, (2, 4, 6, 7), {}),
        ("elementwise", models.Elementwise, (2, 3, 4), {"pixels": pixels}),
        ("shapes", models.Shapes, (2, 4, 3, 5), {}),
        ("in-place", models.InPlace, (2, 4, 3), {}),
        ("storages", models.Storages, (2, 2, 4, 4), {}),
    ]
    for name, make, shape, others in cases:
        # The older layouts differ in how they store things, and not in their operators.
        if IS_CURRENT or name in ("elementwise", "in-place", "storages"):
            model = build(make)
            inputs = {"x": torch.randn(shape)} | others
            both_spellings(name, export(model, inputs), inputs)
    if IS_CURRENT:
        model, inputs = build(models.InPlaceUndecomposed), {"x": torch.randn(2, 4, 3)}
        save_case("in-place-undecomposed", export(model, inputs), inputs)


def sentences(lengths: list[int]) -> Inputs:
    mask = torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]
    return {"ids": torch.randint(0, 11, mask.shape), "mask": mask.long()}


def operator_cases() -> None:
    text = {0: Dim("batch", max=64), 1: Dim("length", max=16)}
    program = export(build(operator_models.Encoder), sentences([4, 2]), (text, text))
    both_spellings("encoder", program, sentences([3, 7, 5]))

    image = dict.fromkeys((0, 2, 3), Dim.AUTO)
    program = export(build(operator_models.Decoder), {"x": torch.randn(2, 4, 9, 11)}, (image,))
    both_spellings("decoder", program, {"x": torch.randn(3, 4, 7, 9)})

    ids = torch.tensor([[3, 1, 0, 2], [0, 2, 1, 1]])
    cases: list[tuple[str, Callable[[], nn.Module], tuple[int, ...], Inputs]] = [
        ("attention", operator_models.Attention, (2, 4, 5, 3), {}),
        ("resampling", operator_models.Resampling, (1, 2, 4, 6), {}),
        ("masks", operator_models.Masks, (2, 3, 4), {"ids": ids}),
    ]
    for name, make, shape, others in cases:
        model = build(make)
        inputs = {"x": torch.randn(shape)} | others
        both_spellings(name, export(model, inputs), inputs)

    importlib.import_module("torchao.quantization.pt2e.quantize_pt2e")
    for name, make, shape in (
        ("quantize-transposed", operator_models.Upsampler, (2, 3, 4, 5)),
        ("quantize-dynamic", operator_models.DynamicForms, (2, 3, 8)),
    ):
        model, inputs = build(make), {"x": torch.randn(shape)}
        save_case(name, export(model, inputs), inputs)
    branching = export(build(operator_models.Branching), {"x": torch.randn(4)})
    save_program(branching, TESTDATA / "refused" / "branching.pt2")


def pt2e_module(in_torchao: str, in_torch: str) -> Any:
    return importlib.import_module(f"torchao.{in_torchao}" if IS_CURRENT else f"torch.ao.quantization.{in_torch}")


def xnnpack_quantizer(per_channel: bool) -> Any:
    module = pt2e_module("testing.pt2e._xnnpack_quantizer", "quantizer.xnnpack_quantizer")
    config = module.get_symmetric_quantization_config(is_per_channel=per_channel)
    return module.XNNPACKQuantizer().set_global(config)


def uint8_quantizer() -> Any:
    module = importlib.import_module("torchao.quantization.pt2e.quantizer.x86_inductor_quantizer")
    config = module.get_default_x86_inductor_quantization_config()
    return module.X86InductorQuantizer().set_global(config)


def int32_bias_quantizer() -> Any:
    """Gives each bias the product of its layer's two scales, as accelerators' quantizers do."""
    specs = importlib.import_module("torchao.quantization.pt2e.quantizer")
    quantizer = xnnpack_quantizer(per_channel=True)
    annotate = quantizer.annotate

    def product_of_scales(observers: list[Any]) -> tuple[Tensor, Tensor]:
        scale = observers[0].calculate_qparams()[0] * observers[1].calculate_qparams()[0]
        return scale, torch.zeros_like(scale, dtype=torch.int32)

    def annotate_with_biases(model: Any) -> Any:
        annotate(model)
        layers = (torch.ops.aten.conv2d.default, torch.ops.aten.linear.default)
        for node in model.graph.nodes:
            if node.target in layers:
                x, weight, bias = node.args[:3]
                node.meta["quantization_annotation"].input_qspec_map[bias] = specs.DerivedQuantizationSpec(
                    derived_from=[(x, node), (weight, node)],
                    derive_qparams_fn=product_of_scales,
                    dtype=torch.int32,
                    quant_min=-(2**31),
                    quant_max=2**31 - 1,
                    qscheme=torch.per_channel_symmetric,
                    ch_axis=0,
                )
        return model

    quantizer.annotate = annotate_with_biases
    return quantizer


def quantized_network(quantizer: Any, dynamic: Any) -> ExportedProgram:
    flow = pt2e_module("quantization.pt2e.quantize_pt2e", "quantize_pt2e")
    model, example = build(models.Network), network_inputs(3)
    capture = torch.export.export if IS_CURRENT else vars(torch.export)["export_for_training"]
    captured = capture(model, tuple(example.values()), dynamic_shapes=dynamic).module()
    prepared = flow.prepare_pt2e(captured, quantizer)
    for _ in range(8):
        prepared(*network_inputs(3).values())
    return export(flow.convert_pt2e(prepared), example, dynamic)


def pt2e_cases() -> None:
    program = quantized_network(xnnpack_quantizer(per_channel=True), dynamic_batch())
    both_spellings("pt2e-per-channel", program, network_inputs(4))
    if not IS_CURRENT:
        return
    for name, quantizer in (
        ("pt2e-per-tensor", xnnpack_quantizer(per_channel=False)),
        ("pt2e-uint8", uint8_quantizer()),
        ("pt2e-int32-bias", int32_bias_quantizer()),
    ):
        save_case(name, quantized_network(quantizer, None), network_inputs(3))
    model, inputs = build(models.QuantizeForms), {"x": torch.randn(4, 8)}
    save_case("quantize-forms", export(model, inputs), inputs)


def custom_operators(folder: Path) -> None:
    """These run only on a kernel or a body, so they are kept apart from the other archives."""
    model, inputs = build(custom_operator_models.Blended), {"x": torch.randn(3, 4)}
    save_program(export(model, inputs, ({0: Dim("batch", max=1024)},)), folder / "model.pt2")
    np.save(folder / "input.npy", inputs["x"].numpy())
    np.save(folder / "expected.npy", model(inputs["x"]).detach().numpy())
    save_program(export(custom_operator_models.TwoResults(), inputs), folder / "two-results.pt2")


def refused_programs(folder: Path) -> None:
    image, vector = {"x": torch.randn(2, 3, 4, 4)}, {"x": torch.randn(4)}
    training = export(build(models.small_classifier).train(), image)
    for name, program in {
        "training": training,
        "training-core": training.run_decompositions(),
        "dropout": export(nn.Dropout(0.5), vector),
        "stateful": export(build(models.Counter), vector),
        "stateful-core": export(build(models.Counter), vector).run_decompositions(),
        "unsupported": export(build(models.Unsupported), {"x": torch.randn(1, 2, 6, 6)}),
    }.items():
        save_program(program, folder / f"{name}.pt2")


def mistaken_files(folder: Path) -> None:
    """Things that people take for a model, all of `small_classifier`."""
    model = build(models.small_classifier)
    weights = model.state_dict()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1).state_dict()
    for name, content in {
        "state_dict": weights,
        "checkpoint": {"epoch": 3, "optimizer": optimizer, "model_state_dict": weights},
        "module": model,
    }.items():
        torch.save(content, folder / f"{name}.pt")
        # This format would hold the source and the local path of each module's class.
        with mock.patch("torch.serialization.get_source_lines_and_file", return_value=([], 0, "")):
            torch.save(content, folder / f"{name}-legacy.pt", _use_new_zipfile_serialization=False)
    torch.save({"epoch": 3, "model": model}, folder / "module-in-checkpoint.pt")
    torch.save(torch.ones(3), folder / "tensor.pt")
    (folder / "module.pkl").write_bytes(pickle.dumps(model))
    (folder / "state_dict.pkl").write_bytes(pickle.dumps(weights))
    importlib.import_module("safetensors.torch").save_file(weights, folder / "weights.safetensors")


def torchscript_files(folder: Path) -> None:
    """Current versions of torch no longer write these."""
    model = build(models.small_classifier)
    modules = {"script": torch.jit.script(model), "trace": torch.jit.trace(model, torch.randn(2, 3, 4, 4))}
    folder.mkdir(exist_ok=True)
    for kind, module in modules.items():
        saved = io.BytesIO()
        torch.jit.save(module, saved)
        with zipfile.ZipFile(saved) as source, zipfile.ZipFile(folder / f"{kind}.pt", "w") as target:
            for name in source.namelist():
                # Debug records hold local paths.
                if not name.endswith(("debug_pkl", "serialization_id")):
                    target.writestr(zipfile.ZipInfo(name), source.read(name), zipfile.ZIP_DEFLATED)


def arrays(folder: Path) -> None:
    """The numbers 0 to 23 in the shape (4, 2, 3), as NumPy can store them."""
    numbers = np.arange(24).reshape(4, 2, 3)
    members: dict[str, Any] = {}
    for code in ["f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"]:
        members[code] = numbers.astype(f"<{code}")
        members[f"{code}_big_fortran"] = np.asfortranarray(numbers.astype(f">{code}"))
    members |= {"flags": numbers % 2 == 1, "scalar": np.float32(2.5), "names": ["cat", "dog"]}
    np.savez(folder / "stored.npz", **members)
    np.savez_compressed(folder / "compressed.npz", **members)
    np.save(folder / "plain.npy", members["f4"])
    np.save(folder / "objects.npy", np.array([{"x": 1}]))


def main() -> None:
    warnings.simplefilter("ignore")
    float_cases()
    pt2e_cases()
    if IS_CURRENT:
        for name in ("refused", "arrays"):
            (TESTDATA / name).mkdir(exist_ok=True)
        custom_operators(TESTDATA / "custom")
        refused_programs(TESTDATA / "refused")
        operator_cases()
        mistaken_files(TESTDATA / "refused")
        arrays(TESTDATA / "arrays")
    if VERSION == (2, 8):
        torchscript_files(TESTDATA / "refused")


if __name__ == "__main__":
    main()
