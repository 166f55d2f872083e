"""Tests the gpt example's optimizers, ZeRO and checkpoints. Usage: gpt_resume_test.py GPT [MPIRUN]"""

from __future__ import annotations

import itertools
import json
import math
import os
import random
import shutil
from pathlib import Path

from cli import Words
from gpt_cli import CHECKPOINT, STATEFUL, TrainingCase, evaluate, generate, main, resume, train, untimed

TEXT = ("--text", "text.txt")
RATES = {
    "adamw": 0.01,
    "adam": 0.01,
    "amsgrad": 0.01,
    "sgd": 0.3,
    "momentum": 0.1,
    "nesterov": 0.1,
    "rmsprop": 0.003,
    "adagrad": 0.03,
    "lion": 0.003,
    "lamb": 0.05,
}


class Optimizers(TrainingCase):
    def test_each_lowers_the_loss_in_its_own_way(self) -> None:
        for name, rate in RATES.items():
            with self.subTest(name):
                log = self.log(*train("--optimizer", name, "--lr", rate, "--clip", 1, steps=40))
                self.assertAlmostEqual(log[0]["loss"], math.log(256), delta=0.1)
                self.assertLess(log[-1]["loss"], 0.7 * log[0]["loss"])
        flags = ("--lr", 0.01, "--weight-decay", 0.1)
        losses = {self.log(*train("--optimizer", name, *flags, steps=12))[-1]["loss"] for name in RATES}
        self.assertEqual(len(losses), len(RATES))

    def test_the_log_has_the_scheduled_rate(self) -> None:
        for flags, factors in (
            ((), [1, 1, 1, 1, 1]),
            (("--warmup", 4), [0.25, 0.5, 0.75, 1, 1]),
            (("--warmup", 10, "--schedule", "cosine"), [0.1, 0.2, 0.3, 0.4, 0.5]),
            (("--warmup", 2, "--schedule", "cosine"), [0.5, 1, 1, 0.75, 0.25]),
        ):
            with self.subTest(flags=flags):
                log = self.log(*train("--lr", 0.01, *flags, steps=5))
                self.assert_same_run(log, [{"lr": 0.01 * factor} for factor in factors])

    def test_the_logged_rate_is_the_one_applied(self) -> None:
        warming = self.log(*train("--lr", 0.04, "--warmup", 4, steps=2))
        self.assertEqual(warming[1]["loss"], self.log(*train("--lr", 0.01, steps=2))[1]["loss"])

    def test_accumulation_equals_one_larger_batch(self) -> None:
        draw = random.Random(0).randrange
        counted = [8, 1, 5, 0, 3, 8, 2, 7, 0, 0, 0, 4]  # the labels of each row that are not ignored
        inputs = [[draw(256) for _ in range(8)] for _ in counted]
        labels = [[draw(256) if at < count else -100 for at in range(8)] for count in counted]
        # Not Adam, which hides a wrong scale and magnifies the rounding of gradients that are nearly 0.
        words = ("train", "--model", "model", "--optimizer", "momentum", "--lr", 0.02, "--batches")
        expected = self.log(*words, self.make_batches("large", inputs, labels, batch=3))
        small = self.make_batches("small", inputs, labels)
        for flags in ((), ("--budget", "75%"), *(("--mesh", "dp=2,tp=2", "--zero", n) for n in range(4))):
            with self.subTest(flags=flags):
                self.assert_same_run(self.log(*words, small, "--accumulate", 3, *flags), expected)

    def test_frozen_parameters_stay_and_take_no_state(self) -> None:
        self.log(*train("--lr", 0.01, "--save", "model", "--overwrite"))
        before, all_state = self.weights("model"), self.plan()["state_bytes"]
        self.log(*train("--freeze", "wte,h.attn", "--weight-decay", 0.1, "--save", "saved"))
        kept = {name for name, values in self.weights("saved").items() if values == before[name]}
        self.assertEqual(kept, {name for name in before if ".wte." in name or ".attn." in name})
        self.assertEqual(all_state - self.plan()["state_bytes"], 12 * sum(len(before[name]) for name in kept))

    def test_16_bits_track_f32_in_less_memory(self) -> None:
        words = train("--lr", 0.003, "--clip", 1, steps=20)
        expected, plan = self.log(*words), self.plan()
        for dtype in ("bf16", "f16"):
            with self.subTest(dtype):
                log = self.log(*words, "--dtype", dtype, "--save", dtype)
                self.assertEqual(len(log), len(expected))
                for step, line in enumerate(expected):
                    self.assertAlmostEqual(log[step]["loss"], line["loss"], delta=0.01 * line["loss"])
                self.assertNotEqual(log[0]["loss"], expected[0]["loss"])
                self.assertLess(self.plan()["activation_bytes"], plan["activation_bytes"])
                self.assertAlmostEqual(self.plan()["state_bytes"] / plan["state_bytes"], 18 / 16, delta=0.01)
                wide = self.log(*evaluate(model=dtype))[0]["loss"]
                narrow = self.log(*evaluate("--dtype", dtype, model=dtype))[0]["loss"]
                self.assertAlmostEqual(narrow, wide, delta=0.01 * wide)
                self.assertTrue(self.output(*generate("--dtype", dtype, model=dtype)).startswith("The quick"))

    def test_a_16_bit_run_saves_its_f32_masters(self) -> None:
        self.output(*train("--save", "model", "--overwrite"))
        for flags in ((), ("--freeze", "wte"), ("--mesh", "dp=2", "--zero", 1)):
            with self.subTest(flags=flags):
                self.output(*train("--dtype", "bf16", "--lr", 0, "--save", "saved", "--overwrite", *flags))
                before, after = self.weights("model"), self.weights("saved")
                rounded = [name for name in before if before[name] != after[name]]
                self.assertEqual(rounded, ["transformer.wte.weight"] if "--freeze" in flags else [])

    def test_a_step_that_is_not_finite_is_skipped_and_reported(self) -> None:
        for flags in ((), ("--mesh", "dp=3", "--zero", 2)):
            with self.subTest(flags=flags):
                words = train("--optimizer", "sgd", "--lr", 1e30, *flags, steps=40)
                self.assertEqual([line["skipped"] for line in self.log(*words)], [False] + [True] * 39)
                self.assertEqual(self.output(*words).count("skipped: the gradient is not finite"), 39)
                words = train("--optimizer", "sgd", "--lr", 1e30, *flags, steps=41)
                self.refusal("diverged: .* since step 2", *words)


class Zero(TrainingCase):
    def test_every_stage_gives_the_results_of_one_rank(self) -> None:
        words = train("--batch", 7, "--seq", 31, *STATEFUL, steps=4)
        expected = self.log(*words)
        for mesh, stage, budget in itertools.product(
            ("dp=2", "dp=3", "dp=2,tp=2"), (1, 2, 3), ((), ("--budget", "50%"))
        ):
            with self.subTest(mesh=mesh, stage=stage, budget=budget):
                self.assert_same_run(self.log(*words, "--mesh", mesh, "--zero", stage, *budget), expected)

    def test_lamb_measures_whole_tensors(self) -> None:
        words = train("--optimizer", "lamb", "--lr", 0.01)
        expected = self.log(*words)
        for stage in range(4):
            with self.subTest(stage=stage):
                self.assert_same_run(self.log(*words, "--mesh", "dp=3,tp=2", "--zero", stage), expected)

    def test_processes_give_the_results_of_one_rank(self) -> None:
        expected = self.log(*train(*STATEFUL))
        for stage in (1, 2, 3):
            with self.subTest(stage=stage):
                found = self.log(*train(*STATEFUL, "--zero", stage), launch=self.processes(2))
                self.assert_same_run(found, expected)

    def test_a_tied_gradient_is_whole_only_once_at_a_time(self) -> None:
        model = self.make_model("wordy", vocab_size=2**18)
        embedding_bytes = 4 * 32 * 2**18
        for stage in (2, 3):
            flags = ("--batch", 2, "--seq", 2, "--mesh", "dp=2", "--zero", stage)
            self.output(*train(*flags, "--dry-run", "--plan", "plan.json", model=model))
            self.assertLess(self.plan()["activation_bytes"], 1.5 * embedding_bytes)

    def test_state_shrinks_as_in_the_paper(self) -> None:
        for mesh, ranks, rest in (("dp=2", 2, "dp=1"), ("dp=3", 3, "dp=1"), ("dp=2,tp=2", 2, "tp=2")):
            self.log(*train("--mesh", rest, "--save", "saved", "--overwrite"))
            parameters = sum(map(len, self.weights("saved").values()))
            if "tp" in mesh:
                parameters = self.plan()["state_bytes"] / 16  # those of one rank along tp
            for stage, each in enumerate((16, 8 + 8 / ranks, 4 + 12 / ranks, 16 / ranks)):
                with self.subTest(mesh=mesh, stage=stage):
                    self.log(*train("--mesh", mesh, "--zero", stage, steps=1))
                    self.assertAlmostEqual(self.plan()["state_bytes"] / parameters, each, delta=0.1 * each)


class Resuming(TrainingCase):
    def check_exact(self, *flags: object, launch: Words = ()) -> None:
        """Three steps, a save and three more with no flags are six, in every bit of the log and the files."""
        start = ("train", "--model", "model", *flags, "--overwrite")
        expected = self.log(*start, "--steps", 6, "--save", "straight", launch=launch)
        log = self.log(*start, "--steps", 3, "--save", "saved", launch=launch)
        log += self.log("train", "--resume", "saved", "--steps", 6, "--save", "saved", launch=launch)
        self.assertEqual(untimed(log), untimed(expected))
        self.assert_same_files("saved", "straight")

    def test_the_same_mesh_gives_the_same_bits(self) -> None:
        for flags in (
            *(("--optimizer", name) for name in RATES),
            *(("--mesh", "dp=2,tp=2", "--zero", stage) for stage in range(4)),
            ("--dtype", "bf16", "--mesh", "dp=3", "--zero", 2),
            ("--dtype", "f16", "--freeze", "wpe"),
            ("--batch", 3, "--seq", 7, "--weight-decay", 0.3, "--mesh", "tp=2", "--sequence-parallel"),
            ("--accumulate", 2, "--budget", "50%", "--seed", 2**64 - 1),
        ):
            with self.subTest(flags=flags):
                self.check_exact(*TEXT, *STATEFUL, *flags)

    def test_prepared_batches_go_on_from_their_place(self) -> None:
        rows = [[first, first + 1, first + 2] for first in range(5)]
        batches = self.make_batches("five", rows, [[*row[1:], -100] for row in rows])
        for count in (1, 2):
            with self.subTest(accumulate=count):
                self.check_exact("--batches", batches, *STATEFUL, "--accumulate", count)

    def test_processes_give_the_same_bits(self) -> None:
        self.check_exact(*TEXT, *STATEFUL, "--zero", 3, launch=self.processes(2))

    def test_another_mesh_and_stage_agree_to_rounding(self) -> None:
        expected = self.log(*train(*STATEFUL, steps=6))[3:]
        layouts: list[Words] = [
            (),
            ("--mesh", "dp=2", "--zero", 1),
            ("--mesh", "dp=3", "--zero", 2),
            ("--mesh", "dp=2,tp=2", "--zero", 3),
            ("--mesh", "tp=3", "--sequence-parallel"),
        ]
        for before in layouts:
            self.output(*train(*STATEFUL, *before, "--save", "saved", "--overwrite"))
            for after in layouts:
                with self.subTest(before=before, after=after):
                    self.assert_same_run(self.log(*resume(*(after or ("--mesh", "dp=1")))), expected)

    def test_threads_and_processes_read_each_others_checkpoints(self) -> None:
        expected = self.log(*train(*STATEFUL, steps=6))
        self.output(*train(*STATEFUL, "--mesh", "dp=3", "--zero", 1, "--save", "saved", steps=2))
        words = resume(*STATEFUL, "--mesh", "dp=2,tp=2", "--zero", 3, "--save", "saved", steps=4)
        log = self.log(*words, launch=self.processes(4))
        self.assert_same_run(log + self.log(*resume(*STATEFUL)), expected[2:])

    def test_the_seed_is_the_first_runs(self) -> None:
        expected = self.log(*train(*STATEFUL, "--seed", 7, steps=6))[3:]
        self.output(*train(*STATEFUL, "--seed", 7, "--save", "saved"))
        self.assertEqual(untimed(self.log(*resume(*STATEFUL))), untimed(expected))

    def test_a_resumed_run_adds_to_its_log(self) -> None:
        self.output(*train("--save", "saved", "--log", "log"))
        self.output(*resume("--log", "log"))
        lines = (self.folder / "log").read_text().splitlines()
        self.assertEqual([json.loads(line)["step"] for line in lines], [1, 2, 3, 4, 5, 6])

    def test_a_finished_run_has_nothing_left_to_do(self) -> None:
        self.output(*train("--save", "saved"))
        self.assertEqual(self.log(*resume("--save", "again", steps=3)), [])
        self.assert_same_files("again", "saved")

    def test_saves_on_the_way_change_nothing(self) -> None:
        for steps, saves in ((5, [2, 4, 5]), (4, [2, 4])):
            words = train(*STATEFUL, "--mesh", "dp=2", "--zero", 2, steps=steps)
            lines = self.output(*words, "--save", f"often{steps}", "--save-every", 2).splitlines()
            self.assertEqual([int(line.split()[-1]) for line in lines if line.startswith("saved to")], saves)
            self.output(*words, "--save", f"once{steps}")
            self.assertEqual(
                self.read(f"often{steps}/{CHECKPOINT}")[1][:-16],
                self.read(f"once{steps}/{CHECKPOINT}")[1][:-16],
            )
            self.assertEqual(self.weights(f"often{steps}"), self.weights(f"once{steps}"))

    def test_the_data_alone_goes_on_to_the_planned_end(self) -> None:
        words = train(*STATEFUL, "--schedule", "cosine", "--save", "saved", steps=8)
        self.attempt(*words, "--log", "/dev/full")  # which saves and stops after one step
        self.assertEqual(self.saved_step(), 1)
        log = self.log("train", "--resume", "saved", *TEXT)
        self.assertEqual(untimed(log), untimed(self.log(*words, "--overwrite"))[1:])

    def test_a_change_is_obeyed_and_reported(self) -> None:
        self.output(*train("--lr", 0.01, "--freeze", "wpe", "--save", "saved"))
        self.assertNotIn("changed", self.output(*resume("--lr", "1e-2", steps=3)))
        printed = self.output(*resume("--lr", 0.02, "--freeze", "none", "--seed", 3, "--save", "more"))
        for line in ("--lr is 0.02, and was 0.01", "--freeze is none, and was wpe", "--seed stays 0"):
            self.assertIn(line, printed)
        name = "transformer.wpe.weight"
        self.assertNotEqual(self.weights("more")[name], self.weights("saved")[name])
        self.assertEqual(self.log(*resume(folder="more", steps=7))[0]["lr"], 0.02)
        shutil.move(self.folder / "text.txt", self.folder / "moved.txt")
        self.assertNotIn("changed", self.output("train", "--resume", "saved", "--text", "moved.txt"))
        (self.folder / "text.txt").write_text("Another text altogether, and long enough for a whole window.")
        self.assertIn("changed: the data", self.output(*resume()))

    def test_a_log_has_each_step_once(self) -> None:
        self.output(*train("--save", "saved", "--log", "log"))
        self.output(*resume("--log", "log"))  # steps 4 to 6, which are not saved
        with (self.folder / "log").open("a") as log:
            log.write('{"grad_norm":1.2')
        before = (self.folder / "log").read_text()
        self.output(*resume("--log", "log", steps=3))
        self.assertEqual((self.folder / "log").read_text(), before)
        self.output(*resume("--log", "log", steps=5))
        lines = (self.folder / "log").read_text().splitlines()
        self.assertEqual([json.loads(line)["step"] for line in lines], [1, 2, 3, 4, 5])


class SavedByTheFirstRelease(TrainingCase):
    """Every release must resume saved_by_0_1/, so never write it again. The losses are that release's own."""

    def check(self, kind: str, losses: list[float]) -> None:
        shutil.copytree(Path(__file__).parent / "saved_by_0_1" / kind, self.folder / "saved")
        printed = self.output(*resume("--lr", 0.02, "--save", "saved", "--log", "first", steps=4))
        self.assertIn("they come from the flags", printed)
        log = [json.loads((self.folder / "first").read_text()), *self.log(*resume("--save", "saved"))]
        self.assert_close([line["loss"] for line in log], losses, 1e-5)

    def test_a_whole_model(self) -> None:
        self.check("whole", [4.6130538, 4.5237904, 4.4525099])

    def test_adapters(self) -> None:
        self.check("adapter", [4.5994034, 4.5842094, 4.6213341])
        self.assertNotIn("config.json", self.contents("saved"))

    def test_weights_may_be_behind_the_checkpoint_but_not_ahead(self) -> None:
        shutil.copytree(Path(__file__).parent / "saved_by_0_1/whole", self.folder / "saved")
        self.output(*train("--save", "other", model="saved"))
        path = shutil.copy(self.folder / "other/model.safetensors", self.folder / "saved")
        self.refusal("has changed since", *resume())
        os.utime(path, (0, 0))
        self.refusal("has changed since", *resume())
        (self.folder / "saved/.tgraph-01.tmp").touch()  # as a kill leaves it
        self.output(*resume())


class Refusals(TrainingCase):
    def test_a_damaged_checkpoint_is_named(self) -> None:
        self.output(*train("--save", "saved"))
        path = self.folder / "saved" / CHECKPOINT
        whole = path.read_bytes()

        def flipped(at: int) -> bytes:
            return whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :]

        places = [0, 7, len(whole) // 2, len(whole) - 1, *random.Random(0).sample(range(4000), 10)]
        for damage, content in {
            "empty": b"",
            "cut": whole[:-1],
            "halved": whole[: len(whole) // 2],
            "longer": whole + b"\0",
            "zeros": bytes(len(whole)),
            "another step": whole.replace(b'"note.step":"3"', b'"note.step":"2"'),
            "no checkpoint": self.contents("saved")["model.safetensors"],
            **{f"a bit of byte {at}": flipped(at) for at in places},
        }.items():
            path.write_bytes(content)
            for mesh in ("dp=1", "dp=3"):
                with self.subTest(damage, mesh=mesh):
                    self.refusal(f"saved/{CHECKPOINT}", *resume("--mesh", mesh))
        path.write_bytes(flipped(len(whole) // 2))
        self.refusal(f"saved/{CHECKPOINT}: it is damaged", *resume(), launch=self.processes(2))

    def test_a_checkpoint_must_fit_the_run(self) -> None:
        self.output(*train("--save", "saved"))
        self.refusal(f"model/{CHECKPOINT}: No such file", *resume(folder="model"))
        self.refusal("at step 3, past --steps 2", *resume(steps=2))
        for name in ("sgd", "momentum", "amsgrad"):
            self.refusal(f"saved/{CHECKPOINT}: .* another model or optimizer", *resume("--optimizer", name))
        self.refusal("--lora is 2, but .* no adapters", *resume("--lora", 2))
        self.refusal("--log .* would overwrite", *resume("--log", f"saved/{CHECKPOINT}"))
        self.make_model("saved", n_layer=3)
        self.refusal(f"saved/{CHECKPOINT}: .* but the model has", *resume())

    def test_bad_flags(self) -> None:
        for flag, values in {
            "--warmup": ["-1", "0.5"],
            "--schedule": ["linear", ""],
            "--accumulate": ["0", "two"],
            "--zero": ["-1", "4"],
            "--dtype": ["f64", ""],
            "--resume": ["model"],  # beside --model
            "--save-every": ["2"],  # with no --save
        }.items():
            for value in values:
                with self.subTest(flag, value=value):
                    self.refusal(flag, *train(flag, value))
        self.refusal("--save-every", *train("--save", "saved", "--save-every", 0))
        self.refusal("--model.*--resume", "train", *TEXT)
        self.refusal("no parameter 'wt'. There are: wte.weight", *train("--freeze", "wt"))
        self.refusal("nothing to train", *train("--freeze", "wte,wpe,h,ln_f"))


if __name__ == "__main__":
    main(__doc__)
