"""PyTorch as a contender: eager, or through torch.compile where a job says `compiled`."""

from __future__ import annotations

import itertools
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from job import Job, Report, matmul_operands, pattern, samples_of, serve, time_steps
from safetensors import safe_open
from safetensors.torch import load_file
from torch.nn import functional
from torch_convnets import ResNet, Sensor
from torch_evoformer import Block
from torch_gpt import Gpt, activation_bytes, run_steps, training_step


def prepared(model: Any, job: Job) -> Any:
    """Freezing makes constants of the weights in inference, which lets the compiler pack them."""
    if not job.get("compiled"):
        return model
    from torch._inductor import config

    config.freezing = not torch.is_grad_enabled()
    return torch.compile(model, dynamic=False, fullgraph=True, options={"cpp_wrapper": True})


def measure(job: Job, names: list[str], call: Callable[[], Any]) -> Report:
    """`call` returns a tensor for each name."""
    results: list[torch.Tensor] = []

    def step() -> None:
        results.clear()
        results.extend(call())

    times = time_steps(job, step)
    return {"ms": times, "values": {name: samples_of(x.detach()) for name, x in zip(names, results)}}


def train(job: Job) -> Report:
    return run_steps(job, training_step(prepared(Gpt(Path(job["folder"])), job), job))


def abilities(_: Job) -> Report:
    return {
        "ms": [],
        "facts": {"bf16": torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported()},
    }


def evaluate(job: Job) -> Report:
    with torch.no_grad():
        model = prepared(Gpt(Path(job["folder"]), job.get("written_out", False)).eval(), job)
        return run_steps(job, lambda tokens, labels: (model(tokens, labels),))


class Bert(torch.nn.Module):  # type: ignore[misc]
    """Mean-pooled, normalized embeddings. No sentence is padded, so it needs no mask."""

    def __init__(self, tensors: dict[str, torch.Tensor], heads: int) -> None:
        super().__init__()
        self.heads, self.layers = heads, len(tensors["encoder.layer.output.dense.bias"])
        for part in ("weight", "bias"):
            qkv = [tensors.pop(f"encoder.layer.attention.self.{x}.{part}") for x in ("query", "key", "value")]
            tensors[f"encoder.layer.qkv.{part}"] = torch.cat(qkv, dim=1)
        self.weights = torch.nn.ParameterDict()
        for name, tensor in tensors.items():
            key = name.replace("encoder.layer", "{}").replace(".", "/")
            for layer, piece in enumerate(tensor if "{}" in key else [tensor]):
                self.weights[key.format(layer)] = piece.clone()

    def linear(self, name: str, x: torch.Tensor) -> torch.Tensor:
        return functional.linear(x, self.weights[f"{name}/weight"], self.weights[f"{name}/bias"])

    def norm(self, name: str, x: torch.Tensor) -> torch.Tensor:
        gain, bias = self.weights[f"{name}/LayerNorm/weight"], self.weights[f"{name}/LayerNorm/bias"]
        return functional.layer_norm(x, gain.shape, gain, bias, 1e-12)

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        words, types, positions = (
            self.weights[f"embeddings/{name}_embeddings/weight"]
            for name in ("word", "token_type", "position")
        )
        x = self.norm("embeddings", functional.embedding(tokens, words) + (types[0] + positions))
        for i in range(self.layers):
            q, k, v = self.linear(f"{i}/qkv", x).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
            heads = functional.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)
            x = self.norm(f"{i}/attention/output", x + self.linear(f"{i}/attention/output/dense", heads))
            hidden = functional.gelu(self.linear(f"{i}/intermediate/dense", x))
            x = self.norm(f"{i}/output", x + self.linear(f"{i}/output/dense", hidden))
        return functional.normalize(x.mean(1))


def minilm(job: Job) -> Report:
    tensors = load_file(job["file"])
    tokens = tensors.pop("tokens")
    with torch.no_grad():
        model = prepared(Bert(tensors, job["heads"]).eval(), job)
        return measure(job, ["output"], lambda: [model(tokens)])


def evoformer(job: Job) -> Report:
    with safe_open(job["file"], "pt", backend="pread") as file:
        names = [name for name in file.offset_keys() if not name.startswith("outputs.")]
        tensors = {name.partition(".")[2]: file.get_tensor(name).clone() for name in names}
    msa, pair = tensors.pop("msa"), tensors.pop("pair")
    weights = {name: torch.nn.Parameter(x) for name, x in tensors.items()}  # which can be frozen
    with torch.no_grad():
        block = prepared(Block(weights, fused=not job.get("written_out")).__call__, job)
        return measure(job, ["msa", "pair"], lambda: block(msa, pair))


def resnet(job: Job) -> Report:
    model, layout = ResNet().eval(), torch.channels_last
    model.load_state_dict(load_file(Path(job["folder"], "model.safetensors")))
    model.fold_norms()
    pixels = load_file(Path(job["folder"], "pixels.safetensors"))["pixel_values"].to(memory_format=layout)
    with torch.no_grad():
        run = prepared(model.to(memory_format=layout), job)
        return measure(job, ["logits"], lambda: [run(pixels)])


def sensor(job: Job) -> Report:
    """torch.compile does not take a GRU, so TorchScript is the compiled contender."""
    model = Sensor(load_file(job["file"])).eval()
    block = torch.from_numpy(pattern((1, job["block"], 3), 1))
    state = [torch.zeros(1, 4, 3), torch.zeros(1, 1, 32)]
    if job.get("traced"):
        model = torch.jit.freeze(torch.jit.trace(model, (block, *state)))

    def step() -> torch.Tensor:
        levels, state[0], state[1] = model(block, *state)
        return levels

    with torch.inference_mode():
        step()
        return {"values": {"output": samples_of(step())}, "ms": time_steps(job, step)}


def attention(job: Job) -> Report:
    shape = (1, job["heads"], job["seq"], job["width"])
    *qkv, upstream = (torch.from_numpy(pattern(shape, seed)) for seed in (1, 2, 3, 4))
    attend = prepared(lambda q, k, v: functional.scaled_dot_product_attention(q, k, v, is_causal=True), job)
    if not job["backward"]:
        return measure(job, ["output"], lambda: [attend(*qkv)])
    qkv = [x.requires_grad_() for x in qkv]

    def both_passes() -> list[torch.Tensor]:
        output = attend(*qkv)
        return [output, *torch.autograd.grad(output, qkv, upstream)]

    return measure(job, ["output", "dq", "dk", "dv"], both_passes)


def matmul(job: Job) -> Report:
    left, copies, out = map(torch.from_numpy, matmul_operands(job))
    left = left.mT if job["left_transposed"] else left
    rights = itertools.cycle(copies.mT if job["right_transposed"] else copies)
    product = torch.bmm if job["batch"] > 1 else torch.mm

    def multiply() -> torch.Tensor:
        return out.addmm_(left, next(rights)) if job["accumulate"] else product(left, next(rights), out=out)

    with torch.inference_mode():
        return {"values": {"output": samples_of(multiply())}, "ms": time_steps(job, multiply)}


def adamw(job: Job) -> Report:
    def sawtooth(size: int, first: int, period: int, scale: int) -> torch.Tensor:
        return ((torch.arange(size, dtype=torch.int32) + first) % period - period // 2) / scale

    weights = [sawtooth(size, number, 251, 1024) for number, size in enumerate(job["sizes"])]
    for number, weight in enumerate(weights):
        weight.grad = sawtooth(len(weight), 3 * number, 241, 8192)
    optimizer = torch.optim.AdamW(weights, eps=job["eps"], fused=True)

    # Clipping scales the gradients in place. Later steps take the same passes, with a factor near 1.
    def step() -> None:
        if job["clip"] > 0:
            torch.nn.utils.clip_grad_norm_(weights, job["clip"], foreach=True)
        optimizer.step()

    times = time_steps(job, step)
    samples = [float(weight[at]) for weight in weights for at in (0, len(weight) // 2, -1)]
    return {"ms": times, "values": {"weights": samples}}


def distributed_add(job: Job) -> Report:
    from torch import distributed
    from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh

    distributed.init_process_group("gloo", store=distributed.HashStore(), rank=0, world_size=1)
    mesh = init_device_mesh("cpu", (1,))
    a, b, out = (
        distribute_tensor(torch.tensor(values, dtype=torch.float32), mesh, [Shard(0)])
        for values in ([1, 2, 3, 4], [10, 20, 30, 40], [0, 0, 0, 0])
    )
    add = partial(torch.add, a, b, out=out) if job["into"] else partial(torch.add, a, b)
    with torch.no_grad():
        report = {"ms": time_steps(job, add), "values": {"sum": add().to_local().tolist()}}
    distributed.destroy_process_group()
    return report


class Clock:
    """A streamer: `generate` hands it the prompt, and then each token."""

    def __init__(self) -> None:
        self.times: list[float] = []

    def put(self, _tokens: object) -> None:
        self.times.append(1000 * time.perf_counter())

    def end(self) -> None:
        pass


def generate(job: Job) -> Report:
    """In transformers, with its cache. Like the example with no tokenizer files, it picks among the bytes."""
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    model = transformers.GPT2LMHeadModel.from_pretrained(job["folder"], eos_token_id=None).eval()
    for parameter in model.parameters():
        parameter.data = parameter.data.clone()  # aligned, and no longer a mapping of the file
    prompt, clock = torch.tensor([list(job["prompt"].encode())]), Clock()
    with torch.inference_mode():
        tokens = model.generate(
            prompt,
            max_new_tokens=job["steps"],
            do_sample=False,
            streamer=clock,
            logits_processor=[lambda _, scores: scores[:, :256]],
        )
    times = [after - before for before, after in zip(clock.times, clock.times[1:])]
    return {"ms": times, "values": {"token": tokens[0, prompt.shape[1] :].tolist()}}


if __name__ == "__main__":
    kinds = (train, evaluate, activation_bytes, minilm, evoformer, attention, matmul, adamw, generate)
    serve({kind.__name__: kind for kind in (*kinds, distributed_add, resnet, sensor, abilities)})
