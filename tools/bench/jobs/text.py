"""Sentences of mixed lengths, and queries about them, from files of WikiText."""

import random
import re
from pathlib import Path

EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"


def sentences(path: Path) -> list[str]:
    """Shuffled, and without WikiText's own marks."""
    text = re.sub(r" @(.)@ ", r"\1", path.read_text(encoding="utf-8").replace("<unk> ", ""))
    lines = [line.strip() for line in text.splitlines() if not line.startswith(" =")]
    found = sorted({part for line in lines for part in re.split(r"(?<= \.) ", line) if len(part.split()) > 3})
    random.Random(0).shuffle(found)
    return found


def queries(about: list[str]) -> list[str]:
    """Four of the longer words of each sentence."""
    chance = random.Random(1)
    lists = ([word for word in sentence.split() if len(word) > 3] for sentence in about)
    return [" ".join(chance.sample(words, min(4, len(words)))) for words in lists]


def pairs(passages: list[str]) -> list[tuple[str, str]]:
    """Every second query is about its own passage."""
    asked = queries(passages)
    return [(asked[index - index % 2], passage) for index, passage in enumerate(passages)]
