"""A model folder with random weights, and that model in numpy. By default it has MiniLM's sizes."""

import json
import math
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file, save_file


def write_model(
    folder: Path,
    width: int = 384,
    heads: int = 12,
    layers: int = 6,
    words: int = 30522,
    longest: int = 256,
) -> None:
    """Its words are w0, w1 and so on."""
    rng, weights = np.random.default_rng(0), {}

    def add(name: str, *shape: int, centre: float = 0, bias: bool = True) -> None:
        weights[f"{name}.weight"] = rng.normal(centre, 0.05, shape).astype("float32")
        if bias:
            weights[f"{name}.bias"] = rng.normal(0, 0.05, shape[0]).astype("float32")

    for table, rows in ("word", words), ("position", longest), ("token_type", 2):
        add(f"embeddings.{table}_embeddings", rows, width, bias=False)
    add("embeddings.LayerNorm", width, centre=1)
    for layer in (f"encoder.layer.{n}" for n in range(layers)):
        for name in "self.query", "self.key", "self.value", "output.dense":
            add(f"{layer}.attention.{name}", width, width)
        add(f"{layer}.intermediate.dense", 4 * width, width)
        add(f"{layer}.output.dense", width, 4 * width)
        for name in "attention.output", "output":
            add(f"{layer}.{name}.LayerNorm", width, centre=1)
    save_file(weights, folder / "model.safetensors")
    config = {
        "model_type": "bert",
        "hidden_act": "gelu",
        "hidden_size": width,
        "intermediate_size": 4 * width,
        "num_attention_heads": heads,
        "num_hidden_layers": layers,
        "layer_norm_eps": 1e-12,
        "max_position_embeddings": longest,
        "vocab_size": words,
    }
    (folder / "config.json").write_text(json.dumps(config))
    (folder / "sentence_bert_config.json").write_text(json.dumps({"max_seq_length": longest}))
    (folder / "1_Pooling").mkdir()
    (folder / "1_Pooling" / "config.json").write_text('{"pooling_mode_mean_tokens": true}')
    vocabulary = {f"w{n}": n for n in range(words)}
    rules = {
        "version": "1.0",
        "pre_tokenizer": {"type": "Whitespace"},
        "model": {"type": "WordLevel", "vocab": vocabulary, "unk_token": "w0"},
    }
    (folder / "tokenizer.json").write_text(json.dumps(rules))


def embed_with_numpy(folder: Path, text: str) -> np.ndarray:
    config = json.loads((folder / "config.json").read_text())
    weights = load_file(folder / "model.safetensors")
    ids = [int(word[1:]) for word in text.split()][: config["max_position_embeddings"]]

    def dense(name: str, x: np.ndarray) -> np.ndarray:
        return x @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]

    def norm(name: str, x: np.ndarray) -> np.ndarray:
        x = (x - x.mean(-1, keepdims=True)) / x.std(-1, keepdims=True)
        return x * weights[f"{name}.LayerNorm.weight"] + weights[f"{name}.LayerNorm.bias"]

    picks = ("word", ids), ("position", slice(len(ids))), ("token_type", 0)
    x = sum(weights[f"embeddings.{table}_embeddings.weight"][rows] for table, rows in picks)
    x, shape = norm("embeddings", x), (len(ids), config["num_attention_heads"], -1)
    for layer in (f"encoder.layer.{n}" for n in range(config["num_hidden_layers"])):
        names = (f"{layer}.attention.self.{each}" for each in ("query", "key", "value"))
        q, k, v = (dense(name, x).reshape(shape) for name in names)
        shares = np.exp(np.einsum("qhd,khd->hqk", q, k) / math.sqrt(q.shape[-1]))
        mixed = np.einsum("hqk,khd->qhd", shares / shares.sum(-1, keepdims=True), v)
        name = f"{layer}.attention.output"
        x = norm(name, x + dense(f"{name}.dense", mixed.reshape(x.shape)))
        wide = dense(f"{layer}.intermediate.dense", x)
        wide = 0.5 * wide * (1 + np.vectorize(math.erf)(wide / math.sqrt(2)))
        x = norm(f"{layer}.output", x + dense(f"{layer}.output.dense", wide))
    return x.mean(0) / np.linalg.norm(x.mean(0))
