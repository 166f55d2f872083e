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
POOLING, NORMALIZE = "1_Pooling/config.json", "2_Normalize/config.json"
TRANSFORMER, WHOLE = "sentence_bert_config.json", "config_sentence_transformers.json"
FILES: dict[str, Any] = {
    "modules.json": MODULES,
    POOLING: {"pooling_mode_mean_tokens": True},
    TRANSFORMER: {"max_seq_length": LIMIT},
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
# The first two numbers from sentence-transformers 6.3: of "", and of "a b c d" with its prompt and without.
EMPTY = [-0.196843, -0.060516]
POOLED = {
    ("mean", "mean_tokens"): [-0.088798, -0.554354, 0.056636, -0.538358],
    ("cls", "cls_token"): [-0.828192, -0.118178, -0.1358, -0.386108],
    ("max", "max_tokens"): [0.522832, -0.118178, 0.522832, -0.260953],
    ("mean_sqrt_len_tokens", "mean_sqrt_len_tokens"): [-0.251158, -1.567951, 0.126643, -1.203806],
    ("weightedmean", "weightedmean_tokens"): [0.076086, -0.565643, 0.11889, -0.540392],
    ("lasttoken", "lasttoken"): [0.522832, -0.571258, 0.522832, -0.571258],
}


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
        for module in MODULES[1:]:
            (self.model / module["path"]).mkdir(parents=True)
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
        self.assertTrue(expected)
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

    def test_quantized_weights_give_nearly_the_same_directions(self) -> None:
        wide = self.rows()
        for form, least in (("int8", 0.999), ("int4", 0.9)):
            found = self.rows("--weights", form)
            self.assertNotEqual(found, wide)
            cosines = [sum(a * b for a, b in zip(*pair)) for pair in zip(found, wide)]
            self.assert_close(cosines, [1] * len(LINES), 1 - least)

    def test_the_modules_decide_on_normalization(self) -> None:
        units = self.rows()
        self.write("modules.json", MODULES[:2])
        means = self.rows()
        self.assertGreater(math.hypot(*means[0]), 2)
        self.assert_same_rows([[value / math.hypot(*row) for value in row] for row in means], units)

    def test_each_pooling_mode_gives_the_embedding_of_sentence_transformers(self) -> None:
        self.write("modules.json", MODULES[:2])
        self.write(WHOLE, {"prompts": {"query": "g f ", "document": "a "}, "default_prompt_name": "query"})
        self.text.write_text("a b c d\n" + "e " * 9)
        for (mode, key), expected in POOLED.items():
            for config, values in (
                ({f"pooling_mode_{key}": True, "pooling_mode_max_tokens": mode == "max"}, expected[:2]),
                ({"pooling_mode": mode, "include_prompt": False}, expected[2:]),
            ):
                with self.subTest(config):
                    self.write(POOLING, config)
                    self.assert_close(self.rows()[0][:2], values, 1e-5)

    def test_truncate_dim_cuts_the_normalized_embedding(self) -> None:
        whole = self.rows()
        for width in (5, 1000, None):
            self.write(WHOLE, {"truncate_dim": width})
            self.assertEqual(self.rows(), [row[:width] for row in whole])

    def test_a_folder_that_is_saved_today_gives_the_same(self) -> None:
        expected = self.rows()
        kinds = (
            "base.modules.transformer.Transformer",
            "sentence_transformer.modules.pooling.Pooling",
            "base.modules.normalize.Normalize",
        )
        self.write(
            "modules.json",
            [
                {**MODULES[i], "idx": i, "name": str(i), "type": f"sentence_transformers.{kind}"}
                for i, kind in enumerate(kinds)
            ],
        )
        text = {"method": "forward", "method_output_name": "last_hidden_state"}
        self.write(
            TRANSFORMER,
            {
                "transformer_task": "feature-extraction",
                "modality_config": {"text": text},
                "query_length": 3,
                "do_lower_case": True,
            },
        )
        self.write(POOLING, {"embedding_dimension": WIDTH, "pooling_mode": ["mean"], "include_prompt": False})
        self.write(
            NORMALIZE, {"module_input_name": "sentence_embedding", "module_output_name": "sentence_embedding"}
        )
        self.write(
            WHOLE,
            {
                "model_type": "SentenceTransformer",
                "prompts": {"query": "a "},
                "default_prompt_name": None,
                "later": False,
            },
        )
        self.assertEqual(self.rows(), expected)

    def test_long_lines_are_cut_and_counted(self) -> None:
        self.text.write_text("a " * (LIMIT - 2) + "\n" + ("a " * (LIMIT - 2) + "b " * 100 + "\n") * 2)
        self.assertEqual(self.rows("--ids"), [[2, *[5] * (LIMIT - 2), 3]] * 3)
        done = self.attempt(*RUN)
        self.assertEqual((done.returncode, len(done.stdout.splitlines())), (0, 3))
        self.assertEqual(
            done.stderr, "embed: 2 lines were cut to the limit of 40 tokens; the first is line 2.\n"
        )
        # Each overrides those before it.
        for name, config, limit in (
            (TRANSFORMER, {}, POSITIONS),
            ("tokenizer_config.json", {"model_max_length": 1e30}, POSITIONS),
            ("tokenizer_config.json", {"model_max_length": 7}, 7),
            (TRANSFORMER, {"max_seq_length": 9}, 9),
            (TRANSFORMER, {"max_seq_length": 9, "tokenizer_args": {"model_max_length": 10}}, 10),
            (TRANSFORMER, {"max_seq_length": 9, "processing_kwargs": {"text": {"max_length": 11}}}, 11),
            (
                TRANSFORMER,
                {"processing_kwargs": {"text": {"max_length": 11}, "common": {"max_length": 12}}},
                12,
            ),
        ):
            self.write(name, config)
            self.assertEqual(len(self.rows("--ids")[1]), limit, config)

    def test_each_line_gets_a_row_whichever_editor_saved_it(self) -> None:
        lines = ["", "a b", "", " \t", "c"]
        for end, encoding in (("\n", "utf-8"), ("\r\n", "utf-8-sig"), ("\r", "utf-8")):
            for last in (end, ""):
                self.text.write_bytes((end.join(lines) + last).encode(encoding))
                self.assertEqual(self.rows("--ids"), [[2, 3], [2, 5, 6, 3], [2, 3], [2, 3], [2, 7, 3]])
        self.assertEqual(self.attempt(*RUN).stderr, "")
        self.assertEqual([len(row) for row in self.rows()], [WIDTH] * len(lines))
        self.assert_close(self.rows()[2][:2], EMPTY, 1e-5)

    def test_a_bad_flag_or_text_gets_one_message(self) -> None:
        self.refusal("--batch: '0' is not an integer", *RUN, "--batch", 0)
        self.refusal("too small", *RUN, "--budget", "100B")
        self.refusal("would overwrite a file of --text", *RUN, "--plan", "text.txt")
        self.refusal("would overwrite a file of --model", *RUN, "--plan", "model/1_Pooling/config.json")
        self.text.write_bytes("a\ncafé\n".encode("latin-1"))
        self.refusal("text.txt, line 2: .*not valid UTF-8", *RUN)
        self.text.write_bytes("a".encode("utf-16"))
        self.refusal("text.txt is UTF-16", *RUN)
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
            ("config.json", "is_causal", True, "is_causal is true"),
            ("config.json", "transformers_weights", "other.safetensors", "transformers_weights is"),
            (POOLING, "pooling_mode_cls_token", True, "pooling_mode_cls_token is true, and so is"),
            (POOLING, "pooling_mode", ["mean", "max"], "pooling_mode is an array"),
            (NORMALIZE, "module_input_name", "token_embeddings", "module_input_name is"),
            (WHOLE, "truncate_dim", 0, "truncate_dim is 0"),
            (WHOLE, "default_prompt_name", "query", "prompts has no such one"),
            (WHOLE, "model_type", "SparseEncoder", "model_type is"),
            *((name, "later", 1, "later is 1") for name in (POOLING, NORMALIZE, WHOLE, TRANSFORMER)),
            ("tokenizer_config.json", "padding_side", "left", "padding_side is"),
            (TRANSFORMER, "transformer_task", "fill-mask", "transformer_task is"),
            (
                TRANSFORMER,
                "modality_config",
                {"text": {"method_output_name": "pooler_output"}},
                "output_name is",
            ),
            (TRANSFORMER, "processing_kwargs", {"text": {"add_special_tokens": False}}, "special_tokens is"),
            (TRANSFORMER, "processing_kwargs", {"common": {"truncation": False}}, "truncation is"),
            (TRANSFORMER, "tokenizer_args", {"do_lower_case": False}, "tokenizer_args/do_lower_case is"),
            (TRANSFORMER, "max_seq_length", POSITIONS + 1, "max_seq_length is 49"),
        ):
            with self.subTest(key=key, value=value):
                self.write(name, {**FILES.get(name, {}), key: value})
                self.refusal(cause, *RUN)
                self.write(name, FILES.get(name, {}))
        self.write(TRANSFORMER, {"do_lower_case": True})
        self.write("tokenizer_config.json", {"do_lower_case": False})
        self.refusal("do_lower_case is true, but the tokenizer keeps case", *RUN)
        self.write("adapter_config.json", {})
        self.refusal("adapter_config.json: adapters are not supported", *RUN)
        self.write("modules.json", [*MODULES[:2], {"path": "", "type": "sentence_transformers.models.Dense"}])
        self.refusal("module 2 is sentence_transformers.models.Dense", *RUN)

    def test_weights_that_are_not_finite_are_refused(self) -> None:
        (self.model / "model.safetensors").write_bytes(random_weights()[:-4] + struct.pack("<f", math.nan))
        self.refusal("LayerNorm.bias has values that are not finite", *RUN)


if __name__ == "__main__":
    CliCase.program = Path(sys.argv[1]).resolve()
    unittest.main(argv=sys.argv[:1])
