"""Tests the sensor example through its command line. Usage: sensor_cli_test.py SENSOR"""

from __future__ import annotations

import platform
import re
import sys
import unittest
from pathlib import Path

from cli import CliCase


class Sensor(CliCase):
    def report(self, *flags: object) -> tuple[str, float]:
        found = re.search(r"instruction set: (\w+)\nerror: (\S+)", self.output("--samples", 3000, *flags))
        assert found
        return found[1], float(found[2])

    def test_it_learns_and_blocks_do_not_change_the_stream(self) -> None:
        _, error = self.report("--steps", 200, "--save", "net")
        self.assertLess(error, 0.2)  # the best constant gives 0.58
        for block in (1, 7, 3000):
            self.assertAlmostEqual(self.report("--load", "net", "--block", block)[1], error, delta=1e-5)

    @unittest.skipUnless(
        sys.platform == "linux" and platform.machine() == "x86_64", "it has one instruction set"
    )
    def test_bind_picks_the_best_instruction_set_and_all_agree(self) -> None:
        flags = Path("/proc/cpuinfo").read_text().split()
        names = [
            name
            for name, flag in (("sse2", "sse2"), ("avx2", "avx2"), ("avx512", "avx512vl"))
            if flag in flags
        ]
        best, error = self.report("--steps", 5)
        self.assertEqual(best, names[-1])
        for name in names:
            used, own = self.report("--steps", 5, "--instruction-set", name)
            self.assertEqual(used, name)
            self.assertAlmostEqual(own, error, delta=1e-4)

    def test_a_mistake_gets_one_message(self) -> None:
        self.refusal("'mmx' is not one that both", "--instruction-set", "mmx")
        self.refusal("cannot read absent", "--load", "absent")
        self.refusal("memory has no room for the activations", "--steps", 1, "--block", 1000000)


if __name__ == "__main__":
    CliCase.program = Path(sys.argv[1]).resolve()
    unittest.main(argv=sys.argv[:1])
