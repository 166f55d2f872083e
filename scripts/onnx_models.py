"""Real models, exported by both of PyTorch's exporters, with inputs for them and PyTorch's outputs."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import torch
import transformers
from checks import ROOT
from huggingface_hub import hf_hub_download

FOLDER = ROOT / "build/onnx-models"
Tensors = dict[str, torch.Tensor]


def ids(rows: int, length: int) -> torch.Tensor:
    return torch.randint(1000, 20000, (rows, length))


def sentences(rows: int, length: int = 128) -> Tensors:
    mask = torch.ones(rows, length, dtype=torch.int64)
    mask[0, length * 3 // 4 :] = 0
    return {"input_ids": ids(rows, length), "attention_mask": mask}


def images(rows: int, side: int = 224) -> Tensors:
    return {"pixel_values": torch.randn(rows, 3, side, side)}


@dataclass(frozen=True)
class Model:
    source: str
    kind: str  # the class in transformers
    inputs: Callable[[int], Tensors]  # for that many rows
    rows: int  # at which it is timed
    output: str = "logits"
    attention: str | None = None  # the class's own choice, unless PyTorch cannot export that


MODELS = {
    "bert": Model("google-bert/bert-base-uncased", "AutoModelForSequenceClassification", sentences, 4),
    "vit": Model("google/vit-base-patch16-224", "AutoModelForImageClassification", images, 2),
    "resnet": Model("microsoft/resnet-50", "AutoModelForImageClassification", images, 4),
    "t5": Model(
        "google-t5/t5-small",
        "AutoModelForSeq2SeqLM",
        lambda rows: sentences(rows) | {"decoder_input_ids": ids(rows, 32)},
        4,
        attention="eager",
    ),
    "whisper": Model(
        "openai/whisper-tiny",
        "AutoModelForSpeechSeq2Seq",
        lambda rows: {
            "input_features": torch.randn(rows, 80, 3000),
            "decoder_input_ids": ids(rows, 16),
            "decoder_attention_mask": torch.ones(rows, 16, dtype=torch.int64),
        },
        2,
    ),
    "detr": Model(
        "facebook/detr-resnet-50", "AutoModelForObjectDetection", lambda rows: images(rows, 384), 2
    ),
    "minilm": Model(
        "sentence-transformers/all-MiniLM-L6-v2",
        "AutoModel",
        lambda rows: sentences(rows) | {"token_type_ids": torch.zeros(rows, 128, dtype=torch.int64)},
        32,
        "last_hidden_state",
    ),
}
NAMES = [
    f"{name}-{way}" for name in MODELS for way in (("hub",) if name == "minilm" else ("script", "dynamo"))
]


class OneOutput(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, model: Model) -> None:
        super().__init__()
        torch.manual_seed(0)  # a head that the checkpoint lacks is random
        self.inner = getattr(transformers, model.kind).from_pretrained(
            model.source, use_safetensors=True, attn_implementation=model.attention
        )
        self.inner.config.use_cache = False
        self.names, self.output = list(model.inputs(1)), model.output

    def forward(self, *inputs: torch.Tensor) -> Any:
        return self.inner(**dict(zip(self.names, inputs)))[self.output]


@cache
def module_of(name: str) -> Any:
    return OneOutput(MODELS[name]).eval()


def exported(full_name: str) -> Path:
    """It is made once, with a batch of any size."""
    name, way = full_name.split("-")
    if way == "hub":
        return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))
    path, model = FOLDER / f"{full_name}.onnx", MODELS[name]
    if not path.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        inputs = model.inputs(2)
        settings: dict[str, Any] = (
            {"dynamic_shapes": {"inputs": tuple({0: "batch"} for _ in inputs)}}
            if way == "dynamo"
            else {"dynamic_axes": {key: {0: "batch"} for key in inputs}}
        )
        torch.onnx.export(
            module_of(name),
            tuple(inputs.values()),
            path,
            input_names=list(inputs),
            output_names=[model.output],
            dynamo=way == "dynamo",
            verbose=False,
            **settings,
        )
    return path
