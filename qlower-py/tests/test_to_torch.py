"""The way back to torch, and from its archives to qlower again."""

import subprocess
import sys

import numpy as np
import pytest
import torch

import nine
import qlower
from support import ROOT, content, images

GOLDEN = sorted(path.parent for path in (ROOT / "testdata/qmodel").glob("*/model.qmodel"))
MEASURES_DATA = ROOT / "testdata/qmodel/size"
GOLDEN.remove(MEASURES_DATA)
# The tests of state take it to torch.
GOLDEN.remove(ROOT / "testdata/qmodel/state")


def bits(result):
    arrays = result.values() if isinstance(result, dict) else result if isinstance(result, tuple) else [result]
    return [(array.dtype, array.shape, array.tobytes()) for array in map(np.asarray, arrays)]


def targets(graph):
    return [str(node.target) for node in graph.nodes if str(node.target).startswith("qlower")]


def exported(model, inputs):
    """With every free size free."""
    shapes = [
        {axis: torch.export.Dim.DYNAMIC for axis, size in enumerate(port.shape) if isinstance(size, str)}
        for port in model.inputs
    ]
    return torch.export.export(model.to_torch(), tuple(inputs), dynamic_shapes=shapes)


def test_there_are_files_with_every_operator():
    # A test of qformats proves that these hold every name that the format has.
    assert len(GOLDEN) >= 17


@pytest.mark.parametrize("folder", GOLDEN, ids=lambda folder: folder.name)
def test_every_operator_of_the_format_goes_to_torch_and_back_with_the_same_bits(folder, tmp_path):
    model = qlower.load(folder / "model.qmodel")
    with np.load(folder / "input.npz") as arrays:
        inputs = [torch.from_numpy(arrays[port.name]) for port in model.inputs]
    # An output that is an input comes back as it is, where the model would give every NaN the same bits.
    inputs = [x.masked_fill(x.isnan(), torch.nan) if x.is_floating_point() else x for x in inputs]
    program = exported(model, inputs)
    torch.export.save(program, tmp_path / "model.pt2")

    again = qlower.load(tmp_path / "model.pt2")

    assert len(targets(program.graph)) == len(model.graph.nodes)
    assert sorted(node.op for node in again.graph.walk()) == sorted(node.op for node in model.graph.walk())
    assert [port.shape[:1] for port in again.inputs] == [port.shape[:1] for port in model.inputs]
    expected = bits(model(*inputs))
    assert bits(program.module()(*inputs)) == expected
    assert bits(again(*inputs)) == expected


def test_a_size_that_depends_on_values_is_refused():
    with pytest.raises(qlower.Error, match="depends on their values"):
        qlower.load(MEASURES_DATA / "model.qmodel").to_torch()


def test_a_layer_is_named_with_its_activation():
    model = qlower.load(ROOT / "testdata/qmodel/run-time-scales/model.qmodel")
    assert targets(model.to_torch().graph)[:4] == [
        f"qlower.int_conv{suffix}.default" for suffix in ["_hardswish", "_silu", "_silu", ""]
    ]
    weight = model.graph.values["depthwise.weight"]
    assert weight.stored().dtype == weight.grid.dtype == np.int32
    assert np.allclose(weight.real(), weight.stored() * weight.grid.scale.reshape(-1, 1, 1, 1))


NEW_PROCESS = """
import sys
import {first}
assert "{second}" not in sys.modules
import {second}

folder = sys.argv[1]
program = torch.export.load(folder + "/model.pt2")
print(*(node.target for node in program.graph.nodes if isinstance(node.target, torch._ops.OpOverload)))
x, y = torch.load(folder + "/pair.pt")
assert torch.equal(program.module()(x), y)
"""


def test_operators_outlast_the_archive_in_a_process_that_has_only_imported_qlower(fused_resnet, tmp_path):
    model, x = fused_resnet.fuse(nine.tail, "acme::tail").inline("qconv_relu"), images(5, 16)
    program = exported(model, [images(2, 16)])
    torch.export.save(program, tmp_path / "model.pt2")
    torch.save((x, model(x)), tmp_path / "pair.pt")
    names = targets(program.graph)
    assert {"qlower.int_conv_relu.default", "qlower_user.qconv.default", "qlower_user.acme__tail.default"} < {*names}

    scripts = [NEW_PROCESS.format(first=a, second=b) for a, b in [("qlower", "torch"), ("torch", "qlower")]]
    processes = [
        subprocess.Popen([sys.executable, "-c", s, tmp_path], stdout=subprocess.PIPE, text=True) for s in scripts
    ]
    for process in processes:
        output, _ = process.communicate(timeout=240)
        assert process.returncode == 0
        assert [name for name in output.split() if name.startswith("qlower")] == names

    command = [sys.executable, "-m", "qlower", "lower", tmp_path / "model.pt2", "-o", tmp_path / "again.qmodel"]
    subprocess.run(command, check=True, capture_output=True)
    original = content(qlower.lower(model), tmp_path)
    assert content(qlower.load(tmp_path / "again.qmodel"), tmp_path) == original
    assert content(qlower.lower(tmp_path / "model.pt2"), tmp_path) == original
    assert content(qlower.lower(model.to_torch()), tmp_path) == original


def test_a_static_or_decomposed_export_is_read_too(fused_resnet):
    program, x = torch.export.export(fused_resnet.to_torch(), (images(1, 16),)), images(3, 16)
    again = qlower.lower(program.run_decompositions({}))
    assert [node.op for node in again.graph.nodes] == [node.op for node in fused_resnet.graph.nodes]
    assert again.inputs == fused_resnet.inputs
    assert torch.equal(again(x), fused_resnet(x))


def test_the_module_follows_its_buffers_and_refuses_other_shapes(resnet):
    module, x = resnet.to_torch(), images(2, 16)
    assert torch.equal(module(x), resnet(x))
    weight = resnet.graph.nodes[1].inputs[1]
    (buffer,) = (buffer for buffer in module.buffers() if buffer.shape == weight.shape)
    buffer.numpy()[:] = 1
    edited = resnet.edit(constants={weight.name: buffer})
    assert torch.equal(module(x), edited(x))
    assert not torch.equal(module(x), resnet(x))
    with pytest.raises(qlower.Error, match=r"its shape is \[2, 3, 8, 8\]"):
        module(images(2))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version":2', '"version":3', "upgrade qlower"),
        ('"inputs":[0]', '"inputs":[9]', "not those that `to_torch` gave it"),
        ('"symbols":["batch"]', '"symbols":[]', "not those that `to_torch` gave it"),
    ],
)
def test_a_call_that_was_altered_is_refused(resnet, old, new, message):
    program = exported(resnet, [images(2, 16)])
    node = next(node for node in program.graph.nodes if str(node.target).startswith("qlower"))
    assert old in node.args[2]
    node.update_arg(2, node.args[2].replace(old, new))
    with pytest.raises(qlower.Error, match=message):
        qlower.lower(program)


def test_an_archive_of_format_1_gives_its_old_bits(tmp_path):
    # Its SiLU follows a layer that lowering would now join it to.
    folder = ROOT / "testdata/qmodel/blocks-dynamic"
    with np.load(folder / "input.npz") as arrays, np.load(folder / "expected.npz") as expected:
        x, y = torch.from_numpy(arrays["x0"]), expected["linear"]
    program = exported(qlower.load(folder / "model.qmodel"), [x])
    for node in program.graph.nodes:
        if str(node.target).startswith("qlower"):
            node.update_arg(2, node.args[2].replace('"version":2', '"version":1'))
    torch.export.save(program, tmp_path / "model.pt2")
    assert bits(qlower.load(tmp_path / "model.pt2")(x)) == bits(y)
