"""The training step of torch_gpt.py on several one-thread processes of this machine, with DDP or DTensor.

The processes meet through a file, and talk through gloo on the loopback interface.
"""

from __future__ import annotations

import json
import os
import sys
import tempfile
from pathlib import Path

import torch
from job import Job, Report, serve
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
from torch_gpt import Gpt, Step, adamw, run_steps, training_step


def data_parallel(model: Gpt, job: Job) -> Step:
    """Each rank takes its rows of the batch."""
    rank, ranks = distributed.get_rank(), job["ranks"]
    train = training_step(torch.nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True), job)

    def step(tokens: torch.Tensor, labels: torch.Tensor) -> tuple[torch.Tensor, ...]:
        loss, norm = train(tokens.chunk(ranks)[rank], labels.chunk(ranks)[rank])
        distributed.all_reduce(loss)
        return loss / ranks, norm

    return step


def tensor_parallel(model: Gpt, job: Job) -> Step:
    """Megatron's layout, with the embedding and the loss split over the vocabulary, as in the gpt example."""
    mesh = init_device_mesh("cpu", (job["ranks"],))
    for block in model.h:
        # A rank's outputs must be the queries, keys and values of its own heads.
        for parameter in block.c_attn.parameters():
            parameter.data = parameter.data.unflatten(0, (3, job["ranks"], -1)).transpose(0, 1).flatten(0, 2)
        plan = {name: ColwiseParallel() for name in ("c_attn", "c_fc")}
        plan |= {name: RowwiseParallel() for name in ("attn_proj", "mlp_proj")}
        parallelize_module(block, mesh, plan)
    parallelize_module(model.wte, mesh, RowwiseParallel(input_layouts=Replicate()))
    model.heads //= job["ranks"]

    # Fused kernels take DTensors or plain tensors, never both in one list.
    split = [p for p in model.parameters() if isinstance(p, DTensor)]
    whole = [p for p in model.parameters() if not isinstance(p, DTensor)]
    optimizer = adamw(job, split, whole)

    def norm(parameters: list[torch.Tensor]) -> torch.Tensor:
        return torch.nn.utils.get_total_norm([p.grad for p in parameters], foreach=True)

    def step(tokens: torch.Tensor, labels: torch.Tensor) -> tuple[torch.Tensor, ...]:
        optimizer.zero_grad()
        x = model.wte(tokens) + model.wpe.weight[: tokens.shape[1]]
        for block in model.h:
            x = x + model.attend(block, block.ln_1(x))
            x = x + block.mlp_proj(functional.gelu(block.c_fc(block.ln_2(x)), approximate="tanh"))
        rows = DTensor.from_local(model.ln_f(x).flatten(0, 1), mesh, [Replicate()])
        with loss_parallel():
            loss = functional.cross_entropy(functional.linear(rows, model.wte.weight), labels.flatten())
            loss.backward()
        total = torch.hypot(norm(split).full_tensor(), norm(whole))
        gradients = [p.grad.to_local() for p in split] + [p.grad for p in whole]
        torch._foreach_mul_(gradients, (job["clip"] / (total + 1e-6)).clamp(max=1))
        optimizer.step()
        return loss.detach().full_tensor(), total

    return step


def run_rank(rank: int, job: Job, scratch: Path) -> None:
    torch.set_num_threads(1)
    meeting = distributed.FileStore(str(scratch / "store"), job["ranks"])
    distributed.init_process_group("gloo", store=meeting, rank=rank, world_size=job["ranks"])
    parallel = data_parallel if job["axis"] == "dp" else tensor_parallel
    report = run_steps(job, parallel(Gpt(Path(job["folder"])), job))
    if rank == 0:
        (scratch / "report.json").write_text(json.dumps(report))
    distributed.barrier()
    distributed.destroy_process_group()


def train(job: Job) -> Report:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    with tempfile.TemporaryDirectory() as scratch:
        torch.multiprocessing.spawn(run_rank, (job, Path(scratch)), job["ranks"])
        return dict(json.loads((Path(scratch) / "report.json").read_text()))


if __name__ == "__main__":
    serve({"train": train})
