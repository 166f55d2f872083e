"""Tests `gpt --device cuda` against the CPU, on a GPU or on the simulated one."""

from __future__ import annotations

import argparse
import ctypes
import os
import subprocess
import sys
import unittest
from pathlib import Path
from typing import ClassVar

from cli import ENVIRONMENT, HANG_SECONDS, Words
from gpt_chat_test import ChatCase
from gpt_cli import GptCase, evaluate, generate, train
from llama_models import FAMILIES, PROMPTS, write_model

CUDA = ("--device", "cuda")
BATCH = [word for prompt in PROMPTS for word in ("--prompt", prompt)]
GREEDY = ("--temperature", 0, "--tokens", 6, "--repetition-penalty", 1.3)


def with_module_from(folder: Path) -> Words:
    return ["env", f"LD_LIBRARY_PATH={folder}:{os.environ.get('LD_LIBRARY_PATH', '')}".rstrip(":")]


class OnDevice(ChatCase):
    # What starts gpt with the simulated GPU's module in place of its own.
    launch: ClassVar[Words] = ()

    def assert_as_on_cpu(self, words: Words, *flags: object, processes: Words = ()) -> None:
        found = self.log(*words, *CUDA, *flags, launch=[*processes, *self.launch])
        self.assert_same_run(found, self.log(*words))

    def llama(self, family: str) -> str:
        write_model(self.folder / family, family)
        return family

    def assert_same_tokens(self, words: Words, *flags: object, processes: Words = ()) -> None:
        found = self.log(*words, *CUDA, *flags, launch=[*processes, *self.launch])
        self.assertTrue(found)
        self.assertEqual([line["token"] for line in found], [line["token"] for line in self.log(*words)])

    def test_it_names_the_device(self) -> None:
        name = "a simulated GPU" if self.launch else r".* \(sm_\d+\)"
        self.assertRegex(self.output(*evaluate(*CUDA, "--steps", 1), launch=self.launch), f"device: {name}")

    def test_training_and_evaluation_give_the_results_of_the_cpu(self) -> None:
        self.assert_as_on_cpu(evaluate("--steps", 3))
        self.assert_as_on_cpu(train("--dropout", 0.1, "--clip", 0.5, "--warmup", 3, steps=5))
        self.assert_as_on_cpu(train("--optimizer", "momentum", "--accumulate", 2, "--freeze", "wpe"))

    def test_sizes_that_need_many_blocks(self) -> None:
        sizes = {"n_embd": 128, "n_layer": 1, "n_positions": 40}
        if not self.launch:
            sizes = {"n_embd": 384, "n_head": 6, "n_positions": 256, "vocab_size": 5003}
        model = self.make_model("large", **sizes)
        self.assert_as_on_cpu(train("--batch", 2, "--seq", sizes["n_positions"], model=model))

    def test_a_budget_is_met(self) -> None:
        words = train("--batch", 8, "--dropout", 0.1)
        expected = self.log(*words)
        self.assert_same_run(self.log(*words, *CUDA, "--budget", "25%", launch=self.launch), expected)
        self.assertLessEqual(self.plan()["activation_bytes"], self.plan()["unchunked_activation_bytes"] / 4)

    def test_threads_share_the_device(self) -> None:
        self.assert_as_on_cpu(train("--batch", 3), "--mesh", "dp=2,tp=2", "--zero", 3)

    def test_processes_give_the_results_of_one_rank(self) -> None:
        self.assert_as_on_cpu(train("--batch", 3), processes=self.processes(2))

    def test_rounded_products_stay_within_their_precision(self) -> None:
        expected = [line["loss"] for line in self.log(*train())]
        for flags, bits in ((["--tf32"], 11), (["--dtype", "f16"], 11), (["--dtype", "bf16"], 8)):
            with self.subTest(flags=flags):
                log = self.log(*train(*CUDA, *flags), launch=self.launch)
                self.assertEqual(len(log), len(expected))
                for line, loss in zip(log, expected):
                    self.assertAlmostEqual(line["loss"], loss, delta=loss * 2**-bits)

    def test_the_cpu_resumes_what_the_device_saved(self) -> None:
        self.output(*train(*CUDA, "--save", "saved", steps=2), launch=self.launch)
        resumed = self.log("train", "--resume", "saved", "--text", "text.txt", "--steps", 4)
        self.assert_same_run(resumed, self.log(*train(steps=4))[2:])

    def test_each_llama_family_trains_and_generates(self) -> None:
        for family in FAMILIES:
            with self.subTest(family):
                model = self.llama(family)
                self.assert_as_on_cpu(train("--batch", 2, "--seq", 12, model=model))
                self.assert_same_tokens(["generate", "--model", model, *BATCH, *GREEDY])

    def test_lora_trains_adapters_that_either_device_merges(self) -> None:
        model = self.llama("qwen3")
        words = train("--batch", 2, "--seq", 12, "--lora", 2, "--lr", 0.02, model=model)
        self.assert_as_on_cpu(words, "--save", "adapter")
        self.assert_as_on_cpu(words, "--mesh", "dp=2,tp=2", "--zero", 3, "--budget", "60%")
        self.assert_same_tokens(generate("--adapter", "adapter", *GREEDY, model=model))

    def test_generation_with_budgets_and_ranks(self) -> None:
        words = ["generate", "--model", self.llama("llama3"), *BATCH, *GREEDY]
        for flags in (("--budget", "25%"), ("--mesh", "dp=2,tp=2", "--budget", "60%"), ("--mesh", "auto=2")):
            with self.subTest(flags):
                self.assert_same_tokens(words, *flags)

    def test_processes_generate_together(self) -> None:
        words = generate(*GREEDY, model=self.llama("qwen3"))
        self.assert_same_tokens(words, "--mesh", "tp=2", processes=self.processes(2))

    def test_gpt2_samples_past_its_limit_of_positions(self) -> None:
        self.assert_same_tokens(generate("--top-k", 40, "--top-p", 0.9, "--min-p", 0.01, "--tokens", 27))

    def test_generation_in_16_bits_starts_as_in_f32(self) -> None:
        words = generate("--temperature", 0, "--tokens", 2, model=self.llama("llama3"))
        for dtype in ("bf16", "f16"):
            self.assert_same_tokens(words, "--dtype", dtype)

    def test_a_chat_gives_the_answers_of_the_cpu(self) -> None:
        self.write_tokenizer(self.llama("llama3"))

        def answers(*flags: object) -> bytes:
            words = (*self.launch, self.program, "chat", "--model", "llama3", *GREEDY, *flags)
            return subprocess.check_output(
                [str(word) for word in words],
                cwd=self.folder,
                env=ENVIRONMENT,
                input=b"Hello\nAnd then?\n",
                timeout=HANG_SECONDS,
            )

        self.assertTrue(expected := answers())
        self.assertEqual(answers(*CUDA), expected)

    def test_sharded_sequences_and_a_mesh_that_is_searched_for(self) -> None:
        (self.folder / "machines.json").write_text('{"flops": 1e6}')  # which makes it worth a search
        words = train("--batch", 2, "--seq", 12, model=self.llama("mistral"))
        for flags in (("cp=2",), ("cp=3,dp=2", "--zero", 2), ("auto=4", "--machines", "machines.json")):
            with self.subTest(flags):
                self.assert_as_on_cpu(words, "--mesh", *flags)

    def test_what_only_the_cpu_does_is_refused_by_name(self) -> None:
        wide = self.make_model("wide", n_embd=130, n_head=1)
        for cause, words in (
            ("130 features.*at most 128", train(model=wide)),
            ("130 features.*at most 128", generate(model=wide)),
            ("pp does not work with an accelerator", train("--mesh", "pp=2")),
            ("AdamW8 runs only on the CPU", train("--optimizer", "adamw8")),
            ("weights is int8, which only the CPU runs", generate("--weights", "int8")),
        ):
            self.refusal(cause, *words, *CUDA, launch=self.launch)


class WithoutDevice(GptCase):
    has_module: ClassVar[bool]

    def test_the_message_names_what_is_missing(self) -> None:
        if not self.has_module:
            self.refusal("--device cuda needs a build with nvcc", *train(*CUDA))
            return
        try:
            ctypes.CDLL("libcuda.so.1")
            cause = "looking for a GPU failed"
        except OSError:
            cause = "no NVIDIA driver is installed"
        hidden = [*with_module_from(self.program.parent), "CUDA_VISIBLE_DEVICES=-1"]
        self.refusal(cause, *train(*CUDA), launch=hidden)

    def test_tf32_needs_the_device(self) -> None:
        self.refusal("--tf32 needs --device cuda", *train("--tf32"))
        self.refusal("--tf32 needs --device cuda", *generate("--tf32"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gpt", type=Path)
    parser.add_argument("--simulated", type=Path, help="the folder of the simulated GPU's module")
    parser.add_argument("--mpirun")
    parser.add_argument("--built", action="store_true", help="gpt's own CUDA module was built")
    args = parser.parse_args()
    GptCase.program = args.gpt.resolve()
    GptCase.mpirun = args.mpirun
    WithoutDevice.has_module = args.built
    if args.simulated:
        OnDevice.launch = with_module_from(args.simulated.resolve())
    unittest.main(argv=sys.argv[:1])
