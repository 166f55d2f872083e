"""Contests of whole models: against the peers, over threads and ranks, and as their sizes grow."""

from __future__ import annotations

import json
import statistics
import struct
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path

from .bench import KEEP_MEMORY, Bench, Command, available_cores
from .measure import Contender, Contest, Failure, Job, Report, Row

TINY = {"n_layer": 2, "n_embd": 48, "n_head": 4, "vocab_size": 131, "n_positions": 32}
SMALL = {"n_layer": 4, "n_embd": 128, "n_head": 4, "vocab_size": 256, "n_positions": 128}
MEDIUM = {"n_layer": 5, "n_embd": 360, "n_head": 6, "vocab_size": 5000, "n_positions": 128}
GPT2 = {"n_layer": 12, "n_embd": 768, "n_head": 12, "vocab_size": 50257, "n_positions": 1024}
OPTIMIZER = {"lr": 3e-4, "weight_decay": 0.01, "clip": 1}
ALL_PEERS = ("PyTorch", "torch.compile", "JAX")
ONNX = "ONNX Runtime"


def step_limit(bench: Bench, flops: int, trained: int, count: int) -> Contender:
    """The time of a step's matrix work at the ceiling, and of the optimizer's stream, `count` times."""
    program, sample = [bench.program("benchmarks/kernels")], bench.size(10**10, 10**8)
    multiply = bench.fresh(program, {"kind": "multiply_add", "flops": sample, "steps": 7})
    stream = bench.fresh(program, {"kind": "stream", "count": trained, "steps": 5, "batch_ms": 10})

    def contend() -> Report:
        ms = statistics.median(multiply().ms) * flops / sample + statistics.median(stream().ms)
        return Report([ms] * count)

    return contend


@dataclass(frozen=True)
class Gpt:
    """Steps of the gpt example. They count after `warm_up` more."""

    name: str
    config: dict[str, int]
    batch: int
    seq: int
    warm_up: int = 1
    steps: int = 2
    trains: bool = True

    @property
    def title(self) -> str:
        return f"{self.name} {'step' if self.trains else 'loss'}, {self.batch} x {self.seq}"

    def limit(self, bench: Bench) -> Contender:
        width, layers = self.config["n_embd"], self.config["n_layer"]
        matrices = (12 * width * layers + self.config["vocab_size"]) * width
        # A token's multiply-adds in the forward pass. It attends to half of the tokens, on average.
        forward = matrices + layers * width * (self.seq + 1)
        flops = 2 * 3 * forward * self.batch * self.seq
        weights = matrices + (13 * layers + self.config["n_positions"] + 2) * width
        return step_limit(bench, flops, weights, self.warm_up + 1)

    def sized(self, bench: Bench) -> Gpt:
        """One quick size serves most rows, so that the peers compile it once."""
        return bench.size(self, Gpt("tiny GPT", TINY, 4, 32, trains=self.trains))

    def write(self, bench: Bench) -> tuple[Command, Job]:
        """Writes the weights and batches. Returns the example's command, and the same as a peer's job."""
        folder, steps = bench.scratch, self.warm_up + self.steps
        job = {"folder": folder, "steps": steps, **OPTIMIZER}
        sizes = {"config": self.config, "batch": self.batch, "seq": self.seq}
        bench.fresh(bench.peer("inputs.py"), {"kind": "gpt", **job, **sizes})()
        command = [bench.program("examples/gpt"), "train" if self.trains else "eval", "--model", folder]
        flags = [f"--{key.replace('_', '-')}={value}" for key, value in OPTIMIZER.items() if self.trains]
        return (
            [*command, "--batches", folder / "batches.safetensors", "--steps", steps, *flags],
            {"kind": "train" if self.trains else "evaluate", **job},
        )


def against_peers(bench: Bench, work: Gpt, target: float | None, share: float | None = None) -> Contest:
    """`share` is the target for a step's share of its limit."""
    work = work.sized(bench)
    command, job = work.write(bench)
    contenders, rows = {"tgraph": bench.example(command)}, [Row(work.title, ALL_PEERS, target)]
    if work.trains:
        contenders["ceiling"] = work.limit(bench)
        rows.append(Row(work.title, ["ceiling"], share))
    return Contest(contenders | bench.peers(job), rows, work.warm_up)


def long_step(bench: Bench) -> Contest:
    """With no budget, and in a tenth of the activation memory that PyTorch is found to take."""
    quick = Gpt("narrow GPT", {**TINY, "vocab_size": 8192, "n_positions": 512}, 1, 512)
    work = bench.size(Gpt("GPT-2 124M", GPT2, 1, 1024), quick)
    command, job = work.write(bench)
    measured = bench.fresh(bench.peer("torch_jobs.py"), {**job, "kind": "activation_bytes"})()
    theirs = measured.facts["activation_bytes"]
    contenders = {
        "tgraph": bench.example(command),
        "ceiling": work.limit(bench),
        "in a tenth": bench.example([*command, "--budget", f"{theirs // 10240}KiB"]),
        **bench.peers(job),
    }
    tenth = f"{work.title}, in a tenth of PyTorch's {theirs / 2**20:,.0f} MiB"
    rows = [
        Row(work.title, ALL_PEERS, 1.35),
        Row(work.title, ["ceiling"], 0.8),
        Row(tenth, ALL_PEERS, 1.0, "in a tenth"),
    ]
    return Contest(contenders, rows, work.warm_up)


def need_two_cores() -> None:
    if len(available_cores()) < 2:
        raise Failure("it needs two cores")


def two_threads(bench: Bench) -> Contest:
    need_two_cores()
    work = Gpt("GPT-2 124M", GPT2, 4, 64, steps=3).sized(bench)
    command, _ = work.write(bench)
    contenders = {
        "tgraph": bench.example(command, threads=2),
        "one thread": bench.example(command, threads=1),
    }
    return Contest(
        contenders, [Row(f"{work.title}, two threads over one", ["one thread"], 1.85)], work.warm_up
    )


def busy_machine(bench: Bench) -> Contest:
    """Beside a spinning process for each core. A few steps take all the delay, so their mean counts."""
    work = Gpt("small GPT", SMALL, 8, 128, warm_up=3, steps=60).sized(bench)
    command, _ = work.write(bench)
    steps = bench.example(command)

    def beside(count: int) -> Contender:
        def contend() -> Report:
            others = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(count)]
            try:
                report = steps()
            finally:
                for other in others:
                    other.kill()
                    other.wait()
            return replace(report, ms=[statistics.mean(report.ms[work.warm_up :])])

        return contend

    row = Row(f"{work.title}, on busy cores over quiet ones", ["quiet"], 3, figure="cost")
    return Contest({"tgraph": beside(len(available_cores())), "quiet": beside(0)}, [row])


def start_up(bench: Bench) -> Contest:
    """The whole life of a process that takes one step, so its exit counts too."""

    def lifetime(contender: Contender) -> Contender:
        def contend() -> Report:
            report = contender()
            return replace(report, ms=[report.facts["process_ms"]])

        return contend

    command, job = Gpt("tiny GPT", TINY, 4, 32, warm_up=0, steps=1).write(bench)
    contenders = {"tgraph": bench.example(command), **bench.peers(job)}
    del contenders["torch.compile"]  # it is PyTorch's start, and then a compiler's
    title = "start to first step, tiny GPT"
    rows = [Row(title, target=50, figure="ms"), Row(title, ["PyTorch", "JAX"])]
    return Contest({name: lifetime(contender) for name, contender in contenders.items()}, rows)


def two_ranks(bench: Bench) -> Contest:
    """One thread a rank, and the same global batch in every run."""
    need_two_cores()
    work = Gpt("GPT-2 124M", GPT2, 2, 512).sized(bench)
    command, job = work.write(bench)
    contenders = {
        "tgraph": bench.example(command, threads=1),
        "PyTorch": bench.fresh(bench.peer("torch_jobs.py"), job, 1, KEEP_MEMORY),
    }
    rows = [Row(f"{work.title}, one rank", ["PyTorch"])]
    settings = {**KEEP_MEMORY, "OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
    for axis, peer in (("dp", "DDP"), ("tp", "DTensor")):
        mesh = f"{axis}=2"
        contenders[mesh] = bench.example([*command, "--mesh", mesh], threads=2)
        contenders[peer] = bench.fresh(
            bench.peer("torch_mesh.py"), {**job, "axis": axis, "ranks": 2}, 2, settings
        )
        rows.append(Row(f"{work.title}, {mesh}", [peer], subject=mesh))
        rows.append(Row(f"{work.title}, {mesh} over one rank", ["tgraph"], subject=mesh))
    return Contest(contenders, rows, work.warm_up)


def minilm_job(bench: Bench) -> tuple[str, Job]:
    """The sizes of all-MiniLM-L6-v2, with random weights."""
    full = {"layers": 6, "width": 384, "heads": 12, "vocabulary": 30522, "batch": 32, "seq": 128}
    sizes = bench.size(full, {"layers": 2, "width": 32, "heads": 4, "vocabulary": 99, "batch": 3, "seq": 16})
    job = {"kind": "minilm", "file": bench.scratch / "bert.safetensors", "steps": 5, **sizes}
    bench.fresh(bench.peer("inputs.py"), job)()
    return f"MiniLM, {sizes['batch']} x {sizes['seq']}", job


def minilm(bench: Bench) -> Contest:
    title, job = minilm_job(bench)
    contenders = {
        "tgraph": bench.fresh([bench.program("benchmarks/models")], job),
        ONNX: bench.fresh(bench.peer("onnx_jobs.py"), job, settings=KEEP_MEMORY),
        **bench.peers(job),
    }
    return Contest(contenders, [Row(title, ALL_PEERS, 1.3), Row(title, [ONNX], 1.5)], warm_up=2)


def read_samples(path: Path, name: str) -> list[float]:
    """Of an f32 tensor in a safetensors file, at the places that `samples_of` takes."""
    with path.open("rb") as file:
        (length,) = struct.unpack("<Q", file.read(8))
        begin, end = json.loads(file.read(length))[name]["data_offsets"]
        samples: list[float] = []
        for i in range(256):
            file.seek(8 + length + begin + 4 * (i * ((end - begin) // 4 - 1) // 255))
            samples += struct.unpack("<f", file.read(4))
        return samples


def resnet(bench: Bench) -> Contest:
    """With random weights, and each peer at its best settings."""
    batch, side, folder = bench.size(8, 2), bench.size(224, 33), bench.scratch
    job = {"kind": "resnet", "folder": folder, "batch": batch, "side": side, "steps": 14}
    bench.fresh(bench.peer("inputs.py"), job)()
    files = ("--model", folder, "--pixels", folder / "pixels.safetensors", "--logits", folder / "logits")
    timed = bench.example([bench.program("examples/resnet"), *files, "--repeat", job["steps"]])
    contenders = {
        "tgraph": lambda: replace(timed(), values={"logits": read_samples(folder / "logits", "logits")}),
        ONNX: bench.fresh(bench.peer("onnx_jobs.py"), job, settings=KEEP_MEMORY),
        **bench.peers(job),
    }
    del contenders["JAX"]
    title = f"ResNet-18, {batch} x {side} x {side}"
    rows = [Row(title, ["PyTorch"], 1.0), Row(title, ["torch.compile"]), Row(title, [ONNX], 1.2)]
    return Contest(contenders, rows, warm_up=4)


def sensor(bench: Bench) -> Contest:
    """On one thread, which is faster for both sides."""
    job = {"kind": "sensor", "file": bench.scratch / "sensor", "block": 32, "steps": 12, "batch_ms": 50}
    bench.fresh(bench.peer("inputs.py"), job)()
    contenders = {
        "tgraph": bench.fresh([bench.program("benchmarks/models")], job, 1),
        "PyTorch": bench.fresh(bench.peer("torch_jobs.py"), job, 1, KEEP_MEMORY),
        "TorchScript": bench.fresh(bench.peer("torch_jobs.py"), {**job, "traced": True}, 1, KEEP_MEMORY),
    }
    return Contest(
        contenders, [Row("sensor model, a block of 32 samples", ["PyTorch", "TorchScript"], 5)], warm_up=2
    )


def evoformer_example(bench: Bench, residues: int, steps: int, *flags: str) -> tuple[Contender, Job]:
    """An untimed run saves the values, since that takes memory. The peers read its weights and inputs."""
    saved = bench.scratch / "evoformer.safetensors"
    sizes = ("--residues", residues, "--sequences", bench.size(128, 8))
    command = [bench.program("examples/evoformer"), *sizes, *flags]
    bench.run([*command, "--save", saved])
    values = {name: read_samples(saved, f"outputs.{name}") for name in ("msa", "pair")}
    timed = bench.example([*command, "--repeat", steps])
    return lambda: replace(timed(), values=values), {"kind": "evoformer", "file": saved, "steps": steps}


def evoformer(bench: Bench) -> Contest:
    residues = bench.size(128, 16)
    ours, job = evoformer_example(bench, residues, steps=4)
    row = Row(f"evoformer, {residues} residues", ALL_PEERS, 1.3)
    return Contest({"tgraph": ours, **bench.peers(job)}, [row], warm_up=1)


def tenfold(title: str, small: Contender, large: Contender) -> Contest:
    row = Row(f"bind and a step, {title}", ["a tenth"], 11, figure="cost")
    return Contest({"tgraph": large, "a tenth": small}, [row], warm_up=1)


def gpt_growth(bench: Bench, grows: str) -> Contest:
    """The small GPT, with ten times the batch or the layers."""
    config = bench.size(SMALL, TINY)

    def contender(factor: int) -> Contender:
        batch, layers = (4 * factor, 4) if grows == "batch" else (4, 4 * factor)
        sizes = {"config": {**config, "n_layer": layers}, "batch": batch, "seq": config["n_positions"]}
        job = {"kind": "bind", "trains": True, "steps": 6, **sizes}
        return bench.fresh([bench.program("benchmarks/models")], job)

    return tenfold(f"{grows} from 4 to 40", contender(1), contender(10))


def tensor_growth(bench: Bench) -> Contest:
    program, count = bench.program("benchmarks/adamw"), bench.size(200, 20)
    small, large = (
        bench.fresh([program], {"kind": "bind", "sizes": [4096] * tensors, "steps": 6})
        for tensors in (count, 10 * count)
    )
    return tenfold(f"parameter tensors from {count} to {10 * count:,}", small, large)
