"""Tests the gpt example through its command line. Usage: gpt_cli_test.py GPT [MPIRUN]"""

from __future__ import annotations

import math
import os
import re
import shutil
import signal
import time
import unittest
from pathlib import Path

from cli import HANG_SECONDS, Words
from gpt_cli import TEXT, GptCase, evaluate, generate, main, train


class Results(GptCase):
    def test_log_and_plan_have_their_keys(self) -> None:
        sizes = {"activation_bytes", "unchunked_activation_bytes", "state_bytes"}
        log = self.log(*train())
        self.assertEqual([line["step"] for line in log], [1, 2, 3])
        self.assertEqual(set(log[0]), {"step", "loss", "ms", "grad_norm", "lr", "skipped"})
        self.assertEqual(set(self.plan()), {*sizes, "collectives"})
        self.assertTrue(all(self.plan()[size] > 0 for size in sizes))
        self.assertEqual(self.plan()["collectives"], [])
        self.assertEqual(set(self.log(*evaluate())[0]), {"step", "loss", "ms"})

    def test_a_budget_is_met_and_changes_no_result(self) -> None:
        for words in (train("--batch", 8), train("--batch", 8, "--dropout", 0.1), evaluate("--batch", 8)):
            expected = self.log(*words)
            for percent in (50, 25):
                with self.subTest(words=words, percent=percent):
                    self.assert_same_run(self.log(*words, "--budget", f"{percent}%"), expected)
                    limit = self.plan()["unchunked_activation_bytes"] * percent / 100
                    self.assertLessEqual(self.plan()["activation_bytes"], limit)

    def test_threads_give_the_results_of_one_rank(self) -> None:
        for rows in (2, 5):  # fewer than the ranks, and not a multiple of them
            for words in (train(), train("--dropout", 0.1, "--clip", 0.5), evaluate()):
                expected = self.log(*words, "--batch", rows)
                for mesh in ("dp=2", "dp=3"):
                    with self.subTest(words=words, rows=rows, mesh=mesh):
                        self.assert_same_run(self.log(*words, "--batch", rows, "--mesh", mesh), expected)
                        self.assertTrue(self.plan()["collectives"])

    def test_a_budget_and_a_mesh_combine(self) -> None:
        words = train("--batch", 15, "--dropout", 0.1)
        self.assert_same_run(self.log(*words, "--mesh", "dp=2", "--budget", "25%"), self.log(*words))

    def test_processes_give_the_results_of_one_rank(self) -> None:
        launch = self.processes(2)
        for words, flags in (
            (train("--batch", 1), ["--mesh", "dp=2"]),
            (train("--batch", 15, "--dropout", 0.1), ["--budget", "50%"]),
            (evaluate(), []),
        ):
            with self.subTest(words=words):
                expected = self.log(*words)
                self.assert_same_run(self.log(*words, *flags, launch=launch), expected)
                self.assertTrue(self.plan()["collectives"])

    def test_one_process_speaks(self) -> None:
        for words in (["--help"], generate()):
            self.assertEqual(self.output(*words, launch=self.processes(2)), self.output(*words))

    def test_dropout_and_the_seed_change_the_loss(self) -> None:
        losses = {self.log(*train(*flags))[0]["loss"] for flags in ([], ["--dropout", 0.1], ["--seed", 1])}
        self.assertEqual(len(losses), 3)

    def test_a_saved_model_goes_on_where_training_stopped(self) -> None:
        batches = self.make_batches("one.safetensors", [[1, 2, 3, 4]], [[2, 3, -100, 5]])
        data = ["--model", "model", "--batches", batches]
        expected = self.log("train", *data, "--steps", 4)[-1]["loss"]
        self.output("train", *data, "--steps", 3, "--mesh", "dp=2", "--save", "model", "--overwrite")
        self.assertAlmostEqual(self.log("eval", *data)[0]["loss"], expected, delta=1e-5)

    def test_a_batch_with_no_labels_does_not_spoil_the_run(self) -> None:
        batches = self.make_batches("gap.safetensors", [[1, 2], [1, 2]], [[-100, -100], [2, 3]])
        log = self.log("train", "--model", "model", "--batches", batches)
        self.assertEqual((log[0]["skipped"], log[0]["loss"]), (True, None))
        alone = self.make_batches("one.safetensors", [[1, 2]] * 2, [[2, 3]] * 2)
        expected = self.log("train", "--model", "model", "--batches", alone)[1]["loss"]
        later = self.log("train", "--model", "model", "--batches", batches, "--steps", 100)
        self.assertEqual(later[3]["loss"], expected)
        self.assertAlmostEqual(log[1]["loss"], math.log(256), delta=0.5)

    def test_generation_is_repeatable_and_continues_the_text(self) -> None:
        self.output(
            *train("--lr", 0.01, "--batch", 8, "--clip", 1, "--save", "model", "--overwrite", steps=200)
        )
        # The default of 64 tokens runs past the model's 32 positions.
        greedy = self.output(*generate("--temperature", 0))
        self.assertTrue(greedy.startswith("The quick brown fox"), greedy)
        self.assertEqual(self.output(*generate("--temperature", 0, "--seed", 1, "--budget", "1MiB")), greedy)
        samples = [self.output(*generate("--temperature", 2, "--seed", seed)) for seed in ("10", "010", "8")]
        self.assertEqual(samples[0], samples[1])
        self.assertNotEqual(samples[0], samples[2])

    def test_random_weights_are_announced(self) -> None:
        done = self.attempt(*generate())
        self.assertEqual(done.returncode, 0)
        self.assertIn("weights: random", done.stderr)
        self.assertIn("weights: random", self.output(*train("--save", "model", "--overwrite")))
        self.assertNotIn("random", self.output(*train()))

    def test_tokens_are_bytes_without_tokenizer_files(self) -> None:
        ids = self.output("tokenize", "--model", "model", "--text", "text.txt").split()
        self.assertEqual(bytes(map(int, ids)), TEXT.encode())


class Generation(GptCase):
    GREEDY = ("--temperature", 0)

    def tokens(self, *flags: object, prompt: str = "The quick", model: str = "model") -> list[int]:
        return [
            int(line["token"]) for line in self.log("generate", "--model", model, "--prompt", prompt, *flags)
        ]

    def first_tokens(self, *flags: object) -> set[int]:
        return {self.tokens("--tokens", 1, "--seed", seed, *flags)[0] for seed in range(24)}

    def learn(self, positions: int, steps: int) -> None:
        """After this, the likeliest token is ASCII and depends on those before it."""
        model = self.make_model("model", n_positions=positions)
        sizes = ("--seq", positions, "--batch", 256 // positions + 1)
        self.output(*train("--lr", 0.01, "--clip", 1, *sizes, "--save", model, "--overwrite", steps=steps))

    def check_against_fresh_starts(self, prompt: str, count: int, positions: int) -> None:
        """Each token must be what a new process makes of the text so far, with nothing cached."""
        tokens = self.tokens(*self.GREEDY, "--tokens", count, prompt=prompt)
        self.assertEqual(len(tokens), count)
        self.assertGreater(len(set(tokens)), 3)
        for done, token in enumerate(tokens):
            seen = (prompt + bytes(tokens[:done]).decode())[-positions:]
            self.assertEqual(self.tokens(*self.GREEDY, "--tokens", 1, prompt=seen), [token], seen)

    def test_the_log_has_a_line_for_each_printed_token(self) -> None:
        log = self.log(*generate("--tokens", 5))
        self.assertEqual([set(line) for line in log], [{"token", "ms"}] * 5)
        text = bytes(int(line["token"]) for line in log).decode(errors="replace")
        printed = self.output(*generate("--tokens", 5))
        self.assertEqual(printed.splitlines(), f"The quick{text}\n".splitlines())
        self.assertEqual(self.log(*generate("--tokens", 0)), [])

    def test_the_narrowest_top_k_and_top_p_are_greedy_and_the_widest_change_nothing(self) -> None:
        greedy, free = self.tokens(*self.GREEDY), self.tokens()
        self.assertNotEqual(free, greedy)
        for flags in (["--top-k", 1], ["--top-p", 0], ["--top-p", 0.001], ["--top-k", 2, "--top-p", 0.5]):
            self.assertEqual(self.tokens(*flags), greedy, flags)
        for flags in (["--top-k", 0], ["--top-k", 256], ["--top-k", 1000], ["--top-p", 1]):
            self.assertEqual(self.tokens(*flags), free, flags)

    def test_top_k_and_top_p_keep_the_likeliest(self) -> None:
        self.output(
            *train("--save", "model", "--overwrite")
        )  # so that the seed no longer changes the weights
        flat = ("--temperature", 1000)  # each of the 256 tokens has about the same chance
        three = self.first_tokens(*flat, "--top-k", 3)
        self.assertEqual(len(three), 3)
        self.assertIn(self.tokens(*self.GREEDY, "--tokens", 1)[0], three)
        self.assertEqual(self.first_tokens(*flat, "--top-p", 2.5 / 256), three)
        # The share is of what top-k has left.
        self.assertEqual(self.first_tokens(*flat, "--top-k", 10, "--top-p", 0.25), three)

    def test_a_prompt_may_take_several_calls_of_the_model(self) -> None:
        self.learn(positions=300, steps=150)
        # A call takes 256 tokens, and the fresh starts from the first prompt cross that length.
        for length in (250, 280):
            self.check_against_fresh_starts(TEXT[:length], 12, positions=300)

    def test_past_its_positions_the_model_sees_the_latest(self) -> None:
        self.learn(positions=32, steps=100)
        for length in (26, 32):
            self.check_against_fresh_starts(TEXT[:length], 16, positions=32)


class TensorParallel(GptCase):
    """Three ranks divide none of the model's 2 heads, 32 columns and 256 tokens."""

    MESHES = (("tp=2", 2), ("tp=3", 3), ("dp=2,tp=2", 4))
    SEQUENCE = ("--sequence-parallel",)
    BUDGET = ("--budget", "50%")
    DROPOUT = ("--dropout", 0.1)

    def check_training(self, mesh: str, layouts: list[Words], *flags: object, launch: Words = ()) -> None:
        """Compares each layout's steps, and the model that it saves, with those of one rank."""
        words = train("--batch", 7, "--seq", 31, "--clip", 0.5, "--lr", 0.003, *flags)
        expected = self.log(*words, "--save", "alone", "--overwrite")
        evaluation = self.log(*evaluate(model="alone"))
        for layout in layouts:
            with self.subTest(mesh=mesh, layout=layout, flags=flags):
                found = self.log(
                    *words, "--mesh", mesh, *layout, "--save", "split", "--overwrite", launch=launch
                )
                self.assert_same_run(found, expected)
                plan = self.plan()
                kinds = {entry["kind"] for entry in plan["collectives"] if entry["axis"] == "tp"}
                self.assertIn("reduce_scatter" if "--sequence-parallel" in layout else "all_reduce", kinds)
                if "--budget" in layout:
                    self.assertLessEqual(plan["activation_bytes"], plan["unchunked_activation_bytes"] / 2)
                self.assert_same_run(self.log(*evaluate(model="split")), evaluation)

    def test_threads_give_the_results_of_one_rank(self) -> None:
        for mesh, _ in self.MESHES:
            for flags in ((), self.DROPOUT):
                self.check_training(
                    mesh, [(), self.SEQUENCE, self.BUDGET, self.SEQUENCE + self.BUDGET], *flags
                )

    def test_processes_give_the_results_of_one_rank(self) -> None:
        for mesh, ranks in self.MESHES:
            launch = self.processes(ranks)
            self.check_training(mesh, [()], launch=launch)
            self.check_training(mesh, [self.SEQUENCE, self.BUDGET], *self.DROPOUT, launch=launch)

    def test_a_saved_model_evaluates_the_same_on_every_mesh(self) -> None:
        self.output(*train("--lr", 0.01, "--save", "model", "--overwrite"))
        expected = self.log(*evaluate())
        for mesh, _ in self.MESHES:
            for layout in ((), self.SEQUENCE):
                with self.subTest(mesh=mesh, layout=layout):
                    self.assert_same_run(self.log(*evaluate("--mesh", mesh, *layout)), expected)

    def test_a_dry_run_plans_for_1024_ranks(self) -> None:
        words = train(
            "--batch", 128, "--dry-run", "--plan", "plan.json", model=self.make_model("wide", n_head=8)
        )
        self.output(*words)
        alone = self.plan()
        printed = self.output(*words, "--mesh", "dp=128,tp=8")
        self.assertRegex(printed, "activations: .* state: ")
        self.assertNotIn("loss", printed)
        for axis in ("dp", "tp"):
            self.assertIn(f"all_reduce over {axis}", printed)
        plan = self.plan()
        self.assertEqual({entry["axis"] for entry in plan["collectives"] if entry["bytes"] > 0}, {"dp", "tp"})
        self.assertLess(plan["state_bytes"], alone["state_bytes"] / 4)
        self.assertLess(plan["unchunked_activation_bytes"], alone["unchunked_activation_bytes"] / 64)
        self.assertLess(plan["activation_bytes"], alone["activation_bytes"])

    def test_a_mesh_must_match_the_processes(self) -> None:
        for mesh, ranks in (("tp=3", 3), ("dp=2,tp=2", 4)):
            cause = f"the mesh .*{mesh} needs {ranks} ranks, but 2 are running"
            self.refusal(cause, *train("--mesh", mesh), launch=self.processes(2))

    def test_a_killed_process_ends_the_job(self) -> None:
        # Each process leaves its id in a file, and keeps that id as it becomes the program.
        launch = [*self.processes(2), "sh", "-c", 'echo $$ >>pids && exec "$@"', "sh"]
        words = train("--mesh", "tp=2", "--log", "log", steps=10**6)
        log = self.folder / "log"
        with self.started(*words, launch=launch) as job:
            deadline = time.monotonic() + HANG_SECONDS
            while not (log.exists() and log.stat().st_size > 0):
                self.assertIsNone(job.poll(), "the job ended before its first step")
                self.assertLess(time.monotonic(), deadline, "the job took no step")
                time.sleep(0.02)
            os.kill(int((self.folder / "pids").read_text().split()[-1]), signal.SIGKILL)
            job.communicate(timeout=20)
        self.assertNotEqual(job.returncode, 0)


class Refusals(GptCase):
    def bad_inputs(self) -> list[tuple[str, Words]]:
        """Patterns of causes, each with a command that has it."""
        self.output(*train("--save", "saved"))
        for name in ("truncated", "wider", "deeper", "shallower", "half_tokenizer"):
            shutil.copytree(self.folder / "saved", self.folder / name)
        weights = self.folder / "truncated/model.safetensors"
        weights.write_bytes(weights.read_bytes()[:-100])
        (self.folder / "half_tokenizer/vocab.json").write_text("{}")
        (self.folder / self.make_model("pickled") / "pytorch_model.bin").touch()
        (self.folder / self.make_model("cut") / "config.json").write_text('{"n_embd": ')
        (self.folder / "empty.txt").touch()
        bad_id = self.make_batches("id.safetensors", [[1, 256]], [[1, 2]])
        return [
            ("nowhere/config.json: No such file", train(model="nowhere")),
            ("model.safetensors is missing", evaluate(model="pickled")),
            ("merges.txt", train(model="half_tokenizer")),
            ("cut/config.json: not valid JSON", train(model="cut")),
            ("truncated/model.safetensors", train(model="truncated")),
            ("has shape .* config.json implies", train(model=self.make_model("wider", n_embd=64))),
            (r"h\.2\.", evaluate(model=self.make_model("deeper", n_layer=3))),
            (r"no place for .*h\.1\.", generate(model=self.make_model("shallower", n_layer=1))),
            ("activation_function", train(model=self.make_model("relu", activation_function="relu"))),
            ("empty text", ["train", "--model", "model", "--text", "empty.txt"]),
            ("token id 256 .* out of range", ["eval", "--model", "model", "--batches", bad_id]),
            ("token id 104 .* out of range", train(model=self.make_model("few", vocab_size=100))),
            ("33 tokens is past the model's limit of 32", train("--seq", 33)),
            ("budget of 1.0 KiB is too small", train("--budget", "1KiB")),
            ("diverged", train("--lr", 1e38, steps=50)),
            ("cannot write nowhere/log", train("--log", "nowhere/log")),  # on the first rank alone
        ]

    def test_bad_input_on_threads(self) -> None:
        for cause, words in self.bad_inputs():
            for mesh in [[]] if words[0] == "generate" else [[], ["--mesh", "dp=3"]]:
                with self.subTest(cause, mesh=mesh):
                    self.refusal(cause, *words, *mesh)

    def test_bad_input_on_processes(self) -> None:
        launch = self.processes(2)
        for cause, words in [*self.bad_inputs(), ("needs 3 ranks, but 2", train("--mesh", "dp=3"))]:
            with self.subTest(cause):
                self.refusal(cause, *words, launch=launch)

    def test_bad_flags(self) -> None:
        for flag, values in {
            "--lr": ["nan", "inf", "-1", "fast", ""],
            "--clip": ["-1"],
            "--weight-decay": ["nan"],
            "--dropout": ["1"],
            "--seed": ["-1", str(2**64)],
            "--batch": ["0", "1.5", str(2**40)],
            "--optimizer": ["tiger"],
            "--save": [""],
            "--unknown": ["1"],
        }.items():
            for value in values:
                with self.subTest(flag, value=value):
                    self.refusal(flag, *train(flag, value))
        self.refusal("no command")
        self.refusal("'learn' is not a command", "learn")
        self.refusal("cannot read the budget 'lots'", *train("--budget", "lots"))
        self.refusal("no axis 'ep'. Its axes: dp, tp", *train("--mesh", "ep=2"))
        self.refusal("--temperature", *generate("--temperature", "nan"))
        for flag, value in (("--top-k", "-1"), ("--top-k", "1.5"), ("--top-p", "1.5"), ("--top-p", "nan")):
            self.refusal(flag, *generate(flag, value))
        self.refusal("--prompt: .* limit", "generate", "--model", "model", "--prompt", "x" * 33)

    def test_an_evaluation_needs_a_label(self) -> None:
        batches = self.make_batches("none.safetensors", [[1, 2]], [[-100, -100]])
        self.refusal("every label is -100", "eval", "--model", "model", "--batches", batches)

    def test_the_least_budget_that_an_error_names_works(self) -> None:
        for words in (train(), train("--mesh", "dp=3"), evaluate(), generate()):
            with self.subTest(words=words):
                message = self.refusal("too small", *words, "--budget", 1)
                least = re.search(r"([\d.]+ \w+) \((\d+) bytes\)", message)
                assert least, message
                self.output(*words, "--budget", least[1])
                self.output(*words, "--budget", least[2], "--plan", "plan.json")
                self.assertLessEqual(self.plan()["activation_bytes"], int(least[2]))

    def test_reports_overwrite_no_input(self) -> None:
        (self.folder / "link").symlink_to("text.txt")
        self.refusal("--log link would overwrite .* --text", *train("--log", "link"))
        self.refusal("--plan .* --model", *generate("--plan", "./model/config.json"))
        self.refusal("--log .* --model", *train("--log", "model/model.safetensors"))
        self.refusal("--log .* --plan", *train("--log", "out", "--plan", "./out"))
        self.refusal("--log .* --save", *train("--log", "out", "--save", "out"))
        self.assertEqual((self.folder / "text.txt").read_text(), TEXT)
        self.output(*train("--log", "/dev/null", "--plan", "/dev/null"))

    @unittest.skipUnless(Path("/dev/full").exists(), "no device that is always full")
    def test_a_full_disk(self) -> None:
        for flag in ("--log", "--plan"):
            self.refusal("cannot write /dev/full", *train(flag, "/dev/full", "--mesh", "dp=2"))
        self.refusal("cannot write /dev/full", *generate("--log", "/dev/full"))
        self.refusal("standard output", *generate(), launch=["sh", "-c", 'exec "$@" >/dev/full', "sh"])

    def test_a_failed_save_leaves_the_old_files_whole(self) -> None:
        self.output(*train("--save", "model", "--overwrite"))
        before = self.contents("model")
        small_files = ["sh", "-c", 'ulimit -f 16 && exec "$@"', "sh"]
        self.refusal(
            "model.safetensors: File too large", *train("--save", "model", "--overwrite"), launch=small_files
        )
        self.assertEqual(self.contents("model"), before)
        self.refusal("nothing was saved", *train("--save", "model", "--overwrite", "--lr", 1e300, steps=1))
        self.assertEqual(self.contents("model"), before)

    def test_an_impossible_save_is_refused_before_training(self) -> None:
        self.refusal("cannot save to text.txt/model", *train("--save", "text.txt/model", "--log", "log"))
        self.assertFalse((self.folder / "log").exists())


if __name__ == "__main__":
    main(__doc__)
