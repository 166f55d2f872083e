"""Tests the Llama family through the gpt example, against transformers' values.

Usage: gpt_llama_test.py GPT [MPIRUN]
"""

from __future__ import annotations

import json
from pathlib import Path

from cli import Words
from gpt_cli import TrainingCase, main, train, untimed
from llama_models import FAMILIES, LR, PROMPTS, ROWS, STEPS, TOKENS, write_model
from tensor_files import read_tensors, write_tensors

VALUES = json.loads(Path(__file__).with_name("llama_values.json").read_text())
SPREAD = ("--mesh", "dp=2,tp=2", "--budget", "60%")


class Llama(TrainingCase):
    def setUp(self) -> None:
        super().setUp()
        self.data = (
            "--batches",
            self.make_batches("batch", [r[:-1] for r in ROWS], [r[1:] for r in ROWS], 2),
        )

    def model(self, family: str) -> Words:
        write_model(self.folder / family, family)
        return ("--model", family)

    def greedy(
        self, model: Words, prompts: list[str], *flags: object, launch: Words = ()
    ) -> list[list[float]]:
        words = [word for prompt in prompts for word in ("--prompt", prompt)]
        how = ("--temperature", 0, "--tokens", TOKENS, "--repetition-penalty", 1.3)
        log = self.log("generate", *model, *words, *how, *flags, launch=launch)
        return [[line["token"] for line in log if line.get("prompt", 0) == i] for i in range(len(prompts))]

    def test_each_family_trains_as_in_transformers_on_any_mesh_and_budget(self) -> None:
        for family in FAMILIES:
            start = (
                "train",
                *self.model(family),
                *self.data,
                "--optimizer",
                "sgd",
                "--lr",
                LR,
                "--steps",
                STEPS,
            )
            for flags in ((), (*SPREAD, "--zero", 3, "--sequence-parallel")):
                with self.subTest(family=family, flags=flags):
                    log = self.log(*start, *flags)
                    for key in ("loss", "grad_norm"):
                        self.assert_close([line[key] for line in log], VALUES[family][key], 2e-5)

    def test_each_family_generates_as_in_transformers_alone_and_in_a_batch(self) -> None:
        for family in FAMILIES:
            with self.subTest(family=family):
                model, expected = self.model(family), VALUES[family]["tokens"]
                self.assertEqual(self.greedy(model, PROMPTS[1:]), expected[1:])
                self.assertEqual(self.greedy(model, PROMPTS, "--budget", "25%"), expected)
                self.assertEqual(
                    self.greedy(model, [*PROMPTS, PROMPTS[0]], *SPREAD), [*expected, expected[0]]
                )

    def test_processes_generate_together(self) -> None:
        found = self.greedy(self.model("qwen3"), PROMPTS, "--mesh", "tp=2", launch=self.processes(2))
        self.assertEqual(found, VALUES["qwen3"]["tokens"])

    def test_a_sample_depends_on_the_seed_and_not_on_the_mesh_or_the_budget(self) -> None:
        words = (
            "generate",
            *self.model("llama3"),
            "--prompt",
            PROMPTS[1],
            "--top-p",
            0.9,
            "--min-p",
            0.01,
            "--tokens",
            20,
        )
        self.assertEqual(self.output(*words), self.output(*words, "--mesh", "tp=3", "--budget", "30%"))
        self.assertNotEqual(self.output(*words), self.output(*words, "--seed", 1))

    def test_a_save_has_the_tensors_that_it_was_given_and_resumes_exactly(self) -> None:
        for family in ("biased", "qwen2", "qwen3"):
            start = ("train", *self.model(family), *self.data, "--dropout", 0.1)
            expected = untimed(self.log(*start, "--steps", 4))
            self.output(*start, "--steps", 2, "--save", "saved", "--overwrite")
            ours, theirs = (
                read_tensors(self.folder / name / "model.safetensors") for name in ("saved", family)
            )
            self.assertEqual({k: v[0] for k, v in ours.items()}, {k: v[0] for k, v in theirs.items()})
            self.assertEqual(untimed(self.log("train", "--resume", "saved", "--steps", 4)), expected[2:])
        self.assertEqual(
            json.loads((self.folder / "saved/config.json").read_text())["architectures"], ["Qwen3ForCausalLM"]
        )

    def test_16_bits_and_random_weights_train(self) -> None:
        model = self.model("qwen3")
        for dtype in ("bf16", "f16"):
            loss = self.log("train", *model, *self.data, "--dtype", dtype, "--lora", 2)[0]["loss"]
            self.assertAlmostEqual(loss, VALUES["qwen3"]["loss"][0], delta=0.03)
            self.assertTrue(self.greedy(model, PROMPTS, "--dtype", dtype)[1])
        (self.folder / "qwen3/model.safetensors").unlink()
        log = self.log(*train("--lr", 0.01, "--freeze", "layers.mlp", model="qwen3", steps=20))
        self.assertLess(log[-1]["loss"], log[0]["loss"] - 1)

    def test_lora_takes_all_linear_layers_or_those_named_and_merges_to_the_same_loss(self) -> None:
        model = self.model("biased")
        start = ("train", *model, *self.data, "--lora", 2, "--lora-alpha", 5, "--lr", 0.02)
        blocks = {"q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"}
        for flags, layers in (((), blocks), (("--lora-targets", "o_proj,lm_head"), {"o_proj", "lm_head"})):
            expected = self.log(*start, *flags, "--steps", 4)
            self.assertAlmostEqual(expected[0]["loss"], VALUES["biased"]["loss"][0], delta=2e-5)
            self.assertLess(expected[3]["loss"], expected[0]["loss"] - 0.1)
            found = self.log(
                *start, *flags, *SPREAD, "--zero", 3, "--steps", 3, "--save", "adapter", "--overwrite"
            )
            self.assert_same_run(found, expected[:3])
            names = read_tensors(self.folder / "adapter/adapter_model.safetensors")
            self.assertEqual({name.split(".")[-3] for name in names}, layers)
            merged = self.log("eval", *model, *self.data, "--adapter", "adapter", "--mesh", "tp=2")
            self.assertAlmostEqual(merged[0]["loss"], expected[3]["loss"], delta=2e-5)
            self.assert_same_run(self.log("train", "--resume", "adapter", "--steps", 4), expected[3:])

    def test_a_mistake_gets_one_message(self) -> None:
        lora = ("train", *self.model("llama3"), *self.data, "--lora", 2, "--lora-targets")
        self.refusal("no layer 'c_attn'", *lora, "c_attn")
        self.refusal("lm_head is tied", *lora, "lm_head")
        self.refusal("embed_tokens.weight is none, since", *lora, "embed_tokens")
        self.refusal("--lora-targets requires --lora", *train("--lora-targets", "c_fc"))
        tensors = read_tensors(self.folder / "llama3/model.safetensors")
        norm = tensors["model.norm.weight"]
        write_tensors(
            self.folder / "llama3/model.safetensors",
            {**tensors, "model.layers.0.self_attn.q_proj.bias": norm},
        )
        self.refusal(
            r"no place for model\.layers\.0\.self_attn\.q_proj\.bias", "eval", "--model", "llama3", *self.data
        )


if __name__ == "__main__":
    main(__doc__)
