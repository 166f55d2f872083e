"""DTensor's add on one rank, as a contender in eager_call.py. It prints what eager_call.cpp does."""

from __future__ import annotations

import json
import statistics
import timeit
from collections.abc import Callable

import torch
import torch.distributed as dist
from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh

CALLS, BATCHES = 2000, 11


def nanoseconds(call: Callable[[], object]) -> float:
    """The median over batches of calls."""
    return 1e9 * statistics.median(timeit.repeat(call, number=CALLS, repeat=BATCHES)) / CALLS


def main() -> None:
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    mesh = init_device_mesh("cpu", (1,))
    a, b, out = (
        distribute_tensor(torch.tensor(values, dtype=torch.float32), mesh, [Shard(0)])
        for values in ([1, 2, 3, 4], [10, 20, 30, 40], [0, 0, 0, 0])
    )
    with torch.no_grad():
        result = {
            "distributed into": nanoseconds(lambda: torch.add(a, b, out=out)),
            "distributed new": nanoseconds(lambda: torch.add(a, b)),
            "distributed sum": out.to_local().tolist(),
            "distributed new sum": torch.add(a, b).to_local().tolist(),
        }
    dist.destroy_process_group()
    print(json.dumps(result))


if __name__ == "__main__":
    main()
