"""The evoformer example's block in PyTorch, with the same names and shapes for its weights.

The algorithms' numbers are those of the supplement to Jumper et al. (2021).
"""

from __future__ import annotations

import math

import torch
from torch.nn import functional

MSA_HEADS, PAIR_HEADS, FEATURES, OUTER_WIDTH, EDGE_WIDTH, EXPANSION = 8, 4, 32, 32, 128, 4


def random_weights(msa_width: int, pair_width: int) -> dict[str, torch.Tensor]:
    """A matrix has its inputs' dimensions first."""
    weights = {}

    def matrix(name: str, inputs: list[int], outputs: list[int]) -> None:
        weights[name] = torch.randn(*inputs, *outputs) / math.sqrt(math.prod(inputs))

    def linear(name: str, inputs: list[int], outputs: list[int]) -> None:
        matrix(f"{name}.weight", inputs, outputs)
        weights[f"{name}.bias"] = 0.1 * torch.randn(outputs)

    def norm(name: str, width: int) -> None:
        weights[f"{name}.gain"] = 1 + 0.1 * torch.randn(width)
        weights[f"{name}.bias"] = 0.1 * torch.randn(width)

    def attention(name: str, width: int, heads: int) -> None:
        norm(f"{name}.norm", width)
        for part in ("query", "key", "value"):
            matrix(f"{name}.{part}", [width], [heads, FEATURES])
        linear(f"{name}.gate", [width], [heads, FEATURES])
        linear(f"{name}.output", [heads, FEATURES], [width])

    attention("rows.attention", msa_width, MSA_HEADS)
    norm("rows.pair_norm", pair_width)
    matrix("rows.pair_weight", [pair_width], [MSA_HEADS])
    attention("columns", msa_width, MSA_HEADS)
    for name, width in (("msa_transition", msa_width), ("pair_transition", pair_width)):
        norm(f"{name}.norm", width)
        linear(f"{name}.up", [width], [EXPANSION * width])
        linear(f"{name}.output", [EXPANSION * width], [width])
    norm("outer.norm", msa_width)
    linear("outer.left", [msa_width], [OUTER_WIDTH])
    linear("outer.right", [msa_width], [OUTER_WIDTH])
    linear("outer.output", [OUTER_WIDTH, OUTER_WIDTH], [pair_width])
    for name in ("outgoing", "incoming"):
        norm(f"{name}.norm", pair_width)
        for part in ("left.gate", "left.value", "right.gate", "right.value"):
            linear(f"{name}.{part}", [pair_width], [EDGE_WIDTH])
        norm(f"{name}.edge_norm", EDGE_WIDTH)
        linear(f"{name}.gate", [pair_width], [pair_width])
        linear(f"{name}.output", [EDGE_WIDTH], [pair_width])
    for name in ("starting", "ending"):
        attention(f"{name}.attention", pair_width, PAIR_HEADS)
        matrix(f"{name}.pair_weight", [pair_width], [PAIR_HEADS])
    return weights


class Block:
    """Takes an alignment of [sequence, residue, width] and pairs of [residue, residue, width]."""

    def __init__(self, weights: dict[str, torch.Tensor], fused: bool = False) -> None:
        self.weights = weights
        self.fused = fused  # whether attention is

    def norm(self, name: str, x: torch.Tensor) -> torch.Tensor:
        gain, bias = self.weights[f"{name}.gain"], self.weights[f"{name}.bias"]
        return functional.layer_norm(x, gain.shape, gain, bias)

    def project(self, name: str, x: torch.Tensor) -> torch.Tensor:
        return torch.tensordot(x, self.weights[name], dims=1)

    def linear(self, name: str, x: torch.Tensor) -> torch.Tensor:
        """From all of the dimensions of `x` but the first two."""
        weight, bias = self.weights[f"{name}.weight"], self.weights[f"{name}.bias"]
        flat = functional.linear(x.flatten(2), weight.reshape(-1, bias.numel()).T, bias.flatten())
        return flat.unflatten(-1, bias.shape)

    def attend(
        self, name: str, x: torch.Tensor, queries: str, keys: str, scores: str, bias: torch.Tensor | None
    ) -> torch.Tensor:
        """The strings are subscripts for einsum, in which h is the head. The scores end with the key."""
        q, k, v = (self.project(f"{name}.{part}", x) for part in ("query", "key", "value"))
        bias = None if bias is None else bias.contiguous()
        if self.fused:
            rows, columns = f"{scores[:3]}c", f"{scores[:2]}{scores[3]}c"
            q = torch.einsum(f"{queries}hc->{rows}", q)
            k, v = (torch.einsum(f"{keys}hc->{columns}", part) for part in (k, v))
            heads = functional.scaled_dot_product_attention(q, k, v, None if bias is None else bias[None])
            heads = torch.einsum(f"{rows}->{queries}hc", heads)
        else:
            logits = torch.einsum(f"{queries}hc,{keys}hc->{scores}", q / math.sqrt(FEATURES), k)
            if bias is not None:
                logits = logits + bias
            heads = torch.einsum(f"{scores},{keys}hc->{queries}hc", logits.softmax(-1), v)
        return self.linear(f"{name}.output", self.linear(f"{name}.gate", x).sigmoid() * heads)

    def row_attention(self, m: torch.Tensor, z: torch.Tensor) -> torch.Tensor:
        """Algorithm 7."""
        bias = torch.einsum("ijh->hij", self.project("rows.pair_weight", self.norm("rows.pair_norm", z)))
        return self.attend("rows.attention", self.norm("rows.attention.norm", m), "si", "sj", "shij", bias)

    def column_attention(self, m: torch.Tensor) -> torch.Tensor:
        """Algorithm 8."""
        return self.attend("columns", self.norm("columns.norm", m), "si", "ti", "ihst", None)

    def transition(self, name: str, x: torch.Tensor) -> torch.Tensor:
        """Algorithms 9 and 15."""
        return self.linear(f"{name}.output", self.linear(f"{name}.up", self.norm(f"{name}.norm", x)).relu())

    def outer_product_mean(self, m: torch.Tensor) -> torch.Tensor:
        """Algorithm 10."""
        m = self.norm("outer.norm", m)
        a, b = self.linear("outer.left", m), self.linear("outer.right", m)
        return self.linear("outer.output", torch.einsum("sia,sjb->ijab", a / len(m), b))

    def triangle_product(self, name: str, z: torch.Tensor, equation: str) -> torch.Tensor:
        """Algorithms 11 and 12."""
        z = self.norm(f"{name}.norm", z)
        a, b = (
            self.linear(f"{name}.{side}.gate", z).sigmoid() * self.linear(f"{name}.{side}.value", z)
            for side in ("left", "right")
        )
        # With the channels first in memory, the product is one batch of dense matrices.
        a, b = (edges.permute(2, 0, 1).contiguous() for edges in (a, b))
        update = self.linear(f"{name}.output", self.norm(f"{name}.edge_norm", torch.einsum(equation, a, b)))
        return self.linear(f"{name}.gate", z).sigmoid() * update

    def triangle_attention(
        self, name: str, z: torch.Tensor, keys: str, scores: str, third_edge: str
    ) -> torch.Tensor:
        """Algorithms 13 and 14."""
        z = self.norm(f"{name}.attention.norm", z)
        bias = torch.einsum(f"{third_edge}h->{scores[1:]}", self.project(f"{name}.pair_weight", z))
        return self.attend(f"{name}.attention", z, "ij", keys, scores, bias)

    def __call__(self, m: torch.Tensor, z: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The body of algorithm 6."""
        m = m + self.row_attention(m, z)
        m = m + self.column_attention(m)
        m = m + self.transition("msa_transition", m)
        z = z + self.outer_product_mean(m)
        z = z + self.triangle_product("outgoing", z, "cik,cjk->ijc")
        z = z + self.triangle_product("incoming", z, "cki,ckj->ijc")
        z = z + self.triangle_attention("starting", z, keys="ik", scores="ihjk", third_edge="jk")
        z = z + self.triangle_attention("ending", z, keys="kj", scores="jhik", third_edge="ki")
        z = z + self.transition("pair_transition", z)
        return m, z
