"""The training step of peer_gpt.py on several one-thread processes of this machine, with DDP or DTensor.

It trains on random tokens, and the first rank prints a JSON line a step. The processes meet through a file
and talk through gloo on the loopback interface.
"""

from __future__ import annotations

import argparse
import json
import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import torch
from measure import time_calls
from peer_gpt import Gpt, Trainer
from torch import distributed
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Replicate
from torch.distributed.tensor.parallel import (
    ColwiseParallel,
    RowwiseParallel,
    loss_parallel,
    parallelize_module,
)
from torch.nn import functional

Step = Callable[[torch.Tensor, torch.Tensor], float]


class Loss(torch.nn.Module):  # type: ignore[misc]
    """The model as the one module that DDP asks for."""

    def __init__(self, model: Gpt) -> None:
        super().__init__()
        self.model = model
        self.layers = model.modules

    def forward(self, tokens: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        return self.model.loss(tokens, labels)


def data_parallel(model: Gpt, args: argparse.Namespace) -> Step:
    """Each rank takes its rows of the batch, and reports their loss."""
    rank = distributed.get_rank()
    replica = torch.nn.parallel.DistributedDataParallel(Loss(model), gradient_as_bucket_view=True)
    trainer = Trainer(model, args.lr, args.weight_decay, args.clip)

    def step(tokens: torch.Tensor, labels: torch.Tensor) -> float:
        trainer.optimizer.zero_grad()
        loss = replica(tokens.chunk(args.ranks)[rank], labels.chunk(args.ranks)[rank])
        loss.backward()
        torch.nn.utils.clip_grad_norm_(trainer.parameters, args.clip, foreach=True)
        trainer.optimizer.step()
        return float(loss.detach())

    return step


def tensor_parallel(model: Gpt, args: argparse.Namespace) -> Step:
    """Megatron's layout, with the embedding and the loss split over the vocabulary, as in the gpt example."""
    mesh = init_device_mesh("cpu", (args.ranks,))
    for block in model.blocks:
        # A rank's outputs must be the queries, keys and values of its own heads.
        for parameter in block.c_attn.parameters():
            parameter.data = parameter.data.unflatten(0, (3, args.ranks, -1)).transpose(0, 1).flatten(0, 2)
        plan = {name: ColwiseParallel() for name in ("c_attn", "c_fc")}
        plan |= {name: RowwiseParallel() for name in ("attn_proj", "mlp_proj")}
        parallelize_module(block, mesh, plan)
    parallelize_module(model.wte, mesh, RowwiseParallel(input_layouts=Replicate()))
    model.heads //= args.ranks

    # Fused kernels take DTensors or plain tensors, never both in one list.
    split = [p for p in model.modules.parameters() if isinstance(p, DTensor)]
    whole = [p for p in model.modules.parameters() if not isinstance(p, DTensor)]
    groups = [
        {"params": [p for p in kind if p.dim() == dim], "weight_decay": args.weight_decay if dim == 2 else 0}
        for kind in (split, whole)
        for dim in (1, 2)
    ]
    optimizer = torch.optim.AdamW(groups, lr=args.lr, fused=True)

    def norm(parameters: list[torch.Tensor]) -> torch.Tensor:
        return torch.nn.utils.get_total_norm([p.grad for p in parameters], foreach=True)

    def step(tokens: torch.Tensor, labels: torch.Tensor) -> float:
        optimizer.zero_grad()
        x = model.wte(tokens) + model.wpe.weight[: tokens.shape[1]]
        for block in model.blocks:
            x = x + model.attend(block, block.ln_1(x))
            x = x + block.mlp_proj(functional.gelu(block.c_fc(block.ln_2(x)), approximate="tanh"))
        rows = DTensor.from_local(model.ln_f(x).flatten(0, 1), mesh, [Replicate()])
        with loss_parallel():
            loss = functional.cross_entropy(functional.linear(rows, model.wte.weight), labels.flatten())
            loss.backward()
        total = torch.hypot(norm(split).full_tensor(), norm(whole))
        gradients = [p.grad.to_local() for p in split] + [p.grad for p in whole]
        torch._foreach_mul_(gradients, (args.clip / (total + 1e-6)).clamp(max=1))
        optimizer.step()
        return float(loss.detach().full_tensor())

    return step


def run_rank(rank: int, args: argparse.Namespace, config: dict[str, int], store: str) -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    meeting = distributed.FileStore(store, args.ranks)
    distributed.init_process_group("gloo", store=meeting, rank=rank, world_size=args.ranks)
    model = Gpt(config)
    batches = iter(torch.randint(config["vocab_size"], (args.steps, 2, args.batch, args.seq)))
    run = (data_parallel if args.axis == "dp" else tensor_parallel)(model, args)
    losses: list[float] = []
    times = time_calls(lambda: losses.append(run(*next(batches))), args.steps)
    if rank == 0:
        for step, ms in enumerate(times):
            print(json.dumps({"step": step + 1, "loss": losses[step], "ms": ms}), flush=True)
    distributed.barrier()
    distributed.destroy_process_group()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=Path, required=True, help="a folder with config.json")
    parser.add_argument("--axis", choices=("dp", "tp"), required=True, help="DDP or DTensor")
    for flag in ("--ranks", "--batch", "--seq", "--steps"):
        parser.add_argument(flag, type=int, required=True)
    for flag in ("--lr", "--weight-decay", "--clip"):
        parser.add_argument(flag, type=float, default=0.0)
    args = parser.parse_args()

    config = json.loads((args.model / "config.json").read_text())
    name, count = ("rows", args.batch) if args.axis == "dp" else ("heads", config["n_head"])
    if args.ranks < 1 or count % args.ranks != 0:
        parser.error(f"{args.ranks} ranks cannot share {count} {name} evenly")
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(run_rank, (args, config, str(Path(folder) / "store")), args.ranks)


if __name__ == "__main__":
    main()
