"""Tests LoRA through the gpt example's command line. Usage: gpt_lora_test.py GPT [MPIRUN]"""

from __future__ import annotations

import json

from cli import Words
from gpt_cli import GptCase, evaluate, generate, main, train
from tensor_files import read_tensors, write_tensors

ADAPTERS = "adapter/adapter_model.safetensors"


def adapt(*flags: object, steps: int = 4) -> Words:
    return train("--lora", 3, "--lora-alpha", 12, "--lr", 0.01, *flags, model="base", steps=steps)


class Lora(GptCase):
    def setUp(self) -> None:
        super().setUp()
        self.output(*train("--save", "base", "--lr", 0.01))

    def test_it_starts_as_the_base_and_saves_only_adapters(self) -> None:
        base = self.contents("base")
        log = self.log(*adapt("--save", "adapter"))
        self.assertAlmostEqual(log[0]["loss"], self.log(*train(model="base", steps=1))[0]["loss"], delta=1e-5)
        stem = "base_model.model.transformer.h.{}.attn.c_attn.lora_{}.weight"
        shapes = {
            stem.format(i, side): shape for i in (0, 1) for side, shape in (("A", [3, 32]), ("B", [96, 3]))
        }
        self.assertEqual(
            {name: shape for name, (shape, _) in read_tensors(self.folder / ADAPTERS).items()}, shapes
        )
        config = json.loads((self.folder / "adapter/adapter_config.json").read_text())
        self.assertEqual(
            (config["r"], config["lora_alpha"], config["base_model_name_or_path"]),
            (3, 12, str((self.folder / "base").resolve())),
        )
        self.assertEqual(self.contents("base"), base)

    def test_merged_weights_give_the_loss_that_training_would_see_next(self) -> None:
        rows = [list(b"The quick brown "), list(b"fox jumps over 7")]
        data = ("--batches", self.make_batches("batch", rows, [row[1:] + row[:1] for row in rows], 2))
        start = ("train", "--model", "base", *data, "--lora", 3, "--lora-alpha", 12, "--lr", 0.02)
        losses = [line["loss"] for line in self.log(*start, "--steps", 6)]
        self.assertLess(losses[-1], losses[0] - 0.01)
        self.output(*start, "--steps", 5, "--save", "adapter")
        self.output("merge", "--model", "base", "--adapter", "adapter", "--save", "merged")
        adapted = ("--model", "base", "--adapter", "adapter")
        for flags in (("--model", "merged"), adapted, (*adapted, "--mesh", "tp=2")):
            self.assertAlmostEqual(self.log("eval", *data, *flags)[0]["loss"], losses[-1], delta=2e-5)
        self.assertEqual(
            self.output(*generate("--adapter", "adapter", model="base")),
            self.output(*generate(model="merged")),
        )

    def test_meshes_budgets_and_resuming_change_nothing(self) -> None:
        expected = self.log(*adapt())
        self.assert_same_run(
            self.log(*adapt("--mesh", "dp=2,tp=2", "--zero", 3, "--budget", "60%")), expected
        )
        self.output(*adapt("--save", "adapter", steps=2))
        (self.folder / "log.jsonl").unlink()
        words = ("train", "--resume", "adapter", "--steps", 4, "--save", "adapter")
        self.assert_same_run(self.log(*words), expected[2:])
        self.assertIn('/base"', (self.folder / "adapter/adapter_config.json").read_text())

    def test_gpt2_needs_under_four_and_a_half_bytes_a_parameter(self) -> None:
        self.make_model("gpt2", vocab_size=50257, n_positions=1024, n_embd=768, n_head=12, n_layer=12)
        self.output(*train("--lora", 8, "--dry-run", "--plan", "plan.json", model="gpt2"))
        self.assertLess(self.plan()["state_bytes"], 4.5 * 124_439_808)

    def test_a_mistake_gets_one_message(self) -> None:
        self.output(*adapt("--save", "adapter"))
        self.refusal("holds an adapter. Give it as --adapter", *evaluate(model="adapter"))
        self.refusal("it holds a whole model", *adapt("--save", "base"))
        self.refusal("it holds an adapter", *train("--save", "adapter"))
        self.refusal("--lora: '0' is not an integer", *train("--lora", 0))
        self.refusal(
            r"has shape \[3,32\]", *evaluate("--adapter", "adapter", model=self.make_model("wide", n_embd=64))
        )
        adapted = evaluate("--adapter", "adapter", model="base")
        tensors = read_tensors(self.folder / ADAPTERS)
        write_tensors(
            self.folder / ADAPTERS, {**tensors, "lm_head.lora_A.weight": next(iter(tensors.values()))}
        )
        self.refusal("no place for lm_head.lora_A", *adapted)
        (self.folder / "adapter/adapter_config.json").write_text('{"r": 3, "use_dora": true}')
        self.refusal("use_dora is true", *adapted)


if __name__ == "__main__":
    main(__doc__)
