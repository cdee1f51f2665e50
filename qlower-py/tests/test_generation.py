"""Models of transformers with their caches: calls, states, `generate` and the command."""

import copy
import json
import pickle
import re
from unittest import mock

import numpy as np
import pytest
import torch
import transformers

import qlower
import tiny
from qlower._hub import Hub
from support import ROOT, assert_close

QUICK = {"search": False, "progress": False}
pytestmark = pytest.mark.filterwarnings("ignore::qlower.AccuracyWarning")


def padded(count, side="left", seed=0):
    return tiny.speaker()(tiny.texts(count, seed), padding=True, padding_side=side, return_tensors="pt")


@pytest.fixture(scope="module")
def llama():
    """The module, and what is captured of it in float and in integers."""
    torch.manual_seed(0)
    module = tiny.causal()
    exact = qlower.load(module)
    return module, exact, qlower.quantize(exact, [padded(8), padded(8, "right")], **QUICK)


@pytest.mark.parametrize(
    "make",
    [
        lambda: tiny.causal("mistral", sliding_window=3),
        lambda: tiny.causal("gpt2"),
        lambda: tiny.causal("opt", ffn_dim=32, word_embed_proj_dim=32, init_std=0.3),
        lambda: tiny.causal("lfm2", num_hidden_layers=2, layer_types=["conv", "full_attention"]),
        lambda: tiny.causal("llama", rope_parameters={"rope_type": "dynamic", "factor": 2.0, "rope_theta": 1e4}),
        tiny.bart,
    ],
    ids=["window", "learned positions", "positions from a mask", "convolution", "dynamic rotation", "encoder"],
)
def test_a_float_model_generates_what_transformers_does(make):
    module, batch = make(), padded(3, "right" if make is tiny.bart else "left")
    exact = qlower.load(module, cache=True)
    assert torch.equal(exact.generate(**batch, max_new_tokens=9), module.generate(**batch, max_new_tokens=9))


@pytest.mark.parametrize(
    "options",
    [{}, {"repetition_penalty": 1.5}, {"no_repeat_ngram_size": 2, "min_new_tokens": 12}, {"eos_token_id": [5, 9]}],
)
def test_options_mean_what_they_do_in_transformers(llama, options):
    module, exact, _ = llama
    for prompt in (padded(1, seed=seed).input_ids for seed in range(3)):
        assert torch.equal(*(it.generate(prompt, max_new_tokens=12, **options) for it in (exact, module)))


def test_padding_before_a_prompt_needs_no_mask(llama):
    q, batch = llama[2], padded(4)
    assert torch.equal(q.generate(batch.input_ids, max_new_tokens=5), q.generate(**batch, max_new_tokens=5))


def test_a_large_model_is_captured_without_copies_to_the_same_file(llama, monkeypatch):
    monkeypatch.setattr("qlower._torch.modules._LARGE_BYTES", 0)
    assert qlower.load(llama[0], cache=True)._native.to_bytes() == llama[1]._native.to_bytes()


def test_a_padded_batch_gives_the_logits_of_whole_texts(llama):
    module, _, q = llama
    for batch in (padded(4, "right"), padded(4, "left")):
        real, logits = batch.attention_mask != 0, q(**batch).logits
        assert_close(logits[real], module(**batch).logits[real], decibels=15)
        assert not logits[~real].any() and torch.equal(q(batch.input_ids, batch.attention_mask)[0], logits)
    comparison = qlower.compare(module, q, [padded(4)], time=0, advice=False, progress=False)
    assert comparison.sqnr_db > 15


def test_a_sequence_has_the_same_bits_however_it_is_cut(llama):
    q, tokens = llama[2], np.arange(3, 15)[None]
    whole, state = q(tokens).logits, q.new_state()
    first = q.step(state, tokens[:, :5]).logits
    twin = copy.deepcopy(state)
    rest = [q.step(state, input_ids=tokens[:, [at]]).logits for at in range(5, 12)]
    assert np.array_equal(np.concatenate([first, *rest], 1), whole) and (state.position, twin.position) == (12, 5)
    assert np.array_equal(q.step_last(twin, tokens[:, 5:]).logits, whole[:, -1:])
    state.reset()
    assert np.array_equal(q.step(state, tokens).logits, whole)

    text, state = q.generate(tokens, max_new_tokens=8, eos_token_id=[]), q.new_state()
    begun = q.generate(tokens, max_new_tokens=3, eos_token_id=[], state=state)
    assert np.array_equal(q.generate(begun[:, -1:], max_new_tokens=5, eos_token_id=[], state=state), text[:, -6:])


def test_a_seed_gives_the_same_tokens_everywhere(llama, tmp_path):
    q, options = llama[2], {"max_new_tokens": 30, "min_new_tokens": 30, "temperature": 2.0, "top_p": 0.95}
    q.save(tmp_path / "m.qmodel")
    tokens = q.generate([[7, 8]], seed=5, **options)
    for backend, threads in zip([*qlower.backends(), "reference"], [1, 2, 3] * 9, strict=False):
        other = qlower.load(tmp_path / "m.qmodel", backend=backend, threads=threads)
        assert np.array_equal(other.generate([[7, 8]], seed=5, **options), tokens)
    assert np.array_equal(pickle.loads(pickle.dumps(q)).generate([[7, 8]], seed=5, **options), tokens)
    assert not np.array_equal(*q.generate([[7, 8]] * 2, seed=5, **options))
    drawn = [(torch.manual_seed(seed), q.generate([[7]], **options).tolist())[1] for seed in (1, 1, 2)]
    assert drawn[0] == drawn[1] != drawn[2]


def test_tokens_are_streamed_and_can_be_interrupted(llama):
    q, tokenizer, seen = llama[2], tiny.speaker(), []
    tokens = q.generate([[7, 8]], max_new_tokens=6, streamer=seen.append)[0, 2:].tolist()
    streamer = transformers.TextIteratorStreamer(tokenizer, skip_prompt=True)
    q.generate(torch.tensor([[7, 8]]), max_new_tokens=6, streamer=streamer)
    assert seen == tokens and "".join(streamer) == tokenizer.decode(tokens)
    stopper = mock.Mock(**{"put.side_effect": [None, None, KeyboardInterrupt]})
    with pytest.raises(KeyboardInterrupt):
        q.generate([[7, 8]], streamer=stopper, eos_token_id=[])
    assert (stopper.put.call_count, stopper.end.call_count) == (3, 1)


def test_what_cannot_be_generated_is_refused(llama, fashion):
    q = llama[2]
    with pytest.warns(UserWarning, match="context of 48 tokens is full"):
        assert q.generate([[7] * 45], max_new_tokens=9, eos_token_id=[]).shape == (1, 48)
    for attempt, words in [
        (lambda: q.generate([[7] * 49]), "49 tokens, but this model's context holds 48"),
        (lambda: q.generate([[7, 17]]), "token 17"),
        (lambda: q.generate([7, 8]), "2 axes"),
        (lambda: q.generate([[7]], top_p=2), "top_p is 2"),
        (lambda: q.generate([[7]], max_new_tokens=-1), "max_new_tokens"),
        (lambda: q.generate([[7]], num_beams=2), "qlower.hf"),
        (lambda: q.generate([[7]], attention_mask=[[0]]), "all padding"),
        (lambda: q.generate([[7], [8]], streamer=print), "one sequence"),
        (lambda: q.step(q.new_state(), [[7, 8]], attention_mask=[[0, 1]]), "no padding"),
        (lambda: q.step(llama[1].new_state(), [[7]]), "another model"),
        (lambda: pickle.dumps(q.new_state()), "cannot be pickled"),
        (lambda: fashion.generate([[7]]), "no cache"),
    ]:
        with pytest.raises((qlower.Error, TypeError), match=words):
            attempt()


def test_a_model_that_a_cache_would_change_keeps_only_whole_texts(llama):
    class Peeking(transformers.LlamaForCausalLM):
        def forward(self, input_ids, cache=None, past_key_values=None, **flags):
            result = super().forward(input_ids, None, None, cache or past_key_values, **flags)
            result.logits = result.logits + result.logits.mean(1, keepdim=True)
            return result

    module, tokens = Peeking(llama[0].config), torch.tensor([[7, 8, 9]] * 2)
    with pytest.warns(UserWarning, match="cannot be captured with its cache.*differ"):
        exact = qlower.load(module, example=tokens)
    assert_close(exact(tokens).logits, module(tokens).logits)
    with pytest.raises(qlower.Error, match=r"cannot generate.*differ"):
        exact.generate(tokens)


def test_other_inputs_or_cache_false_give_a_model_without_state(llama):
    batch = dict(padded(2))
    assert len(qlower.load(llama[0], example=batch, cache=False).inputs) == 2
    with pytest.raises(qlower.Error, match="quantized with position_ids"):
        qlower.load(llama[0], example=batch | {"position_ids": batch["input_ids"] * 0}, cache=True)


def test_an_encoder_decoder_takes_its_decoders_tokens_from_anywhere():
    module, batch = tiny.t5(), padded(4, "right")
    targets = padded(4, "right", seed=1)
    labels = targets.input_ids.masked_fill(targets.attention_mask == 0, -100)
    q = qlower.quantize(module, [dict(batch, labels=labels)], **QUICK)
    given = dict(batch, decoder_input_ids=module.prepare_decoder_input_ids_from_labels(labels))
    assert_close(q(**given).logits, module(**given).logits, decibels=15)
    state = q.new_state(batch.input_ids[:1, :2])
    assert np.array_equal(
        q.step(state, [[0, 7]]).logits, q(batch.input_ids[:1, :2].numpy(), decoder_input_ids=[[0, 7]]).logits
    )
    assert q.generate(**batch, max_new_tokens=3, min_new_tokens=3).shape == (4, 4)


def test_whisper_chooses_its_language_and_then_its_words():
    module, sounds = tiny.whisper()[0], torch.randn(3, 8, 100)
    q = qlower.quantize(module, sounds, **QUICK)
    assert q.generation_options["start_tokens"] == [1, None, 14]
    tokens = q.generate(sounds, attention_mask=torch.ones(3, 100), max_new_tokens=4, eos_token_id=[])
    assert tokens.shape == (3, 7) and tokens[:, [0, 2]].tolist() == [[1, 14]] * 3
    assert torch.equal(q(sounds, decoder_input_ids=tokens[:, :-1]).logits[:, 2:].argmax(2), tokens[:, 3:])


def test_any_model_can_be_given_state():
    class Total(torch.nn.Module):
        def forward(self, x, state, gain):
            return {"y": (state + x) * gain, "next": state + x}

    pure = qlower.load(Total(), example=tuple(torch.ones(1, 2) for _ in range(3)))
    model = pure.with_state({"state": "next"}, fixed=["gain"])
    state = model.new_state(gain=[[1.0, 10.0]])
    assert [model.step(state, [[1.0, 2.0]]).tolist() for _ in range(2)] == [[[1, 20]], [[2, 40]]]


@pytest.mark.parametrize("make", [tiny.causal, tiny.t5])
def test_the_command_writes_text_from_the_file_alone(make, tmp_path, monkeypatch, capfd):
    def command(*arguments):
        assert qlower._native.command(["qlower", *arguments], Hub()) == 0
        return capfd.readouterr().out

    monkeypatch.chdir(tmp_path)
    tokenizer = tiny.speaker()
    tiny.saved("model", make(), tokenizer)
    (tmp_path / "texts.txt").write_text("\n".join(tiny.texts(4)))
    command("quantize", "model", "--calib", "texts.txt", "--no-search", "-o", "m.qmodel")
    assert json.loads(command("inspect", "m.qmodel", "--json"))["integer_mac_share"] > 0.5
    prompt = tokenizer.apply_chat_template([{"role": "user", "content": " a film "}], add_generation_prompt=True)
    tokens = qlower.load("m.qmodel").generate([prompt.input_ids], max_new_tokens=8, temperature=3, seed=1)[0]
    new = tokens[1 if make is tiny.t5 else len(prompt.input_ids) :]
    said = command("generate", "m.qmodel", "--prompt", " a film ", "-n", "8", "--temperature", "3", "--seed", "1")
    assert said.strip() == tokenizer.decode(new, skip_special_tokens=True) != ""


def test_the_manuals_example_runs_on_a_tiny_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    # A folder comes before a name.
    tiny.saved("HuggingFaceTB/SmolLM2-135M-Instruct", tiny.causal(eos_token_id=None), tiny.speaker())
    names, page = {"texts": tiny.texts(8)}, (ROOT / "docs/generation.md").read_text(encoding="utf-8")
    exec(re.findall(r"^```python\n(.*?)^```", page, re.MULTILINE | re.DOTALL)[0], names)
    assert names["tokens"].shape == (1, 45)
