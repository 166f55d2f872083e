"""Small models of each Llama family, with weights that any Python makes alike.

scripts/make-llama-values has transformers run them, and writes llama_values.json.
"""

from __future__ import annotations

import array
import json
import math
import random
from pathlib import Path
from typing import Any

from tensor_files import write_tensors

SMALL = {
    "vocab_size": 272,
    "hidden_size": 24,
    "intermediate_size": 40,
    "num_hidden_layers": 2,
    "num_attention_heads": 6,
    "num_key_value_heads": 3,
    "head_dim": 8,
    "max_position_embeddings": 256,
    "bos_token_id": None,
    "eos_token_id": None,
}
LLAMA3 = {
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
FAMILIES: dict[str, dict[str, Any]] = {
    "llama2": {"model_type": "llama", "num_key_value_heads": 6, "pad_token_id": ord("o")},
    "llama3": {
        "model_type": "llama",
        "rope_theta": 100.0,
        "rope_scaling": {"rope_type": "llama3", **LLAMA3},
        "tie_word_embeddings": True,
    },
    "biased": {
        "model_type": "llama",
        "attention_bias": True,
        "mlp_bias": True,
        "rope_parameters": {"rope_type": "linear", "rope_theta": 500.0, "factor": 2.0},
    },
    "mistral": {"model_type": "mistral", "sliding_window": 7, "rms_norm_eps": 0.01},
    "qwen2": {"model_type": "qwen2", "tie_word_embeddings": True, "num_key_value_heads": 1},
    "qwen3": {"model_type": "qwen3", "num_key_value_heads": 2},
}
ROWS = [
    list(b"The quick brown fox jumps over the lazy dog, and runs off to the woods again."[i:][:71])
    for i in (0, 5)
]
PROMPTS = ["The", "A longer prompt, which is past the window of one model and past a page of the cache"]
TOKENS, STEPS, LR = 12, 3, 0.05


def shapes_of(config: dict[str, Any]) -> dict[str, list[int]]:
    kind, embed, hidden, width = (
        config[key] for key in ("model_type", "hidden_size", "intermediate_size", "head_dim")
    )
    queries, keys = (width * config[f"num_{key}_heads"] for key in ("attention", "key_value"))
    layer = {"input_layernorm.weight": [embed], "post_attention_layernorm.weight": [embed]}
    for name, shape in {
        "q": [queries, embed],
        "k": [keys, embed],
        "v": [keys, embed],
        "o": [embed, queries],
    }.items():
        layer[f"self_attn.{name}_proj.weight"] = shape
        if config.get("attention_bias") or (kind == "qwen2" and name != "o"):
            layer[f"self_attn.{name}_proj.bias"] = shape[:1]
        if kind == "qwen3" and name in "qk":
            layer[f"self_attn.{name}_norm.weight"] = [width]
    for name, shape in {"gate": [hidden, embed], "up": [hidden, embed], "down": [embed, hidden]}.items():
        layer[f"mlp.{name}_proj.weight"] = shape
        if config.get("mlp_bias"):
            layer[f"mlp.{name}_proj.bias"] = shape[:1]
    shapes = {"model.embed_tokens.weight": [config["vocab_size"], embed], "model.norm.weight": [embed]}
    if not config.get("tie_word_embeddings"):
        shapes["lm_head.weight"] = [config["vocab_size"], embed]
    for number in range(config["num_hidden_layers"]):
        shapes |= {f"model.layers.{number}.{name}": shape for name, shape in layer.items()}
    return shapes


def write_model(folder: Path, family: str) -> None:
    config, numbers, tensors = SMALL | FAMILIES[family], random.Random(1), {}
    for name, shape in shapes_of(config).items():
        middle = 0.5 if name.endswith("norm.weight") else -0.5
        tensors[name] = (
            shape,
            array.array("f", (middle + numbers.random() for _ in range(math.prod(shape)))),
        )
    folder.mkdir(exist_ok=True)
    (folder / "config.json").write_text(json.dumps(config))
    write_tensors(folder / "model.safetensors", tensors)
