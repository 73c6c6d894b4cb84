"""Tiny random checkpoints of each family, and their equations on the checkpoints' own names."""

import json
import math

import numpy as np
from safetensors.numpy import save_file
from scipy.special import erf, softmax
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers, processors

from pgl_hin.io.generate import shop

WIDTH, WIDE, HEADS, LAYERS, POSITIONS = 24, 40, 3, 2, 200
_BERT = {
    "layer": "encoder.layer",
    "q": "attention.self.query",
    "k": "attention.self.key",
    "v": "attention.self.value",
    "out": "attention.output.dense",
    "norm1": "attention.output.LayerNorm",
    "up": "intermediate.dense",
    "down": "output.dense",
    "norm2": "output.LayerNorm",
}
_MPNET = {part: f"attention.attn.{part[0]}" for part in ("q", "k", "v", "out")}
_DISTILBERT = {part: f"attention.{part}_lin" for part in ("q", "k", "v", "out")}
NAMES = {
    "bert": _BERT,
    "roberta": _BERT,
    "xlm-roberta": _BERT,
    "mpnet": _BERT | _MPNET | {"norm1": "attention.LayerNorm"},
    "distilbert": _DISTILBERT
    | {"layer": "transformer.layer", "up": "ffn.lin1", "down": "ffn.lin2"}
    | {"norm1": "sa_layer_norm", "norm2": "output_layer_norm"},
}
TOKEN_TYPES = {"bert": 2, "roberta": 1, "xlm-roberta": 1}


def _tokenizer(family):
    """The BERT has XLM-R's tokens, as the multilingual MiniLM does: its padding number is CLS."""
    graph = shop()
    words = sorted({word for t in graph.nodes for text in graph.text(t) for word in text.split()})
    special, letters = ["<s>", "<pad>", "</s>", "<unk>"], "abcdefghijklmnopqrstuvwxyz"
    if family == "roberta":
        tokens = [*special, *sorted(pre_tokenizers.ByteLevel.alphabet()), "re", "red"]
        numbers = {token: number for number, token in enumerate(tokens)}
        tokenizer = Tokenizer(models.BPE(numbers, [("r", "e"), ("re", "d")]))
        tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    elif family in ("bert", "xlm-roberta"):
        tokens = [*special, "\u2581", *letters, *(f"\u2581{word}" for word in words)]
        tokenizer = Tokenizer(models.Unigram([(token, -1.0) for token in tokens], unk_id=3))
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    else:
        numbers = {token: number for number, token in enumerate([*special, *words])}
        tokenizer = Tokenizer(models.WordPiece(numbers, unk_token="<unk>"))
        tokenizer.normalizer = normalizers.BertNormalizer()
        tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    tokenizer.add_special_tokens(special)
    tokenizer.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0))
    return tokenizer


class TinyBackbone:
    """Writes a model into a folder, as transformers would."""

    def __init__(self, folder, family, seed=0):
        self.name, self.family, self.tokenizer = str(folder), family, _tokenizer(family)
        self.first_position = 0 if family in ("bert", "distilbert") else 2
        self.epsilon = 1e-12 if family == "distilbert" else 1e-3
        self.weights = self._random_weights(np.random.default_rng(seed))
        folder.mkdir(parents=True, exist_ok=True)
        prefix = family.removeprefix("xlm-")
        save_file(
            {f"{prefix}.{k}": v for k, v in self.weights.items()}, folder / "model.safetensors"
        )
        (folder / "config.json").write_text(json.dumps(self._config()))
        # Published files often say how their makers padded and cut, which must not apply.
        stored = Tokenizer.from_str(self.tokenizer.to_str())
        stored.enable_padding(length=9, pad_id=1)
        stored.enable_truncation(9)
        stored.save(str(folder / "tokenizer.json"))

    def _config(self):
        config = {"model_type": self.family, "vocab_size": self.tokenizer.get_vocab_size()}
        config["max_position_embeddings"] = POSITIONS
        config["pad_token_id"] = 1 if self.first_position else 0
        if self.family == "distilbert":
            return config | {"dim": WIDTH, "hidden_dim": WIDE, "n_heads": HEADS, "n_layers": LAYERS}
        if self.family in TOKEN_TYPES:
            config["type_vocab_size"] = TOKEN_TYPES[self.family]
        sizes = {"hidden_size": WIDTH, "intermediate_size": WIDE, "layer_norm_eps": self.epsilon}
        return config | sizes | {"num_attention_heads": HEADS, "num_hidden_layers": LAYERS}

    def _random_weights(self, random):
        rows = {"word": self.tokenizer.get_vocab_size(), "position": POSITIONS}
        if self.family in TOKEN_TYPES:
            rows["token_type"] = TOKEN_TYPES[self.family]
        shapes = {f"embeddings.{kind}_embeddings.weight": (n, WIDTH) for kind, n in rows.items()}
        parts = dict.fromkeys(("q", "k", "v", "out"), (WIDTH, WIDTH))
        parts |= {"up": (WIDE, WIDTH), "down": (WIDTH, WIDE), "norm1": (WIDTH,), "norm2": (WIDTH,)}
        layers = {self._named(n, p): shape for n in range(LAYERS) for p, shape in parts.items()}
        for name, shape in (layers | {"embeddings.LayerNorm": (WIDTH,)}).items():
            shapes[f"{name}.weight"], shapes[f"{name}.bias"] = shape, shape[:1]
        weights = {name: random.normal(0, 0.2, shape) for name, shape in shapes.items()}
        for name in weights:
            weights[name] += name.lower().endswith("norm.weight")
        if self.family == "mpnet":
            weights["encoder.relative_attention_bias.weight"] = random.normal(size=(32, HEADS))
        return {name: values.astype(np.float32) for name, values in weights.items()}

    def _named(self, number, part):
        return f"{NAMES[self.family]['layer']}.{number}.{NAMES[self.family][part]}"

    def _dense(self, name, x):
        return x @ self.weights[f"{name}.weight"].T + self.weights[f"{name}.bias"]

    def _norm(self, name, x):
        normal = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + self.epsilon)
        return normal * self.weights[f"{name}.weight"] + self.weights[f"{name}.bias"]

    def _bias(self, length):
        """T5's buckets, which MPNet took over: 8 exact ones, then 8 up to a distance of 128."""
        if self.family != "mpnet":
            return np.zeros((HEADS, 1, 1))

        def bucket(query, key):
            far = abs(key - query)
            if far >= 8:
                far = min(15, 8 + int(8 * math.log(far / 8, 16) + 1e-9))
            return far + 16 * (key > query)

        buckets = [[bucket(query, key) for key in range(length)] for query in range(length)]
        return self.weights["encoder.relative_attention_bias.weight"][buckets].transpose(2, 0, 1)

    def states(self, text):
        """The last layer's state of each token, in float64."""
        ids, w = self.tokenizer.encode(text).ids, self.weights
        x = w["embeddings.word_embeddings.weight"][ids].astype(float)
        x += w["embeddings.position_embeddings.weight"][self.first_position + np.arange(len(ids))]
        if self.family in TOKEN_TYPES:
            x += w["embeddings.token_type_embeddings.weight"][0]
        x, biases = self._norm("embeddings.LayerNorm", x), self._bias(len(ids))
        for n in range(LAYERS):
            q, k, v = (np.split(self._dense(self._named(n, p), x), HEADS, 1) for p in "qkv")
            scale = (WIDTH / HEADS) ** 0.5
            heads = [softmax(q[h] @ k[h].T / scale + biases[h], 1) @ v[h] for h in range(HEADS)]
            x = x + self._dense(self._named(n, "out"), np.hstack(heads))
            x = self._norm(self._named(n, "norm1"), x)
            wide = self._dense(self._named(n, "up"), x)
            x = x + self._dense(self._named(n, "down"), wide * (1 + erf(wide / 2**0.5)) / 2)
            x = self._norm(self._named(n, "norm2"), x)
        return x
