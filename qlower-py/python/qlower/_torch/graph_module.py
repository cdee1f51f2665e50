"""From a model to a `torch.fx.GraphModule`."""

import json
import keyword
import re
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import fx

from .. import _native
from .._arrays import Array
from .._graph import Graph, Value
from .._signature import Signature
from . import operators

#: The key in a module's `meta` under which `lower` finds an example's shape, type and free axes for each input.
EXAMPLES = "qlower.examples"


def build(graph: Graph, signature: Signature) -> fx.GraphModule:
    """The module takes the model's inputs as flat arguments, and nests its outputs as the model does."""
    code, root = fx.Graph(), torch.nn.Module()
    root.constants = torch.nn.Module()

    def constant(name: str, array: Array) -> fx.Node:
        name = _identifier(name, lambda name: hasattr(root.constants, name))
        root.constants.register_buffer(name, torch.from_numpy(array))
        return code.get_attr(f"constants.{name}")

    nodes: dict[str, fx.Node] = {}
    # The generated `forward` needs these two names for itself.
    parameters = {"self", "torch"}
    for value in graph.inputs:
        name = _identifier(value.name, parameters.__contains__)
        parameters.add(name)
        nodes[value.name] = code.placeholder(name)
    sizes = _sizes(graph, code, nodes)
    for value in graph.values.values():
        if value.is_constant:
            nodes[value.name] = constant(value.name, value.stored())
        elif node := value.node:
            description, within = graph._native.torch_call(value._position)
            operands = [nodes[operand.name] for operand in node.inputs] + [constant(*named) for named in within]
            symbols = json.loads(description)["symbols"]
            if not all(symbol in sizes for symbol in symbols):
                raise _native.Error(
                    f"to_torch needs every size to follow from the inputs' shapes, but one of {value.name!r} depends "
                    "on their values. Call the model itself, which takes and gives tensors"
                )
            arguments = (operands, [sizes[symbol] for symbol in symbols], description)
            name = _identifier(value.name, parameters.__contains__)
            nodes[value.name] = code.create_node("call_function", operators.for_node(node), arguments, name=name)
    outputs = [nodes[value.name] for value in graph.outputs]
    result, carried = _plain(signature.result(outputs)), outputs[len(signature.outputs) :]
    code.output((result, *carried) if carried else result)

    module = fx.GraphModule(root, code, "QlowerModule")
    lengths = graph._native.example_sizes()
    module.meta[EXAMPLES] = [example_of(value, lengths) for value in graph.inputs]
    return module.eval()


def example_of(value: Value, lengths: Mapping[str, int]) -> tuple[list[int], str, list[int]]:
    """The shape that a value has for these lengths of the symbols, its type, and its free axes."""
    shape = [_native.evaluate_size(str(size), lengths) for size in value.shape]
    return shape, value.dtype.name, [axis for axis, size in enumerate(value.shape) if isinstance(size, str)]


def _sizes(graph: Graph, code: fx.Graph, inputs: Mapping[str, fx.Node]) -> dict[str, fx.Node]:
    """A node for each symbol, from the input whose shape shows it."""
    sizes, tracer = {}, fx.proxy.GraphAppendingTracer(code)
    for symbol, position, axis, factor, offset in graph._native.symbols():
        tensor = inputs[graph._values[position].name]
        size = fx.Proxy(code.call_function(torch.ops.aten.sym_size.int, (tensor, axis)), tracer)
        size = size - offset if offset else size
        sizes[symbol] = (size // factor if factor != 1 else size).node
    return sizes


def _identifier(name: str, is_taken: Callable[[str], bool]) -> str:
    name = re.sub(r"\W", "_", name, flags=re.ASCII)
    name = name if name[:1].isalpha() else f"value_{name}"
    while keyword.iskeyword(name) or is_taken(name):
        name += "_"
    return name


def _plain(result: Any) -> Any:
    """`torch.export.save` knows only the built-in containers."""
    if isinstance(result, Mapping):
        return {key: _plain(item) for key, item in result.items()}
    if isinstance(result, (tuple, list)):
        return (list if isinstance(result, list) else tuple)(map(_plain, result))
    return result
