"""ONNX Runtime as a contender, on graphs that are written here from the files that all contenders read."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
from job import Job, Report, samples_of, serve, time_steps
from onnx import TensorProto, helper, numpy_helper
from onnxruntime.quantization import quantize_dynamic
from safetensors.numpy import load_file

CONTRIB = "com.microsoft"  # the domain of its fused ops


class Graph:
    """Values go by name, and the only input is "input"."""

    def __init__(self) -> None:
        self.nodes: list[Any] = []
        self.weights: list[Any] = []

    def op(self, kind: str, *operands: str | np.ndarray, **attributes: object) -> str:
        names = []
        for operand in operands:
            if not isinstance(operand, str):
                self.weights.append(numpy_helper.from_array(operand, f"weight{len(self.weights)}"))
            names.append(operand if isinstance(operand, str) else self.weights[-1].name)
        result = f"value{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, names, [result], **attributes))
        return result

    def measure(self, job: Job, given: np.ndarray, result: str, name: str) -> Report:
        """With static sizes, and all of its rewrites, as by default."""
        element = helper.np_dtype_to_tensor_dtype(given.dtype)
        inputs = [helper.make_tensor_value_info("input", element, given.shape)]
        outputs = [helper.make_tensor_value_info(result, TensorProto.FLOAT, None)]
        model = helper.make_model(
            helper.make_graph(self.nodes, name, inputs, outputs, self.weights),
            opset_imports=[helper.make_opsetid("", 17), helper.make_opsetid(CONTRIB, 1)],
            ir_version=8,
        )
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = int(os.environ["OMP_NUM_THREADS"])
        source: bytes | Path = model.SerializeToString()
        if job.get("format") == "int8":
            source = Path(job["file"]).with_suffix(".onnx")
            quantize_dynamic(model, source, extra_options={"DefaultTensorType": TensorProto.FLOAT})
        session = onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"])

        def run() -> Any:
            return session.run(None, {"input": given})[0]

        return {"ms": time_steps(job, run), "values": {name: samples_of(run())}}


def minilm(job: Job) -> Report:
    """With the fused attention, GELU and layer norm that its optimizer for transformers would put in."""
    tensors, graph = load_file(job["file"]), Graph()
    words, types, positions = (
        tensors[f"embeddings.{name}_embeddings.weight"] for name in ("word", "token_type", "position")
    )
    x = graph.op("Add", graph.op("Gather", words, "input"), types[0] + positions)
    gain, bias = tensors["embeddings.LayerNorm.weight"], tensors["embeddings.LayerNorm.bias"]
    x = graph.op("LayerNormalization", x, gain, bias, epsilon=1e-12)

    def add_and_norm(w: dict[str, np.ndarray], name: str, branch: str, skipped: str) -> str:
        product = graph.op("MatMul", branch, w[f"{name}.dense.weight"].T)
        vectors = (w[f"{name}.{part}"] for part in ("LayerNorm.weight", "LayerNorm.bias", "dense.bias"))
        return graph.op("SkipLayerNormalization", product, skipped, *vectors, epsilon=1e-12, domain=CONTRIB)

    for layer in range(job["layers"]):
        w = {k.removeprefix("encoder.layer."): v[layer] for k, v in tensors.items() if "encoder" in k}
        weight, bias = (
            np.concatenate([w[f"attention.self.{name}.{part}"] for name in ("query", "key", "value")])
            for part in ("weight", "bias")
        )
        heads = graph.op("Attention", x, weight.T, bias, num_heads=job["heads"], domain=CONTRIB)
        x = add_and_norm(w, "attention.output", heads, x)
        hidden = graph.op("MatMul", x, w["intermediate.dense.weight"].T)
        hidden = graph.op("BiasGelu", hidden, w["intermediate.dense.bias"], domain=CONTRIB)
        x = add_and_norm(w, "output", hidden, x)
    pooled = graph.op("LpNormalization", graph.op("ReduceMean", x, axes=[1], keepdims=0))
    return graph.measure(job, tensors["tokens"], pooled, "output")


def resnet(job: Job) -> Report:
    """It folds the batch norms and chooses the layout itself."""
    weights, graph = load_file(Path(job["folder"], "model.safetensors")), Graph()

    def convolve(x: str, name: str, norm: str, stride: int = 1) -> str:
        filters = weights[f"{name}.weight"]
        x = graph.op("Conv", x, filters, strides=[stride] * 2, pads=[filters.shape[-1] // 2] * 4)
        parts = ("weight", "bias", "running_mean", "running_var")
        return graph.op("BatchNormalization", x, *(weights[f"{norm}.{part}"] for part in parts))

    x = graph.op("Relu", convolve("input", "conv1", "bn1", 2))
    x = graph.op("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for block in (f"layer{layer}.{number}" for layer in range(1, 5) for number in range(2)):
        halves = f"{block}.downsample.0.weight" in weights
        branch = graph.op("Relu", convolve(x, f"{block}.conv1", f"{block}.bn1", 2 if halves else 1))
        branch = convolve(branch, f"{block}.conv2", f"{block}.bn2")
        if halves:
            x = convolve(x, f"{block}.downsample.0", f"{block}.downsample.1", 2)
        x = graph.op("Relu", graph.op("Add", branch, x))
    pooled = graph.op("Flatten", graph.op("GlobalAveragePool", x))
    logits = graph.op("Gemm", pooled, weights["fc.weight"], weights["fc.bias"], transB=1)
    pixels = load_file(Path(job["folder"], "pixels.safetensors"))["pixel_values"]
    return graph.measure(job, pixels, logits, "logits")


if __name__ == "__main__":
    serve({"minilm": minilm, "resnet": resnet})
