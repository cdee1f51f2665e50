"""A llama-shaped model in qlower at 8 and 4 bits, beside llama.cpp's Q8_0 and Q4_0."""

import json
import statistics
import time
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import qlower
from bench.cache import cached

from . import machine, ours
from .llama_cpp import LlamaCpp

PEERS = {8: "Q8_0", 4: "Q4_0"}
#: The tokens of a prompt, and the runs of it in a round.
CONTEXTS = {128: 3, 2000: 1}
NEW_TOKENS = 48


@torch.no_grad()
def write_divergence(model: Any, file: Path, texts: torch.Tensor, path: Path) -> None:
    """Over the second half of each row, as `llama-perplexity` measures it."""
    quantized, divergences, same = qlower.load(file), [], []
    for text in texts.split(1):
        exact, found = (it(text).logits[0, len(text[0]) // 2 :].log_softmax(-1) for it in (model, quantized))
        divergences.append(float((exact.exp() * (exact - found)).sum(-1).mean()))
        same.append(float((exact.argmax(-1) == found.argmax(-1)).float().mean()))
    path.write_text(json.dumps({"kl": statistics.mean(divergences), "same": statistics.mean(same)}))


def our_rates(quantized: Any, prompt: torch.Tensor) -> dict[str, float]:
    """Tokens a second: of the prompt until the first new token, and from there on."""
    times, count = [time.perf_counter()], 1 + NEW_TOKENS
    quantized.generate(
        prompt, max_new_tokens=count, eos_token_id=[], streamer=lambda _: times.append(time.perf_counter())
    )
    return {"prompt": prompt.numel() / (times[1] - times[0]), "generation": NEW_TOKENS / (times[count] - times[1])}


def race(name: str, texts: Sequence[Path], llama: LlamaCpp, widths: Sequence[int], folder: Path, rounds: int) -> None:
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    tokenizer, (calibration, other) = AutoTokenizer.from_pretrained(name), texts
    theirs = {bits: llama.file(model, PEERS[bits], folder) for bits in widths}
    files = {
        bits: ours.quantized(model, lambda: ours.chunks(tokenizer, calibration, 16, 256).split(1), folder, bits)
        for bits in widths
    }
    for bits, file in files.items():
        measure = partial(write_divergence, model, file, ours.chunks(tokenizer, other, 8, 512))
        found = json.loads(cached(file.with_suffix(f".{file.stat().st_mtime_ns}.json"), measure).read_text())
        sizes = f"{file.stat().st_size / 1e6:.1f} MB ({PEERS[bits]} {theirs[bits].stat().st_size / 1e6:.1f} MB)"
        print(f"{name}, {bits} bits: {sizes}, KL divergence {found['kl']:.4f}, same token {found['same']:.1%}")
    if not rounds:
        return

    prompt = ours.chunks(tokenizer, other, 1, max(CONTEXTS))
    loaded = {(bits, threads): qlower.load(files[bits], threads=threads) for bits in widths for threads in ours.THREADS}
    # By test, and then by `qlower` or by llama.cpp's setting of flash attention.
    rates: dict[tuple[int, int, int, str], dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    bandwidths: dict[tuple[int, int], list[float]] = defaultdict(list)

    def best(test: tuple[int, int, int, str]) -> str:
        return max(("on", "off"), key=lambda flash: statistics.median(rates[test][flash]))

    for round_, ((bits, threads), quantized) in product(range(rounds), loaded.items()):
        bandwidths[bits, threads].append(machine.read_bandwidth(threads, files[bits].stat().st_size))
        our_rates(quantized, prompt[:, :8])
        for context, runs in CONTEXTS.items():
            with machine.own_core():
                for _ in range(runs):
                    for phase, rate in our_rates(quantized, prompt[:, :context]).items():
                        rates[bits, threads, context, phase]["qlower"].append(rate)
            for phase, counts in {"prompt": (context, 0, 0), "generation": (0, NEW_TOKENS, context)}.items():
                test = (bits, threads, context, phase)
                for flash in [best(test)] if round_ else ["on", "off"]:
                    rates[test][flash] += llama.rates(theirs[bits], threads, flash, *counts, runs)

    print("\n| tokens a second | bits | threads | context | qlower | llama.cpp | flash attention | ratio | of memory |")
    print("| --- " * 9 + "|")
    for test in sorted(rates, key=lambda test: test[3]):
        bits, threads, context, phase = test
        own, peer = (statistics.median(rates[test][engine]) for engine in ("qlower", best(test)))
        bandwidth = statistics.median(bandwidths[bits, threads])
        share = f"{own * files[bits].stat().st_size / bandwidth:.0%} of {bandwidth / 1e9:.1f} GB/s"
        cells = [phase, bits, threads, context, f"{own:.0f}", f"{peer:.0f}", best(test), f"{own / peer:.2f}x"]
        print("|", " | ".join(map(str, [*cells, share if phase == "generation" else ""])), "|", flush=True)
