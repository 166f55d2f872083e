"""Tests the resnet example through its command line, on random weights. Usage: resnet_cli_test.py RESNET"""

from __future__ import annotations

import array
import json
import math
import random
import struct
import sys
import unittest
import zlib
from pathlib import Path

from cli import CliCase
from tensor_files import Tensors, read_tensors, write_tensors

RANDOM = random.Random(0)
NORMAL = [RANDOM.gauss(0, 1) for _ in range(4099)]
SIDE = 40


def noise(shape: list[int], scale: float, shift: float = 0) -> tuple[list[int], array.array[float]]:
    period, count = array.array("f", (shift + scale * x for x in NORMAL)), math.prod(shape)
    return shape, (period * (count // len(period) + 1))[:count]


def random_weights() -> Tensors:
    tensors = {"fc.weight": noise([10, 512], 0.05), "fc.bias": noise([10], 0.1)}

    def convolution(name: str, norm: str, outputs: int, inputs: int, size: int) -> None:
        tensors[f"{name}.weight"] = noise([outputs, inputs, size, size], inputs**-0.5 / size)
        for member, shift in (("weight", 1), ("bias", 0), ("running_mean", 0), ("running_var", 1)):
            tensors[f"{norm}.{member}"] = noise([outputs], 0.1, shift)

    convolution("conv1", "bn1", 64, 3, 7)
    for layer, width in enumerate((64, 128, 256, 512), 1):
        for block, inputs in ((f"layer{layer}.0", max(width // 2, 64)), (f"layer{layer}.1", width)):
            convolution(f"{block}.conv1", f"{block}.bn1", width, inputs, 3)
            convolution(f"{block}.conv2", f"{block}.bn2", width, width, 3)
            if inputs != width:
                convolution(f"{block}.downsample.0", f"{block}.downsample.1", width, inputs, 1)
    return tensors


def png(rows: list[bytes], width: int, height: int) -> bytes:
    chunks = [
        (b"IHDR", struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)),
        (b"IDAT", zlib.compress(b"".join(b"\0" + row for row in rows))),
        (b"IEND", b""),
    ]
    return b"\x89PNG\r\n\x1a\n" + b"".join(
        struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        for kind, data in chunks
    )


def gray_jpeg(side: int) -> bytes:
    """Every block is two one-bit codes: no change of level, and no detail."""
    table = b"\1" + bytes(16)
    segments = [
        (0xDB, b"\0" + b"\1" * 64),
        (0xC0, struct.pack(">BHH", 8, side, side) + b"\1\1\x11\0"),
        (0xC4, b"\0" + table),
        (0xC4, b"\x10" + table),
        (0xDA, b"\1\1\0\0\x3f\0"),
    ]
    head = b"".join(struct.pack(">BBH", 0xFF, marker, len(data) + 2) + data for marker, data in segments)
    return b"\xff\xd8" + head + bytes((side // 8) ** 2 // 4) + b"\xff\xd9"


WEIGHTS = random_weights()


class Resnet(CliCase):
    def setUp(self) -> None:
        super().setUp()
        write_tensors(self.folder / "model.safetensors", WEIGHTS)
        how = {"input_size": [3, SIDE, SIDE], "crop_pct": 1, "mean": [0.5] * 3, "std": [0.25] * 3}
        (self.folder / "config.json").write_text(
            json.dumps({"architecture": "resnet18", "pretrained_cfg": how})
        )

    def logits(self, *words: object) -> list[float]:
        self.output("--model", ".", "--logits", "logits", "--plan", "plan.json", *words)
        return list(read_tensors(self.folder / "logits")["logits"][1])

    def test_tiles_and_shards_change_no_logit(self) -> None:
        write_tensors(self.folder / "pixels", {"pixel_values": noise([1, 3, 523, 301], 1)})
        expected = self.logits("--pixels", "pixels")
        self.assert_close(self.logits("--pixels", "pixels", "--budget", "25%"), expected, 1e-4)
        self.assertLessEqual(self.plan()["activation_bytes"], self.plan()["unchunked_activation_bytes"] / 4)
        for flags in (("--mesh", "height=3"), ("--mesh", "height=2,width=2", "--budget", "70%")):
            self.assert_close(self.logits("--pixels", "pixels", *flags), expected, 1e-4)
            self.assertEqual({x["kind"] for x in self.plan()["collectives"]}, {"halo_exchange", "all_reduce"})

    def test_an_image_is_cropped_and_normalized(self) -> None:
        rows = [RANDOM.randbytes(3 * (SIDE + 6)) for _ in range(SIDE)]
        (self.folder / "wide.png").write_bytes(png(rows, SIDE + 6, SIDE))
        (self.folder / "gray.jpg").write_bytes(gray_jpeg(64))
        colors = [row[3 * (3 + x) + color] for color in range(3) for row in rows for x in range(SIDE)]
        pixels = array.array("f", (4 * value / 255 - 2 for value in colors + [128] * len(colors)))
        write_tensors(self.folder / "pixels", {"pixel_values": ([2, 3, SIDE, SIDE], pixels)})
        logits = self.logits("--pixels", "pixels")
        self.assert_close(self.logits("wide.png", "gray.jpg"), logits, 1e-5)
        (self.folder / "names").write_bytes(
            "\ufeff".encode() + "".join(f"ñ{i}\r\n" for i in range(10)).encode()
        )
        lines = self.output("--model", ".", "--labels", "names", "wide.png").splitlines()
        order = sorted(range(10), key=lambda i: -logits[i])[:5]
        self.assertEqual([line.split()[-1] for line in lines], ["wide.png", *(f"ñ{i}" for i in order)])

    def test_a_mistake_gets_one_message(self) -> None:
        whole = png([RANDOM.randbytes(90) for _ in range(30)], 30, 30)
        for content, cause in (
            (whole[:1000], "the PNG is damaged"),
            (whole[:500] + b"?" + whole[501:], "the PNG is damaged"),
            (png([], 900_000, 900_000), "900000 x 900000 pixels, and the limit is"),
            (gray_jpeg(256)[:-100], "the JPEG is damaged.*Premature end"),
            (b"GIF89a", "neither a JPEG nor a PNG"),
        ):
            (self.folder / "image").write_bytes(content)
            self.refusal(f"cannot read image: .*{cause}", "--model", ".", "image")
        self.refusal("would overwrite", "--model", ".", "image", "--logits", "image")
        write_tensors(self.folder / "pixels", {"pixel_values": noise([3, 8, 8], 1)})
        self.refusal(r"must be \[n, 3, h, w\]", "--model", ".", "--pixels", "pixels")
        write_tensors(self.folder / "model.safetensors", {**WEIGHTS, "layer1.2.conv1.weight": noise([1], 1)})
        self.refusal("no place for layer1.2.conv1", "--model", ".", "--pixels", "pixels")


if __name__ == "__main__":
    CliCase.program = Path(sys.argv[1]).resolve()
    unittest.main(argv=sys.argv[:1])
