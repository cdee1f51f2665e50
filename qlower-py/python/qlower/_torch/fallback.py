"""Has torch rewrite the operators that the library refuses. All others stay whole, as their kernels are faster."""

import re
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import fx
from torch._decomp import core_aten_decompositions, decomposition_table
from torch.export import ExportedProgram

from .._native import Error
from . import folding

Imported = TypeVar("Imported")
_ROUNDS = 8


def retry(program: ExportedProgram, refusal: Error, load: Callable[[ExportedProgram], Imported]) -> Imported:
    """What `load`, which refused `program`, makes of a rewritten copy. If nothing helps, `refusal` is raised."""
    latest: Exception = refusal
    seen: list[set[str]] = []
    try:
        # A decomposition can hold further operators that are refused, or lead back to the first.
        while len(seen) < _ROUNDS and (refused := _named_operators(latest)) not in seen:
            seen.append(refused)
            if (rewritten := _without(program, refused)) is None:
                break
            program = rewritten
            try:
                return load(program)
            except Error as error:
                latest = error
    except Exception as failure:
        # Not every decomposition can be traced or saved.
        latest = failure
    raise refusal from (None if latest is refusal else latest)


def _named_operators(refusal: Exception) -> set[str]:
    """A refusal has an indented line for each operator."""
    return set(re.findall(r"^  (\S+)", str(refusal), re.MULTILINE))


def _calls(program: ExportedProgram) -> list[fx.Node]:
    graphs = [part.graph for part in program.graph_module.modules() if isinstance(part, fx.GraphModule)]
    return [node for graph in graphs for node in graph.nodes if isinstance(node.target, torch._ops.OpOverload)]


def _without(program: ExportedProgram, names: set[str]) -> ExportedProgram | None:
    """One step away from the operators of these names, if torch knows of one."""
    if not names:
        return None
    refused = {node.target for node in _calls(program) if str(node.target) in names}
    if folding.constant_calls(program, refused):
        # Only without operators in place does a node's value follow from its operands alone.
        functional = program.run_decompositions({})
        if nodes := folding.constant_calls(functional, refused):
            folding.replace_by_values(functional, nodes)
            return functional
    core = core_aten_decompositions()
    table = {operator: found for operator in refused if (found := _decomposition(operator, core))}
    # Any run also replaces each operator in place by its plain form, and traces through what is no operator, as vmap.
    if table or len(refused) < len(names) or any(operator._schema.is_mutable for operator in refused):
        return program.run_decompositions(table)
    return None


def _decomposition(operator: Any, core: Any) -> Any:
    if operator in core:
        return core[operator]
    # The wider table ends in primitives, each of which knows its ATen operator.
    return decomposition_table.get(operator) or getattr(operator, "impl_aten", None)
