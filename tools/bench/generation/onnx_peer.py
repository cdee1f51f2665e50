"""Greedy generation in ONNX Runtime's dynamic int8, with a cache that grows.

An encoder, and the keys and values of its states, run once.
"""

import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import torch
from onnxruntime import quantization
from transformers import DynamicCache, EncoderDecoderCache

from bench.cache import cached


def _flat(cache: Any) -> list[torch.Tensor]:
    return [tensor for layer in cache.layers for tensor in (layer.keys, layer.values)]


def _holding(tensors: Sequence[torch.Tensor]) -> Any:
    """Unlike `update`, this copies nothing."""
    cache = DynamicCache([(torch.zeros(1, 1, 1, 1),) * 2] * (len(tensors) // 2))
    for index, layer in enumerate(cache.layers):
        layer.keys, layer.values = tensors[2 * index : 2 * index + 2]
    return cache


class Start(torch.nn.Module):
    """From the encoder's input to its states, and the keys and values that the decoder takes from them."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, source: torch.Tensor) -> list[torch.Tensor]:
        states = self.model.get_encoder()(source)[0]
        first = torch.zeros(1, 1, dtype=torch.long)
        cache = self.model(encoder_outputs=(states,), decoder_input_ids=first, use_cache=True).past_key_values
        return [states, *_flat(cache.cross_attention_cache)]


class Step(torch.nn.Module):
    """From tokens, the cache and what `Start` gave, to the last logits and the longer cache."""

    def __init__(self, model: Any, cached_tensors: int) -> None:
        super().__init__()
        self.model, self.cached_tensors = model, cached_tensors

    def forward(self, tokens: torch.Tensor, *others: torch.Tensor) -> list[torch.Tensor]:
        own, started = _holding(others[: self.cached_tensors]), others[self.cached_tensors :]
        if started:
            cache = EncoderDecoderCache(own, _holding(started[1:]))
            result = self.model(encoder_outputs=started[:1], decoder_input_ids=tokens, past_key_values=cache)
        else:
            result = self.model(tokens, past_key_values=own, logits_to_keep=1)
        return [result.logits[0, -1], *_flat(own)]


def _write(module: torch.nn.Module, inputs: Sequence[tuple[torch.Tensor, int, str]], path: Path) -> None:
    """Each input has its free axis, and that axis's name."""
    names = [f"x{index}" for index in range(len(inputs))]
    axes = {name: {axis: label} for name, (_, axis, label) in zip(names, inputs, strict=True)}
    with tempfile.TemporaryDirectory() as folder:
        exported, prepared = Path(folder, "exported.onnx"), Path(folder, "prepared.onnx")
        example = tuple(tensor for tensor, _, _ in inputs)
        torch.onnx.export(
            module.eval(), example, exported, input_names=names, dynamic_axes=axes, opset_version=17, dynamo=False
        )
        quantization.quant_pre_process(str(exported), str(prepared), skip_symbolic_shape=True)
        quantization.quantize_dynamic(
            prepared,
            path,
            op_types_to_quantize=["MatMul"],
            per_channel=True,
            reduce_range=True,
            extra_options={"DefaultTensorType": onnx.TensorProto.FLOAT},
        )


@torch.no_grad()
def files(model: Any, source: torch.Tensor | None, folder: Path) -> list[Path]:
    """The step's, and then the start's if there is a `source` for an encoder."""
    tokens = torch.zeros(1, 3, dtype=torch.long)

    def write_step(path: Path) -> None:
        if source is None:
            past, started = _flat(model(tokens[:, :2], use_cache=True).past_key_values), []
        else:
            started = Start(model)(source)
            result = model(encoder_outputs=started[:1], decoder_input_ids=tokens[:, :2], use_cache=True)
            past = _flat(result.past_key_values.self_attention_cache)
        inputs = [(tokens, 1, "tokens"), *((it, 2, "past") for it in past)]
        _write(Step(model, len(past)), inputs + [(it, it.dim() - 2, "source") for it in started], path)

    step = cached(folder / "ort-step.onnx", write_step)
    if source is None:
        return [step]
    free = [(source, source.dim() - 1, "source")]
    return [step, cached(folder / "ort-start.onnx", lambda path: _write(Start(model), free, path))]


def generator(paths: Sequence[Path], threads: int) -> Callable[[np.ndarray, np.ndarray | None, int], list[int]]:
    """A function from the first tokens, any source and a count, to so many new tokens."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    # The two sessions have threads of their own, which must not spin while the other runs.
    once = onnxruntime.SessionOptions()
    once.intra_op_num_threads = threads
    once.add_session_config_entry("session.force_spinning_stop", "1")
    step, *starts = (
        onnxruntime.InferenceSession(path, own, providers=["CPUExecutionProvider"])
        for path, own in zip(paths, [options, once], strict=False)
    )
    ports = step.get_inputs()
    empty = [np.zeros([1, it.shape[1], 0, it.shape[3]], np.float32) for it in ports[1 : len(step.get_outputs())]]

    def generate(tokens: np.ndarray, source: np.ndarray | None, count: int) -> list[int]:
        past, new = empty, []
        started = [value for start in starts for value in start.run(None, {"x0": source})]
        for _ in range(count):
            given = [tokens, *past, *started]
            logits, *past = step.run(None, {port.name: given[int(port.name[1:])] for port in ports})
            new.append(int(logits.argmax()))
            tokens = np.array([new[-1:]])
        return new

    return generate
