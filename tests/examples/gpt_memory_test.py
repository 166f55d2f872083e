"""Tests --total-budget, --one-pass and --optimizer adamw8 of the gpt example.

Usage: gpt_memory_test.py GPT [MPIRUN]
"""

from __future__ import annotations

import re

from cli import Words
from gpt_cli import TEXT, TrainingCase, evaluate, main, resume, train, untimed

WIDE = {"n_embd": 256, "n_layer": 4, "n_head": 4}
SMALL = ("--batch", 2, "--seq", 16)


class Memory(TrainingCase):
    def setUp(self) -> None:
        super().setUp()
        self.make_model("model", **WIDE)

    def least(self, *words: object, launch: Words = ()) -> int:
        message = self.refusal(
            "--total-budget 1MiB is too small", *words, "--total-budget", "1MiB", launch=launch
        )
        return int(re.findall(r"\((\d+) bytes\)", message)[0])

    def test_the_least_total_gives_the_same_steps(self) -> None:
        for flags in (
            ("--clip", 0.5, "--dropout", 0.1, "--eval-text", "text.txt", "--eval-every", 2),
            ("--clip", 0.5, "--mesh", "dp=2,tp=2", "--zero", 1),
            ("--one-pass",),
        ):
            words = train(*SMALL, *flags)
            expected = self.log(*words)
            state = self.plan()["state_bytes"]
            least = self.least(*words)
            self.assert_same_run(self.log(*words, "--total-budget", least), expected)
            self.assertLess(self.plan()["state_bytes"], 0.8 * state)
            self.refusal("too small", *words, "--total-budget", least - 64)

    def test_processes_update_early_too(self) -> None:
        launch, words = self.processes(2), train(*SMALL, "--clip", 0.5)
        least = self.least(*words, launch=launch)
        self.assert_same_run(self.log(*words, "--total-budget", least, launch=launch), self.log(*words))

    def test_a_refusal_says_what_would_do_and_leaves_nothing(self) -> None:
        message = self.refusal("too small", *train(*SMALL, "--total-budget", "1MiB", "--save", "saved"))
        self.assertFalse((self.folder / "saved").exists())
        self.assertRegex(message, r"weights 13 MiB, gradients \d+ MiB, optimizer 25 MiB, activations \d+ MiB")
        table = self.output(*train(*SMALL, "--dry-run", "--save", "saved"))
        ways = re.findall(r"With ([^:]+): (\d+) MiB", message)
        self.assertIn("--dtype bf16 --optimizer adamw8", dict(ways))
        for flags, size in ways:
            self.assertRegex(table, f"with {flags} +{size} MiB")
            self.output(*train(*SMALL, *flags.split(), "--total-budget", f"{size}MiB", steps=1))

    def test_accumulation_keeps_its_gradients(self) -> None:
        words = train(*SMALL, "--accumulate", 2)
        self.refusal("a larger --batch", *words, "--total-budget", "1MiB")
        self.assert_same_run(self.log(*words, "--total-budget", self.least(*words)), self.log(*words))

    def test_a_model_past_the_machine_is_refused_and_can_still_be_planned(self) -> None:
        self.make_model("vast", n_embd=16384, n_head=64, n_layer=250)
        self.refusal("this machine has .* too little", *train(model="vast"))
        self.refusal("this machine has .* too little", *evaluate(model="vast"))
        self.assertIn("this machine has", self.output(*train("--dry-run", model="vast")))

    def test_flags_that_cannot_go_together(self) -> None:
        self.refusal("--one-pass .* --clip", *train("--one-pass", "--clip", 1))
        self.refusal("--one-pass .* f16", *train("--one-pass", "--dtype", "f16"))
        self.refusal("cannot read the budget", *train("--total-budget", "much"))

    def test_adamw8_learns_and_resumes_exactly(self) -> None:
        flags = (*SMALL, "--dtype", "bf16", "--optimizer", "adamw8", "--clip", 1, "--save", "saved")
        total = ("--total-budget", self.least(*train(*flags)))
        straight = self.log(*train(*flags, *total, steps=8))
        self.assert_close(
            [straight[-1]["loss"]], [self.log(*train(*SMALL, "--clip", 1, steps=8))[-1]["loss"]], 0.05
        )
        self.output(*train(*flags, *total, "--overwrite", steps=4))
        self.assertEqual(untimed(self.log(*resume("--save", "saved", steps=8))), untimed(straight)[4:])
        self.assertIn("during the backward pass", self.output(*resume(steps=9)))

    def test_a_long_text_is_read_to_its_end(self) -> None:
        self.make_model("tiny", vocab_size=128)
        (self.folder / "text.txt").write_bytes(TEXT.encode() * 2000 + b"\xc3\xa9")
        self.refusal(f"token id 195 at position {len(TEXT) * 2000} ", *train(model="tiny"))


if __name__ == "__main__":
    main(__doc__)
