"""Runs the gpt example as a user would, on tiny models and data made in a temporary folder."""

from __future__ import annotations

import array
import json
import struct
import subprocess
import sys
import threading
import unittest
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from cli import ENVIRONMENT, HANG_SECONDS, CliCase, Words

CONFIG = {"vocab_size": 256, "n_positions": 32, "n_embd": 32, "n_head": 2, "n_layer": 2}
TEXT = "".join(f"The quick brown fox jumps over {count} lazy dogs.\n" for count in range(12))
CHECKPOINT = "checkpoint.safetensors"
ENDLESS = 10**6
# Each of these flags brings state that a checkpoint has to keep.
STATEFUL = ("--dropout", 0.1, "--clip", 0.5, "--lr", 0.003, "--warmup", 5)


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
            stop = job.terminate if self.mpirun in launch else job.kill  # mpirun has to pass it on
            watchdog = threading.Timer(HANG_SECONDS, stop)
            watchdog.start()
            try:
                yield job
            finally:
                watchdog.cancel()
                stop()

    def assert_same_run(self, found: list[dict[str, float]], expected: list[dict[str, float]]) -> None:
        self.assertTrue(expected)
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


Log = list[dict[str, float]]


def resume(*flags: object, folder: str = "saved", steps: int = 6) -> Words:
    return ["train", "--resume", folder, "--text", "text.txt", "--steps", steps, *flags]


def file_limit(size: int) -> Words:
    """A launch under which a write past about `size` bytes fails, as on a full disk."""
    return ["sh", "-c", f'ulimit -f {size // 512} && exec "$@"', "sh"]


def untimed(log: Log) -> Log:
    assert log and all(line["loss"] is not None for line in log)  # or NaN would equal NaN
    return [{key: value for key, value in line.items() if key != "ms"} for line in log]


class TrainingCase(GptCase):
    def log(self, *words: object, launch: Words = ()) -> Log:
        (self.folder / "log.jsonl").unlink(missing_ok=True)  # a resumed run would add to it
        return super().log(*words, launch=launch)

    def read(self, name: str) -> tuple[Any, bytes]:
        """The header and the data of a safetensors file."""
        content = (self.folder / name).read_bytes()
        start = 8 + struct.unpack_from("<Q", content)[0]
        return json.loads(content[8:start]), content[start:]

    def weights(self, folder: str) -> dict[str, array.array[float]]:
        header, data = self.read(f"{folder}/model.safetensors")
        del header["__metadata__"]
        return {name: array.array("f", data[slice(*entry["data_offsets"])]) for name, entry in header.items()}

    def saved_step(self) -> int:
        return int(self.read(f"saved/{CHECKPOINT}")[0]["__metadata__"]["note.step"])

    def assert_same_files(self, found: str, expected: str) -> None:
        ours, theirs = self.contents(found), self.contents(expected)
        self.assertEqual(ours.keys(), theirs.keys())
        self.assertEqual([name for name in ours if ours[name] != theirs[name]], [])

    def wait_for(self, start: str, job: subprocess.Popen[str]) -> str:
        """The first line of output that has this start."""
        assert job.stdout
        line = ""
        for line in job.stdout:
            if line.startswith(start):
                return line
        self.fail(f"the run ended with: {line}")

    def check_goes_on(self, *flags: object, launch: Words = ()) -> None:
        """The folder `saved` leads to what a run with no accident does."""
        steps = self.saved_step() + 2
        self.output(*resume(*flags, "--save", "saved", steps=steps), launch=launch)
        self.output(
            *train(
                *(flag for flag in flags if flag != "--overwrite"),
                "--save",
                "straight",
                "--overwrite",
                steps=steps,
            ),
            launch=launch,
        )
        self.assert_same_files("saved", "straight")


def main(usage: str | None) -> None:
    if len(sys.argv) not in (2, 3):
        sys.exit(usage)
    GptCase.program = Path(sys.argv[1]).resolve()
    GptCase.mpirun = sys.argv[2] if len(sys.argv) == 3 else None
    unittest.main(argv=sys.argv[:1])
