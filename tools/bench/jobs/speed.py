"""Sentences a second from strings to results in sentence-transformers, with each runtime as its transformer.

python -m bench.jobs.speed CALIBRATION.txt OTHER.txt FOLDER
"""

import argparse
import copy
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from sentence_transformers import CrossEncoder, SentenceTransformer

from bench import transformer_peers as peers
from bench import worker
from bench.cache import cached
from qlower import hf

from . import text

INPUTS = ("input_ids", "attention_mask", "token_type_ids")
#: ONNX Runtime fuses the whole attention of these, which an older transformers exported.
PUBLISHED = {text.EMBEDDER: "Xenova/all-MiniLM-L6-v2"}


class Peer(torch.nn.Module):
    """As the libraries' own ONNX and OpenVINO backends, with nothing else around the run."""

    device = torch.device("cpu")

    def __init__(self, run: Callable[[worker.Arrays], Any], config: Any, output: str) -> None:
        super().__init__()
        self.run, self.config, self.output = run, config, output

    def forward(self, **features: Any) -> dict[str, torch.Tensor]:
        return {self.output: torch.from_numpy(self.run({name: features[name].numpy() for name in INPUTS})[0])}


class FirstOutput(torch.nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = copy.deepcopy(model)
        self.model.set_attn_implementation("eager")

    def forward(self, *inputs: torch.Tensor) -> Any:
        return self.model(**dict(zip(INPUTS, inputs, strict=True)))[0]


def peer_files(name: str, original: Any, examples: list[Any], folder: Path) -> Iterator[tuple[str, Path]]:
    model, features = original[0].model, original.preprocess(examples)
    calibration = {name: features[name].numpy() for name in INPUTS}

    def export(path: Path) -> None:
        example = tuple(features[name][:2] for name in INPUTS)
        axes = {name: {0: "batch", 1: "tokens"} for name in INPUTS}
        torch.onnx.export(
            FirstOutput(model).eval(),
            example,
            path,
            input_names=list(INPUTS),
            dynamic_axes=axes,
            opset_version=17,
            dynamo=False,
        )

    sources = {"exported": cached(folder / "float.onnx", export)}
    if name in PUBLISHED:
        sources["published"] = Path(hf_hub_download(PUBLISHED[name], "onnx/model.onnx"))
    for origin, source in sources.items():
        recipes: dict[str, Callable[[Path], None]] = {
            "ort-int8.onnx": partial(peers.ort_int8, source, calibration=calibration),
            "ort-dynamic.onnx": partial(peers.ort_dynamic, source, family="bert", config=model.config),
            "openvino-int8.xml": partial(peers.openvino_int8, source, calibration=calibration),
        }
        if origin == "published":
            # Its opset has no scales by channel.
            del recipes["ort-int8.onnx"]
        for file, write in recipes.items():
            yield Path(file).stem, cached(folder / f"{origin}-{file}", write)


def race(name: str, original: Any, examples: list[Any], job: list[Any], folder: Path, rounds: int) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    hf.quantize(original, examples, progress=False).save_pretrained(folder / "qlower")
    files, first = list(peer_files(name, original, examples, folder)), original[0]
    output = first.modality_config["text"]["method_output_name"]
    for threads in (1, 2):
        torch.set_num_threads(threads)
        hosts = {"qlower": hf.from_pretrained(folder / "qlower", threads=threads), "torch-float": original}
        for engine, path in files:
            peer = Peer(worker.ENGINES[engine]().load(path, threads), first.config, output)
            hosts[path.stem] = copy.deepcopy(original, {id(first.model): peer})
        rates: dict[str, list[float]] = {engine: [] for engine in hosts}
        results = {}
        for _ in range(1 + rounds):
            for engine, host in hosts.items():
                start = time.perf_counter()
                results[engine] = (host.predict if isinstance(host, CrossEncoder) else host.encode)(job)
                rates[engine].append(len(job) / (time.perf_counter() - start))
        for engine, (_, *timed) in rates.items():
            ratio = statistics.median(ours / theirs for ours, theirs in zip(rates["qlower"][1:], timed, strict=True))
            error = np.sqrt(np.mean((results[engine] - results["torch-float"]) ** 2)) / np.std(results["torch-float"])
            rate = statistics.median(timed)
            print(f"{name} threads {threads} {engine:24} {rate:6.0f}/s {ratio:5.2f}x error {error:.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("calibration", "other", "folder"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--rounds", type=int, default=5)
    args = parser.parse_args()
    examples, job = text.sentences(args.calibration)[:100], text.sentences(args.other)[:256]
    race(text.EMBEDDER, SentenceTransformer(text.EMBEDDER), examples, job, args.folder / "embedder", args.rounds)
    reranker = CrossEncoder(text.RERANKER)
    race(text.RERANKER, reranker, text.pairs(examples), text.pairs(job), args.folder / "reranker", args.rounds)


if __name__ == "__main__":
    main()
