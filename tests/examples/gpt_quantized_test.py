"""Tests --weights and the quantize command of the gpt example.

Usage: gpt_quantized_test.py GPT [MPIRUN]
"""

from __future__ import annotations

import json

from gpt_cli import TrainingCase, evaluate, generate, main, resume, train, untimed
from llama_models import write_model

INT4 = ("--weights", "int4")
LORA = ("--lora", 2, "--lora-alpha", 6, "--lr", 0.01)


class Quantized(TrainingCase):
    def loss(self, *flags: object, model: str = "model") -> float:
        return self.log(*evaluate("--steps", 1, "--seq", 16, *flags, model=model))[0]["loss"]

    def models(self) -> list[str]:
        self.output(*train("--lr", 0.01, "--save", "gpt2", steps=10))
        write_model(self.folder / "llama", "qwen2")
        return ["gpt2", "llama"]

    def test_the_loss_is_near_that_in_f32_on_any_mesh(self) -> None:
        for model in self.models():
            wide, size = self.loss(model=model), self.plan()["state_bytes"]
            for form, share in (("int8", 0.005), ("int4", 0.05)):
                loss = self.loss("--weights", form, model=model)
                self.assertNotEqual(loss, wide)
                self.assertLess(self.plan()["state_bytes"], size)
                self.assert_close([loss], [wide], share * wide)
                for flags in (("--mesh", "dp=2,tp=2", "--budget", "60%"), ("--dtype", "bf16")):
                    self.assert_close(
                        [self.loss("--weights", form, *flags, model=model)], [loss], 0.005 * loss
                    )

    def test_a_quantized_folder_gives_just_what_the_flag_does(self) -> None:
        for model in self.models():
            small = f"{model}-small"
            self.output("quantize", "--model", model, *INT4, "--save", small)
            self.assertEqual(
                [name for name in self.contents(small) if "safet" in name], ["quantized.safetensors"]
            )
            self.assertEqual(json.loads(self.contents(small)["config.json"])["tgraph_weights"], "int4")
            for flags in ((), ("--mesh", "tp=2")):
                self.assertEqual(self.loss(*flags, model=small), self.loss(*flags, *INT4, model=model))
            self.assertEqual(
                self.output(*generate("--tokens", 8, model=small)),
                self.output(*generate("--tokens", 8, *INT4, model=model)),
            )

    def test_adapters_train_resume_and_run_on_quantized_weights(self) -> None:
        for model in self.models():
            straight = self.log(*train(*LORA, *INT4, "--seq", 16, model=model, steps=6))
            self.output(*train(*LORA, *INT4, "--seq", 16, "--save", "saved", "--overwrite", model=model))
            self.assertEqual(untimed(self.log(*resume("--save", "saved"))), untimed(straight)[3:])
            adapted, base = self.loss(*INT4, "--adapter", "saved", model=model), self.loss(*INT4, model=model)
            self.assertLess(adapted, base)
            self.output("quantize", "--model", model, *INT4, "--save", "small", "--overwrite")
            self.output("merge", "--model", "small", "--adapter", "saved", "--save", "merged", "--overwrite")
            self.assert_close([self.loss(model="merged")], [adapted], (base - adapted) / 5)

    def test_a_run_with_frozen_quantized_matrices_resumes_as_it_was(self) -> None:
        self.assertIn("random", self.output("quantize", "--model", "model", *INT4, "--save", "small"))
        straight = self.log(*train("--freeze", "h.mlp", model="small", steps=6))
        self.assertIn(
            "rounded values", self.output(*train("--freeze", "h.mlp", "--save", "saved", model="small"))
        )
        self.assertEqual(
            self.read("saved/checkpoint.safetensors")[0]["weight/h.mlp.c_fc.weight"]["dtype"], "U8"
        )
        self.assertEqual(untimed(self.log(*resume())), untimed(straight)[3:])
        self.assert_close([self.log(*resume("--mesh", "tp=2"))[0]["loss"]], [straight[3]["loss"]], 0.01)

    def test_mistakes_are_named(self) -> None:
        self.refusal("weight are held in int4, and cannot be trained", *train(*INT4))
        self.refusal("--weights", *evaluate("--weights", "int2"))
        self.refusal("--weights is required", "quantize", "--model", "model", "--save", "small")
        self.output("quantize", "--model", "model", *INT4, "--save", "small")
        self.refusal("--overwrite", "quantize", "--model", "model", *INT4, "--save", "small")
        file = self.folder / "small/quantized.safetensors"
        file.write_bytes(file.read_bytes()[:-64])
        self.refusal("truncated", *evaluate(model="small"))
        file.rename(self.folder / "model/quantized.safetensors")
        self.refusal("quantized.safetensors", *evaluate(model="small"))
        self.refusal("tgraph_weights", *evaluate())


if __name__ == "__main__":
    main(__doc__)
