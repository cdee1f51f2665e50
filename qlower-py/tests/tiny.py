"""Tiny models of transformers, with random weights and their processors."""

import numpy as np
import transformers
from PIL import Image

WORDS = ["a", "fine", "dull", "film", "about", "Paris", "and", "Anna", "who", "sings"]
SIZES = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 64}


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
    layers = {
        f"{side}_{name}": size
        for side in ("encoder", "decoder")
        for name, size in [("layers", 1), ("attention_heads", 2), ("ffn_dim", 32)]
    }
    config = transformers.DetrConfig(backbone_config=backbone, d_model=32, num_queries=4, **layers)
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
