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
# Ranks that spin while they wait would starve the tests that run beside this one.
ENVIRONMENT = {
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "OMPI_MCA_odls_base_sigkill_timeout": "0",
    **os.environ,
}

Words = Sequence[object]


class CliCase(unittest.TestCase):
    program: ClassVar[Path]
    mpirun: ClassVar[str | None] = None

    def setUp(self) -> None:
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.folder = Path(scratch.name)

    def attempt(self, *words: object, launch: Words = ()) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            [str(word) for word in (*launch, self.program, *words)],
            cwd=self.folder,
            env=ENVIRONMENT,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="backslashreplace",
            timeout=HANG_SECONDS,
            check=False,
        )

    def output(self, *words: object, launch: Words = ()) -> str:
        done = self.attempt(*words, launch=launch)
        self.assertEqual(done.returncode, 0, done.stderr)
        return done.stdout

    def log(self, *words: object, launch: Words = ()) -> list[dict[str, float]]:
        """Also leaves a file for `plan`."""
        self.output(*words, "--log", "log.jsonl", "--plan", "plan.json", launch=launch)
        return [json.loads(line) for line in (self.folder / "log.jsonl").read_text().splitlines()]

    def plan(self) -> Any:
        return json.loads((self.folder / "plan.json").read_text())

    def refusal(self, cause: str, *words: object, launch: Words = ()) -> str:
        """Expects a failure with one message, which matches the pattern `cause`."""
        done = self.attempt(*words, launch=launch)
        self.assertGreater(done.returncode, 0, done.stderr)
        messages = done.stderr.splitlines()
        if self.mpirun in launch:  # which adds its own account of the exit
            messages = [line for line in messages if line.startswith(f"{self.program.name}: ")]
        self.assertEqual(len(messages), 1, done.stderr)
        self.assertRegex(messages[0], f"^{self.program.name}: .*{cause}")
        return messages[0]

    def assert_close(self, found: Sequence[float], expected: Sequence[float], tolerance: float) -> None:
        self.assertTrue(expected, "there is nothing to compare")
        self.assertEqual(len(found), len(expected))
        for index, value in enumerate(expected):
            if not abs(found[index] - value) <= tolerance:  # so that NaN fails
                self.fail(f"element {index} is {found[index]}, not {value}")
