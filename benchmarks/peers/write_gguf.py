"""Writes a GPT-2 with random f32 weights for llama.cpp. Usage: write_gguf.py CONFIG_JSON OUTPUT"""

from __future__ import annotations

import json
import sys
from pathlib import Path

import gguf
import numpy as np


def main() -> None:
    config = json.loads(Path(sys.argv[1]).read_text())
    width, vocabulary, positions = config["n_embd"], config["vocab_size"], config["n_positions"]
    writer = gguf.GGUFWriter(sys.argv[2], "gpt2")
    writer.add_context_length(positions)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(4 * width)
    writer.add_block_count(config["n_layer"])
    writer.add_head_count(config["n_head"])
    writer.add_layer_norm_eps(1e-5)
    writer.add_file_type(gguf.LlamaFileType.ALL_F32)
    writer.add_tokenizer_model("none")  # llama-bench feeds ids
    writer.add_vocab_size(vocabulary)
    random = np.random.default_rng(0)

    def matrix(name: str, rows: int, columns: int = width) -> None:
        writer.add_tensor(f"{name}.weight", 0.02 * random.standard_normal((rows, columns), np.float32))

    def linear(name: str, rows: int, columns: int = width) -> None:
        matrix(name, rows, columns)
        writer.add_tensor(f"{name}.bias", np.zeros(rows, np.float32))

    def norm(name: str) -> None:
        writer.add_tensor(f"{name}.weight", np.ones(width, np.float32))
        writer.add_tensor(f"{name}.bias", np.zeros(width, np.float32))

    matrix("token_embd", vocabulary)  # with no output.weight, the head is tied to it
    matrix("position_embd", positions)
    for layer in range(config["n_layer"]):
        norm(f"blk.{layer}.attn_norm")
        linear(f"blk.{layer}.attn_qkv", 3 * width)
        linear(f"blk.{layer}.attn_output", width)
        norm(f"blk.{layer}.ffn_norm")
        linear(f"blk.{layer}.ffn_up", 4 * width)
        linear(f"blk.{layer}.ffn_down", width, 4 * width)
    norm("output_norm")
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main()
