"""Tests the evoformer example through its command line. Usage: evoformer_cli_test.py EVOFORMER"""

from __future__ import annotations

import math
import sys
import unittest
from pathlib import Path

from cli import CliCase
from tensor_files import read_tensors

SMALL = ("--residues", 37, "--sequences", 11, "--msa-width", 12, "--pair-width", 10)


class Evoformer(CliCase):
    def saved(self, *flags: object) -> dict[str, list[float]]:
        self.output(*SMALL, *flags, "--save", "saved.safetensors", "--plan", "plan.json")
        return {name: list(x) for name, (_, x) in read_tensors(self.folder / "saved.safetensors").items()}

    def test_a_budget_is_met_and_changes_no_result(self) -> None:
        expected = self.saved()
        self.assertEqual(len(expected["outputs.msa"]), 11 * 37 * 12)
        self.assertEqual(len(expected["outputs.pair"]), 37 * 37 * 10)
        for percent in (50, 25):
            with self.subTest(percent=percent):
                found = self.saved("--budget", f"{percent}%", "--repeat", 2)
                plan = self.plan()
                self.assertLessEqual(
                    plan["activation_bytes"], plan["unchunked_activation_bytes"] * percent / 100
                )
                for name in ("outputs.msa", "outputs.pair"):
                    self.assert_close(found[name], expected[name], 1e-4)

    def test_the_seed_decides_every_tensor(self) -> None:
        first, second = self.saved("--seed", 1), self.saved("--seed", 2)
        self.assertGreater(first.keys(), {"outputs.msa", "outputs.pair"})
        self.assertTrue(self.saved("--seed", 1) == first)
        self.assertEqual([name for name in first if first[name] == second[name]], [])

    def test_sizes_may_be_one(self) -> None:
        self.output("--residues", 1, "--sequences", 1, "--msa-width", 1, "--pair-width", 1, "--save", "saved")
        for name in ("outputs.msa", "outputs.pair"):
            (value,) = read_tensors(self.folder / "saved")[name][1]
            self.assertTrue(math.isfinite(value), name)

    def test_log_and_plan_have_their_keys(self) -> None:
        log = self.log(*SMALL, "--repeat", 3)
        self.assertEqual([line["step"] for line in log], [1, 2, 3])
        self.assertEqual(set(log[0]), {"step", "ms"})
        sizes = {"activation_bytes", "unchunked_activation_bytes", "state_bytes"}
        self.assertEqual(set(self.plan()), {*sizes, "collectives"})

    def test_a_mistake_gets_one_message(self) -> None:
        self.refusal("--residues: '0' is not an integer", "--residues", 0)
        self.refusal("cannot read the budget 'lots'", *SMALL, "--budget", "lots")
        self.refusal("too small", *SMALL, "--budget", "1KiB")
        self.refusal("--log same would overwrite a file of --plan", *SMALL, "--plan", "same", "--log", "same")
        for flag in ("--plan", "--log", "--save"):
            self.refusal("absent/file", *SMALL, flag, "absent/file")


if __name__ == "__main__":
    CliCase.program = Path(sys.argv[1]).resolve()
    unittest.main(argv=sys.argv[:1])
