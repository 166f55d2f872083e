"""Every benchmark, by name, in the order of the table."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from . import budgets, compiling, formats, kernels, language, memory, models, ops, small, tokenizing
from .bench import Bench
from .measure import Contest
from .models import GPT2, MEDIUM, SMALL, TINY, Gpt


@dataclass(frozen=True)
class Benchmark:
    name: str
    seconds: float  # roughly, on two cores, without installing or building
    rounds: int
    prepare: Callable[[Bench], Contest]
    by_default: bool = True


def versus(work: Gpt, target: float | None, share: float | None = None) -> Callable[[Bench], Contest]:
    return partial(models.against_peers, work=work, target=target, share=share)


def in_budget(work: Gpt, budget: str, written_out: bool = False) -> Callable[[Bench], Contest]:
    return partial(budgets.gpt, work=work, budget=budget, written_out=written_out)


WITH_TARGETS = [
    Benchmark("gpt_step/tiny", 70, 3, versus(Gpt("tiny GPT", TINY, 4, 32, warm_up=20, steps=200), 5)),
    Benchmark("gpt_step/small", 100, 3, versus(Gpt("small GPT", SMALL, 8, 128, warm_up=3, steps=20), 1.6)),
    Benchmark("gpt_step/medium", 120, 3, versus(Gpt("medium GPT", MEDIUM, 4, 128, 2, 8), None, 0.8)),
    Benchmark("gpt_step/124m-short", 210, 2, versus(Gpt("GPT-2 124M", GPT2, 4, 64, 2, 3), 1.5, 0.8)),
    Benchmark("gpt_step/124m-long", 420, 2, models.long_step),
    Benchmark("llama/train", 400, 2, partial(language.train, lora=0)),
    Benchmark("llama/lora", 400, 2, partial(language.train, lora=8)),
    Benchmark("llama/decode", 45, 3, language.decode_llama),
    Benchmark("llama/prompt", 40, 5, language.prompt),
    *(
        Benchmark(f"formats/matmul/{form}", 8, 5, partial(formats.matmul, form=form, target=target))
        for form, target in (("bf16", 0.8), ("int8", 0.7), ("int4", None))
    ),
    Benchmark("formats/step/gpt2", 90, 2, formats.gpt2_step),
    Benchmark("formats/step/llama", 70, 2, formats.llama_step),
    Benchmark("formats/lora", 60, 2, formats.lora),
    Benchmark("formats/decode/135m", 70, 3, partial(formats.decode, size="135m")),
    Benchmark("formats/decode/1b", 200, 2, partial(formats.decode, size="1b")),
    Benchmark("formats/prompt/135m", 60, 3, partial(formats.prompt, size="135m")),
    Benchmark("formats/prompt/1b", 330, 2, partial(formats.prompt, size="1b")),
    Benchmark("formats/minilm", 30, 3, formats.minilm),
    *(
        Benchmark(f"memory/{name}", seconds, 1, partial(memory.in_total, run=run))
        for (name, run), seconds in zip(memory.RUNS.items(), (120, 60, 200, 400, 800))
    ),
    Benchmark("inference/gpt", 320, 2, versus(Gpt("GPT-2 124M", GPT2, 4, 1024, trains=False), 1.3)),
    Benchmark("inference/minilm", 100, 2, models.minilm),
    Benchmark("inference/evoformer", 140, 2, models.evoformer),
    Benchmark("inference/resnet", 70, 3, models.resnet),
    Benchmark("inference/sensor", 25, 3, models.sensor),
    *(
        Benchmark(f"small/{model}/{width}", 4, 5, partial(small.call, model=model, width=width))
        for model in small.MODELS
        for width in small.WIDTHS
    ),
    Benchmark("attention/forward", 60, 2, partial(kernels.attention, backward=False)),
    Benchmark("attention/backward", 110, 2, partial(kernels.attention, backward=True)),
    *(
        Benchmark(
            f"matmul/{family}/{product.name}",
            4 + product.flops / 2e9,
            3,
            partial(kernels.matmul, product=product),
        )
        for family, products in kernels.PRODUCTS.items()
        for product in products
    ),
    *(
        Benchmark(f"ops/{name}/{times}x", 12, 2, partial(ops.against_pytorch, work=work, times=times))
        for name, work in ops.WORKS.items()
        for times in (1, 10)
    ),
    *(
        Benchmark(f"tokenize/{kind}/{cut}", 30, 2, partial(tokenizing.against_tokenizers, kind=kind, cut=cut))
        for kind in tokenizing.KINDS
        for cut in tokenizing.CUTS
    ),
    Benchmark("threads", 45, 2, models.two_threads),
    Benchmark("busy", 30, 3, models.busy_machine),
    Benchmark("start_up", 30, 5, models.start_up),
    Benchmark("scaling/batch", 10, 3, partial(models.gpt_growth, grows="batch")),
    Benchmark("scaling/layers", 10, 3, partial(models.gpt_growth, grows="layers")),
    Benchmark("scaling/tensors", 10, 3, models.tensor_growth),
    Benchmark("compile/readme", 360, 2, compiling.readme),
    Benchmark("compile/static", 60, 2, small.compile_static),
    Benchmark("compile/gpt", 90, 1, compiling.gpt),
    Benchmark("compile/growth", 240, 1, compiling.growth),
]

OTHERS: list[tuple[str, float, int, Callable[[Bench], Contest]]] = [
    ("chunking/evoformer", 170, 1, budgets.evoformer),
    ("chunking/loss", 60, 2, in_budget(budgets.two_layers(4096), "10%", written_out=True)),
    ("chunking/train", 300, 1, in_budget(Gpt("GPT-2 124M", GPT2, 4, 1024), "256MiB")),
    ("chunking/long", 170, 1, in_budget(budgets.two_layers(20000), "256MiB")),
    ("tradeoff/forward", 20, 2, partial(budgets.tradeoff, kind="forward")),
    ("tradeoff/backward", 50, 2, partial(budgets.tradeoff, kind="backward")),
    ("bind", 5, 3, budgets.bind),
    ("mesh_step", 190, 1, models.two_ranks),
    ("optimizer/124m-plain", 45, 3, partial(kernels.optimizer, large=True, clip=0)),
    ("optimizer/124m-clip", 50, 3, partial(kernels.optimizer, large=True, clip=1)),
    ("optimizer/small", 15, 3, partial(kernels.optimizer, large=False, clip=0)),
    ("eager_call/into", 5, 5, partial(kernels.eager_call, distributed=False, into=True)),
    ("eager_call/new", 5, 5, partial(kernels.eager_call, distributed=False, into=False)),
    ("eager_call/distributed-into", 20, 5, partial(kernels.eager_call, distributed=True, into=True)),
    ("eager_call/distributed-new", 20, 5, partial(kernels.eager_call, distributed=True, into=False)),
    ("decode", 60, 3, language.decode_gpt2),
]

BENCHMARKS = [*WITH_TARGETS, *(Benchmark(*fields, by_default=False) for fields in OTHERS)]
