"""Runs an example as a user would, in a temporary folder."""

from __future__ import annotations

import json
import os
import subprocess
import tempfile
import unittest
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

HANG_SECONDS = 120


class CliCase(unittest.TestCase):
    program: ClassVar[Path]

    def setUp(self) -> None:
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.folder = Path(scratch.name)

    def attempt(self, *words: object) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            [str(word) for word in (self.program, *words)],
            cwd=self.folder,
            # Threads that spin while they wait would starve the tests that run beside this one.
            env={"OMP_WAIT_POLICY": "passive", **os.environ},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="backslashreplace",
            timeout=HANG_SECONDS,
            check=False,
        )

    def output(self, *words: object) -> str:
        done = self.attempt(*words)
        self.assertEqual(done.returncode, 0, done.stderr)
        return done.stdout

    def log(self, *words: object) -> list[dict[str, float]]:
        """Also leaves a file for `plan`."""
        self.output(*words, "--log", "log.jsonl", "--plan", "plan.json")
        return [json.loads(line) for line in (self.folder / "log.jsonl").read_text().splitlines()]

    def plan(self) -> Any:
        return json.loads((self.folder / "plan.json").read_text())

    def refusal(self, cause: str, *words: object) -> None:
        """Expects a failure with one message, which matches the pattern `cause`."""
        done = self.attempt(*words)
        self.assertGreater(done.returncode, 0, done.stderr)
        self.assertEqual(len(done.stderr.splitlines()), 1, done.stderr)
        self.assertRegex(done.stderr, f"^{self.program.name}: .*{cause}")

    def assert_close(self, found: Sequence[float], expected: Sequence[float], tolerance: float) -> None:
        self.assertEqual(len(found), len(expected))
        for index, value in enumerate(expected):
            if not abs(found[index] - value) <= tolerance:  # so that NaN fails
                self.fail(f"element {index} is {found[index]}, not {value}")
