"""Contests under a memory budget: what it costs in time, at run time and at bind."""

from __future__ import annotations

from dataclasses import replace

from .bench import Bench
from .measure import Contest, Failure, Row
from .models import GPT2, SMALL, Gpt, evoformer_example

TWO_LAYERS = {"n_layer": 2, "n_embd": 768, "n_head": 12, "vocab_size": 256}

# Memory is what these compare, so PyTorch's allocator keeps its defaults, which give blocks back.


def rows_for(title: str, budget: str, others: list[str]) -> list[Row]:
    return [
        Row(f"{title}, in {budget}", [other], figure="speed" if other == "PyTorch" else "cost")
        for other in others
    ]


def gpt(bench: Bench, work: Gpt, budget: str, written_out: bool = False) -> Contest:
    if bench.quick:
        config = {**SMALL, "vocab_size": 2048, "n_positions": 512}
        work, budget = replace(work, name="small GPT", config=config, batch=2, seq=512), "25%"
    command, job = work.write(bench)
    contenders = {
        "tgraph": bench.example([*command, "--budget", budget]),
        "no budget": bench.example(command),
        "PyTorch": bench.fresh(bench.peer("torch_jobs.py"), {**job, "written_out": written_out}),
    }
    return Contest(contenders, rows_for(work.title, budget, ["no budget", "PyTorch"]), work.warm_up)


def two_layers(seq: int) -> Gpt:
    return Gpt("2-layer GPT", {**TWO_LAYERS, "n_positions": seq}, 1, seq, trains=False)


def evoformer(bench: Bench) -> Contest:
    residues, budget = bench.size((512, "20%"), (64, "50%"))
    whole, _ = evoformer_example(bench, residues, 3)
    ours, job = evoformer_example(bench, residues, 3, "--budget", budget)
    peer = bench.fresh(bench.peer("torch_jobs.py"), {**job, "written_out": True})
    rows = rows_for(f"evoformer, {residues} residues", budget, ["no budget", "PyTorch"])
    return Contest({"tgraph": ours, "no budget": whole, "PyTorch": peer}, rows, warm_up=1)


def bind(bench: Bench) -> Contest:
    config, batch = bench.size((GPT2, 4), (SMALL, 16))
    budgets = bench.size(["100%", "25%", "256MiB", "128MiB"], ["100%", "25%"])
    seq, program = config["n_positions"], bench.program("benchmarks/models")
    job = {"kind": "bind", "config": config, "batch": batch, "seq": seq, "trains": False, "steps": 11}
    title = f"bind, {bench.size('GPT-2 124M', 'small GPT')} at {batch} x {seq}"
    return Contest(
        {budget: bench.fresh([program], {**job, "budget": budget}) for budget in budgets},
        [Row(f"{title}, in {budget}", subject=budget, figure="ms") for budget in budgets],
        warm_up=1,
    )


def tradeoff(bench: Bench, kind: str) -> Contest:
    """The graph of docs/chunking.md. Its budget about halves until it is refused."""
    program, job = bench.program("benchmarks/tradeoff"), {"kind": kind, "rows": bench.size(8192, 1024)}
    contenders, budget = {}, 0
    while "refusal" not in (
        plan := bench.fresh([program], {**job, "budget_bytes": budget, "steps": 0})().facts
    ):
        name = f"{plan['activation_bytes'] / 2**20:.2f} MiB" if budget else "no budget"
        contenders[name] = bench.fresh([program], {**job, "budget_bytes": budget, "steps": 4})
        budget = plan["activation_bytes"] * 11 // 20
    if not contenders:
        raise Failure(plan["refusal"])
    title = "forward" if kind == "forward" else "forward and backward"
    rows = [Row(f"{title}, in {name}", ["no budget"], None, name, "cost") for name in list(contenders)[1:]]
    return Contest(contenders, rows, warm_up=1)
