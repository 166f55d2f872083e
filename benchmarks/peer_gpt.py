"""GPT-2 in eager PyTorch, with fused attention and fused AdamW.

As a program, it trains on random tokens and prints a JSON line a step, as the gpt example's --log has them.
"""

from __future__ import annotations

import argparse
import json
import math
from pathlib import Path

import torch
from measure import time_calls
from torch.nn import functional


class Gpt:
    """Random weights, with the sizes of a Hugging Face config. The output layer is tied."""

    def __init__(self, config: dict[str, int], written_out: bool = False) -> None:
        self.written_out = written_out
        width = config["n_embd"]
        self.heads = config["n_head"]
        self.wte = torch.nn.Embedding(config["vocab_size"], width)
        self.wpe = torch.nn.Embedding(config["n_positions"], width)
        self.blocks = [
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
        ]
        self.ln_f = torch.nn.LayerNorm(width)
        self.modules = torch.nn.ModuleList([self.wte, self.wpe, *self.blocks, self.ln_f])
        for name, parameter in self.modules.named_parameters():
            if name.endswith("bias"):
                torch.nn.init.zeros_(parameter)
            elif parameter.dim() == 2:
                shrink = math.sqrt(2 * len(self.blocks)) if "proj" in name else 1
                torch.nn.init.normal_(parameter, std=0.02 / shrink)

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

    def loss(self, tokens: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        x = self.wte(tokens) + self.wpe.weight[: tokens.shape[1]]
        for block in self.blocks:
            x = x + self.attend(block, block.ln_1(x))
            x = x + block.mlp_proj(functional.gelu(block.c_fc(block.ln_2(x)), approximate="tanh"))
        logits = functional.linear(self.ln_f(x), self.wte.weight)
        return functional.cross_entropy(logits.flatten(0, 1), labels.flatten())


class Trainer:
    """AdamW with decay on matrices only, after clipping by the global norm."""

    def __init__(self, model: Gpt, lr: float, weight_decay: float, clip: float, bf16: bool = False) -> None:
        self.model = model
        self.bf16 = bf16
        self.clip = clip
        self.parameters = list(model.modules.parameters())
        groups = [
            {"params": [p for p in self.parameters if p.dim() == 2], "weight_decay": weight_decay},
            {"params": [p for p in self.parameters if p.dim() != 2], "weight_decay": 0},
        ]
        self.optimizer = torch.optim.AdamW(groups, lr=lr, fused=True)

    def step(self, tokens: torch.Tensor, labels: torch.Tensor) -> float:
        self.optimizer.zero_grad()
        with torch.autocast(tokens.device.type, torch.bfloat16, enabled=self.bf16):
            loss = self.model.loss(tokens, labels)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(self.parameters, self.clip, foreach=True)
        self.optimizer.step()
        return float(loss.detach())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, required=True, help="a folder with config.json")
    for flag in ("--batch", "--seq", "--steps"):
        parser.add_argument(flag, type=int, required=True)
    for flag in ("--lr", "--weight-decay", "--clip"):
        parser.add_argument(flag, type=float, default=0.0)
    parser.add_argument("--eval", action="store_true", help="compute the loss only")
    parser.add_argument("--written-out", action="store_true", help="attention as product, softmax, product")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--dtype", choices=("f32", "bf16"), default="f32", help="bf16 trains under autocast")
    args = parser.parse_args()

    torch.manual_seed(0)
    config = json.loads((args.model / "config.json").read_text())
    model = Gpt(config, args.written_out)
    model.modules.to(args.device)
    torch.set_grad_enabled(not args.eval)
    bf16 = args.dtype == "bf16"
    run = model.loss if args.eval else Trainer(model, args.lr, args.weight_decay, args.clip, bf16).step
    batches = iter(torch.randint(config["vocab_size"], (args.steps, 2, args.batch, args.seq)).to(args.device))
    losses: list[float] = []
    times = time_calls(lambda: losses.append(float(run(*next(batches)))), args.steps)
    for step, ms in enumerate(times):
        print(json.dumps({"step": step + 1, "loss": losses[step], "ms": ms}))


if __name__ == "__main__":
    main()
