"""Tiny models of transformers, with random weights and their processors."""

import numpy as np
import transformers
from PIL import Image
from tokenizers import Tokenizer, models, pre_tokenizers

WORDS = ["a", "fine", "dull", "film", "about", "Paris", "and", "Anna", "who", "sings"]
SIZES = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 64}
TOKENS = {"vocab_size": 17, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
HALVES = {
    f"{side}_{name}": size
    for side in ("encoder", "decoder")
    for name, size in [("layers", 1), ("attention_heads", 2), ("ffn_dim", 32)]
}


def texts(count, seed=0):
    chance = np.random.default_rng(seed)
    return [" ".join(chance.choice(WORDS, chance.integers(2, 12))) for _ in range(count)]


def pictures(count, size=(48, 40), seed=0):
    chance = np.random.default_rng(seed)
    return [Image.fromarray(chance.integers(256, size=(4, 4, 3), dtype=np.uint8)).resize(size) for _ in range(count)]


def tokenizer():
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *WORDS]
    vocabulary = {word: number for number, word in enumerate(words)}
    return transformers.BertTokenizer(vocab=vocabulary, do_lower_case=False, model_max_length=64)


def bert(head="Model", labels=("no", "yes"), **settings):
    config = transformers.BertConfig(
        vocab_size=20,
        max_position_embeddings=64,
        initializer_range=0.2,
        id2label=dict(enumerate(labels)),
        **SIZES,
        **settings,
    )
    return getattr(transformers, f"Bert{head}")(config).eval()


def vit():
    config = transformers.ViTConfig(
        image_size=32, patch_size=8, initializer_range=0.2, id2label=dict(enumerate(["cat", "dog", "bird"])), **SIZES
    )
    processor = transformers.ViTImageProcessor(size={"height": 32, "width": 32})
    return transformers.ViTForImageClassification(config).eval(), processor


def detr():
    backbone = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8, 16], depths=[1, 1], layer_type="basic")
    config = transformers.DetrConfig(backbone_config=backbone, d_model=32, num_queries=4, **HALVES)
    processor = transformers.DetrImageProcessor(size={"shortest_edge": 48, "longest_edge": 96})
    return transformers.DetrForObjectDetection(config).eval(), processor


def wav2vec2():
    config = transformers.Wav2Vec2Config(
        conv_dim=[16, 16],
        conv_stride=[5, 4],
        conv_kernel=[10, 8],
        num_conv_pos_embeddings=8,
        num_conv_pos_embedding_groups=2,
        **SIZES,
    )
    return transformers.Wav2Vec2ForSequenceClassification(config).eval(), transformers.Wav2Vec2FeatureExtractor()


def saved(folder, *parts):
    for part in parts:
        part.save_pretrained(folder)
    return str(folder)


def speaker():
    """A tokenizer without token types, and with a chat template."""
    words = ["<pad>", "<s>", "</s>", "<unk>", "user", "assistant", "system", *WORDS]
    core = Tokenizer(models.WordLevel({word: number for number, word in enumerate(words)}, "<unk>"))
    core.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    template = (
        "{{ bos_token }} {% for it in messages %}{{ it.role }} {{ it['content'].strip() }} {% endfor %}"
        "{% if add_generation_prompt %}assistant{% endif %}"
    )
    special = {"pad_token": "<pad>", "bos_token": "<s>", "eos_token": "</s>", "unk_token": "<unk>"}
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=core, chat_template=template, padding_side="left", **special
    )


def causal(family="llama", **settings):
    sizes = SIZES | {"num_key_value_heads": 1, "max_position_embeddings": 48, "initializer_range": 0.3}
    config = transformers.AutoConfig.for_model(family, **(TOKENS | sizes | settings))
    return transformers.AutoModelForCausalLM.from_config(config).eval()


def t5():
    config = transformers.T5Config(
        d_model=32, d_kv=16, d_ff=32, num_layers=1, num_heads=2, decoder_start_token_id=0, **TOKENS
    )
    return transformers.T5ForConditionalGeneration(config).eval()


def bart():
    config = transformers.BartConfig(d_model=32, max_position_embeddings=32, init_std=0.3, **HALVES, **TOKENS)
    return transformers.BartForConditionalGeneration(config).eval()


def whisper():
    """It hears a second. Its tokens from 10 on are two languages, two tasks, one for no timestamps, and those."""
    sizes = {"num_mel_bins": 8, "d_model": 32, "max_source_positions": 50, "max_target_positions": 24}
    config = transformers.WhisperConfig(
        init_std=0.3, decoder_start_token_id=1, begin_suppress_tokens=None, **sizes, **HALVES, **TOKENS
    )
    model = transformers.WhisperForConditionalGeneration(config).eval()
    model.generation_config.update(
        allow_custom_entries=True,
        is_multilingual=True,
        lang_to_id={"<|en|>": 10, "<|fr|>": 11},
        task_to_id={"transcribe": 12, "translate": 13},
        no_timestamps_token_id=14,
        max_length=24,
        _from_model_config=False,
    )
    return model, transformers.WhisperFeatureExtractor(feature_size=8, chunk_length=1)
