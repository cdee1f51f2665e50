"""What each job gives once its model is quantized, saved and loaded, against the float model.

    python -m bench.jobs.results TEXT_FOLDER IMAGE_FOLDER [JOB ...]

The first folder has calib.txt and eval.txt. The second has calib/ and eval/, with photographs named by their class.
"""

import argparse
import csv
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sentence_transformers import CrossEncoder, SentenceTransformer
from torchvision.ops import box_iou
from transformers import pipeline

from qlower import hf

from . import text


def both(original: Any, examples: list[Any], job: Callable[[Any], Any]) -> list[Any]:
    """The results of the original and of its quantized form."""
    results, times = [], [time.perf_counter()]
    with tempfile.TemporaryDirectory() as folder:
        hf.quantize(original, examples, progress=False).save_pretrained(folder)
        fast, size = hf.from_pretrained(folder), Path(folder, "model.qmodel").stat().st_size
    times.append(time.perf_counter())
    for model in (original, fast):
        results.append(job(model))
        times.append(time.perf_counter())
    print("{:.1f} MB; seconds to quantize {:.0f}, in float {:.1f}, in int8 {:.1f}".format(size / 1e6, *np.diff(times)))
    return results


def search(texts: Path, _: Path) -> str:
    examples, corpus = text.sentences(texts / "calib.txt")[:100], text.sentences(texts / "eval.txt")[:1500]
    asked = text.queries(corpus[:300])
    found = both(SentenceTransformer(text.EMBEDDER), examples, lambda it: it.encode(asked) @ it.encode(corpus).T)
    best = [np.argsort(-scores)[:, :10] for scores in found]
    recall = [np.mean(ranks[:, 0] == np.arange(len(asked))) for ranks in best]
    shared = np.mean([len(set(a) & set(b)) / 10 for a, b in zip(*best, strict=True)])
    report = f"right first {recall[0]:.1%} -> {recall[1]:.1%}; {shared:.1%} of the top ten are the same\n"
    # The float embedder's ten best for each query.
    pairs = [(query, corpus[index]) for query, ranks in zip(asked[:150], best[0], strict=False) for index in ranks]
    scored = both(CrossEncoder(text.RERANKER), text.pairs(examples), lambda it: it.predict(pairs).reshape(-1, 10))
    first = [np.take_along_axis(best[0][:150], scores.argmax(1)[:, None], 1)[:, 0] for scores in scored]
    recall = [np.mean(chosen == np.arange(150)) for chosen in first]
    return (
        report
        + f"reranked, right first {recall[0]:.1%} -> {recall[1]:.1%}; the same {np.mean(first[0] == first[1]):.1%}"
    )


def entities(texts: Path, _: Path) -> str:
    examples, others = text.sentences(texts / "calib.txt")[:100], text.sentences(texts / "eval.txt")[:300]

    def spans(tagger: Any) -> set[tuple[int, str, int, int]]:
        found = enumerate(tagger(others, batch_size=8))
        return {(at, it["entity_group"], it["start"], it["end"]) for at, all_of_one in found for it in all_of_one}

    original = pipeline("ner", "dslim/bert-base-NER", aggregation_strategy="first")
    wanted, found = both(original, examples, spans)
    return f"{len(wanted & found)} of {len(wanted)} entities, and {len(found - wanted)} others"


def objects(_: Path, images: Path) -> str:
    examples, others = sorted(images.glob("calib/*"))[::12], list(map(str, sorted(images.glob("eval/*"))[::16]))
    original = pipeline("object-detection", "facebook/detr-resnet-50")
    wanted, found = both(original, examples, lambda detector: detector(others, threshold=0.5))

    def matches(sure: list[Any], others: list[Any]) -> list[bool]:
        def is_same(a: Any, b: Any) -> bool:
            boxes = (torch.tensor([list(it["box"].values())], dtype=torch.float) for it in (a, b))
            return bool(a["label"] == b["label"] and box_iou(*boxes) > 0.7)

        return [
            any(is_same(a, b) for b in those)
            for these, those in zip(sure, others, strict=True)
            for a in these
            if a["score"] > 0.9
        ]

    kept, true = matches(wanted, found), matches(found, wanted)
    return f"{sum(kept)} of {len(kept)} sure objects are found; {sum(true)} of its {len(true)} sure ones are float's"


def command(_: Path, images: Path) -> str:
    name = "google/vit-base-patch16-224"
    with tempfile.TemporaryDirectory() as folder:
        model, table = Path(folder, "vit.qmodel"), Path(folder, "classes.csv")
        qlower = [sys.executable, "-m", "qlower"]
        subprocess.run([*qlower, "quantize", name, "--calib", images / "calib", "-o", model], check=True)
        subprocess.run([*qlower, "run", model, "--input", images / "eval", "-o", table], check=True)
        rows = list(csv.DictReader(table.read_text(encoding="utf-8-sig").splitlines()))
    classifier = pipeline("image-classification", name)
    chosen = [best["label"] for best, *_ in classifier([row["file"] for row in rows])]
    truth = [classifier.model.config.id2label[int(Path(row["file"]).stem)] for row in rows]
    ours = np.array([row["name"] for row in rows])
    before, after, same = (np.mean(np.array(a) == b) for a, b in [(chosen, truth), (ours, truth), (ours, chosen)])
    return f"top-1 {before:.2%} -> {after:.2%}; the same {same:.2%}"


JOBS = {job.__name__: job for job in (search, entities, objects, command)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("texts", type=Path)
    parser.add_argument("images", type=Path)
    parser.add_argument("jobs", nargs="*", default=list(JOBS))
    args = parser.parse_args()
    for name in args.jobs:
        print(f"{name}: {JOBS[name](args.texts, args.images)}", flush=True)


if __name__ == "__main__":
    main()
