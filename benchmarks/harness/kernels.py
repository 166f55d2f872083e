"""Contests of single kernels and calls, and the machine's ceilings."""

from __future__ import annotations

import statistics
from dataclasses import dataclass, replace

from .bench import KEEP_MEMORY, Bench
from .measure import Contest, Row
from .models import ALL_PEERS, GPT2, SMALL

LARGE_FLOPS = 10**9  # from here on, a product should come near the ceiling
COLD_BYTES = 128 << 20  # more than a cache holds


def ceilings(bench: Bench) -> dict[str, float]:
    def ms(**job: object) -> float:
        return statistics.median(bench.fresh([bench.program("benchmarks/kernels")], {**job, "steps": 7})().ms)

    flops, count = bench.size((10**10, 1 << 26), (10**8, 1 << 20))
    return {
        "multiply-add GFLOP/s": flops / ms(kind="multiply_add", flops=flops) / 1e6,
        "stream GB/s": 7 * 4 * count / ms(kind="stream", count=count) / 1e6,
        "read GB/s": 4 * 4 * count / ms(kind="read", count=4 * count) / 1e6,
    }


@dataclass(frozen=True)
class Product:
    """[m, k] times [k, n]. A cold right operand comes from memory at every call, as in decoding."""

    m: int
    k: int
    n: int
    batch: int = 1
    left_transposed: bool = False
    right_transposed: bool = False
    accumulate: bool = False
    cold: bool = False

    @property
    def name(self) -> str:
        sizes = ([self.batch] if self.batch > 1 else []) + [self.m, self.k, self.n]
        layout = "nt"[self.left_transposed] + "nt"[self.right_transposed]
        return f"{'x'.join(map(str, sizes))}-{layout}{'-add' if self.accumulate else ''}"

    @property
    def flops(self) -> int:
        return 2 * self.batch * self.m * self.k * self.n


LISTED = [(256, 768, 3072), (1024, 768, 3072), (1024, 768, 50257), (1024, 128, 512), (2048, 2048, 2048)]
PRODUCTS = {
    "plain": [Product(*sizes) for sizes in (*LISTED, (1024, 768, 768), (1024, 3072, 768), (128, 48, 192))],
    # The gradients of the input and of the weight, and the logits of a tied embedding.
    "transposed": [
        *(Product(m, n, k, right_transposed=True) for m, k, n in LISTED),
        *(Product(k, m, n, left_transposed=True) for m, k, n in LISTED),
        Product(768, 256, 3072, left_transposed=True, accumulate=True),
        Product(1024, 768, 50257, right_transposed=True),
    ],
    "batched": [
        Product(64, 64, 64, batch=48, right_transposed=True),
        Product(1024, 64, 1024, batch=12, right_transposed=True),
        Product(1024, 1024, 64, batch=12),
        Product(32, 12, 32, batch=16, right_transposed=True),
    ],
    "odd": [Product(1023, 769, 1531), Product(127, 255, 61), Product(7, 9, 11)],
    "skinny": [
        *(Product(m, 768, 3072, cold=True) for m in (1, 8, 32)),
        *(Product(m, 768, 50257, right_transposed=True, cold=True) for m in (1, 8, 32)),
        Product(4096, 768, 8),
        Product(2048, 8, 2048),
    ],
}


def matmul(bench: Bench, product: Product) -> Contest:
    is_large = product.flops >= LARGE_FLOPS and not product.cold
    if bench.quick:
        product = replace(product, m=min(product.m, 67), k=min(product.k, 96), n=min(product.n, 131))
    right_bytes = 4 * product.batch * product.k * product.n
    copies = -(-bench.size(COLD_BYTES, 1 << 18) // right_bytes) if product.cold else 1
    # Finding how many calls fill a batch also warms up.
    timing = {"steps": 2 if product.flops > 10**10 else 5, "batch_ms": bench.size(40, 1)}
    job = {"kind": "matmul", **vars(product), "copies": copies, **timing}
    program = [bench.program("benchmarks/kernels")]
    peers = {"PyTorch": "torch_jobs.py", "JAX": "jax_jobs.py", "OpenBLAS": "openblas.py"}
    contenders = {"tgraph": bench.kept(program, job)}
    contenders |= {name: bench.kept(bench.peer(script), job, KEEP_MEMORY) for name, script in peers.items()}
    rows = [Row(f"product {product.name}", list(peers), 1.0)]
    if is_large:
        contenders["ceiling"] = bench.kept(
            program, {"kind": "multiply_add", "flops": product.flops, **timing}
        )
        rows.append(Row(f"product {product.name}", ["ceiling"], 0.85))
    return Contest(contenders, rows, flops=product.flops)


def attention(bench: Bench, backward: bool) -> Contest:
    heads, seq = bench.size((12, 4096), (2, 128))
    job = {"kind": "attention", "heads": heads, "seq": seq, "width": 64, "backward": backward, "steps": 4}
    contenders = {"tgraph": bench.fresh([bench.program("benchmarks/models")], job), **bench.peers(job)}
    title = f"causal attention, {heads} x {seq} x 64, forward{' and backward' if backward else ''}"
    return Contest(contenders, [Row(title, ALL_PEERS, 1.1)], warm_up=1)


def gpt_tensors(config: dict[str, int]) -> list[int]:
    width = config["n_embd"]
    vectors = [count * width for count in (1, 1, 3, 1, 1, 1, 4, 1)]
    matrices = [count * width * width for count in (3, 1, 4, 4)]
    embeddings = [config["vocab_size"] * width, config["n_positions"] * width]
    return [*embeddings, *(vectors + matrices) * config["n_layer"], width, width]


def optimizer(bench: Bench, large: bool, clip: float) -> Contest:
    """A step of AdamW.

    alone    StandaloneOptimizer without check_finite, since PyTorch checks nothing
    checked  the same with it, which reads the gradients once more unless clipping already does
    fused    the norm and the update of a Trainer, which always checks
    unfused  the same without fuse_optimizer: a norm and an update for each tensor
    """
    config = bench.size(GPT2, {**SMALL, "n_embd": 256, "n_layer": 1})
    sizes = gpt_tensors(config) if large else [256] * bench.size(2000, 20)
    warm_up, steps = bench.size((2, 8) if large else (10, 50), (1, 3))
    # An eps near the gradients' size. With a smaller one, clipping would change no weight.
    job = {"kind": "adamw", "sizes": sizes, "steps": steps, "clip": clip, "eps": 1e-4}
    ours, stream = (
        [bench.program("benchmarks/adamw")],
        {"kind": "stream", "count": sum(sizes), "steps": steps},
    )
    contenders = {
        "alone": bench.fresh(ours, {**job, "check_finite": False}),
        "checked": bench.fresh(ours, {**job, "check_finite": True}),
        "fused": bench.fresh(ours, {**job, "kind": "trainer", "fuses": True}),
        "unfused": bench.fresh(ours, {**job, "kind": "trainer", "fuses": False}),
        "PyTorch": bench.fresh(bench.peer("torch_jobs.py"), job, settings=KEEP_MEMORY),
        "ceiling": bench.fresh([bench.program("benchmarks/kernels")], stream),
    }
    title = f"AdamW, {len(sizes):,} tensors{', clipped' if clip else ''}"
    pairs = [("alone", "PyTorch"), ("checked", "PyTorch"), ("fused", "PyTorch")]
    pairs += [("alone", "ceiling"), ("fused", "unfused")]
    return Contest(contenders, [Row(f"{title}, {a}", [b], subject=a) for a, b in pairs], warm_up)


def eager_call(bench: Bench, distributed: bool, into: bool) -> Contest:
    """The sum of two tensors of 4 elements. DTensor has only a Python API, so the interpreter counts."""
    kind, peer = ("distributed_add", "DTensor") if distributed else ("add", "libtorch")
    job = {"kind": kind, "into": into, "steps": bench.size(15, 3), "batch_ms": bench.size(30, 2)}
    theirs = bench.peer("torch_jobs.py") if distributed else [bench.libtorch_program()]
    contenders = {
        "tgraph": bench.fresh([bench.program("benchmarks/eager_call")], job, threads=1),
        peer: bench.fresh(theirs, job, threads=1),
    }
    title = f"eager add, {'distributed, ' if distributed else ''}{'given output' if into else 'new result'}"
    return Contest(contenders, [Row(title, [peer])])
