"""transformers and peft on a Llama: eager, or through torch.compile where a job says `compiled`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import peft
import torch
import transformers
from job import Job, Report, serve
from safetensors.torch import save_file
from torch_gpt import run_steps, training_step


class Loss(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, tokens: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        logits = self.model(tokens, use_cache=False).logits
        return torch.nn.functional.cross_entropy(logits.flatten(0, 1), labels.flatten())


def write(job: Job) -> Report:
    """A folder with random weights and bytes for tokens, and batches from the whole vocabulary."""
    torch.manual_seed(0)
    config = transformers.LlamaConfig(**job["config"], tgraph_tokens="bytes", eos_token_id=None)
    transformers.LlamaForCausalLM(config).save_pretrained(job["folder"])
    ids, labels = torch.randint(config.vocab_size, (2, job["steps"], 1, job["seq"]))
    save_file(
        {"input_ids": ids.clone(), "labels": labels.clone()}, Path(job["folder"]) / "batches.safetensors"
    )
    return {"ms": []}


def train(job: Job) -> Report:
    model = transformers.AutoModelForCausalLM.from_pretrained(job["folder"]).train()
    for parameter in model.parameters():
        parameter.data = parameter.data.clone()  # aligned, and no longer a mapping of the file
    if job.get("checkpointing"):
        model.gradient_checkpointing_enable({"use_reentrant": False})
    if job["lora"]:
        settings = peft.LoraConfig(r=job["lora"], lora_alpha=job["lora"], target_modules="all-linear")
        model = peft.get_peft_model(model, settings)
    loss = torch.compile(Loss(model), dynamic=False) if job.get("compiled") else Loss(model)
    return run_steps(job, training_step(loss, job))


if __name__ == "__main__":
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    serve({"write": write, "train": train})
