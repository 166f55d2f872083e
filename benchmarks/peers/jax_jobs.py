"""JAX as a contender. Each job is one jitted function, which is given the buffers that it replaces."""

from __future__ import annotations

import itertools
import json
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import jax
from jax import numpy as jnp
from jax_models import Weights, attend, causal, evoformer_block, gpt_loss, sentence_embeddings
from job import Job, Report, matmul_operands, pattern, samples_of, serve, time_steps
from safetensors.numpy import load_file

BETA1, BETA2, EPS = 0.9, 0.999, 1e-8


def load(path: Path | str) -> Weights:
    return {name: jnp.array(array) for name, array in load_file(path).items()}


def measure(job: Job, names: list[str], function: Callable[..., Any], *arguments: object) -> Report:
    """`function` returns an array for each name."""
    jitted = jax.jit(function)
    results: list[jax.Array] = []

    def step() -> None:
        results.clear()
        results.extend(jax.block_until_ready(jitted(*arguments)))

    return {"ms": time_steps(job, step), "values": {name: samples_of(x) for name, x in zip(names, results)}}


def read_gpt(job: Job) -> tuple[Callable[..., jax.Array], Weights, Iterator[tuple[jax.Array, jax.Array]]]:
    folder = Path(job["folder"])
    data = load_file(folder / "batches.safetensors")
    batches = [(jnp.array(ids), jnp.array(labels)) for ids, labels in zip(data["input_ids"], data["labels"])]
    loss = partial(gpt_loss, config=json.loads((folder / "config.json").read_text()))
    return loss, load(folder / "model.safetensors"), iter(batches)


def train(job: Job) -> Report:
    loss_of, weights, batches = read_gpt(job)

    def update(state: Any, tokens: jax.Array, labels: jax.Array) -> Any:
        w, first, second, count = state
        loss, gradients = jax.value_and_grad(loss_of)(w, tokens, labels)
        norm = jnp.sqrt(sum(jnp.vdot(g, g) for g in gradients.values()))
        scale, count = jnp.minimum(1, job["clip"] / (norm + 1e-6)), count + 1
        rate, root = job["lr"] / (1 - BETA1**count), jax.lax.rsqrt(1 - BETA2**count)
        for name, gradient in gradients.items():
            first[name] = BETA1 * first[name] + (1 - BETA1) * scale * gradient
            second[name] = BETA2 * second[name] + (1 - BETA2) * jnp.square(scale * gradient)
            kept = 1 - job["lr"] * job["weight_decay"] if gradient.ndim == 2 else 1
            w[name] = kept * w[name] - rate * first[name] / (jnp.sqrt(second[name]) * root + EPS)
        return (w, first, second, count), loss, norm

    jitted = jax.jit(update, donate_argnums=0)
    state = (weights, *(jax.tree.map(jnp.zeros_like, weights) for _ in range(2)), jnp.zeros(()))
    values: dict[str, list[float]] = {"loss": [], "grad_norm": []}

    def step() -> None:
        nonlocal state
        state, loss, norm = jitted(state, *next(batches))
        values["loss"].append(float(loss))
        values["grad_norm"].append(float(norm))
        state[3].block_until_ready()  # the results of one call are ready together

    return {"ms": time_steps(job, step), "values": values}


def evaluate(job: Job) -> Report:
    loss_of, weights, batches = read_gpt(job)
    jitted, losses = jax.jit(loss_of), []
    times = time_steps(job, lambda: losses.append(float(jitted(weights, *next(batches)))))
    return {"ms": times, "values": {"loss": losses}}


def minilm(job: Job) -> Report:
    weights, stack = load(job["file"]), "encoder.layer."
    for name in [name for name in weights if name.startswith(stack)]:
        weights |= {name.replace(stack, f"{i}."): piece for i, piece in enumerate(weights.pop(name))}
    embed = partial(sentence_embeddings, layers=job["layers"], heads=job["heads"])
    return measure(job, ["output"], lambda w, tokens: [embed(w, tokens)], weights, weights.pop("tokens"))


def evoformer(job: Job) -> Report:
    tensors = {name.removeprefix("weights."): x for name, x in load(job["file"]).items()}
    return measure(
        job, ["msa", "pair"], evoformer_block, tensors, tensors["inputs.msa"], tensors["inputs.pair"]
    )


def attention(job: Job) -> Report:
    def forward(q: jax.Array, k: jax.Array, v: jax.Array) -> list[jax.Array]:
        return [attend(q, k, v, causal(job["seq"]))]

    def backward(q: jax.Array, k: jax.Array, v: jax.Array, upstream: jax.Array) -> Any:
        outputs, pull_back = jax.vjp(forward, q, k, v)
        return [*outputs, *pull_back([upstream])]

    operands = [jnp.array(pattern((job["heads"], job["seq"], job["width"]), seed)) for seed in (1, 2, 3, 4)]
    if job["backward"]:
        return measure(job, ["output", "dq", "dk", "dv"], backward, *operands)
    return measure(job, ["output"], forward, *operands[:3])


def matmul(job: Job) -> Report:
    stored, copies, out = matmul_operands(job)
    left, out, rights = jnp.array(stored), jnp.array(out), itertools.cycle([jnp.array(x) for x in copies])

    def product(out: jax.Array, a: jax.Array, b: jax.Array) -> jax.Array:
        result = (a.mT if job["left_transposed"] else a) @ (b.mT if job["right_transposed"] else b)
        return out + result if job["accumulate"] else result

    jitted = jax.jit(product, donate_argnums=0, keep_unused=True)

    def multiply() -> jax.Array:
        nonlocal out
        out = jitted(out, left, next(rights)).block_until_ready()
        return out

    # NumPy's view of a buffer would keep it from being donated.
    return {"values": {"output": samples_of(multiply().copy())}, "ms": time_steps(job, multiply)}


if __name__ == "__main__":
    jax.config.update("jax_cpu_enable_async_dispatch", False)  # every call is waited for
    serve({kind.__name__: kind for kind in (train, evaluate, minilm, evoformer, attention, matmul)})
