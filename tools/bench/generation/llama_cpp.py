"""A llama-shaped model in llama.cpp: its GGUF files, and `llama-bench`."""

import json
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gguf

from bench.cache import cached

from .machine import CORES


def write_gguf(model: Any, path: Path) -> None:
    """In float, and without a vocabulary, since `llama-bench` draws its tokens."""
    config, writer = model.config, gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_rope_freq_base(config.rope_parameters["rope_theta"])
    writer.add_vocab_size(config.vocab_size)
    writer.add_tokenizer_model("none")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, parameter in model.named_parameters():
        weight = parameter.detach().numpy()
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            # llama.cpp rotates neighbours where transformers rotates halves.
            halves = weight.reshape(-1, 2, config.head_dim // 2, config.hidden_size)
            weight = halves.swapaxes(1, 2).reshape(weight.shape)
        writer.add_tensor(str(names.get_name(name, try_suffixes=(".weight",))), weight)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@dataclass(frozen=True)
class LlamaCpp:
    """The folder with `llama-bench` and `llama-quantize`."""

    programs: Path

    def file(self, model: Any, kind: str, folder: Path) -> Path:
        def write(path: Path) -> None:
            write_gguf(model, source := path.with_name("float.gguf"))
            self._run("llama-quantize", source, path, kind)
            source.unlink()

        return cached(folder / f"{kind}.gguf", write)

    def rates(
        self, file: Path, threads: int, flash: str, prompt: int, new: int, depth: int, runs: int
    ) -> Iterator[float]:
        """Tokens a second of each run, of a prompt or of new tokens, after `depth` others."""
        options = {"m": file, "t": threads, "fa": flash, "p": prompt, "n": new, "d": depth, "r": runs, "o": "json"}
        options["C"] = hex(sum(1 << core for core in CORES[:threads]))
        words = [word for name, value in options.items() for word in (f"-{name}", value)]
        # Warming up repeats the whole prompt, and a long one has no need of it.
        cold = ["--no-warmup"] if runs == 1 else []
        for test in json.loads(self._run("llama-bench", *words, *cold, "--load-mode", "none", "--cpu-strict", "1")):
            yield from test["samples_ts"]

    def _run(self, program: str, *words: object) -> str:
        done = subprocess.run([self.programs / program, *map(str, words)], capture_output=True, text=True, check=False)
        if done.returncode:
            raise RuntimeError(f"{program} failed:\n{done.stderr}")
        return done.stdout
