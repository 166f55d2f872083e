"""Writes the random weights and tokens that all contenders read."""

from __future__ import annotations

import json
import math
from pathlib import Path

import numpy as np
from job import Job, Report, serve
from safetensors.numpy import save_file

RANDOM = np.random.default_rng(0)


def random(*shape: int, deviation: float = 0.02) -> np.ndarray:
    return deviation * RANDOM.standard_normal(shape, np.float32)


def norm(name: str, *shape: int) -> dict[str, np.ndarray]:
    """Gains and biases are random too, so that a comparison tests them."""
    return {f"{name}.weight": 1 + random(*shape), f"{name}.bias": random(*shape)}


def gpt(job: Job) -> Report:
    """A Hugging Face folder, and batches from the whole vocabulary, which a text's bytes would not reach."""
    folder, config = Path(job["folder"]), job["config"]
    width, layers, vocabulary = config["n_embd"], config["n_layer"], config["vocab_size"]
    weights = {"wte.weight": random(vocabulary, width), "wpe.weight": random(config["n_positions"], width)}
    weights |= norm("ln_f", width)
    linears = {"attn.c_attn": (1, 3), "attn.c_proj": (1, 1), "mlp.c_fc": (1, 4), "mlp.c_proj": (4, 1)}
    for layer in range(layers):
        weights |= norm(f"h.{layer}.ln_1", width) | norm(f"h.{layer}.ln_2", width)
        for name, (inputs, outputs) in linears.items():
            deviation = 0.02 / math.sqrt(2 * layers if "proj" in name else 1)
            weights[f"h.{layer}.{name}.weight"] = random(inputs * width, outputs * width, deviation=deviation)
            weights[f"h.{layer}.{name}.bias"] = random(outputs * width)
    save_file(weights, folder / "model.safetensors", {"format": "pt"})
    (folder / "config.json").write_text(
        json.dumps({"model_type": "gpt2", "tgraph_tokens": "bytes", **config})
    )
    ids, labels = RANDOM.integers(vocabulary, size=(2, job["steps"], job["batch"], job["seq"]))
    save_file({"input_ids": ids, "labels": labels}, folder / "batches.safetensors")
    return {"ms": []}


def minilm(job: Job) -> Report:
    """A BERT with its layers stacked, and one batch of tokens."""
    layers, width, vocabulary = job["layers"], job["width"], job["vocabulary"]
    tensors = {"tokens": RANDOM.integers(vocabulary, size=(job["batch"], job["seq"]))}
    for name, rows in (("word", vocabulary), ("position", job["seq"]), ("token_type", 2)):
        tensors[f"embeddings.{name}_embeddings.weight"] = random(rows, width)
    tensors |= norm("embeddings.LayerNorm", width)
    linears = {f"attention.self.{part}": (1, 1) for part in ("query", "key", "value")}
    linears |= {"attention.output.dense": (1, 1), "intermediate.dense": (4, 1), "output.dense": (1, 4)}
    for name, (outputs, inputs) in linears.items():
        tensors[f"encoder.layer.{name}.weight"] = random(layers, outputs * width, inputs * width)
        tensors[f"encoder.layer.{name}.bias"] = random(layers, outputs * width)
    for name in ("attention.output", "output"):
        tensors |= norm(f"encoder.layer.{name}.LayerNorm", layers, width)
    save_file(tensors, job["file"])
    return {"ms": []}


def resnet(job: Job) -> Report:
    """A timm folder, and a batch of pixels."""
    folder, weights = Path(job["folder"]), {"fc.weight": random(1000, 512), "fc.bias": random(1000)}

    def convolution(name: str, after: str, outputs: int, inputs: int, size: int) -> None:
        weights[f"{name}.weight"] = random(outputs, inputs, size, size, deviation=inputs**-0.5 / size)
        weights.update(norm(after, outputs))
        weights.update(
            {f"{after}.running_mean": random(outputs), f"{after}.running_var": 1 + random(outputs)}
        )

    convolution("conv1", "bn1", 64, 3, 7)
    for layer, width in enumerate((64, 128, 256, 512), 1):
        for block, inputs in ((f"layer{layer}.0", max(width // 2, 64)), (f"layer{layer}.1", width)):
            convolution(f"{block}.conv1", f"{block}.bn1", width, inputs, 3)
            convolution(f"{block}.conv2", f"{block}.bn2", width, width, 3)
            if inputs != width:
                convolution(f"{block}.downsample.0", f"{block}.downsample.1", width, inputs, 1)
    save_file(weights, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps({"architecture": "resnet18"}))
    save_file(
        {"pixel_values": random(job["batch"], 3, job["side"], job["side"], deviation=1)},
        folder / "pixels.safetensors",
    )
    return {"ms": []}


def sensor(job: Job) -> Report:
    shapes: dict[str, tuple[int, ...]] = {
        "filter": (5, 3, 16),
        "filter_bias": (16,),
        "head": (32,),
        "head_bias": (),
    }
    shapes |= {
        "gru.weight_ih": (16, 3, 32),
        "gru.weight_hh": (32, 3, 32),
        "gru.bias_ih": (3, 32),
        "gru.bias_hh": (3, 32),
    }
    save_file(
        {name: np.asarray(random(*shape, deviation=0.2)) for name, shape in shapes.items()}, job["file"]
    )
    return {"ms": []}


if __name__ == "__main__":
    serve({"gpt": gpt, "minilm": minilm, "resnet": resnet, "sensor": sensor})
