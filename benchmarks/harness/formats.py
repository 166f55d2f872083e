"""Contests in bf16, int8 and int4. Their values differ by rounding, so scripts/check-formats judges those."""

from __future__ import annotations

from dataclasses import replace

from .bench import KEEP_MEMORY, Bench, Command
from .kernels import Product
from .language import LLAMA_1B, PROMPT, SMOLLM2, WARM_UP, Llama, generators, reading, token_time
from .measure import Contender, Contest, Job, Row
from .models import GPT2, ONNX, Gpt, minilm_job

# llama.cpp's name for each, and the bytes that a weight takes here.
FORMATS = {"bf16": ("BF16", 2.0), "int8": ("Q8_0", 8.5 / 8), "int4": ("Q4_0", 4.5 / 8)}
MODELS = {"135m": ("SmolLM2-135M", SMOLLM2), "1b": ("Llama 1.2B", LLAMA_1B)}


def timed(contender: Contender) -> Contender:
    return lambda: replace(contender(), values={})


def matmul(bench: Bench, form: str, target: float | None) -> Contest:
    product = bench.size(
        Product(1024, 2048, 2048, right_transposed=True), Product(67, 96, 131, 1, False, True)
    )
    timing = {"steps": 5, "batch_ms": bench.size(40, 1)}
    job = {"kind": "matmul", **vars(product), "copies": 1, **timing}
    program = [bench.program("benchmarks/kernels")]
    contenders = {
        "tgraph": timed(bench.kept(program, {**job, "format": form})),
        "f32": timed(bench.kept(program, job)),
        "ceiling": bench.kept(
            program, {"kind": "multiply_add", "flops": product.flops, "format": form, **timing}
        ),
    }
    title = f"product {product.name} in {form}"
    return Contest(contenders, [Row(title, ["ceiling"], target), Row(title, ["f32"], 1)], flops=product.flops)


def in_each_format(bench: Bench, prompt: str, steps: int) -> dict[str, Contender]:
    """Ours by their formats, and llama.cpp's by theirs and a setting."""
    contenders = {}
    for form, (theirs, _) in FORMATS.items():
        flags: Command = ("--model", bench.scratch, "--dtype", form)
        if form != "bf16":
            flags = ("--model", bench.scratch / form)
            gpt = bench.program("examples/gpt")
            bench.run([gpt, "quantize", "--model", bench.scratch, "--weights", form, "--save", flags[1]])
        for name, contender in generators(bench, prompt, steps, flags, theirs).items():
            contenders[form if name == "tgraph" else f"{name}, {theirs}"] = timed(contender)
    return contenders


def decode(bench: Bench, size: str) -> Contest:
    model = Llama(bench, sizes=MODELS[size])
    steps = WARM_UP + bench.size(128 if size == "135m" else 32, 8)
    contenders = {
        name: token_time(each, steps) for name, each in in_each_format(bench, PROMPT, steps).items()
    }
    table, rows = model.config["vocab_size"] * model.width, []
    for form, (theirs, each) in FORMATS.items():
        size_in_bytes = (model.weights - table) * each + table * max(each, FORMATS["int8"][1])
        contenders[f"reading {form}"] = reading(bench, int(size_in_bytes))
        title = f"{model.name} in {form}, a greedy token"
        rows.append(Row(title, [name for name in contenders if name.endswith(theirs)], 1.3, form))
        rows.append(Row(title, [f"reading {form}"], 0.9, form))
    return Contest(contenders, rows)


def prompt(bench: Bench, size: str) -> Contest:
    model = Llama(bench, sizes=MODELS[size])
    contenders = in_each_format(bench, (PROMPT * model.seq)[: model.seq], 1)
    theirs = [name for name in contenders if name not in FORMATS]
    title = f"a prompt of {model.seq} tokens"
    return Contest(contenders, [Row(f"{model.name} in {form}, {title}", theirs, 2, form) for form in FORMATS])


def bf16_step(bench: Bench, title: str, command: Command, peer: Command, job: Job) -> Contest:
    """Without bf16 instructions PyTorch takes minutes for a step, so it then stays out."""
    contenders = {
        "tgraph": timed(bench.example([*command, "--dtype", "bf16"])),
        "f32": timed(bench.example(command)),
    }
    has_instructions = bench.fresh(bench.peer("torch_jobs.py"), {"kind": "abilities"})().facts["bf16"]
    rows = [Row(f"{title}, in bf16", ["f32"], 1.5 if has_instructions else 1)]
    if has_instructions or bench.quick:
        ways: dict[str, Job] = {
            "PyTorch, autocast": {"bf16": "autocast"},
            "PyTorch, all in bf16": {"bf16": "all"},
            "torch.compile, autocast": {"bf16": "autocast", "compiled": True},
        }
        contenders |= {
            name: timed(bench.fresh(peer, {**job, **way}, settings=KEEP_MEMORY)) for name, way in ways.items()
        }
        rows.append(Row(f"{title}, in bf16", list(ways), 1.8))
    return Contest(contenders, rows, warm_up=1)


def gpt2_step(bench: Bench) -> Contest:
    work = Gpt("GPT-2 124M", GPT2, 1, 1024).sized(bench)
    command, job = work.write(bench)
    return bf16_step(bench, work.title, command, bench.peer("torch_jobs.py"), job)


def llama_step(bench: Bench) -> Contest:
    model = Llama(bench, 4)
    command, job = model.training(bench, 0)
    return bf16_step(bench, f"{model.name} step, 1 x {model.seq}", command, bench.peer("hf_llama.py"), job)


def lora(bench: Bench) -> Contest:
    model = Llama(bench, 4)
    command, _ = model.training(bench, 8)
    contenders = {
        "tgraph": timed(bench.example([*command, "--dtype", "bf16", "--weights", "int4"])),
        "bf16": timed(bench.example([*command, "--dtype", "bf16"])),
    }
    row = Row(f"{model.name} step, 1 x {model.seq}, LoRA 8 on int4", ["bf16"], 1.1, figure="cost")
    return Contest(contenders, [row], warm_up=1)


def minilm(bench: Bench) -> Contest:
    title, job = minilm_job(bench)
    job = {**job, "format": "int8"}
    contenders = {
        "tgraph": timed(bench.fresh([bench.program("benchmarks/models")], job)),
        ONNX: timed(bench.fresh(bench.peer("onnx_jobs.py"), job, settings=KEEP_MEMORY)),
    }
    return Contest(contenders, [Row(f"{title}, in int8", [ONNX], 1.2)], warm_up=2)
