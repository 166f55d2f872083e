"""Runs the example of the optimizers alone. Usage: optimizer_cli_test.py OPTIMIZER"""

from __future__ import annotations

import re
import sys
import unittest
from pathlib import Path

from cli import CliCase


class Optimizer(CliCase):
    def test_it_finds_the_coefficients(self) -> None:
        printed = self.output()
        found = re.fullmatch(r"z = (\S+) x \+ (\S+) y \+ (\S+)\n", printed)
        assert found, printed
        self.assert_close([float(word) for word in found.groups()], [2, -3, 1], 1e-4)


if __name__ == "__main__":
    CliCase.program = Path(sys.argv[1]).resolve()
    unittest.main(argv=sys.argv[:1])
