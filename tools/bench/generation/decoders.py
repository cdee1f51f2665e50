"""A causal model, a translator and a transcriber, beside ONNX Runtime's dynamic int8."""

import statistics
import time
import wave
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

import qlower

from . import machine, onnx_peer, ours

NEW_TOKENS = 32
RUNS = 2


@dataclass(frozen=True)
class Job:
    name: str
    model: Any
    calibration: Callable[[], Any]
    #: The decoder's first tokens, and the input of any encoder.
    prompt: torch.Tensor
    source: torch.Tensor | None = None


def _load(kind: Any, name: str) -> tuple[Any, Any]:
    model = kind.from_pretrained(name, dtype=torch.float32, attn_implementation="eager")
    return model.eval(), transformers.AutoTokenizer.from_pretrained(name)


def _sound(path: Path) -> np.ndarray:
    with wave.open(str(path)) as file:
        return np.frombuffer(file.readframes(file.getnframes()), np.int16) / np.float32(32768)


def jobs(texts: Sequence[Path], recordings: Path) -> Iterator[Job]:
    calibration, other = texts
    model, words = _load(transformers.AutoModelForCausalLM, name := "distilbert/distilgpt2")
    rows = ours.chunks(words, calibration, 16, 256).split(1)
    yield Job(name, model, lambda: rows, ours.chunks(words, other, 1, 32))

    model, words = _load(transformers.AutoModelForSeq2SeqLM, name := "google-t5/t5-small")
    passages = [*ours.chunks(words, other, 1, 40), *ours.chunks(words, calibration, 16, 40)]
    source, *asked = (words(f"translate English to German: {words.decode(it)}", return_tensors="pt") for it in passages)
    yield Job(name, model, lambda: asked, torch.tensor([[model.config.decoder_start_token_id]]), source.input_ids)

    model, words = _load(transformers.AutoModelForSpeechSeq2Seq, name := "openai/whisper-tiny")
    extract = partial(transformers.AutoFeatureExtractor.from_pretrained(name), sampling_rate=16000, return_tensors="pt")
    source, *heard = (extract(_sound(path)) for path in sorted(recordings.glob("*.wav")))
    task = words.convert_tokens_to_ids(["<|startoftranscript|>", "<|en|>", "<|transcribe|>", "<|notimestamps|>"])
    yield Job(name, model, lambda: heard, torch.tensor([task]), source.input_features)


def race(job: Job, folder: Path, rounds: int) -> None:
    """Of whole calls: any encoder, the prompt and the new tokens."""
    file, theirs = ours.quantized(job.model, job.calibration, folder), onnx_peer.files(job.model, job.source, folder)
    inputs = {"input_ids": job.prompt}
    if job.source is not None:
        inputs = {job.model.main_input_name: job.source, "decoder_input_ids": job.prompt}
    arrays = job.prompt.numpy(), None if job.source is None else job.source.numpy()
    for threads in ours.THREADS if rounds else ():
        quantized = qlower.load(file, threads=threads)
        engines: list[Callable[[], Any]] = [
            partial(quantized.generate, **inputs, max_new_tokens=NEW_TOKENS, eos_token_id=[]),
            partial(onnx_peer.generator(theirs, threads), *arrays, NEW_TOKENS),
        ]
        assert engines[0]().numel() == job.prompt.numel() + len(engines[1]())
        times: list[list[float]] = [[], []]
        with machine.own_core():
            for run, found in [*zip(engines, times, strict=True)] * RUNS * rounds:
                # The other engine's threads spin for a while.
                time.sleep(0.3)
                start = time.perf_counter()
                run()
                found.append(time.perf_counter() - start)
        own, peer = (NEW_TOKENS / statistics.median(found) for found in times)
        print(f"| {job.name} | {threads} | {own:.0f} | {peer:.0f} | {own / peer:.2f}x |", flush=True)
