"""Tests the resnet example through its command line, on random weights. Usage: resnet_cli_test.py RESNET"""

from __future__ import annotations

import array
import json
import math
import random
import sys
import unittest
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from cli import CliCase
from image_files import GRAY, GRAY_ALPHA, PALETTE, RGBA, Pixels, adobe, chunk, jpeg, oriented, png, segment
from tensor_files import Tensors, read_tensors, write_tensors

RANDOM = random.Random(0)
NORMAL = [RANDOM.gauss(0, 1) for _ in range(4099)]
SIDE = 40
HOW = {"input_size": [3, SIDE, SIDE], "crop_pct": 1, "mean": [0.5] * 3, "std": [0.25] * 3}
# What timm 1.0.32 and Pillow 12.3 make of one picture of 11 x 7.
SCALED: tuple[tuple[dict[str, object], list[list[int]]], ...] = (
    ({"crop_pct": 0.7}, [[82, 140, 132], [184, 131, 109], [124, 62, 94]]),
    ({"interpolation": "bilinear"}, [[106, 123, 136, 151], [139, 141, 98, 120]]),
    ({"crop_mode": "squash", "interpolation": "lanczos"}, [[111, 131, 155], [150, 121, 107], [131, 91, 88]]),
    (
        {"crop_mode": "border"},
        [[105, 122, 138, 155], [142, 148, 94, 121], [142, 107, 84, 95], [128, 128, 128, 128]],
    ),
    ({"crop_pct": 1.15}, [[126, 130, 139], [137, 102, 94], [0, 0, 0]]),
    ({"crop_pct": 0.2}, [[86, 95, 117, 121, 113, 97]]),
)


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


def picture(channels: int = 3, depth: int = 8, height: int = SIDE, width: int = SIDE) -> Pixels:
    return [
        [[RANDOM.getrandbits(depth) for _ in range(channels)] for _ in range(width)] for _ in range(height)
    ]


def mapped(pixels: Pixels, change: Callable[..., Sequence[int]]) -> Pixels:
    return [[change(*pixel) for pixel in row] for row in pixels]


def enlarged(blocks: Pixels) -> Pixels:
    return [[block for block in row for _ in range(8)] for row in blocks for _ in range(8)]


def gray(level: int) -> list[int]:
    return [level] * 3


def over_white(*pixel: int) -> list[int]:
    return [round(level * pixel[-1] / 255 + 255 - pixel[-1]) for level in pixel[:-1]]


def upright(pixels: Pixels, code: int) -> Pixels:
    """EXIF's codes say on which sides the first stored row and the first stored column belong."""
    sides = (
        "top left",
        "top right",
        "bottom right",
        "bottom left",
        "left top",
        "right top",
        "right bottom",
        "left bottom",
    )[code - 1]
    rows = pixels if code <= 4 else list(zip(*pixels))
    return [row[::-1] if "right" in sides else row for row in (rows[::-1] if "bottom" in sides else rows)]


WEIGHTS = random_weights()


class Resnet(CliCase):
    def setUp(self) -> None:
        super().setUp()
        write_tensors(self.folder / "model.safetensors", WEIGHTS)
        self.configure()

    def configure(self, how: dict[str, object] | None = None, **root: object) -> None:
        config = {"architecture": "resnet18", "pretrained_cfg": {**HOW, **(how or {})}, **root}
        (self.folder / "config.json").write_text(json.dumps(config))

    def logits(self, *words: object) -> list[float]:
        self.output("--model", ".", "--logits", "logits", "--plan", "plan.json", *words)
        return list(read_tensors(self.folder / "logits")["logits"][1])

    def assert_read_as(self, files: dict[str, tuple[bytes, Pixels]]) -> None:
        """Each file must give the logits of its RGB pixels."""
        wanted = [pixels for _, pixels in files.values()]
        levels = (pixel[color] for pixels in wanted for color in range(3) for row in pixels for pixel in row)
        shape = [len(wanted), 3, len(wanted[0]), len(wanted[0][0])]
        values = array.array("f", (4 * level / 255 - 2 for level in levels))
        write_tensors(self.folder / "pixels", {"pixel_values": (shape, values)})
        for name, (content, _) in files.items():
            (self.folder / name).write_bytes(content)
        found, expected = self.logits(*files), self.logits("--pixels", "pixels")
        for i, name in enumerate(files):
            with self.subTest(name):
                self.assert_close(found[10 * i : 10 * i + 10], expected[10 * i : 10 * i + 10], 1e-5)

    def names(self, *words: object) -> dict[int, str]:
        (self.folder / "plain.png").write_bytes(png(picture()))
        lines = self.output("--model", ".", "plain.png", *words).splitlines()
        self.assertEqual((lines[0], len(lines)), ("plain.png", 6))
        return {int(line.split()[2]): " ".join(line.split()[3:]) for line in lines[1:]}

    def test_tiles_and_shards_change_no_logit(self) -> None:
        write_tensors(self.folder / "pixels", {"pixel_values": noise([1, 3, 523, 301], 1)})
        expected = self.logits("--pixels", "pixels")
        self.assert_close(self.logits("--pixels", "pixels", "--budget", "25%"), expected, 1e-4)
        self.assertLessEqual(self.plan()["activation_bytes"], self.plan()["unchunked_activation_bytes"] / 4)
        for flags in (("--mesh", "height=3"), ("--mesh", "height=2,width=2", "--budget", "70%")):
            self.assert_close(self.logits("--pixels", "pixels", *flags), expected, 1e-4)
            self.assertEqual({x["kind"] for x in self.plan()["collectives"]}, {"halo_exchange", "all_reduce"})

    def test_an_image_is_cropped_and_normalized(self) -> None:
        wide = picture(width=SIDE + 6)
        files: dict[str, tuple[bytes, Pixels]] = {
            "wide.png": (png(wide), [row[3:-3] for row in wide]),
            "gray.jpg": (jpeg([[[128]] * 8] * 8), [[gray(128)] * SIDE] * SIDE),
        }
        self.assert_read_as(files)
        order = sorted(range(10), key=self.logits("wide.png").__getitem__, reverse=True)
        lines = self.output("--model", ".", "wide.png").splitlines()
        self.assertEqual([line.split()[-1] for line in lines], ["wide.png", *map(str, order[:5])])
        # timm's first configs have no pretrained_cfg.
        (self.folder / "config.json").write_text(json.dumps({"architecture": "resnet18", **HOW}))
        self.assert_read_as(files)

    def test_scaling_gives_the_bytes_of_timm(self) -> None:
        source = [[[(97 * x * x + 61 * y * (x + 2)) % 256] for x in range(11)] for y in range(7)]
        for how, levels in SCALED:
            with self.subTest(how):
                self.configure({"input_size": [3, len(levels), len(levels[0])], "std": [0.25], **how})
                self.assert_read_as({"a.png": (png(source, GRAY), [list(map(gray, row)) for row in levels])})

    def test_an_image_is_turned_upright_before_it_is_cropped(self) -> None:
        pixels, blocks, files = picture(width=SIDE + 16), picture(1, height=5, width=7), {}
        for code in range(1, 9):
            for name, content in oriented(code, pixels, blocks).items():
                stored = pixels if name.endswith("png") else enlarged(mapped(blocks, gray))
                files[f"{code}{name}"] = (content, upright([row[8:-8] for row in stored], code))
        self.assert_read_as(files)

    def test_every_form_of_png(self) -> None:
        plain, deep, rgba, shaded, indices = picture(), picture(3, 16), picture(4), picture(2), picture(1, 2)
        colors, alphas = picture()[0][:4], [0, 100, 255, 30, 7]
        palette = chunk(b"PLTE", bytes(level for color in colors for level in color))
        whole = png(plain)
        files = {
            "gamma": (png(plain, before=chunk(b"gAMA", (100_000).to_bytes(4, "big"))), plain),
            "interlaced": (png(plain, interlaced=True), plain),
            "16": (png(deep, depth=16), mapped(deep, lambda *pixel: [level >> 8 for level in pixel])),
            "alpha": (png(rgba, RGBA), mapped(rgba, over_white)),
            "gray_alpha": (png(shaded, GRAY_ALPHA), mapped(shaded, lambda *pixel: over_white(*pixel) * 3)),
            "palette": (png(indices, PALETTE, 2, before=palette), mapped(indices, colors.__getitem__)),
            "palette_alpha": (
                png(indices, PALETTE, 2, before=palette + chunk(b"tRNS", bytes(alphas))),
                mapped(indices, lambda i: over_white(*colors[i], alphas[i])),
            ),
            "key": (
                png(indices, GRAY, before=chunk(b"tRNS", b"\0\2")),
                mapped(indices, lambda level: gray(255 if level == 2 else level)),
            ),
            "trailing": (whole + b"more", plain),
            "unended": (whole[:-12], plain),
            "checksum": (whole[:-16] + bytes(4) + whole[-12:], plain),
        }
        for depth in (1, 2, 4, 16):
            levels = picture(1, depth)
            shown = mapped(
                levels, lambda x, depth=depth: gray(x >> 8 if depth == 16 else 255 * x // (2**depth - 1))
            )
            files[f"gray{depth}"] = (png(levels, GRAY, depth), shown)
        self.assert_read_as(files)

    def test_every_form_of_jpeg(self) -> None:
        rgb, inks = picture(3, 8, 5, 5), picture(4, 8, 5, 5)
        whole, shown = jpeg(rgb, adobe(0)), enlarged(rgb)
        self.assert_read_as(
            {
                "rgb": (whole, shown),
                "cmyk": (
                    jpeg(inks, adobe(0)),
                    enlarged(mapped(inks, lambda *ink: [round(x * ink[3] / 255) for x in ink[:3]])),
                ),
                "ycck": (
                    jpeg(mapped(inks, lambda y, *rest: [y, 128, 128, rest[2]]), adobe(2)),
                    enlarged(mapped(inks, lambda y, *rest: gray(round((255 - y) * rest[2] / 255)))),
                ),
                "two_pictures": (whole + jpeg(inks), shown),
                "stray": (jpeg(rgb, adobe(0) + b"stray"), shown),
                "bad_exif": (jpeg(rgb, adobe(0) + segment(0xE1, b"Exif\0\0MM\0*\0\0\0\x08\0\x09")), shown),
            }
        )
        self.assertRegex(self.attempt("--model", ".", "stray").stderr, "stray was read despite .* extraneous")

    def test_classes_take_the_names_of_the_config_or_of_a_file(self) -> None:
        names = [f"ñ {i}" for i in range(10)]
        roots: tuple[dict[str, Any], ...] = (
            {"label_names": names},
            {"label_names": dict(enumerate(names))},
            {"label_names": list("abcdefghij"), "label_descriptions": dict(zip("abcdefghij", names))},
            {"id2label": dict(enumerate(names))},
        )
        for root in roots:
            self.configure(**root)
            found = self.names()
            self.assertEqual(found, {i: names[i] for i in found})
        self.configure(label_names=list("abcdefghij"))
        for text in ("\ufeff" + "\r\n".join(names), "\r".join(names), "\n" + "\n\n".join(names) + "\n \n"):
            (self.folder / "names").write_bytes(text.encode())
            found = self.names("--labels", "names")
            self.assertEqual(found, {i: names[i] for i in found})
        for content, cause in (("\n".join(names).encode("utf-16"), "UTF-16"), (b"a\nb\n", "names 2 classes")):
            (self.folder / "names").write_bytes(content)
            self.refusal(cause, "--model", ".", "plain.png", "--labels", "names")
        (self.folder / "names.JSON").write_text(json.dumps({"id2label": dict(enumerate(names))}))
        self.assertEqual(self.names("--labels", "names.JSON"), found)
        self.configure(label_names=names[1:])
        self.refusal("label_names names 9 classes", "--model", ".", "plain.png")

    def test_a_key_that_changes_the_network_is_refused_by_name(self) -> None:
        (self.folder / "a.png").write_bytes(png(picture()))
        expected = self.logits("a.png")
        self.configure(
            {"tag": "a1", "test_input_size": [3, 288, 288], "num_classes": 1000, "custom_load": False},
            model_args={"num_classes": 10, "global_pool": "avg", "in_chans": 3, "drop_rate": 0.1},
            num_classes=10,
            later=None,
        )
        self.assertEqual(self.logits("a.png"), expected)
        arguments = {
            "act_layer": "silu",
            "output_stride": 8,
            "global_pool": "",
            "aa_layer": "avg",
            "avg_down": True,
        }
        how = {
            "interpolation": "box",
            "crop_mode": "rrc",
            "mean": [0, 0],
            "input_size": [1, 8, 8],
            "label_offset": 1,
            "later": 1,
        }
        root = {"architecture": "resnet18d", "global_pool": "max", "num_classes": 9, "later": True}
        cases: list[tuple[str, Any]] = [(key, {"model_args": {key: x}}) for key, x in arguments.items()]
        cases += [(key, {"how": {key: value}}) for key, value in how.items()]
        cases += [(key, {key: value}) for key, value in root.items()]
        for key, config in cases:
            self.configure(**config)
            self.refusal(f"{key} (is|must)", "--model", ".", "a.png")

    def test_an_output_replaces_no_image_and_is_whole(self) -> None:
        for name in ("a.png", "b.png"):
            (self.folder / name).write_bytes(png(picture()))
        for flag in ("--logits", "--plan", "--log"):
            self.refusal("a.png would overwrite an image", "--model", ".", flag, "a.png", "b.png")
        self.logits("a.png")
        before = {path: path.read_bytes() for path in self.folder.iterdir()}
        full_disk = ("sh", "-c", 'ulimit -f 0 && exec "$@"', "sh")
        self.refusal("logits", "--model", ".", "b.png", "--logits", "logits", launch=full_disk)
        self.assertTrue({path: path.read_bytes() for path in self.folder.iterdir()} == before)

    def test_a_mistake_gets_one_message(self) -> None:
        whole = png(picture())
        huge = chunk(b"IHDR", (900_000).to_bytes(4, "big") * 2 + whole[24:29])
        for content, cause in (
            (whole[:1000], "the PNG is damaged"),
            (whole[:500] + bytes([whole[500] ^ 1]) + whole[501:], "the PNG is damaged"),
            (whole[:8] + huge + whole[33:], "900000 x 900000 pixels, and the limit is"),
            (jpeg(picture(1))[:-100], "the JPEG is damaged.*Premature end"),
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
