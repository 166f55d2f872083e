"""Fine-tuning in a total budget: the resident peak through loading, training, saving and resuming."""

from __future__ import annotations

import shutil
from dataclasses import dataclass, replace

from .bench import Bench, Command
from .formats import MODELS, timed
from .language import Llama
from .measure import Contender, Contest, Report, Row

MIB = 2**20
INT4 = ("--weights", "int4")


@dataclass(frozen=True)
class Run:
    size: str
    what: str
    total: int
    cost: float | None  # its time, over that with no budget
    flags: tuple[str, ...] = ()
    lora: int = 0
    seq: int = 512
    one_pass: float | None = None  # the same with --one-pass


RUNS = {
    "135m-all": Run("135m", "every weight", 1900 * MIB, 2.1, one_pass=1.25),
    "135m-lora": Run("135m", "LoRA 8 on int4", 256 * MIB, 1.35, INT4, 8),
    "1b-lora": Run("1b", "LoRA 8 on int4", 1536 * MIB, 1.35, INT4, 8),
    "1b-all": Run(
        "1b", "every weight, bf16 and adamw8", 6656 * MIB, 2.1, ("--dtype=bf16", "--optimizer=adamw8")
    ),
    "1b-long": Run("1b", "LoRA 8 on int4", 2560 * MIB, None, INT4, 8, 8192),
}


def saved_and_resumed(bench: Bench, command: Command, steps: int, more: int) -> Contender:
    """The times are those of the first run, and the peak that of both."""
    folder = bench.scratch / "saved"
    first = bench.example([*command, "--save", folder])

    def contend() -> Report:
        report = first()
        again = bench.run(
            [command[0], "train", "--resume", folder, "--save", folder, "--steps", steps + more]
        )
        shutil.rmtree(folder)
        return replace(
            report, facts={**report.facts, "peak_bytes": max(report.facts["peak_bytes"], again.peak_bytes)}
        )

    return contend


def in_total(bench: Bench, run: Run) -> Contest:
    """A run with no cost takes one step, which lasts minutes, and no more after it resumes."""
    steps = 1 if run.cost is None else 2 if run.size == "1b" else 3
    model = Llama(bench, steps, MODELS[run.size], run.seq)
    command, job = model.training(bench, run.lora)
    command = [*command, *run.flags]
    within = [*command, "--total-budget", run.total]
    contenders = {"tgraph": saved_and_resumed(bench, within, steps, 0 if run.cost is None else 1)}
    title = f"{model.name} at 1 x {model.seq}, {run.what}, in {run.total // MIB} MiB"
    rows = [Row(title, target=run.total, figure="peak")]
    if run.cost is not None:
        free = bench.example(command)
        # Values that are rounded on the way magnify another order of sums.
        contenders["no budget"] = timed(free) if run.flags else free
        rows.append(Row(title, ["no budget"], run.cost, figure="cost"))
    if run.one_pass is not None:
        contenders["one pass"] = timed(
            bench.example([*(x for x in within if "--clip" not in str(x)), "--one-pass"])
        )
        rows.append(Row(f"{title}, in one pass", ["no budget"], run.one_pass, "one pass", "cost"))
    if run.size == "135m":
        peer = bench.fresh(bench.peer("hf_llama.py"), {**job, "checkpointing": True})
        contenders["PyTorch"] = timed(peer) if run.lora else peer
        rows.append(Row(f"{title}: PyTorch, in f32", subject="PyTorch", figure="peak"))
    return Contest(contenders, rows, warm_up=min(steps - 1, 1))
