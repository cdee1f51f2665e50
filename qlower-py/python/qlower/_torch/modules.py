"""A user's module, made ready for export without being changed."""

import copy
import dataclasses
import inspect
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch.utils import _pytree as pytree

from .._arrays import arrays_in
from .._native import Error
from .._readings import Call, Callee
from .._signature import Parameter
from . import converted

#: Arguments of operators in a captured graph that differ in eval mode.
_EVAL_ARGUMENTS = {"train": False, "training": False, "dropout_p": 0.0}
_PLAIN = (torch.Tensor, torch.nn.Parameter)
_LARGE_BYTES = 256 << 20


@contextmanager
def plain_operators() -> Iterator[None]:
    """No gradients, and attention as its separate operators rather than as one that only PyTorch has."""
    was_fused = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        with torch.inference_mode(False), torch.no_grad():
            yield
    finally:
        torch.backends.mha.set_fastpath_enabled(was_fused)


@contextmanager
def for_inference(model: torch.nn.Module) -> Iterator[torch.nn.Module]:
    """`model` in eval mode, in float32, on the CPU. It is a copy if it can be copied."""
    module = _unwrapped(model)
    try:
        duplicate = copy.deepcopy(module, _computed_tensors(module) | _shared_weights(module))
    except Exception as cause:
        # Such as one that holds a lock or an open file.
        if converted.is_converted(module):
            raise Error(
                f"a module that PyTorch has quantized is read from a copy, and copying failed: {cause}"
            ) from cause
        modes = [(part, part.training) for part in module.modules()]
        try:
            yield module.eval()
        finally:
            module.train(modes[0][1])
            for part, training in modes:
                part.training = training
        return
    _set_eval(duplicate)
    yield converted.restate(duplicate.cpu()).float()


@contextmanager
def without_caches(module: torch.nn.Module) -> Iterator[None]:
    """Makes None of each cache of transformers that `module` returns. It is no tensor, and serves only later calls."""
    cache = getattr(sys.modules.get("transformers.cache_utils"), "Cache", None)
    if cache is None or isinstance(module, torch.jit.ScriptModule):
        yield
        return

    def drop(_module: Any, _inputs: Any, result: Any) -> Any:
        leaves, spec = pytree.tree_flatten(result, is_leaf=lambda value: isinstance(value, cache))
        if not any(isinstance(leaf, cache) for leaf in leaves):
            return result
        return pytree.tree_unflatten([None if isinstance(leaf, cache) else leaf for leaf in leaves], spec)

    with module.register_forward_hook(drop):
        yield


def _computed_tensors(module: torch.nn.Module) -> dict[int, Any]:
    """Stand-ins, by id, for the tensors that torch refuses to copy, such as a weight after pruning or weight norm."""
    attributes = (value for part in module.modules() for value in vars(part).values())
    return {id(value): value.detach() for value in attributes if isinstance(value, torch.Tensor) and not value.is_leaf}


def is_large(program: torch.export.ExportedProgram) -> bool:
    """Whether a further copy of its weights in memory is worth avoiding."""
    return sum(it.nbytes for it in program.state_dict.values() if type(it) in _PLAIN) > _LARGE_BYTES


def _shared_weights(module: torch.nn.Module) -> dict[int, Any]:
    """By id, those that need no copy. Models of transformers are large, and do not change their weights in a call."""
    if not type(module).__module__.startswith("transformers.models.") or converted.is_converted(module):
        return {}
    plain = (it for it in module.parameters() if type(it) is torch.nn.Parameter and it.is_cpu and it.grad is None)
    return {id(weight): weight for weight in plain if weight.dtype == torch.float32 and not weight.is_inference()}


def _unwrapped(module: torch.nn.Module) -> torch.nn.Module:
    """What `torch.compile` and the parallel wrappers hold."""
    if isinstance(module, (torch.nn.DataParallel, torch.nn.parallel.DistributedDataParallel)):
        return _unwrapped(module.module)
    inner = module._modules.get("_orig_mod") if "_orig_mod" in module._modules else None
    return module if inner is None else _unwrapped(inner)


def _set_eval(module: torch.nn.Module) -> None:
    # A module from `torch.export` refuses, as its mode is written into its graph.
    with suppress(NotImplementedError):
        module.eval()
    for part in module.modules():
        if isinstance(part, torch.fx.GraphModule):
            part.training = False
            _set_graph_to_eval(part)


def _set_graph_to_eval(module: torch.fx.GraphModule) -> None:
    for node in list(module.graph.nodes):
        schema = getattr(node.target, "_schema", None)
        for position, argument in enumerate(schema.arguments if schema else ()):
            if argument.name not in _EVAL_ARGUMENTS or _has_no_running_statistics(node):
                continue
            if position < len(node.args):
                node.update_arg(position, _EVAL_ARGUMENTS[argument.name])
            elif argument.name in node.kwargs:
                node.update_kwarg(argument.name, _EVAL_ARGUMENTS[argument.name])
        is_count = node.target is torch.ops.aten.add_.Tensor and "num_batches_tracked" in str(node.args[0])
        if is_count and not node.users:
            module.graph.erase_node(node)
    module.recompile()


def _has_no_running_statistics(node: torch.fx.Node) -> bool:
    """Such a batch norm uses the statistics of its batch in eval mode too."""
    names = [argument.name for argument in node.target._schema.arguments]
    return "batch_norm" in str(node.target) and dict(zip(names, node.args, strict=False)).get("running_mean") is None


def _signature(module: torch.nn.Module) -> inspect.Signature:
    if not isinstance(module, torch.jit.ScriptModule):
        return inspect.signature(module.forward)
    return inspect.Signature(
        [
            inspect.Parameter(
                argument.name,
                inspect.Parameter.POSITIONAL_OR_KEYWORD,
                default=argument.default_value if argument.has_default_value() else inspect.Parameter.empty,
            )
            for argument in module.forward.schema.arguments[1:]
        ]
    )


def callee(module: torch.nn.Module, attempt: Callable[[Call], object]) -> Callee:
    """What `forward` says that it takes."""
    parameters = _signature(module).parameters.values()
    kinds = {parameter.kind for parameter in parameters}
    return Callee(
        [
            Parameter(p.name, required=p.default is p.empty, keyword_only=p.kind is p.KEYWORD_ONLY)
            for p in parameters
            if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
        ],
        attempt,
        takes_more_args=inspect.Parameter.VAR_POSITIONAL in kinds,
        takes_more_kwargs=inspect.Parameter.VAR_KEYWORD in kinds,
        needs_batch_axis=True,
    )


def bind(module: torch.nn.Module, call: Call) -> Call:
    """`call` with everything passed by position that can be, so that the model can be called either way."""
    signature = _signature(module)
    kwargs = call.kwargs
    if "use_cache" in signature.parameters and getattr(getattr(module, "config", None), "use_cache", False):
        # A Hugging Face decoder would otherwise return its cache, which is no tensor.
        kwargs = {"use_cache": False, **kwargs}
    bound = signature.bind(*call.args, **kwargs)
    if isinstance(module, torch.jit.ScriptModule):
        bound.apply_defaults()
    return Call(bound.args, bound.kwargs)


def array_names(module: torch.nn.Module, call: Call) -> list[str]:
    """The parameter that holds each array of a bound call."""
    given = _signature(module).bind_partial(*call.args).arguments | call.kwargs
    return [name for name, value in given.items() for _ in arrays_in(value)]


def changed_defaults(module: torch.nn.Module, call: Call) -> list[str]:
    """The plain arguments to which `call` gives another value than `forward` would."""
    signature = _signature(module)
    return [
        name
        for name, value in signature.bind(*call.args, **call.kwargs).arguments.items()
        # `bind` sets that one itself.
        if name != "use_cache"
        and isinstance(value, (int, float, str, type(None)))
        and (default := signature.parameters[name].default) is not inspect.Parameter.empty
        and (type(default), default) != (type(value), value)
    ]


def register_dataclasses(result: Any) -> None:
    """Lets `torch.export` look inside the dataclasses that a module returned."""
    kind = type(result)
    if dataclasses.is_dataclass(kind):
        if kind not in pytree.SUPPORTED_NODES:
            torch.export.register_dataclass(kind, serialized_type_name=_unique_name(kind))
        result = [getattr(result, field.name) for field in dataclasses.fields(kind)]
    if isinstance(result, (Mapping, tuple, list)):
        for item in result.values() if isinstance(result, Mapping) else result:
            register_dataclasses(item)


def name_containers(spec: Any) -> None:
    """Lets `torch.export.save` write the named tuples in a tree spec."""
    if spec.type is pytree.namedtuple and spec.context not in pytree.SUPPORTED_SERIALIZED_TYPES:
        pytree._register_namedtuple(spec.context, serialized_type_name=_unique_name(spec.context))
    for child in spec.children() if hasattr(spec, "children") else spec.children_specs:
        name_containers(child)


def _unique_name(kind: type) -> str:
    """A notebook defines a class anew, under the same name, each time that its cell is run."""
    return f"{kind.__module__}.{kind.__qualname__}_{id(kind)}"
