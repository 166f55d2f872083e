"""llama.cpp as a contender, on random weights of its own. It picks no tokens, and its cache is in f16."""

from __future__ import annotations

import ctypes
import json
import os
import time
from pathlib import Path
from typing import Any

import gguf
import llama_cpp
import numpy as np
from job import Job, Report, serve


class Writer:
    def __init__(self, path: str, kind: str, vocabulary: int, width: int) -> None:
        self.file, self.width, self.random = gguf.GGUFWriter(path, kind), width, np.random.default_rng(0)
        self.file.add_embedding_length(width)
        self.file.add_file_type(gguf.LlamaFileType.ALL_F32)
        self.file.add_tokenizer_model("none")
        self.file.add_vocab_size(vocabulary)
        self.biased = kind == "gpt2"
        self.matrix("token_embd", vocabulary)  # with no output.weight, the head is tied to it
        self.norm("output_norm")

    def matrix(self, name: str, rows: int, columns: int = 0) -> None:
        values = self.random.standard_normal((rows, columns or self.width), np.float32)
        self.file.add_tensor(f"{name}.weight", 0.02 * values)

    def bias(self, name: str, size: int) -> None:
        if self.biased:
            self.file.add_tensor(f"{name}.bias", np.zeros(size, np.float32))

    def norm(self, name: str) -> None:
        self.file.add_tensor(f"{name}.weight", np.ones(self.width, np.float32))
        self.bias(name, self.width)

    def finish(self, layers: int, positions: int, heads: int, linears: dict[str, tuple[int, int]]) -> None:
        self.file.add_block_count(layers)
        self.file.add_context_length(positions)
        self.file.add_head_count(heads)
        self.file.add_feed_forward_length(linears["ffn_up"][0])
        for layer in range(layers):
            for name in ("attn_norm", "ffn_norm"):
                self.norm(f"blk.{layer}.{name}")
            for name, (rows, columns) in linears.items():
                self.matrix(f"blk.{layer}.{name}", rows, columns)
                self.bias(f"blk.{layer}.{name}", rows)
        self.file.write_header_to_file()
        self.file.write_kv_data_to_file()
        self.file.write_tensors_to_file()
        self.file.close()


def write(job: Job) -> Report:
    """A model with the sizes of the folder's config."""
    config = json.loads((Path(job["folder"]) / "config.json").read_text())
    width = config.get("n_embd") or config["hidden_size"]
    writer = Writer(job["file"], config["model_type"], config["vocab_size"], width)
    hidden = config.get("intermediate_size", 4 * width)
    linears = {"attn_output": (width, width), "ffn_up": (hidden, width), "ffn_down": (width, hidden)}
    if writer.biased:
        writer.file.add_layer_norm_eps(1e-5)
        writer.matrix("position_embd", config["n_positions"])
        linears["attn_qkv"] = (3 * width, width)
        writer.finish(config["n_layer"], config["n_positions"], config["n_head"], linears)
    else:
        heads, shared = config["num_attention_heads"], config["num_key_value_heads"]
        writer.file.add_layer_norm_rms_eps(1e-5)
        writer.file.add_head_count_kv(shared)
        keys = (width // heads * shared, width)
        linears |= {"attn_q": (width, width), "attn_k": keys, "attn_v": keys, "ffn_gate": (hidden, width)}
        writer.finish(config["num_hidden_layers"], config["max_position_embeddings"], heads, linears)
    return {"ms": []}


def quantize(job: Job) -> Report:
    settings = llama_cpp.llama_model_quantize_default_params()
    settings.ftype = gguf.LlamaFileType[f"MOSTLY_{job['format']}"]
    if (
        llama_cpp.llama_model_quantize(job["from"].encode(), job["file"].encode(), ctypes.byref(settings))
        != 0
    ):
        raise RuntimeError("llama_model_quantize failed")
    return {"ms": []}


def generate(job: Job) -> Report:
    """The time of a prompt of `length` tokens, and then of each further token."""
    model = llama_cpp.llama_model_load_from_file(job["file"].encode(), llama_cpp.llama_model_default_params())
    settings = llama_cpp.llama_context_default_params()
    settings.n_ctx = job["length"] + job["steps"]
    settings.n_threads = settings.n_threads_batch = int(os.environ["OMP_NUM_THREADS"])
    settings.flash_attn_type = int(job["flash"])
    context = llama_cpp.llama_init_from_model(model, settings)

    def timed(count: int) -> float:
        tokens: Any = (llama_cpp.llama_token * count)(*(i % 256 for i in range(count)))
        start = time.perf_counter()
        if llama_cpp.llama_decode(context, llama_cpp.llama_batch_get_one(tokens, count)) != 0:
            raise RuntimeError("llama_decode failed")
        llama_cpp.llama_synchronize(context)
        return 1000 * (time.perf_counter() - start)

    timed(1)  # which maps the weights in
    llama_cpp.llama_memory_clear(llama_cpp.llama_get_memory(context), True)
    return {"ms": [timed(job["length"]), *(timed(1) for _ in range(job["steps"] - 1))]}


if __name__ == "__main__":
    quiet = llama_cpp.llama_log_callback(lambda *_: None)
    llama_cpp.llama_log_set(quiet, None)
    llama_cpp.llama_backend_init()
    serve({"write": write, "quantize": quantize, "generate": generate})
