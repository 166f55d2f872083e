"""PyTorch's side of benchmarks/ops.cpp. Where it has several ways, a job names one."""

from __future__ import annotations

from collections.abc import Callable

import torch
from job import Job, Report, pattern, samples_of, serve, time_steps
from torch.nn import functional


def timed(job: Job, call: Callable[[], torch.Tensor]) -> Report:
    with torch.inference_mode():
        return {"values": {"output": samples_of(call())}, "ms": time_steps(job, call)}


def matrix(job: Job) -> torch.Tensor:
    return torch.from_numpy(pattern((job["rows"], job["columns"]), 1))


def cumsum(job: Job) -> Report:
    x, out = matrix(job), matrix(job)
    return timed(job, lambda: torch.cumsum(x, job["dim"], out=out))


def sort(job: Job) -> Report:
    x = matrix(job)
    return timed(job, lambda: x.sort(dim=1, stable=job["way"] == "stable").values)


def scatter_add(job: Job) -> Report:
    x = matrix(job).squeeze(1)
    indices, out = torch.arange(len(x)) ** 2 // 7 % job["targets"], x.new_empty(job["targets"], *x.shape[1:])
    if job["way"] == "index_add_":
        return timed(job, lambda: out.zero_().index_add_(0, indices, x))
    spread = indices.view(-1, *[1] * (x.dim() - 1)).expand_as(x)
    return timed(job, lambda: out.zero_().scatter_add_(0, spread, x))


def conv_transpose(job: Job) -> Report:
    side, taps = job["side"], job["taps"]
    x = torch.from_numpy(pattern((job["batch"], side, side, job["in"]), 1)).permute(0, 3, 1, 2)
    weight = torch.from_numpy(pattern((job["in"], taps, taps, job["out"]), 2)).permute(0, 3, 1, 2)
    if job["way"] == "channels first":
        x, weight = x.contiguous(), weight.contiguous()
    return timed(
        job, lambda: functional.conv_transpose2d(x, weight, None, 2, taps // 2 - 1).permute(0, 2, 3, 1)
    )


if __name__ == "__main__":
    serve({kind.__name__: kind for kind in (cumsum, sort, scatter_add, conv_transpose)})
