"""Reading a graph, and changing weights, grids and operators."""

import numpy as np
import pytest
import torch

import nine
import qlower
from support import content, images, python


def node_of(model, module):
    (node,) = (node for node in model.graph.nodes if node.module == module)
    return node


def test_the_graph_shows_nodes_weights_and_grids(resnet, fused_resnet):
    stem = node_of(resnet, "stem")
    x, weight, bias = stem.inputs
    assert (stem.op, stem.is_integer, stem.is_user_operator, stem.body) == ("conv", True, False, None)
    assert (x.shape, x.dtype, x.node.op, bias.grid) == (("batch", 3, 16, 16), np.int8, "quantize", None)
    assert np.array_equal(weight.real(), weight.stored() * np.float32(weight.grid.scale))
    assert resnet.graph.values[weight.name] is weight
    with pytest.raises(qlower.Error, match="not a constant"):
        x.stored()

    graph = fused_resnet.graph
    assert [node.op for node in graph.walk()][:4] == ["quantize", "quantize", "qconv_relu", "conv"]
    assert "user qconv_relu(x=" in str(graph)
    assert graph.to_dot().startswith("digraph")
    assert graph.outputs[0].node is graph.nodes[-1]


def test_weights_and_grids_change_within_users_operators_too(fused_resnet):
    layer, x = node_of(fused_resnet, "fc"), images(4, 16)
    weight, bias, result = layer.operands["weight"], layer.operands["bias"], layer.result

    doubled = fused_resnet.edit(
        weights={weight.name: 2 * weight.real(), bias.name: torch.from_numpy(2 * bias.real())},
        grids={value.name: value.grid.replace(scale=2 * value.grid.scale) for value in (weight, result)},
    )

    assert torch.equal(doubled(x), 2 * fused_resnet(x))
    assert node_of(doubled, "fc").attributes["w_scale"] == 2 * layer.attributes["w_scale"]
    assert doubled.graph.values[weight.name].grid != weight.grid
    by_channel = weight.grid.replace(scale=np.full(5, weight.grid.scale), axis=0)
    assert torch.equal(fused_resnet.edit(grids={weight.name: by_channel})(x), fused_resnet(x))
    blind = fused_resnet.edit(constants={weight.name: np.zeros(weight.shape, int)})(x)
    assert torch.equal(blind, blind[:1].expand(4, 5))


def test_operators_inputs_attributes_and_bodies_change(resnet, fused_resnet):
    x, pool = images(2, 16), node_of(resnet, "pool")
    window = pool.definition["integer"]["op"]["max_pool"] | {
        "kernel": [1, 1],
        "pad_before": [0, 0],
        "pad_after": [0, 0],
    }
    sampling = {"integer": pool.definition["integer"] | {"op": {"max_pool": window}}}
    expected = resnet.edit(operators={pool.name: sampling})(x)
    assert not torch.equal(expected, resnet(x))

    fused = node_of(fused_resnet, "pool")
    inside = {fused.name: {"operators": {fused.body.nodes[0].name: sampling}}}
    edited = fused_resnet.edit(inside=inside, attributes={fused.name: {"kernel": (1, 1), "top": np.inf}})
    assert torch.equal(edited(x), expected)
    assert node_of(edited, "pool").attributes == fused.attributes | {"kernel": [1, 1], "top": np.inf}
    assert torch.equal(fused_resnet.edit(bodies={fused.name: lambda x: x[:, :, ::2, ::2]})(x), expected)

    (add,) = (node for node in resnet.graph.nodes if node.op == "add")
    rewired = resnet.edit(inputs={add.name: [add.inputs[0].name] * 2})
    assert "shortcut" not in {node.module for node in rewired.graph.nodes}


def test_an_edit_that_breaks_the_graph_is_refused_and_changes_nothing(resnet, tmp_path):
    before, layer = content(resnet, tmp_path), node_of(resnet, "fc")
    weight = layer.inputs[1]
    for changes, message in [
        ({"constants": {weight.name: np.zeros((5, 3), np.int8)}}, "does not fit the weight"),
        ({"constants": {weight.name: np.full(weight.shape, 300)}}, "cannot hold 300"),
        ({"weights": {weight.name: weight.real() * 9}}, "beyond its grid"),
        ({"weights": {"fc": weight.real()}}, "is a module, not a value"),
        ({"grids": {weight.name: weight.grid.replace(scale=0)}}, "not a positive"),
        ({"grids": {weight.name: weight.grid.replace(scale=np.nan)}}, "not a positive"),
        ({"grids": {weight.name: weight.grid.replace(zero_point=0.5)}}, "the grid of"),
        ({"grids": {weight.name: 0.5}}, "must be a qlower.Grid"),
        ({"operators": {layer.name: "lineal"}}, "unknown variant `lineal`"),
        ({"inside": {layer.name: {}}}, "not a user's operator"),
    ]:
        with pytest.raises((qlower.Error, TypeError), match=message):
            resnet.edit(**changes)
    with pytest.raises(qlower.Error, match="no operator with a body is named"):
        resnet.inline("qconv")
    assert content(resnet, tmp_path) == before


WITHOUT_TORCH = """
import sys
import numpy as np
import qlower

model, x = qlower.load(sys.argv[1]), np.ones((2, 3, 16, 16), np.float32)
edited = model.fuse(lambda x: qlower.op("qflatten", qlower.op("qavg_pool", x)), "tail").inline("qconv")
weight = edited.graph.nodes[1].operands["weight"]
edited = edited.edit(constants={weight.name: weight.stored()}).with_kernels({"qflatten": lambda x: x[:, :, 0, 0]})
edited.validate()
assert all(check.is_exact for check in edited.check_kernels(x))
assert np.array_equal(edited(x), model(x)) and edited.graph.to_dot()
edited.save(sys.argv[2])
assert "torch" not in sys.modules
"""


def test_a_new_process_edits_a_saved_model_without_torch(fused_resnet, tmp_path):
    fused_resnet.save(tmp_path / "model.qmodel")
    python("-c", WITHOUT_TORCH, tmp_path / "model.qmodel", tmp_path / "edited.qmodel")
    names = {node.op for node in qlower.load(tmp_path / "edited.qmodel").graph.walk() if node.is_user_operator}
    assert names == {*nine.COUNTS, "tail"} - {"qconv"}
