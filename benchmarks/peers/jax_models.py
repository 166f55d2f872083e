"""GPT-2, BERT and the Evoformer block in JAX, as functions of a flat dictionary of weights."""

from __future__ import annotations

import math

import jax
from jax import numpy as jnp

Weights = dict[str, jax.Array]


def normalized(x: jax.Array, epsilon: float = 1e-5) -> jax.Array:
    centered = x - x.mean(-1, keepdims=True)
    return centered * jax.lax.rsqrt(jnp.square(centered).mean(-1, keepdims=True) + epsilon)


def attend(q: jax.Array, k: jax.Array, v: jax.Array, bias: jax.Array | float = 0.0) -> jax.Array:
    """Of [..., head, seq, feature]. JAX has no fused attention on a CPU."""
    return jax.nn.softmax((q / math.sqrt(q.shape[-1])) @ k.mT + bias) @ v


def causal(seq: int) -> jax.Array:
    return jnp.where(jnp.tri(seq, dtype=bool), 0.0, -jnp.inf)


def self_attention(qkv: list[jax.Array], batch: int, heads: int, bias: jax.Array | float = 0.0) -> jax.Array:
    """Of [token, width], as the transformers below keep their streams."""
    tokens, width = qkv[0].shape
    q, k, v = (part.reshape(batch, -1, heads, width // heads).swapaxes(1, 2) for part in qkv)
    return attend(q, k, v, bias).swapaxes(1, 2).reshape(tokens, width)


def gpt_loss(w: Weights, tokens: jax.Array, labels: jax.Array, config: dict[str, int]) -> jax.Array:
    def linear(name: str, x: jax.Array) -> jax.Array:
        return x @ w[f"{name}.weight"] + w[f"{name}.bias"]

    def norm(name: str, x: jax.Array) -> jax.Array:
        return normalized(x) * w[f"{name}.weight"] + w[f"{name}.bias"]

    batch, seq = tokens.shape
    x = (w["wte.weight"][tokens] + w["wpe.weight"][:seq]).reshape(batch * seq, -1)
    for i in range(config["n_layer"]):
        qkv = jnp.split(linear(f"h.{i}.attn.c_attn", norm(f"h.{i}.ln_1", x)), 3, axis=-1)
        x += linear(f"h.{i}.attn.c_proj", self_attention(qkv, batch, config["n_head"], causal(seq)))
        x += linear(f"h.{i}.mlp.c_proj", jax.nn.gelu(linear(f"h.{i}.mlp.c_fc", norm(f"h.{i}.ln_2", x))))
    logits = norm("ln_f", x) @ w["wte.weight"].T
    return (
        jax.nn.logsumexp(logits, -1) - jnp.take_along_axis(logits, labels.reshape(-1, 1), -1)[:, 0]
    ).mean()


def sentence_embeddings(w: Weights, tokens: jax.Array, layers: int, heads: int) -> jax.Array:
    def linear(name: str, x: jax.Array) -> jax.Array:
        return x @ w[f"{name}.weight"].T + w[f"{name}.bias"]

    def norm(name: str, x: jax.Array) -> jax.Array:
        return normalized(x, 1e-12) * w[f"{name}.LayerNorm.weight"] + w[f"{name}.LayerNorm.bias"]

    words, types, positions = (
        w[f"embeddings.{x}_embeddings.weight"] for x in ("word", "token_type", "position")
    )
    x = norm("embeddings", words[tokens] + types[0] + positions).reshape(tokens.size, -1)
    for i in range(layers):
        qkv = [linear(f"{i}.attention.self.{part}", x) for part in ("query", "key", "value")]
        attended = linear(f"{i}.attention.output.dense", self_attention(qkv, len(tokens), heads))
        x = norm(f"{i}.attention.output", x + attended)
        hidden = jax.nn.gelu(linear(f"{i}.intermediate.dense", x), approximate=False)
        x = norm(f"{i}.output", x + linear(f"{i}.output.dense", hidden))
    mean = x.reshape(*tokens.shape, -1).mean(1)
    return mean / jnp.linalg.norm(mean, axis=-1, keepdims=True)


def evoformer_block(w: Weights, m: jax.Array, z: jax.Array) -> tuple[jax.Array, jax.Array]:
    """As in torch_evoformer.py."""

    def norm(name: str, x: jax.Array) -> jax.Array:
        return normalized(x) * w[f"{name}.gain"] + w[f"{name}.bias"]

    def project(name: str, x: jax.Array) -> jax.Array:
        return jnp.tensordot(x, w[name], x.ndim - 2)

    def linear(name: str, x: jax.Array) -> jax.Array:
        return project(f"{name}.weight", x) + w[f"{name}.bias"]

    def gated(gate: str, x: jax.Array, value: jax.Array) -> jax.Array:
        return jax.nn.sigmoid(linear(gate, x)) * value

    def along_rows(name: str, x: jax.Array, bias: jax.Array | float = 0.0) -> jax.Array:
        q, k, v = (project(f"{name}.{part}", x).swapaxes(1, 2) for part in ("query", "key", "value"))
        return linear(f"{name}.output", gated(f"{name}.gate", x, attend(q, k, v, bias).swapaxes(1, 2)))

    def transition(name: str, x: jax.Array) -> jax.Array:
        return linear(f"{name}.output", jax.nn.relu(linear(f"{name}.up", norm(f"{name}.norm", x))))

    def triangle_product(name: str, z: jax.Array, equation: str) -> jax.Array:
        z = norm(f"{name}.norm", z)
        a, b = (gated(f"{name}.{x}.gate", z, linear(f"{name}.{x}.value", z)) for x in ("left", "right"))
        edges = norm(f"{name}.edge_norm", jnp.einsum(equation, a, b))
        return gated(f"{name}.gate", z, linear(f"{name}.output", edges))

    def triangle_attention(name: str, z: jax.Array) -> jax.Array:
        z = norm(f"{name}.attention.norm", z)
        return along_rows(f"{name}.attention", z, project(f"{name}.pair_weight", z).transpose(2, 0, 1))

    bias = project("rows.pair_weight", norm("rows.pair_norm", z)).transpose(2, 0, 1)
    m += along_rows("rows.attention", norm("rows.attention.norm", m), bias)
    m += along_rows("columns", norm("columns.norm", m).swapaxes(0, 1)).swapaxes(0, 1)
    m += transition("msa_transition", m)
    a, b = (linear(f"outer.{side}", norm("outer.norm", m)) for side in ("left", "right"))
    z += linear("outer.output", jnp.einsum("sia,sjb->ijab", a / len(m), b))
    z += triangle_product("outgoing", z, "ikc,jkc->ijc")
    z += triangle_product("incoming", z, "kic,kjc->ijc")
    z += triangle_attention("starting", z)
    z += triangle_attention("ending", z.swapaxes(0, 1)).swapaxes(0, 1)
    return m, z + transition("pair_transition", z)
