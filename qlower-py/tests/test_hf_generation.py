"""`qlower.hf` under the `generate` of transformers, and in the pipelines that call it."""

import pickle

import numpy as np
import pytest
import torch
import transformers

import qlower
import tiny
from qlower import hf

#: With every layer left in float, the tokens must be the original's.
EXACT = {"keep_float": "*", "search": False, "progress": False}
pytestmark = pytest.mark.filterwarnings("ignore::qlower.AccuracyWarning")


def reloaded(fast, folder):
    fast.save_pretrained(folder)
    return hf.from_pretrained(folder)


def test_a_pipeline_chats_and_keeps_its_settings(tmp_path):
    original = transformers.pipeline(
        "text-generation", tiny.causal(), tokenizer=tiny.speaker(), max_new_tokens=5, do_sample=False
    )
    chat, texts = [{"role": "user", "content": "a fine film"}], tiny.texts(3, seed=1)
    fast = hf.quantize(original, [*tiny.texts(4), chat], **EXACT)
    for each in (fast, reloaded(fast, tmp_path)):
        assert each(chat) == original(chat)
        assert each(texts, batch_size=3) == original(texts)
    beams = {"num_beams": 3, "num_return_sequences": 2}
    assert fast(texts, **beams) == original(texts, **beams)
    drawn = [(torch.manual_seed(1), each("a film", do_sample=True))[1] for each in (fast, original)]
    assert drawn[0] == drawn[1]

    tokens = torch.tensor([[7, 8, 7, 8, 7]])
    with pytest.raises(qlower.Error, match="without an assistant"):
        fast.model.generate(tokens, max_new_tokens=8, prompt_lookup_num_tokens=2)
    assert pickle.loads(pickle.dumps(fast.model)).generate(tokens, max_new_tokens=1).shape == (1, 6)
    with pytest.raises(qlower.Error, match="cannot generate with inputs_embeds"):
        fast.model.generate(inputs_embeds=torch.zeros(1, 2, 32))
    with pytest.raises(qlower.Error, match="48"):
        fast("a " * 50)


def test_an_encoder_decoder_searches_with_beams(tmp_path):
    original, tokenizer = tiny.bart(), tiny.speaker()
    fast = reloaded(hf.quantize(original, tiny.texts(4), processor=tokenizer, **EXACT), tmp_path)
    batch = tokenizer(tiny.texts(3, seed=1), padding=True, padding_side="right", return_tensors="pt")
    options = {"num_beams": 3, "max_new_tokens": 6, "return_dict_in_generate": True, "output_scores": True}
    ours, theirs = (it.generate(**batch, **options) for it in (fast, original))
    assert torch.equal(ours.sequences, theirs.sequences)
    assert torch.allclose(ours.sequences_scores, theirs.sequences_scores, atol=0.01)
    with pytest.raises(qlower.Error, match="40 tokens, but the context of this model's encoder holds 32"):
        fast.generate(torch.full((1, 40), 7))


def test_whisper_keeps_its_own_way_of_generating(tmp_path):
    original, listener = tiny.whisper()
    sounds = list(np.random.default_rng(0).normal(size=(2, 16_000)).astype(np.float32))
    fast = reloaded(hf.quantize(original, sounds, processor=listener, **EXACT), tmp_path)
    heard = listener(sounds, sampling_rate=16_000, return_tensors="pt", return_attention_mask=True)
    for options in ({}, {"num_beams": 2}, {"language": "fr", "task": "translate"}, {"return_timestamps": True}):
        assert torch.equal(*(it.generate(**heard, max_new_tokens=6, **options) for it in (fast, original)))
