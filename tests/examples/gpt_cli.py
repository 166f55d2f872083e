"""Runs the gpt example as a user would, on tiny models and data made in a temporary folder."""

from __future__ import annotations

import json
import struct
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from cli import ENVIRONMENT, HANG_SECONDS, CliCase, Words

CONFIG = {"vocab_size": 256, "n_positions": 32, "n_embd": 32, "n_head": 2, "n_layer": 2}
TEXT = "".join(f"The quick brown fox jumps over {count} lazy dogs.\n" for count in range(12))


class GptCase(CliCase):
    """Each test runs in a folder of its own, which has `model/config.json` and `text.txt`."""

    def setUp(self) -> None:
        super().setUp()
        self.make_model("model")
        (self.folder / "text.txt").write_text(TEXT)

    def processes(self, count: int) -> Words:
        if self.mpirun is None:
            self.skipTest("this build has no MPI")
        return [self.mpirun, "-np", count]

    def make_model(self, name: str, **changes: object) -> str:
        """Writes the folder's config.json, and leaves its other files."""
        (self.folder / name).mkdir(exist_ok=True)
        (self.folder / name / "config.json").write_text(json.dumps({**CONFIG, **changes}))
        return name

    def make_batches(
        self, name: str, inputs: list[list[int]], labels: list[list[int]], batch: int = 1
    ) -> str:
        """A step has `batch` of the rows."""
        header, data = {}, b""
        for key, rows in {"input_ids": inputs, "labels": labels}.items():
            values = b"".join(struct.pack(f"<{len(row)}q", *row) for row in rows)
            offsets = [len(data), len(data) + len(values)]
            shape = [len(rows) // batch, batch, len(rows[0])]
            header[key] = {"dtype": "I64", "shape": shape, "data_offsets": offsets}
            data += values
        encoded = json.dumps(header).encode()
        (self.folder / name).write_bytes(struct.pack("<Q", len(encoded)) + encoded + data)
        return name

    def contents(self, name: str) -> dict[str, bytes]:
        return {path.name: path.read_bytes() for path in (self.folder / name).iterdir()}

    @contextmanager
    def started(self, *words: object, launch: Words = ()) -> Iterator[subprocess.Popen[str]]:
        with subprocess.Popen(
            [str(word) for word in (*launch, self.program, *words)],
            cwd=self.folder,
            env=ENVIRONMENT,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        ) as job:
            stop = job.terminate if launch else job.kill  # mpirun has to pass it on
            watchdog = threading.Timer(HANG_SECONDS, stop)
            watchdog.start()
            try:
                yield job
            finally:
                watchdog.cancel()
                stop()

    def assert_same_run(self, found: list[dict[str, float]], expected: list[dict[str, float]]) -> None:
        self.assertEqual(len(found), len(expected))
        for step, line in enumerate(expected):
            for key in line.keys() - {"ms"}:
                self.assertAlmostEqual(found[step][key], line[key], delta=2e-5 * line[key], msg=key)


def train(*flags: object, model: str = "model", steps: int = 3) -> Words:
    return ["train", "--model", model, "--text", "text.txt", "--steps", steps, *flags]


def evaluate(*flags: object, model: str = "model") -> Words:
    return ["eval", "--model", model, "--text", "text.txt", *flags]


def generate(*flags: object, model: str = "model") -> Words:
    return ["generate", "--model", model, "--prompt", "The quick", *flags]
