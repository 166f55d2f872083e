"""PyTorch's fused AdamW, as a contender in optimizer.py. Usage: peer_optimizer.py JOB"""

from __future__ import annotations

import json
import sys

import torch
from measure import time_calls


def sawtooth(size: int, first: int, period: int, scale: int) -> torch.Tensor:
    return ((torch.arange(size, dtype=torch.int32) + first) % period - period // 2) / scale


def main() -> None:
    job = json.loads(sys.argv[1])
    weights = [sawtooth(size, number, 251, 1024) for number, size in enumerate(job["sizes"])]
    for number, weight in enumerate(weights):
        weight.grad = sawtooth(len(weight), 3 * number, 241, 8192)
    optimizer = torch.optim.AdamW(weights, eps=job["eps"], fused=True)

    # Clipping scales the gradients in place. Later steps take the same passes, with a factor near 1.
    def step() -> None:
        if job["clip"] > 0:
            torch.nn.utils.clip_grad_norm_(weights, job["clip"], foreach=True)
        optimizer.step()

    times = time_calls(step, job["steps"])
    samples = [float(weight[at]) for weight in weights for at in (0, len(weight) // 2, -1)]
    print(json.dumps({"ms": times, "samples": samples}))


if __name__ == "__main__":
    main()
