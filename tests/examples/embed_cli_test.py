"""Tests the embed example through its command line, on a tiny model. Usage: embed_cli_test.py EMBED"""

from __future__ import annotations

import array
import json
import math
import random
import struct
import sys
import unittest
from pathlib import Path
from typing import Any

from cli import CliCase

WIDTH, HIDDEN, POSITIONS, LIMIT = 16, 64, 48, 40
PIECES = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *"abcdefg"]
LINES = [" ".join(random.Random(row).choices("abcdefg", k=1 + row * 7 % 37)) for row in range(19)]
MODULES = [
    {"path": path, "type": f"sentence_transformers.models.{kind}"}
    for path, kind in (("", "Transformer"), ("1_Pooling", "Pooling"), ("2_Normalize", "Normalize"))
]
FILES: dict[str, Any] = {
    "modules.json": MODULES,
    "1_Pooling/config.json": {"pooling_mode_mean_tokens": True},
    "sentence_bert_config.json": {"max_seq_length": LIMIT},
    "config.json": {
        "vocab_size": len(PIECES),
        "max_position_embeddings": POSITIONS,
        "hidden_size": WIDTH,
        "intermediate_size": HIDDEN,
        "num_attention_heads": 4,
        "num_hidden_layers": 2,
    },
}
RUN = ("--model", "model", "--text", "text.txt")


def random_weights() -> bytes:
    tables = {"word": len(PIECES), "position": POSITIONS, "token_type": 2}
    shapes = {f"embeddings.{name}_embeddings.weight": [rows, WIDTH] for name, rows in tables.items()}
    block = {
        **{f"attention.self.{name}": [WIDTH, WIDTH] for name in ("query", "key", "value")},
        "attention.output.dense": [WIDTH, WIDTH],
        "attention.output.LayerNorm": [WIDTH],
        "intermediate.dense": [HIDDEN, WIDTH],
        "output.dense": [WIDTH, HIDDEN],
        "output.LayerNorm": [WIDTH],
    }
    layers = {f"encoder.layer.{layer}.{name}": shape for layer in range(2) for name, shape in block.items()}
    for name, shape in {"embeddings.LayerNorm": [WIDTH], **layers}.items():
        shapes.update({f"{name}.weight": shape, f"{name}.bias": shape[:1]})

    draw = random.Random(0).gauss
    header, data = {}, b""
    for name, shape in shapes.items():
        mean = 1 if name.endswith("LayerNorm.weight") else 0
        values = array.array("f", (draw(mean, 0.3) for _ in range(math.prod(shape)))).tobytes()
        header[name] = {"dtype": "F32", "shape": shape, "data_offsets": [len(data), len(data) + len(values)]}
        data += values
    encoded = json.dumps(header).encode()
    return struct.pack("<Q", len(encoded)) + encoded + data


class Embed(CliCase):
    def setUp(self) -> None:
        super().setUp()
        self.model, self.text = self.folder / "model", self.folder / "text.txt"
        (self.model / "1_Pooling").mkdir(parents=True)
        for name, content in FILES.items():
            self.write(name, content)
        (self.model / "vocab.txt").write_text("\n".join(PIECES))
        (self.model / "model.safetensors").write_bytes(random_weights())
        self.text.write_text("\n".join(LINES) + "\n")

    def write(self, name: str, content: object) -> None:
        (self.model / name).write_text(json.dumps(content))

    def rows(self, *flags: object) -> list[list[float]]:
        return [[float(word) for word in line.split()] for line in self.output(*RUN, *flags).splitlines()]

    def assert_same_rows(self, found: list[list[float]], expected: list[list[float]]) -> None:
        self.assertEqual(len(found), len(expected))
        for number, row in enumerate(expected):
            self.assert_close(found[number], row, 1e-5)

    def test_a_sentence_does_not_depend_on_its_batch(self) -> None:
        alone = self.rows("--batch", 1)
        self.assertEqual([len(row) for row in alone], [WIDTH] * len(LINES))
        self.assertEqual(len({tuple(row) for row in alone}), len(LINES))
        for batch in (4, 100):
            self.assert_same_rows(self.rows("--batch", batch), alone)
        self.text.write_text(LINES[3])
        self.assert_same_rows(self.rows(), [alone[3]])

    def test_a_budget_is_met_and_changes_no_result(self) -> None:
        found = self.rows("--batch", 13, "--budget", "40%", "--plan", "plan.json")
        self.assert_same_rows(found, self.rows())
        self.assertLessEqual(self.plan()["activation_bytes"], 0.4 * self.plan()["unchunked_activation_bytes"])

    def test_the_modules_decide_on_normalization(self) -> None:
        units = self.rows()
        self.write("modules.json", MODULES[:2])
        means = self.rows()
        self.assertGreater(math.hypot(*means[0]), 2)
        self.assert_same_rows([[value / math.hypot(*row) for value in row] for row in means], units)

    def test_a_long_line_is_truncated(self) -> None:
        self.text.write_text("a " * (LIMIT - 2) + "b " * 100)
        self.assertEqual(self.rows("--ids"), [[2, *[5] * (LIMIT - 2), 3]])
        self.assertEqual(len(self.rows()), 1)
        self.write("sentence_bert_config.json", {})
        self.assertEqual(len(self.rows("--ids")[0]), POSITIONS)
        self.write("tokenizer_config.json", {"model_max_length": 7})
        self.assertEqual(len(self.rows("--ids")[0]), 7)

    def test_a_file_from_another_editor_gives_the_same(self) -> None:
        expected = self.output(*RUN)
        self.text.write_bytes("\r\n\r\n".join(LINES).encode("utf-8-sig"))
        self.assertEqual(self.output(*RUN), expected)

    def test_a_bad_flag_or_text_gets_one_message(self) -> None:
        self.refusal("--batch: '0' is not an integer", *RUN, "--batch", 0)
        self.refusal("too small", *RUN, "--budget", "100B")
        self.refusal("would overwrite a file of --text", *RUN, "--plan", "text.txt")
        self.refusal("would overwrite a file of --model", *RUN, "--plan", "model/1_Pooling/config.json")
        self.text.write_bytes("a\ncafé\n".encode("latin-1"))
        self.refusal("text.txt, line 2: not valid UTF-8", *RUN)
        self.text.write_bytes(b"")
        self.refusal("text.txt is empty", *RUN)

    def test_a_missing_or_cut_file_is_named(self) -> None:
        for name in (*FILES, "vocab.txt", "model.safetensors"):
            with self.subTest(name):
                content = (self.model / name).read_bytes()
                (self.model / name).unlink()
                self.refusal(name, *RUN)
                (self.model / name).write_bytes(content[: len(content) // 2])
                self.refusal(name, *RUN)
                (self.model / name).write_bytes(content)

    def test_an_unsupported_or_inconsistent_setting_is_named(self) -> None:
        for name, key, value, cause in (
            ("config.json", "model_type", "mpnet", 'model_type is "mpnet"'),
            ("config.json", "hidden_act", "relu", 'hidden_act is "relu"'),
            ("config.json", "num_attention_heads", 3, "does not divide hidden_size"),
            ("config.json", "intermediate_size", 8, r"dense.weight has shape \[64,16\]"),
            ("config.json", "vocab_size", 2**24, "word_embeddings.weight has shape"),
            ("config.json", "num_hidden_layers", 1, "no place for encoder.layer.1"),
            ("config.json", "num_hidden_layers", 3, "encoder.layer.2"),
            ("1_Pooling/config.json", "pooling_mode_cls_token", True, "pooling_mode_cls_token is true"),
            ("sentence_bert_config.json", "max_seq_length", POSITIONS + 1, "max_seq_length is 49"),
        ):
            with self.subTest(key=key, value=value):
                self.write(name, {**FILES[name], key: value})
                self.refusal(cause, *RUN)
                self.write(name, FILES[name])
        self.write("modules.json", [*MODULES[:2], {"path": "", "type": "sentence_transformers.models.Dense"}])
        self.refusal("module 2 is sentence_transformers.models.Dense", *RUN)

    def test_weights_that_are_not_finite_are_refused(self) -> None:
        (self.model / "model.safetensors").write_bytes(random_weights()[:-4] + struct.pack("<f", math.nan))
        self.refusal("LayerNorm.bias has values that are not finite", *RUN)


if __name__ == "__main__":
    CliCase.program = Path(sys.argv[1]).resolve()
    unittest.main(argv=sys.argv[:1])
