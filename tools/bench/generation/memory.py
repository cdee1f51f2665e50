"""The command's peak memory on a llama-shaped model of a billion random weights. It needs 6 GB of disk.

python -m bench.generation.memory target/release/qlower FOLDER
"""

import argparse
import multiprocessing
import os
import subprocess
import time
from pathlib import Path

import numpy as np

from bench.cache import cached

VOCABULARY, TOKENS = 32000, 32


def export(path: Path, layers: int) -> None:
    import torch
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {"hidden_size": 2048, "intermediate_size": 5632, "num_attention_heads": 32, "num_key_value_heads": 4}
    config = LlamaConfig(**sizes, vocab_size=VOCABULARY, num_hidden_layers=layers, use_cache=False, return_dict=True)
    torch.manual_seed(0)
    model, tokens = LlamaForCausalLM(config).eval(), torch.zeros(1, TOKENS, dtype=torch.long)
    free = {1: torch.export.Dim("tokens", max=config.max_position_embeddings)}
    torch.export.save(torch.export.export(model, (tokens,), dynamic_shapes=(free,)), path)


def measure(label: str, words: list[str | Path], file: Path) -> None:
    start, process = time.monotonic(), subprocess.Popen(words, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise RuntimeError(f"{label} failed")
    peak, size = usage.ru_maxrss * 1024, file.stat().st_size
    print(f"{label}: {peak / 1e9:.2f} GB, {peak / size:.2f}x {file.name}, {time.monotonic() - start:.0f} s", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--layers", type=int, default=20)
    args = parser.parse_args()

    # In another process, since a child's peak counts what its parent held.
    with multiprocessing.Pool(1) as pool:
        source = cached(args.folder / f"llama-{args.layers}.pt2", lambda path: pool.apply(export, (path, args.layers)))
    data, result, logits = (args.folder / name for name in ("tokens.npy", "llama.qmodel", "logits.npy"))
    np.save(data, np.random.default_rng(0).integers(VOCABULARY, size=(4, TOKENS)))
    for flags in (["--dynamic"], ["--calib", str(data)], ["--weights=4"], ["--weights=4", "--calib", str(data)]):
        measure(f"quantize {' '.join(flags[:2])}", [args.binary, "quantize", source, *flags, "-o", result], source)
        measure("run", [args.binary, "run", result, "--input", data, "-o", logits], result)


if __name__ == "__main__":
    main()
