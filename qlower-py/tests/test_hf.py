"""`qlower.hf` on models and pipelines of transformers, and on sentence-transformers."""

import copy
import pickle
import re

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from datasets import Dataset
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.base.modules import Dense, Transformer
from sentence_transformers.sentence_transformer.modules import Pooling

import qlower
import tiny
from qlower import hf
from support import ROOT, assert_close, content, python

QUICK = {"search": False, "progress": False}
pytestmark = pytest.mark.filterwarnings("ignore::qlower.AccuracyWarning")


def holds_no_floats(module):
    return not any(tensor.is_floating_point() and tensor.numel() for tensor in module.state_dict().values())


def reloaded(fast, folder):
    fast.save_pretrained(folder)
    # It may go back to where it came from.
    hf.from_pretrained(folder).save_pretrained(folder)
    return hf.from_pretrained(folder)


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    torch.manual_seed(0)
    folder = tiny.saved(tmp_path_factory.mktemp("bert"), tiny.bert("ForSequenceClassification"), tiny.tokenizer())
    original = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
    return original, hf.quantize(original, tiny.texts(16), **QUICK)


def test_a_model_is_called_as_the_original_was(classifier):
    original, fast = classifier
    batch = tiny.tokenizer()(tiny.texts(6, seed=1), padding=True, return_tensors="pt")
    result, expected = fast(**batch, output_attentions=False), original(**batch)
    assert (type(result), type(fast).__name__) == (type(expected), type(original).__name__)
    assert_close(result.logits, expected.logits)
    assert_close(fast(batch.input_ids).logits, original(batch.input_ids).logits)
    assert torch.equal(fast(batch.input_ids, batch.attention_mask, return_dict=False)[0], result.logits)
    assert (fast.config.id2label, fast.device, fast.quantized.classes) == (
        {0: "no", 1: "yes"},
        original.device,
        ["no", "yes"],
    )
    assert holds_no_floats(fast)
    for other in (pickle.loads(pickle.dumps(fast)), copy.deepcopy(fast).to("cpu").eval()):
        assert torch.equal(other(**batch).logits, result.logits)
    for more, words in [({"output_hidden_states": True}, "arguments="), ({"labels": torch.zeros(6)}, "no loss")]:
        with pytest.raises(qlower.Error, match=words):
            fast(**batch, **more)
    with pytest.raises(qlower.Error, match="truncation=True"):
        fast(torch.ones(1, 65, dtype=torch.long, device=next(fast.parameters()).device))
    with pytest.raises(TypeError, match="position_ids"):
        fast(**batch, position_ids=batch.input_ids)


def test_a_saved_model_has_its_tokenizer_and_goes_into_a_pipeline(classifier, tmp_path):
    original, fast = classifier
    loaded = reloaded(fast, tmp_path)
    ours, theirs = (
        transformers.pipeline("text-classification", it, tokenizer=loaded.processor) for it in (loaded, original)
    )
    assert_close(*(np.array([row["score"] for row in it(tiny.texts(4))]) for it in (ours, theirs)))
    (tmp_path / "a.txt").write_text("a fine film")
    (best,) = ours("a fine film")
    shown = python("-m", "qlower", "run", tmp_path, "--input", tmp_path / "a.txt", "--top", 1)
    assert shown.split()[-2:] == [best["label"], f"{best['score']:.1%}"]


def test_every_form_of_examples_gives_the_same_file_and_the_original_stays(classifier, tmp_path):
    original, fast = classifier
    texts, before = tiny.texts(16), copy.deepcopy(original.train().state_dict())
    column = Dataset.from_dict({"text": [None, *texts]})["text"]
    for examples in (column, pd.Series([*texts, None], index=range(17, 0, -1)), iter(texts)):
        assert content(hf.quantize(original, examples, **QUICK).quantized, tmp_path) == content(
            fast.quantized, tmp_path
        )
    tokens = hf.quantize(original, map(tiny.tokenizer(), texts), processor=tiny.tokenizer(), **QUICK)
    assert content(tokens.quantized, tmp_path) == content(fast.quantized, tmp_path)
    assert original.training
    assert all(torch.equal(tensor, before[name]) for name, tensor in original.eval().state_dict().items())


def test_arguments_choose_the_outputs(classifier):
    original, batch = classifier[0], tiny.tokenizer()(["a film"], return_tensors="pt")
    fast = hf.quantize(
        original, [("a film", "who sings")] * 2, arguments={"output_hidden_states": True, "max_length": 6}, **QUICK
    )
    assert_close(*(it(**batch, output_hidden_states=True).hidden_states[1] for it in (fast, original)), decibels=15)


def test_what_cannot_work_is_refused(classifier, tmp_path):
    original, fast = classifier
    for model, examples, words in [
        (original, "a film", "give a list"),
        (original, [], "no examples"),
        (original, [3], "takes text"),
        (original, Dataset.from_dict({"text": ["a"]}), r"columns \['text'\]"),
        (tiny.bert(), ["a"], "give it as `processor`"),
        (fast, ["a"], "already quantized"),
        (torch.nn.Linear(2, 2), ["a"], "qlower.quantize"),
    ]:
        with pytest.raises((qlower.Error, TypeError), match=words):
            hf.quantize(model, examples)
    with pytest.raises(FileNotFoundError, match="save_pretrained"):
        hf.from_pretrained(tmp_path)
    with pytest.raises(qlower.Error, match="is a float model"):
        fast.save_pretrained(original.name_or_path)


def test_a_pipeline_keeps_its_settings_when_it_is_saved(tmp_path):
    model = tiny.bert("ForTokenClassification", ["O", "B-PER", "B-LOC"])
    original = transformers.pipeline(
        "ner", model, tokenizer=tiny.tokenizer(), aggregation_strategy="max", ignore_labels=[]
    )
    fast, texts = hf.quantize(original, tiny.texts(16), **QUICK), tiny.texts(8, seed=1)
    assert original.model is model and holds_no_floats(fast.model)
    assert reloaded(fast, tmp_path)(texts) == fast(texts) == fast(texts, batch_size=4)
    scores = (
        [token["score"] for row in it(texts, aggregation_strategy="none") for token in row] for it in (fast, original)
    )
    assert_close(*map(np.array, scores))
    fast.model.save_pretrained(tmp_path)
    assert isinstance(hf.from_pretrained(tmp_path), hf.QuantizedModel)


def test_a_detector_takes_other_sizes_than_its_examples(tmp_path):
    model, processor = tiny.detr()
    original = transformers.pipeline("object-detection", model, image_processor=processor)
    fast = reloaded(hf.quantize(original, tiny.pictures(4), **QUICK), tmp_path)
    (picture,) = tiny.pictures(1, (30, 50))
    boxes = ([list(found["box"].values()) for found in it(picture, threshold=0)] for it in (fast, original))
    assert_close(*map(np.array, boxes))


def test_recordings_of_one_length_give_a_model_for_any():
    (model, listener), chance = tiny.wav2vec2(), np.random.default_rng(0)
    recordings = [{"array": chance.standard_normal(800, np.float32), "sampling_rate": 16000} for _ in range(4)]
    original, other = (
        transformers.pipeline("audio-classification", model, feature_extractor=listener),
        chance.standard_normal(1300, np.float32),
    )
    fast = hf.quantize(original, recordings, **QUICK)
    assert "array" in recordings[0]
    bare, x = hf.quantize(model, recordings, processor=listener, **QUICK), torch.from_numpy(other)[None]
    assert torch.equal(bare(x, attention_mask=torch.ones_like(x)).logits, bare(x).logits)
    with pytest.raises(TypeError, match="attention_mask"):
        bare(x, attention_mask=x > 0)
    assert_close(*(np.array([row["score"] for row in it(other)]) for it in (fast, original)))
    with pytest.raises(qlower.Error, match="resample"):
        hf.quantize(model, [{**recordings[0], "sampling_rate": 8000}], processor=listener)


def test_a_bare_image_model_stores_its_preprocessing(tmp_path):
    (model, processor), paths = tiny.vit(), [tmp_path / f"{number}.png" for number in range(8)]
    for picture, path in zip(tiny.pictures(8), paths, strict=True):
        picture.save(path)
    fast = hf.quantize(model, paths, processor=processor, **QUICK)
    batch = processor(tiny.pictures(2), return_tensors="pt")
    assert_close(fast(**batch).logits, model(**batch).logits, decibels=20)
    assert fast.quantized.summary().to_dict()["preprocessing"]["resize"] == [32, 32]


def test_an_embedder_with_a_dense_layer(tmp_path):
    body = Transformer(tiny.saved(tmp_path / "float", tiny.bert(), tiny.tokenizer()))
    original = SentenceTransformer(
        modules=[body, Pooling(32), Dense(32, 16)], prompts={"query": "about "}, device="cpu"
    )
    fast, texts = hf.quantize(original, tiny.texts(32), **QUICK), tiny.texts(9, seed=1)
    assert type(fast) is SentenceTransformer and holds_no_floats(fast) and not holds_no_floats(original)
    loaded = reloaded(fast, tmp_path / "fast")
    for options in [{}, {"prompt_name": "query"}]:
        assert_close(fast.encode(texts, **options), original.encode(texts, **options), decibels=20)
        assert np.array_equal(loaded.encode(texts, **options), fast.encode(texts, **options))
    assert_close(*(it.encode(texts, output_value="token_embeddings")[3] for it in (fast, original)), decibels=20)
    assert np.array_equal(pickle.loads(pickle.dumps(loaded)).encode(texts), fast.encode(texts))


def test_a_cross_encoder(tmp_path):
    original = CrossEncoder(
        tiny.saved(tmp_path / "float", tiny.bert("ForSequenceClassification", ["LABEL_0"]), tiny.tokenizer())
    )
    pairs = list(zip(tiny.texts(16), tiny.texts(16, seed=1), strict=True))
    fast = reloaded(hf.quantize(original, pairs, **QUICK), tmp_path / "fast")
    assert type(fast) is CrossEncoder
    assert_close(fast.predict(pairs), original.predict(pairs))
    with pytest.raises(qlower.Error, match="a pair of strings"):
        hf.quantize(original, tiny.texts(4))


def test_the_manuals_examples_run_on_tiny_models(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # A folder comes before a name.
    tiny.saved("sentence-transformers/all-MiniLM-L6-v2", tiny.bert(), tiny.tokenizer())
    tiny.saved("dslim/bert-base-NER", tiny.bert("ForTokenClassification", ["O", "B-PER"]), tiny.tokenizer())
    tiny.saved("HuggingFaceTB/SmolLM2-135M-Instruct", tiny.causal(), tiny.speaker())
    names = {"sentences": tiny.texts(16)}
    for block in re.findall(
        r"^```python\n(.*?)^```", (ROOT / "docs/hugging-face.md").read_text(), re.MULTILINE | re.DOTALL
    ):
        exec(block, names)
    assert names["embeddings"].shape == (16, 32)
    assert isinstance(names["tagger"].model, hf.QuantizedModel)
