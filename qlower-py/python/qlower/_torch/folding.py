"""Has torch compute the calls in a program that depend only on constants."""

import operator
from collections.abc import Collection, Sequence
from typing import Any

import torch
from torch import fx
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, InputSpec, TensorArgument


def constant_calls(program: ExportedProgram, operators: Collection[Any]) -> list[fx.Node]:
    """The calls of `operators` that no input, state or random number reaches."""
    return [node for node in _constants(program) if node.target in operators]


def _weights(program: ExportedProgram) -> dict[str, Any]:
    """By the name of their placeholders."""
    stored = {**program.state_dict, **program.constants}
    signature = program.graph_signature
    state = set(signature.buffers_to_mutate.values())
    return {
        spec.arg.name: stored[spec.target] for spec in signature.input_specs if spec.target in stored.keys() - state
    }


def _constants(program: ExportedProgram) -> dict[fx.Node, None]:
    """In the graph's order."""
    weights = _weights(program)
    found: dict[fx.Node, None] = {}
    for node in program.graph.nodes:
        is_pure = node.op == "call_function" and torch.Tag.nondeterministic_seeded not in getattr(
            node.target, "tags", ()
        )
        if node.name in weights or (is_pure and all(operand in found for operand in node.all_input_nodes)):
            found[node] = None
    return found


def replace_by_values(program: ExportedProgram, calls: Sequence[fx.Node]) -> None:
    """Makes the results of these constant calls weights of `program`, which must have no operator in place."""
    needed = set(calls)
    for node in reversed(program.graph.nodes):
        if node in needed:
            needed.update(node.all_input_nodes)
    values = _weights(program)
    for node in program.graph.nodes:
        if node in needed and node.op == "call_function":
            args, kwargs = fx.node.map_arg((node.args, node.kwargs), lambda operand: values[operand.name])
            with torch.no_grad():
                values[node.name] = node.target(*args, **kwargs)

    # The program shares this dictionary with the one that it was made from.
    program._constants = dict(program.constants)
    for call in calls:
        value = values[call.name]
        if isinstance(value, (tuple, list)):
            for item in [user for user in call.users if user.target is operator.getitem]:
                _replace(program, item, value[item.args[1]])
        else:
            _replace(program, call, value)
    program.graph.eliminate_dead_code()
    program.graph_module.recompile()


def _replace(program: ExportedProgram, node: fx.Node, value: Any) -> None:
    if not isinstance(value, torch.Tensor):
        return
    graph, specs = program.graph, program.graph_signature.input_specs
    value = value.detach().clone(memory_format=torch.contiguous_format)
    # Weights come before the user's inputs.
    position = sum(spec.kind != InputKind.USER_INPUT for spec in specs)
    with graph.inserting_before(list(graph.nodes)[position]):
        weight = graph.placeholder(f"c_{node.name}")
    weight.target = weight.name
    weight.meta["val"] = node.meta["val"].fake_mode.from_tensor(value, static_shapes=True)
    program.constants[weight.name] = value
    specs.insert(position, InputSpec(InputKind.CONSTANT_TENSOR, TensorArgument(weight.name), weight.name))
    # The node keeps its name, by which the signature may know it as an output.
    node.target, node.args, node.kwargs = torch.ops.aten.clone.default, (weight,), {}
    node.meta["val"] = weight.meta["val"]
    node.meta.pop("unbacked_bindings", None)
