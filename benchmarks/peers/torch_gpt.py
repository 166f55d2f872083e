"""GPT-2 in PyTorch, with fused attention and fused AdamW."""

from __future__ import annotations

import itertools
import json
import math
from collections.abc import Callable
from pathlib import Path

import torch
from job import Job, Report, time_steps
from safetensors.torch import load_file
from torch.nn import functional

# From tokens and labels to the loss and, in training, the gradient's norm.
Step = Callable[[torch.Tensor, torch.Tensor], tuple[torch.Tensor, ...]]


class Gpt(torch.nn.Module):  # type: ignore[misc]
    """The model of a Hugging Face folder. The output layer is tied, and a call gives the loss."""

    def __init__(self, folder: Path, written_out: bool = False, random: bool = False) -> None:
        super().__init__()
        config = json.loads((folder / "config.json").read_text())
        width = config["n_embd"]
        self.written_out = written_out
        self.heads = config["n_head"]
        with torch.device("cpu" if random else "meta"):
            self.wte = torch.nn.Embedding(config["vocab_size"], width)
            self.wpe = torch.nn.Embedding(config["n_positions"], width)
            self.h = torch.nn.ModuleList(
                torch.nn.ModuleDict(
                    {
                        "ln_1": torch.nn.LayerNorm(width),
                        "c_attn": torch.nn.Linear(width, 3 * width),
                        "attn_proj": torch.nn.Linear(width, width),
                        "ln_2": torch.nn.LayerNorm(width),
                        "c_fc": torch.nn.Linear(width, 4 * width),
                        "mlp_proj": torch.nn.Linear(4 * width, width),
                    }
                )
                for _ in range(config["n_layer"])
            )
            self.ln_f = torch.nn.LayerNorm(width)
        if random:
            torch.nn.init.normal_(self.wte.weight, std=0.02)
            return
        # The copies are aligned, and the file's matrices are the transposes of Linear's.
        state = {}
        for name, stored in load_file(folder / "model.safetensors", backend="pread").items():
            ours = name.replace(".c_proj", "_proj").replace("attn.c_", "c_").replace("mlp.c_", "c_")
            state[ours] = (stored.t() if ".c_" in name else stored).clone(
                memory_format=torch.contiguous_format
            )
        self.load_state_dict(state, assign=True)

    def attend(self, block: torch.nn.ModuleDict, x: torch.Tensor) -> torch.Tensor:
        # Splitting before transposing lets the backward pass join the three gradients in one copy.
        parts = block.c_attn(x).chunk(3, dim=-1)
        q, k, v = (part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in parts)
        if self.written_out:
            future = torch.ones(x.shape[1], x.shape[1], dtype=torch.bool).triu_(1)
            scores = (q / math.sqrt(q.shape[-1])) @ k.transpose(-1, -2)
            heads = scores.masked_fill_(future, -math.inf).softmax(-1) @ v
        else:
            heads = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        return block.attn_proj(heads.transpose(1, 2).flatten(2))

    def forward(self, tokens: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        x = self.wte(tokens) + self.wpe.weight[: tokens.shape[1]]
        for block in self.h:
            x = x + self.attend(block, block.ln_1(x))
            x = x + block.mlp_proj(functional.gelu(block.c_fc(block.ln_2(x)), approximate="tanh"))
        logits = functional.linear(self.ln_f(x), self.wte.weight)
        return functional.cross_entropy(logits.flatten(0, 1), labels.flatten())


def adamw(job: Job, *kinds: list[torch.Tensor]) -> torch.optim.AdamW:
    """With decay on matrices only. Each kind of parameter has groups of its own."""
    groups = [
        {
            "params": [p for p in kind if p.dim() == dim],
            "weight_decay": job["weight_decay"] if dim == 2 else 0,
        }
        for kind in kinds
        for dim in (1, 2)
    ]
    return torch.optim.AdamW(groups, lr=job["lr"], fused=True)


def training_step(model: torch.nn.Module, job: Job) -> Step:
    if job.get("bf16") == "all":
        model.bfloat16()
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = adamw(job, parameters)

    def step(tokens: torch.Tensor, labels: torch.Tensor) -> tuple[torch.Tensor, ...]:
        optimizer.zero_grad()
        with torch.autocast("cpu", enabled=job.get("bf16") == "autocast"):
            loss = model(tokens, labels)
        loss.backward()
        norm = torch.nn.utils.clip_grad_norm_(parameters, job["clip"], foreach=True)
        optimizer.step()
        return loss.detach(), norm

    return step


def run_steps(job: Job, step: Step) -> Report:
    data = load_file(Path(job["folder"]) / "batches.safetensors")
    batches, results = zip(data["input_ids"], data["labels"]), []
    times = time_steps(job, lambda: results.append([float(value) for value in step(*next(batches))]))
    return {"ms": times, "values": dict(zip(("loss", "grad_norm"), zip(*results)))}


def activation_bytes(job: Job) -> Report:
    """The allocator's peak in a forward and backward pass, above the weights and their gradients."""
    model = Gpt(Path(job["folder"]))
    data = load_file(Path(job["folder"]) / "batches.safetensors")
    for parameter in model.parameters():
        parameter.grad = torch.zeros_like(parameter)
    with torch.profiler.profile(profile_memory=True) as profile:
        model(data["input_ids"][0], data["labels"][0]).backward()
    events = [event for event in profile.profiler.kineto_results.events() if event.name() == "[memory]"]
    changes = [event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())]
    return {"ms": [], "facts": {"activation_bytes": max(itertools.accumulate(changes))}}
