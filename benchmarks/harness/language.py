"""Contests of generating, and of training a model with SmolLM2-135M's sizes."""

from __future__ import annotations

import statistics
from dataclasses import replace

from .bench import KEEP_MEMORY, Bench, Command
from .measure import Contender, Contest, Failure, Job, Report, Row
from .models import GPT2, OPTIMIZER, SMALL, Gpt, step_limit

SMOLLM2 = {
    "vocab_size": 49152,
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_hidden_layers": 30,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "max_position_embeddings": 8192,
    "tie_word_embeddings": True,
}
LLAMA_1B = SMOLLM2 | {
    "vocab_size": 128256,
    "hidden_size": 2048,
    "intermediate_size": 8192,
    "num_hidden_layers": 16,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
}
LITTLE = SMOLLM2 | {"vocab_size": 300, "hidden_size": 288, "intermediate_size": 64, "num_hidden_layers": 2}
LLAMA_CPP = ("llama.cpp", "llama.cpp, flash attention")
PROMPT, WARM_UP = "Once upon a time", 4


class Llama:
    """It writes the weights and the batches."""

    def __init__(
        self,
        bench: Bench,
        steps: int = 1,
        sizes: tuple[str, dict[str, int]] = ("SmolLM2-135M", SMOLLM2),
        seq: int = 512,
    ) -> None:
        self.name, self.config = bench.size(sizes, ("small Llama", LITTLE))
        self.steps = steps
        self.seq, self.layers, self.width = (
            bench.size(seq, 32),
            *map(self.config.__getitem__, ("num_hidden_layers", "hidden_size")),
        )
        hidden = self.config["intermediate_size"]
        keys = self.width // self.config["num_attention_heads"] * self.config["num_key_value_heads"]
        self.linears = [
            (self.width, other) for other in (self.width, self.width, keys, keys, hidden, hidden, hidden)
        ]
        self.weights = (
            self.layers * sum(a * b for a, b in self.linears) + self.config["vocab_size"] * self.width
        )
        job = {
            "kind": "write",
            "folder": bench.scratch,
            "config": self.config,
            "steps": steps,
            "seq": self.seq,
        }
        bench.fresh(bench.peer("hf_llama.py"), job)()

    def training(self, bench: Bench, lora: int) -> tuple[Command, Job]:
        """The example's command, and the same as a peer's job."""
        flags = [f"--{key.replace('_', '-')}={value}" for key, value in OPTIMIZER.items()]
        data = ("--model", bench.scratch, "--batches", bench.scratch / "batches.safetensors")
        command = [bench.program("examples/gpt"), "train", *data, *flags, *(("--lora", lora) if lora else ())]
        return command, {
            "kind": "train",
            "folder": bench.scratch,
            "steps": self.steps,
            "lora": lora,
            **OPTIMIZER,
        }

    def limit(self, bench: Bench, lora: int, count: int) -> Contender:
        """A trained matrix is in three products, and a frozen one in two. A token sees half the others."""
        trained = lora * self.layers * sum(a + b for a, b in self.linears) if lora else self.weights
        attention = self.layers * self.width * (self.seq + 1)
        flops = 2 * (3 * (trained + attention) + (2 * self.weights if lora else 0)) * self.seq
        return step_limit(bench, flops, trained, count)


def train(bench: Bench, lora: int) -> Contest:
    warm_up, steps = 1, 4
    model = Llama(bench, steps)
    command, job = model.training(bench, lora)

    def compared(contender: Contender) -> Contender:
        """Each side draws its own adapters, so only their first losses agree."""

        def contend() -> Report:
            report = contender()
            return replace(report, values={"loss": report.values["loss"][:1]}) if lora else report

        return contend

    peer = bench.peer("hf_llama.py")
    contenders = {
        "tgraph": compared(bench.example(command)),
        "ceiling": model.limit(bench, lora, warm_up + 1),
        "PyTorch": compared(bench.fresh(peer, job, settings=KEEP_MEMORY)),
        "torch.compile": compared(bench.fresh(peer, {**job, "compiled": True}, settings=KEEP_MEMORY)),
    }
    title = f"{model.name} step, 1 x {model.seq}, {f'LoRA {lora}' if lora else 'every weight'}"
    rows = [Row(title, ["PyTorch", "torch.compile"], 1.5), Row(title, ["ceiling"], 0.75)]
    return Contest(contenders, rows, warm_up)


def generators(
    bench: Bench, prompt: str, steps: int, model: Command = (), form: str = "F32"
) -> dict[str, Contender]:
    """For the model in the scratch folder, whose tokens are bytes. `form` is llama.cpp's name of a format."""
    peer, wide, file = bench.peer("llama_jobs.py"), bench.scratch / "F32.gguf", bench.scratch / f"{form}.gguf"
    if not wide.exists():
        bench.fresh(peer, {"kind": "write", "folder": bench.scratch, "file": wide})()
    if file != wide:
        bench.fresh(peer, {"kind": "quantize", "from": wide, "file": file, "format": form})()
    flags = (
        *(model or ("--model", bench.scratch)),
        "--prompt",
        prompt,
        "--tokens",
        steps,
        "--temperature",
        0,
    )
    job: Job = {"kind": "generate", "file": file, "length": len(prompt), "steps": steps}
    return {
        "tgraph": bench.example([bench.program("examples/gpt"), "generate", *flags]),
        **{name: bench.fresh(peer, {**job, "flash": name != LLAMA_CPP[0]}) for name in LLAMA_CPP},
    }


def token_time(contender: Contender, steps: int) -> Contender:
    """The mean."""

    def contend() -> Report:
        report = contender()
        if len(report.ms) != steps:
            raise Failure(f"a contender made {len(report.ms)} tokens, not {steps}")
        return replace(report, ms=[statistics.mean(report.ms[WARM_UP:])])

    return contend


def reading(bench: Bench, size: int) -> Contender:
    return bench.fresh(
        [bench.program("benchmarks/kernels")], {"kind": "read", "count": size // 4, "steps": 9}
    )


def decoding(bench: Bench, weights: int, **others: Contender) -> dict[str, Contender]:
    """The ceiling reads the weights once."""
    steps = WARM_UP + bench.size(128, 8)
    contenders = generators(bench, PROMPT, steps) | others
    return {name: token_time(each, steps) for name, each in contenders.items()} | {
        "ceiling": reading(bench, 4 * weights)
    }


def decode_llama(bench: Bench) -> Contest:
    model = Llama(bench)
    title = f"{model.name}, a greedy token"
    return Contest(decoding(bench, model.weights), [Row(title, LLAMA_CPP, 1.0), Row(title, ["ceiling"], 0.9)])


def decode_gpt2(bench: Bench) -> Contest:
    config = bench.size(GPT2, SMALL)
    Gpt("", config, 1, 1).write(bench)
    job = {
        "kind": "generate",
        "folder": bench.scratch,
        "prompt": PROMPT,
        "steps": WARM_UP + bench.size(128, 8),
    }
    width = config["n_embd"]
    weights = (config["n_layer"] * (12 * width + 13) + config["vocab_size"] + 3) * width  # and one position
    theirs = bench.fresh(bench.peer("torch_jobs.py"), job, settings=KEEP_MEMORY)
    title = f"{bench.size('GPT-2 124M', 'small GPT')}, a greedy token"
    rows = [Row(title, ["transformers", *LLAMA_CPP]), Row(title, ["ceiling"])]
    return Contest(decoding(bench, weights, transformers=theirs), rows)


def prompt(bench: Bench) -> Contest:
    """Each side's first, in a new process."""
    model = Llama(bench)
    contenders = generators(bench, (PROMPT * model.seq)[: model.seq], 1)
    return Contest(contenders, [Row(f"{model.name}, a prompt of {model.seq} tokens", LLAMA_CPP, 1.5)])
