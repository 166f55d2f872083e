"""Tests the moe example through its command line. Usage: moe_cli_test.py MOE"""

from __future__ import annotations

import sys
import unittest
from pathlib import Path

from cli import CliCase


class Moe(CliCase):
    def test_every_mesh_learns_what_one_rank_does(self) -> None:
        for flags in ((), ("--mesh", "ep=1"), ("--mesh", "ep=3")):
            with self.subTest(flags=flags):
                _, first, *_, last, difference = map(
                    str.split, self.output(*flags, "--steps", 60).splitlines()
                )
                self.assertEqual(last[0], "60")
                self.assertLess(float(last[1]), float(first[1]) / 2)
                self.assertLess(float(difference[-1]), 1e-10)

    def test_a_mistake_gets_one_message(self) -> None:
        self.refusal("does not divide the 12 experts", "--mesh", "ep=5")
        self.refusal("no axis 'dp'", "--mesh", "dp=2")
        self.refusal("'many' is not an integer", "--steps", "many")
        self.refusal("cannot read '--steps'", "--steps")


if __name__ == "__main__":
    CliCase.program = Path(sys.argv[1]).resolve()
    unittest.main(argv=sys.argv[:1])
